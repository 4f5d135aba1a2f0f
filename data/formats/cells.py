"""From a table's cells, or an object's values, to a row."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from show_attend_tell.data.formats.columns import (
    FLAGS,
    Columns,
    Wanted,
    caption_columns,
    column_name,
    find_columns,
    with_column_names,
)
from show_attend_tell.data.formats.lists import parse_list
from show_attend_tell.data.records import FLAGGED, Row, coco_id, id_text, is_set, row_error
from show_attend_tell.shared.messages import first_few


def row_of_cells(
    where: str, names: Sequence[str], cells: Sequence[Any], columns: Columns, wanted: Wanted
) -> Row:
    """Raises ValueError for a cell that cannot be understood."""
    image = _parsed(cells[columns.image])
    image = image.get("path") if isinstance(image, dict) else image  # Hugging Face's form
    image_id = None if columns.image_id is None else id_text(cells[columns.image_id])
    if not isinstance(image, str | list) and image_id:
        image = image_id
    values = [_parsed(cells[column]) for column in columns.captions]
    listed = _captions_in([value for value in values if isinstance(value, list)], wanted)
    # A row may give its own caption beside the list of all its image's.
    captions = _captions_in([v for v in values if isinstance(v, list) or v not in listed], wanted)
    if any(is_set(cells[flag]) for flag in columns.flags):
        captions = [FLAGGED] * len(captions)
    split = None if columns.split is None else cells[columns.split]
    return Row(
        where,
        image,
        captions,
        split,
        image_id=image_id,
        listed=len(listed) > 1,
        caption_column=column_name(names[columns.captions[0]]) if columns.captions else "",
        columns={names[column].strip(): cells[column] for column in columns.others},
    )


def row_of_object(path: Path, where: str, written: dict[str, Any], wanted: Wanted) -> Row:
    try:
        named = with_column_names(written)
        if (columns := find_columns(tuple(named), wanted)) is None:
            raise ValueError(
                f"the keys are {first_few(named, 6) or 'none'}. Name them {wanted.value}."
            )
        row = row_of_cells(where, list(map(str, written)), list(named.values()), columns, wanted)
    except (ValueError, RecursionError) as error:
        raise row_error(path, where, error) from None
    return row._replace(coco_id=coco_id(row.image_id))


def _captions_in(value: object, wanted: Wanted) -> list[object]:
    """The captions in a text, an object such as {"caption": ...}, or a list of either."""
    if isinstance(value, str):
        return [value]
    if isinstance(value, list) and value and all(map(_speaker, value)):
        # A conversation, as LLaVA's. Later replies answer further questions.
        reply: dict[str, Any] = next(
            (turn for turn in value if _speaker(turn) in ("gpt", "assistant")), {}
        )
        return _captions_in(reply.get("value", reply.get("content")), wanted)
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


def _speaker(turn: object) -> object:
    return turn.get("from", turn.get("role")) if isinstance(turn, dict) else None


def is_flagged(named: dict[str, Any]) -> bool:
    return any(is_set(named[flag]) for flag in FLAGS if flag in named)


def _parsed(cell: object) -> object:
    return parse_list(cell) if isinstance(cell, str) else cell
