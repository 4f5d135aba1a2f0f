"""A row: what every format is read into, before rows are gathered into records."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from show_attend_tell.data.formats.columns import (
    FLAGS,
    Columns,
    Wanted,
    caption_columns,
    find_columns,
    with_column_names,
)
from show_attend_tell.data.formats.lists import parse_list
from show_attend_tell.shared.messages import SatError, some

FLAGGED = object()  # stands for a caption that its own data set disowns


class StoredPhoto(NamedTuple):
    """A photo inside a Parquet file."""

    table: Path
    row: int
    sha256: str


class Row(NamedTuple):
    """As the file has it: nothing is checked yet."""

    where: str  # its place in the file, such as "line 7"
    image: object
    captions: Sequence[object]
    split: object = None
    coco_id: int | None = None
    image_id: str | None = None
    stored: StoredPhoto | None = None
    listed: bool = False  # the captions came as one list, which further rows may repeat


def row_error(path: Path, where: str, problem: object) -> SatError:
    return SatError(f"{path}, {where}: {problem}")


def row_of_cells(where: str, cells: Sequence[Any], columns: Columns, wanted: Wanted) -> Row:
    """Raises ValueError for a cell that cannot be understood."""
    image = cells[columns.image]
    image = image.get("path") if isinstance(image, dict) else image  # Hugging Face's form
    image_id = None if columns.image_id is None else id_text(cells[columns.image_id])
    if not isinstance(image, str) and image_id:
        image = image_id
    values = [_parsed(cells[column]) for column in columns.captions]
    listed = _captions_in([value for value in values if isinstance(value, list)], wanted)
    # A row may give its own caption beside the list of all its photo's.
    captions = _captions_in([v for v in values if isinstance(v, list) or v not in listed], wanted)
    if any(_is_set(cells[flag]) for flag in columns.flags):
        captions = [FLAGGED] * len(captions)
    split = None if columns.split is None else cells[columns.split]
    return Row(where, image, captions, split, image_id=image_id, listed=len(listed) > 1)


def row_of_object(path: Path, where: str, written: dict[str, Any], wanted: Wanted) -> Row:
    try:
        named = with_column_names(written)
        if (columns := find_columns(tuple(named), wanted)) is None:
            raise ValueError(f"the keys are {some(named, 6) or 'none'}. Name them {wanted.value}.")
        row = row_of_cells(where, list(named.values()), columns, wanted)
    except (ValueError, RecursionError) as error:
        raise row_error(path, where, error) from None
    return row._replace(coco_id=coco_id(row.image_id))


def _captions_in(value: object, wanted: Wanted) -> list[object]:
    """The captions in a text, an object such as {"caption": ...}, or a list of either."""
    if isinstance(value, str):
        return [value]
    if isinstance(value, list):
        return [caption for item in value for caption in _captions_in(item, wanted)]
    if isinstance(value, dict):
        named = with_column_names(value)
        if is_flagged(named):
            return [FLAGGED]
        if len(columns := caption_columns(tuple(named), wanted)) == 1:
            return _captions_in(list(named.values())[columns[0]], wanted)
    is_empty = value is None or (isinstance(value, float) and math.isnan(value))  # as pandas has it
    return [] if is_empty else [value]


def is_flagged(named: dict[str, Any]) -> bool:
    return any(_is_set(named[flag]) for flag in FLAGS if flag in named)


def id_text(value: object) -> str | None:
    """One spelling for an id written as 42, 42.0 or "42"."""
    if value is None:
        return None
    return str(int(value) if isinstance(value, float) and value.is_integer() else value).strip()


def coco_id(value: object) -> int | None:
    text = id_text(value) or ""
    return int(text) if text.isdecimal() and len(text) < 19 else None


def _parsed(cell: object) -> object:
    return parse_list(cell) if isinstance(cell, str) else cell


def _is_set(flag: object) -> bool:
    return str(flag).strip().lower() in ("true", "1", "1.0", "yes")
