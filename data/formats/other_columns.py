"""A caption file's extra columns (not image, caption or split), kept as examples' metadata."""

import json
import math
import re
from collections.abc import Sequence
from contextlib import suppress
from enum import Enum
from typing import Any

from show_attend_tell.data.formats.lists import parse_list
from show_attend_tell.data.formats.rows import Cell, JsonFloat
from show_attend_tell.shared.examples import Example

MAX_VALUE_CHARACTERS = 2000
# Digits with leading zeros (007), or more than 18 digits, are an identifier and stay as text.
_INTEGER = re.compile(r"[+-]?(0|[1-9][0-9]{0,17})")
_DECIMAL = re.compile(r"[+-]?((0|[1-9][0-9]{0,17})(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]{1,2})?")
_WORDS = {"true": True, "false": False, "nan": None, "na": None, "n/a": None, "null": None}


class Dropped(Enum):
    """The reason why an extra column of a caption file cannot be kept.

    It is stored in place of the column's value, until `finish_columns` removes the column.
    """

    TOO_LONG = f"one of its values is longer than {MAX_VALUE_CHARACTERS:,} characters"
    VARIES = "it has different values in rows about the same image"
    BINARY = "it holds bytes or an array of floating-point numbers"


def add_value(columns: dict[str, Any], name: str, written: Any) -> None:
    """Store a row's value for an extra column in an example's `columns` dict.

    An example may span several rows. Blank values are ignored, and conflicting values mark the
    column to be dropped.
    """
    if (value := json_value(written)) == "":
        value = None
    elif len(str(value)) > MAX_VALUE_CHARACTERS:
        value = Dropped.TOO_LONG
    if columns.get(name) is None:
        columns[name] = value
    elif value is not None and value != columns[name]:
        columns[name] = Dropped.VARIES


def finish_columns(examples: Sequence[Example]) -> dict[str, str]:
    """Give every example the same extra columns, and convert their text to numbers or lists.

    Returns a dict that maps each column that had to be dropped to the reason.
    """
    dropped = {}
    for name in dict.fromkeys(name for example in examples for name in example.columns):
        cells = [example.columns.pop(name, None) for example in examples]
        if reason := next((cell for cell in cells if isinstance(cell, Dropped)), None):
            dropped[name] = reason.value
        elif all(cell is None for cell in cells):
            dropped[name] = "it is empty"
        else:
            for example, cell, value in zip(examples, cells, _typed(cells), strict=True):
                example.columns[name] = float(value) if isinstance(value, JsonFloat) else value
                text = cell.text if isinstance(cell, JsonFloat) else cell
                was_converted = isinstance(text, str) and not isinstance(value, str | list)
                if was_converted and text != json.dumps(value):
                    example.column_text[name] = str(text)
    return dropped


def describe_columns(examples: Sequence[Example]) -> list[str]:
    """Return each column's name and type, such as "weight (numbers)"."""
    kinds = {str: "text", list: "lists", dict: "objects", bool: "true or false"}
    described = []
    for name in examples[0].columns:
        types = {type(example.columns[name]) for example in examples} - {type(None)}
        words = sorted({kinds.get(each, "numbers") for each in types})
        described.append(f"{name} ({' and '.join(words)})")
    return described


def json_value(value: Any) -> Any:
    """Convert a value for JSON: arrays become lists, NaN becomes None, and dates become text."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        return [json_value(item) for item in value]
    if isinstance(value, dict):
        return {str(key): json_value(item) for key, item in value.items()}
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, str | int | Dropped) else str(value)


def _typed(cells: list[Any]) -> list[Any]:
    """Convert a table's column to numbers, booleans or lists, unless any cell is ordinary text."""
    values = [_parse_cell(cell) if isinstance(cell, Cell) else cell for cell in cells]
    if any(isinstance(value, str) for value in values) or all(value is None for value in values):
        return [str(cell) if isinstance(cell, Cell) else cell for cell in cells]
    return values


def _parse_cell(cell: Cell) -> Any:
    if _INTEGER.fullmatch(cell):
        return int(cell)
    if _DECIMAL.fullmatch(cell):
        return float(cell)
    for parse in (parse_list, json.loads) if cell.startswith("[") else ():
        with suppress(ValueError, RecursionError):
            if isinstance(value := parse(cell), list):
                return json_value(value)
    return _WORDS.get(cell.lower(), cell)
