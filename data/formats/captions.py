"""Reading a caption file of any known format."""

import itertools
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from show_attend_tell.data.formats.cells import row_of_object
from show_attend_tell.data.formats.columns import ANSWER, PROMPT, Wanted, column_name
from show_attend_tell.data.formats.json_rows import json_rows
from show_attend_tell.data.formats.other_columns import type_columns
from show_attend_tell.data.formats.parquet import parquet_rows
from show_attend_tell.data.formats.shards import shard_rows
from show_attend_tell.data.formats.tables import table_rows
from show_attend_tell.data.images import is_image_name
from show_attend_tell.data.records import Record, RecordBook, Row, row_error
from show_attend_tell.shared.files import read_text
from show_attend_tell.shared.messages import SatError, first_few, note

_SLOW_FROM = 10_000_000  # bytes, which take seconds to read
_TOKEN_LINE = re.compile(r"([^\t]+?\.\w+)(?:#[a-z]+)?#\d+(?:\s(.*))?")


def read_captions(path: Path, *, need_captions: bool = True) -> list[Record]:
    """One record for each image, in the file's order. A file of splits needs no captions."""
    rows = read_rows(path, Wanted.CAPTIONS if need_captions else Wanted.SPLITS)
    records = RecordBook(path, rows).records(need_captions)
    type_columns([record.columns for record in records])
    return records


def read_rows(path: Path, wanted: Wanted) -> Iterable[Row]:
    rows = iter(_rows(path, wanted))
    if (first := next(rows, None)) is None:
        return []
    if PROMPT.fullmatch(first.caption_column):
        return _answers_or_prompts(path, [first, *rows])
    return itertools.chain([first], rows)


def _rows(path: Path, wanted: Wanted) -> Iterable[Row]:
    if not path.is_file():
        raise SatError(f"There is no file at {path}.")
    if (size := path.stat().st_size) > _SLOW_FROM:
        note(f"Reading {path}, {size / 1e6:,.0f} MB.")
    if is_parquet(path.name):
        return parquet_rows(path, wanted)
    if is_shard(path.name):
        return shard_rows(path, wanted)
    if is_archive(path.name):
        raise SatError(f"{path} is a compressed archive. Unpack it, and name what it holds.")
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


def is_shard(name: str) -> bool:
    return name.lower().endswith(".tar")


def is_archive(name: str) -> bool:
    return name.lower().endswith((".zip", ".gz", ".tgz", ".bz2", ".xz", ".zst", ".7z", ".rar"))


def _answers_or_prompts(path: Path, rows: list[Row]) -> list[Row]:
    """A prompt describes the picture that was made from it, unless it asks for a description."""
    prompts = len({str(row.captions) for row in rows})
    answers, sentences = [], []
    for name in rows[0].columns:
        values = [row.columns.get(name) for row in rows]
        texts = {str(v) for v in values if isinstance(v, str | list) and not is_image_name(str(v))}
        if not any(letter.isalpha() for text in texts for letter in text):
            continue
        # A label that varies less than the prompts is their class.
        if ANSWER.fullmatch(column_name(name)):
            if len(texts) >= prompts or "label" not in column_name(name):
                answers.append(name)
        elif prompts == 1 < len(texts) and all(" " in text for text in texts):
            sentences.append(name)
    if len(found := answers or sentences) > 1:
        raise SatError(
            f"{path}: {first_few(found)} could each answer the prompt. Name one caption."
        )
    if rows[0].columns:
        note(f"Taking the captions from the column {(found or ['prompt'])[0]!r}.")
    return [_answered(path, row, found[0]) for row in rows] if found else rows


def _answered(path: Path, row: Row, column: str) -> Row:
    cells = {"image": row.image, "caption": row.columns.get(column)}
    answer = row_of_object(path, row.where, cells, Wanted.CAPTIONS)
    others = {name: value for name, value in row.columns.items() if name != column}
    return row._replace(captions=answer.captions, listed=answer.listed, columns=others)


def _token_rows(path: Path, text: str) -> Iterator[Row]:
    """Flickr's format, `name.jpg#0<TAB>caption`, and Flickr8k-CN's, `name.jpg#zhc#0 caption`."""
    for number, line in enumerate(text.split("\n"), 1):
        if match := _TOKEN_LINE.fullmatch(line):
            yield Row(f"line {number}", match[1], [match[2]])
        elif line.strip():
            raise row_error(path, f"line {number}", "expected name.jpg#0, a tab and the caption.")
