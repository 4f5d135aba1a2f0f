"""`Example`, the record of images and captions that is used from extraction to evaluation."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

ID_SEPARATOR = " + "


class StoredImage(NamedTuple):
    """The position of an image inside a Parquet or tar file."""

    file: Path
    position: int  # the row of a Parquet file, or the byte offset in a tar file
    sha256: str
    size: int | None = None  # the image's size in bytes inside a tar file; None for Parquet
    column: str = ""  # the Parquet column that holds the image; empty for a tar file


@dataclass(frozen=True, slots=True)
class ExampleImage:
    """One image of an example. Its hashes and sizes are filled in when the file is first read."""

    name: str  # the path relative to the image folder, with forward slashes
    sha256: str = ""
    file_size: int = 0
    width: int = 0
    height: int = 0
    perceptual_hash: str = ""
    # Where the image is, if it is in a Parquet or tar file. Feature caches do not save this field.
    stored: StoredImage | None = field(default=None, compare=False)


@dataclass(slots=True)
class Example:
    """One or more images, with the captions that describe them together."""

    id: str  # the example's image names, joined with " + "
    images: tuple[ExampleImage, ...]
    captions: tuple[str, ...] = ()
    split: str = ""  # such as "train"; empty until the user or a random split assigns one
    # The example's values in the caption file's extra columns, by column name.
    columns: dict[str, Any] = field(default_factory=dict)
    coco_id: int | None = None
    source_id: str = ""  # the `image_id` value exactly as the caption file spells it
    # The caption file's original text for each value of `columns` that parsing changed, such as
    # "1.10" for the number 1.1.
    column_text: dict[str, str] = field(default_factory=dict)

    def rename_images(self, names: Iterable[str]) -> None:
        """Give the images new names, in order, and update the example's id to match."""
        pairs = zip(names, self.images, strict=True)
        self.images = tuple(ExampleImage(name, stored=image.stored) for name, image in pairs)
        self.id = example_id(image.name for image in self.images)


def example_id(image_names: Iterable[str]) -> str:
    """Return an example's id: "a.png" for one image, and "a.png + b.png" for two."""
    return ID_SEPARATOR.join(image_names)
