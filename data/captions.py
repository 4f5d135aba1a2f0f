"""Reading a caption file of any known format."""

import re
from pathlib import Path

from show_attend_tell.data.json_captions import read_json
from show_attend_tell.data.records import Record, RecordBook
from show_attend_tell.data.tables import read_table
from show_attend_tell.shared.text_file import read_text

_TOKEN_LINE = re.compile(r"([^\t]+?\.\w+)#\d+(?:\s(.*))?")


def read_captions(path: Path, *, need_captions: bool = True) -> list[Record]:
    """One record for each photo, in the file's order. A file of splits needs no captions."""
    text = read_text(path)
    first = text[:100_000].lstrip().partition("\n")[0]
    if first.startswith(("{", "[")) and path.suffix.lower() not in (".csv", ".tsv"):
        book = read_json(path, text, need_captions)
    elif _TOKEN_LINE.fullmatch(first):
        book = _read_tokens(path, text)
    else:
        book = read_table(path, text, need_captions)
    return book.records(need_captions)


def _read_tokens(path: Path, text: str) -> RecordBook:
    """Flickr's format: `name.jpg#0<TAB>caption`."""
    book = RecordBook(path)
    for number, line in enumerate(text.split("\n"), 1):
        if match := _TOKEN_LINE.fullmatch(line):
            book.add(f"line {number}", match[1], [match[2]])
        elif line.strip():
            raise book.error(f"line {number}", "expected name.jpg#0, a tab and the caption.")
    return book
