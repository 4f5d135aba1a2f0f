"""Reading rows from an Excel workbook."""

import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from show_attend_tell.data.formats.columns import ColumnRequest, column_name, has_column
from show_attend_tell.data.formats.rows import Row
from show_attend_tell.data.formats.tables import (
    HEADER_WITHIN_LINES,
    Header,
    find_header,
    rows_below_header,
)
from show_attend_tell.data.split_names import SPLIT_NAMES
from show_attend_tell.shared.messages import SatError, first_few, note


class _ExcelError:
    """An Excel error value such as #NAME?, wrapped so that it is not mistaken for a caption."""

    def __init__(self, code: str) -> None:
        self._code = code

    def __str__(self) -> str:
        return self._code


def excel_rows(path: Path, request: ColumnRequest) -> Iterator[Row]:
    """Read the one sheet that has the needed columns, or the sheets named train, val and test."""
    tables, errors = {}, {}
    for title, lines in _read_sheets(path).items():
        first_lines = enumerate(lines[:HEADER_WITHIN_LINES], 1)
        headers = (Header(number, "", tuple(map(str, cells))) for number, cells in first_lines)
        try:
            header, columns = find_header(path, headers, request)
        except SatError as error:
            errors[title] = error
            continue
        below = enumerate(lines[header.line :], header.line + 1)
        filled = [(f"{title} row {n}", cells) for n, cells in below if set(cells) - {""}]
        tables[title] = rows_below_header(path, filled, header, columns)
    if not tables:
        raise next(iter(errors.values()), SatError(f"{path} is empty. Check the file."))
    if len(tables) > 1 and not all(column_name(title) in SPLIT_NAMES for title in tables):
        raise SatError(
            f"{path}: the sheets {first_few(tables)} could each be the one to read. "
            "Keep one of them, or name them train, val and test."
        )
    if errors:
        note(f"Skipped the sheets {first_few(errors)} of {path}, which lack the needed columns.")
    for title, rows in tables.items():
        for row in rows:
            if len(tables) > 1 and not has_column(row.names, "split"):
                row = row._replace(names=("split", *row.names), cells=[title, *row.cells])
            yield row


def _read_sheets(path: Path) -> dict[str, list[list[Any]]]:
    """Return the cells of each visible sheet that is not empty."""
    import openpyxl  # imported here to keep the start-up of --help fast

    sheets = {}
    try:
        with (
            # Hide openpyxl's warnings about cell styles that it cannot read.
            warnings.catch_warnings(action="ignore"),
            closing(openpyxl.load_workbook(path, read_only=True, data_only=True)) as workbook,
        ):
            for sheet in (each for each in workbook.worksheets if each.sheet_state == "visible"):
                sheet.reset_dimensions()  # some programs record a sheet's size wrongly
                lines = [[_cell_value(cell) for cell in row] for row in sheet.iter_rows()]
                width = max(map(len, lines), default=0)
                sheets[sheet.title] = [cells + [""] * (width - len(cells)) for cells in lines]
    except (zipfile.BadZipFile, zlib.error, KeyError, SyntaxError, ValueError) as error:
        raise SatError(
            f"{path} cannot be read as an Excel workbook ({error}). "
            'Save it again without a password, or save it as "CSV UTF-8".'
        ) from None
    return {title: lines for title, lines in sheets.items() if any(map(any, lines))}


def _cell_value(cell: Any) -> object:
    """Return an Excel cell's value as text. Dates and formatted numbers keep their type."""
    if cell.value is None:
        return ""
    if cell.data_type == "e":
        return _ExcelError(cell.value)
    if isinstance(cell.value, str):
        return cell.value.replace("_x000D_", "")  # Excel's code for a carriage return
    if isinstance(cell.value, bool):
        return str(cell.value).upper()
    return str(cell.value) if cell.number_format in ("General", "@") else cell.value
