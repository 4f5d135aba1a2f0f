"""The raw row that every reader yields, and the conversions of single cells."""

import posixpath
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from show_attend_tell.shared.examples import StoredImage
from show_attend_tell.shared.messages import SatError


class Cell(str):
    """The text of a table's cell. Unlike a JSON string, it may stand for a number or a list."""

    __slots__ = ()


class JsonFloat(float):
    """A float that keeps the text it had in the JSON file, to distinguish 1.10 from 1.1."""

    def __init__(self, text: str) -> None:
        self.text = text


class Row(NamedTuple):
    """One row of a table or one JSON object, before any of it is checked."""

    where: str  # the row's position in the file, such as "line 7"
    names: tuple[str, ...]
    cells: list[Any]
    # True if the row comes from a fixed format such as COCO's. The first cell is then the image,
    # and the second holds its captions.
    known_layout: bool = False
    stored: StoredImage | None = None

    @classmethod
    def from_object(cls, where: str, cells: Mapping[str, Any]) -> "Row":
        return cls(where, tuple(cells), list(cells.values()))

    @classmethod
    def from_layout(cls, where: str, image: object, captions: object, /, **others: Any) -> "Row":
        return cls(where, ("image", "caption", *others), [image, captions, *others.values()], True)


def row_error(path: Path, where: str, problem: object) -> SatError:
    return SatError(f"{path}, {where}: {problem}")


def image_name(written: str) -> str:
    """Normalize a path, so that it is the same whichever operating system wrote it."""
    return posixpath.normpath(written.strip().replace("\\", "/"))


def id_text(value: object) -> str:
    """Return "42" for an id written as 42, 42.0, "42" or "42.0", and "" for a missing id."""
    text = "" if value is None else str(value).strip()
    return text[:-2] if text.endswith(".0") and text[:-2].isdecimal() else text


def id_number(value: object) -> int | None:
    """Return an id as an integer, or None if it is not a whole number that fits in 64 bits."""
    text = id_text(value)
    return int(text) if text.isdecimal() and len(text) < 19 else None


def is_true(cell: object) -> bool:
    return str(cell).strip().lower() in ("true", "1", "1.0", "yes")
