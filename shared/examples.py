"""The one record of a data set, from the caption file's reader to the score."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True, slots=True)
class ExampleImage:
    """One image of an example. All but its name is filled in when the file is first read."""

    name: str  # the path relative to the image folder, with forward slashes
    sha256: str = ""
    file_size: int = 0
    width: int = 0
    height: int = 0
    perceptual_hash: str = ""


@dataclass(slots=True)
class Example:
    """One or more images, with the captions that describe them together."""

    id: str  # the name of its image, or of its first image
    images: tuple[ExampleImage, ...]
    captions: tuple[str, ...] = ()
    split: str = ""  # empty until it is given or drawn
    columns: dict[str, Any] = field(default_factory=dict)  # the caption file's other columns
    coco_id: int | None = None
