"""Rows from CSV and TSV files, as spreadsheets, pandas and Kaggle save them."""

import csv
import itertools
import re
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from show_attend_tell.data.formats.cells import row_of_cells
from show_attend_tell.data.formats.columns import Columns, Wanted, column_name, find_columns
from show_attend_tell.data.formats.other_columns import Cell
from show_attend_tell.data.images import IMAGE_SUFFIXES
from show_attend_tell.data.records import Row, row_error
from show_attend_tell.shared.messages import SatError

_SEPARATORS = ",\t;|"
_HEADER_WITHIN = 100  # lines
_LINE = re.compile(r".*\n|.+")  # StringIO would copy the text, at four bytes a letter
_IMAGE_NAME = re.compile(rf"({'|'.join(map(re.escape, IMAGE_SUFFIXES))})\b", re.IGNORECASE)


class _Header(NamedTuple):
    line: int
    separator: str
    written: list[str]
    names: tuple[str, ...]
    columns: Columns


class _QuotingError(SatError):
    pass


def table_rows(path: Path, text: str, wanted: Wanted) -> Iterator[Row]:
    header, quoted = _find_header(path, text, wanted), True
    if header.separator in "\t|":
        # Scripts that join with tabs or pipes quote nothing, so a caption may start with a quote.
        try:
            deque(_cells(path, text, header, quoted), maxlen=0)
        except _QuotingError:
            quoted = False
    return _rows(path, text, header, wanted, quoted)


def _find_header(path: Path, text: str, wanted: Wanted) -> _Header:
    lines = text[:1_000_000].split("\n")[:_HEADER_WITHIN]
    for (number, line), separator in itertools.product(enumerate(lines, 1), _SEPARATORS):
        try:
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            names = tuple(map(column_name, cells))
            if columns := find_columns(names, wanted):
                return _Header(number, separator, cells, names, columns)
        except ValueError as error:
            raise SatError(f"{path}, line {number}: {error}") from None
        except csv.Error:
            continue
    number, first = next(((n, line) for n, line in enumerate(lines, 1) if line.strip()), (1, ""))
    raise SatError(
        f"{path} has no header that names its columns ({wanted.value}), separated by commas, "
        f"tabs, semicolons or pipes. Its line {number} is {first[:80]!r}."
    )


def _rows(path: Path, text: str, header: _Header, wanted: Wanted, quoted: bool) -> Iterator[Row]:
    columns = header.columns
    width = max(index for index, name in enumerate(header.names) if name) + 1
    for where, cells in _cells(path, text, header, quoted):
        if all(column_name(cell) == name for cell, name in zip(cells, header.names, strict=False)):
            continue  # the header again, where files were joined
        if header.names[1:] == ("comment_number", "comment") and len(cells) == 2:
            cells[1:] = cells[1].split(maxsplit=1)  # one row of Kaggle's Flickr30k lacks a pipe
        if "".join(cells[width:]).strip():
            raise row_error(
                path,
                where,
                f"{len(cells)} cells, where the header has {width}. "
                f"Put a caption that holds {header.separator!r} in double quotes.",
            )
        if len(cells) <= max(columns.image, min(columns.captions, default=0)):
            raise row_error(
                path,
                where,
                f"too few cells in {header.separator.join(cells)[:60]!r}. Separate them with "
                f"{header.separator!r}, and put a caption that has a line break in double quotes.",
            )
        cells += [""] * (width - len(cells))
        for column in columns.others:
            cells[column] = Cell(cells[column].strip())
        try:
            yield row_of_cells(where, header.written, cells, columns, wanted)
        except ValueError as error:
            raise row_error(path, where, error) from None


def _cells(path: Path, text: str, header: _Header, quoted: bool) -> Iterator[tuple[str, list[str]]]:
    """The rows below the header that are not empty, each with the line on which it starts."""
    reader = csv.reader(
        itertools.islice((line[0] for line in _LINE.finditer(text)), header.line, None),
        delimiter=header.separator,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=True,
        strict=True,
    )
    line = header.line + 1
    try:
        for cells in reader:
            # Two stray quotes make one valid cell of all the rows between them.
            later = (part for cell in cells if "\n" in cell for part in cell.split("\n")[1:])
            if any(header.separator in part and _IMAGE_NAME.search(part) for part in later):
                raise csv.Error("it runs on into the next row")
            if "".join(cells).strip():
                yield f"line {line}", cells
            line = header.line + reader.line_num + 1
    except csv.Error as error:
        raise _QuotingError(
            f"{path}, line {line}: a cell is wrongly quoted or too long ({error}). "
            "Put it in double quotes, and double each quote inside it."
        ) from None
