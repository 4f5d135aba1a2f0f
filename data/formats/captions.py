"""Reading a caption file of any supported format."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from show_attend_tell.data.formats.columns import ColumnRequest
from show_attend_tell.data.formats.excel import excel_rows
from show_attend_tell.data.formats.json_rows import json_rows
from show_attend_tell.data.formats.other_columns import finish_columns
from show_attend_tell.data.formats.parquet import parquet_rows
from show_attend_tell.data.formats.rows import Row, row_error
from show_attend_tell.data.formats.shards import shard_rows
from show_attend_tell.data.formats.tables import table_rows
from show_attend_tell.data.merging import captioned, merge_rows
from show_attend_tell.shared.examples import Example
from show_attend_tell.shared.files import read_text
from show_attend_tell.shared.messages import SatError, note

# Tell the user before reading a caption file larger than this, because it takes several seconds.
_LARGE_FILE_BYTES = 10_000_000
_EXCEL = (".xlsx", ".xlsm")
_OTHER_SPREADSHEETS = (".xls", ".xlsb", ".ods", ".numbers")
_TOKEN_LINE = re.compile(r"([^\t]+?\.\w+)(?:#[a-z]+)?#\d+(?:\s(.*))?")


def read_captions(path: Path, request: ColumnRequest | None = None) -> list[Example]:
    """Return the file's examples that have captions, in the file's order."""
    examples = captioned(read_examples(path, request or ColumnRequest()))
    finish_columns(examples)
    return examples


def read_examples(path: Path, request: ColumnRequest) -> list[Example]:
    """Return all the examples in a caption file, including those without a caption.

    The caller must call `finish_columns` to give the extra (metadata) columns their types.
    """
    return merge_rows(path, read_rows(path, request), request)


def read_rows(path: Path, request: ColumnRequest) -> Iterable[Row]:
    """Return the file's raw rows, using the reader for its format."""
    if not path.is_file():
        raise SatError(f"There is no file at {path}. Check the path.")
    if (size := path.stat().st_size) > _LARGE_FILE_BYTES:
        note(f"Reading {path}, {size / 1e6:,.0f} MB.")
    if is_parquet(path.name):
        return parquet_rows(path, request)
    if is_shard(path.name):
        return shard_rows(path)
    if path.suffix.lower() in _EXCEL:
        return excel_rows(path, request)
    if path.suffix.lower() in _OTHER_SPREADSHEETS:
        raise SatError(
            f'{path} is in a format that cannot be read. Save it as .xlsx or "CSV UTF-8".'
        )
    if is_archive(path.name):
        raise SatError(f"{path} is a compressed archive. Unpack it, and give the file inside.")
    text, suffix = read_text(path), path.suffix.lower()
    first_line = text[:100_000].lstrip().partition("\n")[0]
    looks_like_json = first_line.startswith(("{", "[")) and suffix not in (".csv", ".tsv")
    if looks_like_json or suffix in (".json", ".jsonl"):
        return json_rows(path, text, request)
    if _TOKEN_LINE.fullmatch(first_line):
        return _token_rows(path, text)
    return table_rows(path, text, request)


def is_text_file(name: str) -> bool:
    is_spreadsheet = name.lower().endswith(_EXCEL + _OTHER_SPREADSHEETS)
    return not (is_spreadsheet or is_parquet(name) or is_shard(name) or is_archive(name))


def is_parquet(name: str) -> bool:
    return name.lower().endswith((".parquet", ".parq", ".pq"))


def is_shard(name: str) -> bool:
    return name.lower().endswith(".tar")


def is_archive(name: str) -> bool:
    return name.lower().endswith((".zip", ".gz", ".tgz", ".bz2", ".xz", ".zst", ".7z", ".rar"))


def _token_rows(path: Path, text: str) -> Iterator[Row]:
    """Read Flickr's `name.jpg#0<TAB>caption` lines, or Flickr8k-CN's `name.jpg#zhc#0 caption`."""
    for number, line in enumerate(text.split("\n"), 1):
        if match := _TOKEN_LINE.fullmatch(line):
            yield Row.from_layout(f"line {number}", match[1], match[2])
        elif line.strip():
            raise row_error(path, f"line {number}", "expected name.jpg#0, a tab and the caption.")
