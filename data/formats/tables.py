"""Reading rows from CSV and TSV files, as spreadsheets, pandas and Kaggle save them."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from show_attend_tell.data.formats.columns import (
    ColumnRequest,
    Columns,
    MissingColumnError,
    column_name,
    find_columns,
    is_usual_column,
)
from show_attend_tell.data.formats.lists import looks_like_list, parse_list
from show_attend_tell.data.formats.rows import Cell, Row, row_error
from show_attend_tell.data.images import IMAGE_SUFFIXES
from show_attend_tell.shared.messages import SatError

Lines = list[tuple[str, list[Any]]]  # the cells of each row, with the row's position in the file

HEADER_WITHIN_LINES = 100
_SEPARATORS = ",\t;|"
# sat-caption's CSV output puts an apostrophe before a caption that a spreadsheet would run as a
# formula. _FORMULA_GUARD matches that apostrophe, so that it can be removed. _THOUSANDS matches
# numbers like 1.000, which in a semicolon-separated (European) file may mean one or a thousand, and
# so are kept as text.
_FORMULA_GUARD = re.compile(r"^'(?=[=+\-@＝＋－＠])")
_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")
# Splits text into lines lazily. io.StringIO would copy the whole text, at four bytes a character.
_LINE = re.compile(r".*\n|.+")
IMAGE_SUFFIX = re.compile(rf"({'|'.join(map(re.escape, IMAGE_SUFFIXES))})\b", re.IGNORECASE)


class Header(NamedTuple):
    line: int
    separator: str  # empty for an Excel sheet
    names: tuple[str, ...]


class _QuotingError(SatError):
    pass


def table_rows(path: Path, text: str, request: ColumnRequest) -> Iterator[Row]:
    header, columns = find_header(path, possible_headers(text), request)
    try:
        lines = list(_split_lines(path, text, header, csv.QUOTE_MINIMAL))
    except _QuotingError:
        if header.separator not in "\t|":
            raise
        # Tab- and pipe-separated files are often written without any quoting, so a caption may
        # start with a literal quotation mark. Read the file again with quoting turned off.
        lines = list(_split_lines(path, text, header, csv.QUOTE_NONE))
    return rows_below_header(path, lines, header, columns)


def possible_headers(text: str) -> Iterator[Header]:
    """Yield candidate headers: each of the file's first lines, split by each possible separator."""
    lines = text[:1_000_000].split("\n")[:HEADER_WITHIN_LINES]
    for (number, line), separator in itertools.product(enumerate(lines, 1), _SEPARATORS):
        with suppress(csv.Error):
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
            yield Header(number, separator, tuple(cells))


def find_header(
    path: Path, candidates: Iterable[Header], request: ColumnRequest
) -> tuple[Header, Columns]:
    """Return the first candidate header that has the needed columns, and their positions.

    The header need not be the first line, because a table may start with a title.
    """
    failures = []
    for header in candidates:
        try:
            return header, find_columns(header.names, request)
        except MissingColumnError as error:
            has_file_name = IMAGE_SUFFIX.search(" ".join(header.names))
            if sum(map(bool, header.names)) > 1 and not has_file_name:
                failures.append((header, error))
        except ValueError as error:
            raise row_error(path, f"line {header.line}", error) from None
    if not failures:
        raise SatError(
            f"{path} has no header. Add a first line that names the columns, such as "
            "image,caption. In a text file, separate them with commas, tabs, semicolons or pipes."
        )
    # No line is a valid header. Report the error of the line that looks most like one.
    header, problem = max(failures, key=lambda each: any(map(is_usual_column, each[0].names)))
    raise row_error(path, f"line {header.line}", problem)


