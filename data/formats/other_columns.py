"""A caption file's other columns, as one JSON value for each image."""

import json
import math
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from show_attend_tell.data.formats.lists import parse_list

MAX_VALUE_CHARACTERS = 2000
_UNFIT = object()  # stands for a value that is huge, or that differs between an image's rows
# 007 is a code, and so is a number that is too long to count anything.
_WHOLE = re.compile(r"[+-]?(0|[1-9][0-9]{0,17})")
_FRACTION = re.compile(r"[+-]?((0|[1-9][0-9]{0,17})(\.[0-9]*)?|\.[0-9]+)([eE][+-]?[0-9]{1,2})?")
_WORDS = {"true": True, "false": False, "nan": None, "na": None, "n/a": None, "null": None}


class Cell(str):
    """The text in a cell of a CSV file, which may spell a number, a truth value or a list."""

    __slots__ = ()


def add_columns(own: dict[str, Any], row: Mapping[str, Any]) -> None:
    """Take one of an image's rows into its columns. A value need only be given in one of them."""
    for name, written in row.items():
        value = None if written == "" else json_value(written)
        if value is not None and len(str(value)) > MAX_VALUE_CHARACTERS:
            value = _UNFIT
        if own.get(name) is None:
            own[name] = value
        elif value is not None and value != own[name]:
            own[name] = _UNFIT


def settle_columns(photos: Sequence[dict[str, Any]]) -> list[str]:
    """Give every image the same columns, and return the names of those that had to go."""
    unfit = []
    for name in dict.fromkeys(name for own in photos for name in own):
        values = [own.pop(name, None) for own in photos]
        if any(value is _UNFIT for value in values):
            unfit.append(name)
        elif any(value is not None for value in values):
            for own, value in zip(photos, values, strict=True):
                own[name] = value
    return unfit


def type_columns(photos: Sequence[dict[str, Any]]) -> None:
    """Read settled columns' cells, of all files at once, so that each column has one type."""
    for name in photos[0]:
        for own, value in zip(photos, _typed([own[name] for own in photos]), strict=True):
            own[name] = value


def json_value(value: Any) -> Any:
    """Arrays become lists, NaN becomes None, and what JSON lacks, such as a date, becomes text."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list | tuple):
        return [json_value(item) for item in value]
    if isinstance(value, dict):
        return {str(key): json_value(item) for key, item in value.items()}
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, str | int) else str(value)


def _typed(values: list[Any]) -> list[Any]:
    """A column of cells is text, unless every cell spells something else."""
    spelt = [_spelt(value) if isinstance(value, Cell) else value for value in values]
    if any(isinstance(value, Cell) for value in spelt) or all(value is None for value in spelt):
        return [str(value) if isinstance(value, Cell) else value for value in values]
    return spelt


def _spelt(cell: Cell) -> Any:
    if _WHOLE.fullmatch(cell):
        return int(cell)
    if _FRACTION.fullmatch(cell):
        return float(cell)
    for parse in (parse_list, json.loads) if cell.startswith("[") else ():
        with suppress(ValueError, RecursionError):
            if isinstance(value := parse(cell), list):
                return json_value(value)
    return _WORDS.get(cell.lower(), cell)
