"""Converting the cells of one raw row to an `Example`."""

import functools
import math
import re
from typing import Any

from show_attend_tell.data.formats.columns import (
    CHECKED_FLAG,
    REJECTION_FLAGS,
    ColumnRequest,
    Columns,
    caption_columns,
    column_name,
)
from show_attend_tell.data.formats.other_columns import add_value
from show_attend_tell.data.formats.rows import Cell, Row, id_number, id_text, image_name, is_true
from show_attend_tell.data.split_names import parse_split
from show_attend_tell.shared.examples import Example, ExampleImage, example_id

MAX_CAPTION_CHARACTERS = 10_000
_LABEL_STUDIO_PREFIX = re.compile(r"^/data/(upload/\d+/([0-9a-f]{8}-)?|local-files/\?d=)")
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")
_REJECTED = object()  # stands in for a caption that the file marks as unusable


def to_example(row: Row, columns: Columns, request: ColumnRequest) -> tuple[Example, int]:
    """Convert a row to an `Example`, and also return the number of rejected captions.

    A caption is rejected, and left out, if the file flags it as unusable (as with is_rejected).
    Blank captions are kept. Raises ValueError for a cell that cannot be used.
    """
    cells = row.cells
    written_id = None if columns.source_id is None else cells[columns.source_id]
    names = _image_names(written_id if cells[columns.image] is None else cells[columns.image])
    captions: list[object] = []
    for column in columns.captions:
        captions += _captions_in(cells[column], request)
    if len(columns.captions) > 1:
        # A row may hold one caption in one column, and the list of all the image's captions in
        # another. Do not count that caption twice.
        values = [cells[column] for column in columns.captions]
        listed = _captions_in([value for value in values if isinstance(value, list)], request)
        captions = _captions_in([value for value in values if value not in listed], request)
    if columns.flags and any(is_rejection(row.names[flag], cells[flag]) for flag in columns.flags):
        captions = [_REJECTED] * len(captions)
    example = Example(
        example_id(names),
        tuple([ExampleImage(name, stored=row.stored) for name in names]),
        tuple(_checked_text(caption) for caption in captions if caption is not _REJECTED),
        ""
        if columns.split is None
        else parse_split(cells[columns.split], row.names[columns.split]),
        coco_id=None if isinstance(written_id, Cell) else id_number(written_id),
        source_id=id_text(written_id),
    )
    for column in columns.others:
        add_value(example.columns, row.names[column].strip(), cells[column])
    return example, len(captions) - len(example.captions)


def is_rejection(name: str, value: object) -> bool:
    """Return whether this value of this column marks a caption as unusable."""
    if column_name(name) == CHECKED_FLAG:
        return str(value).strip().lower() == "false"
    return column_name(name) in REJECTION_FLAGS and is_true(value)


def _image_names(cell: object) -> list[str]:
    names = []
    for value in cell if isinstance(cell, list) and cell else [cell]:
        # Hugging Face data sets store an image as a dict, with its file name under "path".
        name = value.get("path") if isinstance(value, dict) else value
        if not isinstance(name, str | int | float) or (text := id_text(name)) in ("", "nan"):
            raise ValueError("the image's file name is missing. Add it, or remove the row.")
        names.append(_normalized_name(text))
    return names


@functools.lru_cache(maxsize=64)  # cached, because consecutive rows often name the same image
def _normalized_name(written: str) -> str:
    return image_name(_LABEL_STUDIO_PREFIX.sub("", _checked_text(written)))


def _captions_in(value: object, request: ColumnRequest) -> list[object]:
    """Return the captions in a cell: a string, a dict like {"caption": ...}, or a list of these."""
    if isinstance(value, str):
        return [value]
    if _is_conversation(value):
        replies = _turns(value, ("gpt", "assistant"))
        return _captions_in(replies[:1], request)
    if isinstance(value, list):
        return [caption for item in value for caption in _captions_in(item, request)]
    if isinstance(value, dict):
        if any(is_rejection(str(key), cell) for key, cell in value.items()):
            return [_REJECTED]
        columns = caption_columns(list(map(str, value)), ColumnRequest(request.purpose))
        if len(columns) == 1:
            return _captions_in(list(value.values())[columns[0]], request)
    is_empty = value is None or (isinstance(value, float) and math.isnan(value))
    return [] if is_empty else [value]


def questions_in(row: Row, columns: Columns) -> set[str]:
    """Return the prompts that a row's captions answer, from a prompt column or a conversation."""
    if columns.prompt is not None:
        return {str(row.cells[columns.prompt])}
    if not (columns.captions and _is_conversation(cell := row.cells[columns.captions[0]])):
        return set()
    # LLaVA-format data puts the placeholder <image> before or after the question at random. Remove
    # it so that equal questions compare equal.
    return {str(turn).replace("<image>", "").strip() for turn in _turns(cell, ("human", "user"))}


def _is_conversation(value: object) -> bool:
    return isinstance(value, list) and bool(value) and all(map(_speaker, value))


def _turns(conversation: Any, speakers: tuple[str, ...]) -> list[object]:
    spoken = (turn for turn in conversation if _speaker(turn) in speakers)
    return [turn.get("value", turn.get("content")) for turn in spoken]


def _speaker(turn: object) -> object:
    return turn.get("from", turn.get("role")) if isinstance(turn, dict) else None


def _checked_text(value: object) -> str:
    if not isinstance(value, str):
        raise ValueError(
            f"the caption {str(value)[:40]} is not text. "
            "Save it as a string, or in Excel format its cell as Text."
        )
    if len(value) > MAX_CAPTION_CHARACTERS:
        raise ValueError(
            f"{len(value):,} characters are over the limit of {MAX_CAPTION_CHARACTERS:,}. "
            "Shorten the text, or look for a quotation mark that is not closed."
        )
    if _NOT_TEXT.search(value):
        raise ValueError(
            "the text contains a NUL byte or half of a Unicode character. Remove that character."
        )
    return str(value).strip()