def rows_below_header(path: Path, lines: Lines, header: Header, columns: Columns) -> Iterator[Row]:
    """Yield a `Row` for each line below the header, after checking its number of cells.

    Cells that hold a list of images or captions as text are parsed into lists.
    """
    names = [column_name(name) for name in header.names]
    width = max(index for index, name in enumerate(names) if name) + 1
    # Skip repeats of the header line, which appear where several files were concatenated.
    lines = [(where, cells) for where, cells in lines if not _is_header(cells, names)]
    with_lists = [c for c in columns.captions if _holds_lists(path, lines, c, header.names[c])]
    for where, cells in lines:
        if names[1:] == ["comment_number", "comment"] and len(cells) == 2:
            # One row of Kaggle's Flickr30k file lacks the | between the number and the caption.
            cells[1:] = cells[1].split(maxsplit=1)
        if names == ["image", "caption", "score"] and len(cells) == 3 and isinstance(cells[1], str):
            cells[1] = _FORMULA_GUARD.sub("", cells[1])
        try:
            _check_width(cells, width, header.separator, columns)
            cells += [""] * (len(names) - len(cells))
            for column in (*columns.others, columns.source_id):
                if column is not None and isinstance(cells[column], str):
                    text = cells[column].strip()
                    is_ambiguous = header.separator == ";" and _THOUSANDS.fullmatch(text)
                    cells[column] = text if is_ambiguous else Cell(text)
            for column in (columns.image, *with_lists):
                cells[column] = parse_list(cells[column])
        except ValueError as error:
            raise row_error(path, where, error) from None
        yield Row(where, header.names, cells)


def _is_header(cells: Sequence[Any], names: Sequence[str]) -> bool:
    return all(column_name(str(cell)) == name for cell, name in zip(cells, names, strict=False))


def _holds_lists(path: Path, lines: Lines, column: int, name: str) -> bool:
    """Return whether a column's cells should be parsed as lists of captions.

    They are parsed if every cell looks like a list, or if the column has a recognized plural name
    such as "captions". Otherwise a cell that looks like a list is a single caption.
    """
    if is_usual_column(name) and column_name(name).endswith("s"):
        return True
    filled = [(where, cells[column]) for where, cells in lines if any(cells[column : column + 1])]
    plain = [where for where, cell in filled if not looks_like_list(cell)]
    if 0 < 2 * len(plain) < len(filled):
        raise row_error(
            path,
            plain[0],
            f"this is not a list, but most cells in the column {name!r} are. Make it a list too. "
            "If the others are captions that only look like lists, save the file as JSON.",
        )
    return not plain


def _check_width(cells: Sequence[Any], width: int, separator: str, columns: Columns) -> None:
    if any(str(cell).strip() for cell in cells[width:]):
        quote = f", or put a caption that contains {separator!r} in double quotes"
        raise ValueError(
            f"there are {len(cells)} cells, but the header names {width} columns. "
            f"Name every column{quote if separator else ''}."
        )
    if len(cells) <= max(columns.image, min(columns.captions, default=0)):
        raise ValueError(
            f"there are too few cells in {separator.join(cells)[:60]!r}. Separate them with "
            f"{separator!r}. If a caption contains a line break, put it in double quotes."
        )


def _split_lines(
    path: Path, text: str, header: Header, quoting: Any
) -> Iterator[tuple[str, list[Any]]]:
    """Yield the cells of each non-empty row below the header, with the line where it starts."""
    reader = csv.reader(
        itertools.islice((line[0] for line in _LINE.finditer(text)), header.line, None),
        delimiter=header.separator,
        quoting=quoting,
        skipinitialspace=True,
        strict=True,
    )
    line = header.line + 1
    try:
        for cells in reader:
            # Two unmatched quotation marks would make the CSV reader take all the rows between them
            # as one cell. Detect this by looking for image names in multi-line cells.
            later = (part for cell in cells if "\n" in cell for part in cell.split("\n")[1:])
            if any(header.separator in part and IMAGE_SUFFIX.search(part) for part in later):
                raise csv.Error("it runs on into the next row")
            if "".join(cells).strip():
                yield f"line {line}", cells
            line = header.line + reader.line_num + 1
    except csv.Error as error:
        raise _QuotingError(
            f"{path}, line {line}: a cell is wrongly quoted or too long ({error}). "
            "Put it in double quotes, and double each quote inside it."
        ) from None
