"""Reading a caption file of any known format."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from show_attend_tell.data.formats.columns import Wanted
from show_attend_tell.data.formats.json_rows import json_rows
from show_attend_tell.data.formats.parquet import parquet_rows
from show_attend_tell.data.formats.tables import table_rows
from show_attend_tell.data.records import Record, RecordBook, Row, row_error
from show_attend_tell.shared.files import read_text
from show_attend_tell.shared.messages import SatError

_TOKEN_LINE = re.compile(r"([^\t]+?\.\w+)(?:#[a-z]+)?#\d+(?:\s(.*))?")


def read_captions(path: Path, *, need_captions: bool = True) -> list[Record]:
    """One record for each photo, in the file's order. A file of splits needs no captions."""
    rows = read_rows(path, Wanted.CAPTIONS if need_captions else Wanted.SPLITS)
    return RecordBook(path, rows).records(need_captions)


def read_rows(path: Path, wanted: Wanted) -> Iterable[Row]:
    if not path.is_file():
        raise SatError(f"There is no file at {path}.")
    if is_parquet(path.name):
        return parquet_rows(path, wanted)
    text = read_text(path)
    first = text[:100_000].lstrip().partition("\n")[0]
    looks_like_json = first.startswith(("{", "[")) and path.suffix.lower() not in (".csv", ".tsv")
    if looks_like_json or path.suffix.lower() in (".json", ".jsonl"):
        return json_rows(path, text, wanted)
    if _TOKEN_LINE.fullmatch(first):
        return _token_rows(path, text)
    return table_rows(path, text, wanted)


def is_parquet(name: str) -> bool:
    return name.lower().endswith((".parquet", ".parq", ".pq"))


def _token_rows(path: Path, text: str) -> Iterator[Row]:
    """Flickr's format, `name.jpg#0<TAB>caption`, and Flickr8k-CN's, `name.jpg#zhc#0 caption`."""
    for number, line in enumerate(text.split("\n"), 1):
        if match := _TOKEN_LINE.fullmatch(line):
            yield Row(f"line {number}", match[1], [match[2]])
        elif line.strip():
            raise row_error(path, f"line {number}", "expected name.jpg#0, a tab and the caption.")
