"""The examples that are scored: their images for custom metrics, and their groups for --by."""

import functools
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from PIL import Image

from show_attend_tell.data.image_files import ImageFiles, load_cached_image
from show_attend_tell.data.images import load_image
from show_attend_tell.data.names import ImageIndex, files_under
from show_attend_tell.shared.examples import Example
from show_attend_tell.shared.messages import SatError, first_few
from show_attend_tell.shared.store.cache import Cache

_NO_FOLDER = "This metric needs the images. Name their folder with --images."


@dataclass(frozen=True)
class ScoredImages:
    """The examples being scored, in the order of their captions, with access to their images."""

    examples: Sequence[Example] = ()
    load: Callable[[Example, int], Image.Image] | None = None  # loads an example's n-th image
    # The caption file's columns that could not be kept, each mapped to the reason.
    dropped_columns: Mapping[str, str] = field(default_factory=dict)
    cache: Cache | None = None  # the cache that the examples come from, if any
    rows: Sequence[int] = ()  # the examples' row numbers in `cache`

    @classmethod
    def in_cache(cls, cache: Cache, rows: Sequence[int]) -> "ScoredImages":
        source = cache.contents.source

        def load(example: Example, position: int) -> Image.Image:
            if (image := load_cached_image(source, example, position)) is None:
                raise SatError(
                    f"This metric needs the images, but {example.images[position].name} is "
                    f"missing or has changed since {cache.path} was made. Restore it, or score "
                    "the captions with sat-score --images FOLDER."
                )
            return image

        return cls([cache.examples[row] for row in rows], load, source.dropped_columns, cache, rows)

    @classmethod
    def in_folder(
        cls, root: Path | None, examples: Sequence[Example], dropped_columns: Mapping[str, str]
    ) -> "ScoredImages":
        files = ImageFiles(root or Path())

        @functools.cache
        def index(root: Path) -> ImageIndex:
            return ImageIndex(files_under(root), root)

        def load(example: Example, position: int) -> Image.Image:
            if (image := example.images[position]).stored is not None:
                return load_image(*files.fetch(image))
            if root is None:
                raise SatError(_NO_FOLDER)
            return load_image(root / index(root).find(image.name, split=example.split))

        return cls(examples, load, dropped_columns)

    @functools.cached_property
    def names(self) -> list[str]:
        return [example.id for example in self.examples]

    @functools.cached_property
    def columns(self) -> list[dict[str, Any]]:
        """Each example's values in the caption file's extra columns, such as a category."""
        return [example.columns for example in self.examples]

    def open(self, place: int) -> Image.Image:
        """Load the image of the example at this index. Refuse an example with several images."""
        if len(images := self.open_all(place)) > 1:
            raise SatError(
                f"This metric takes one image for each caption, but the example "
                f"{self.names[place]} has several. Leave the metric out, or, if it is your own, "
                "call `open_all` instead of `open`."
            )
        return images[0]

    def open_all(self, place: int) -> list[Image.Image]:
        """Load all the images of the example at this index, in order."""
        if self.load is None:
            raise SatError(_NO_FOLDER)
        example = self.examples[place]
        return [self.load(example, position) for position in range(len(example.images))]

    def groups(self, column: str) -> dict[str, list[int]]:
        """Group the examples' indices by their value in one column of the caption file.

        An example whose value is a list, such as a list of tags, is in the group of each item.
        """
        name = self._find_column(column)
        groups: dict[str, list[int]] = {}
        for place, example in enumerate(self.examples):
            cell = example.column_text.get(name, example.columns.get(name, example.split))
            values = (cell or [None]) if isinstance(cell, list) else [cell]
            for value in dict.fromkeys(map(_as_text, values)):
                groups.setdefault(value, []).append(place)
        return dict(sorted(groups.items()))

    def _find_column(self, asked: str) -> str:
        known = [*self.columns[0], *(["split"] if self.examples[0].split else [])]
        names = [*known, *self.dropped_columns]
        alike = [name for name in names if name.casefold() == asked.strip().casefold()]
        name = asked if asked in alike or not alike else alike[0]
        if name in known:
            return name
        again = " and run sat-extract again" if self.cache else ""
        if reason := self.dropped_columns.get(name):
            raise SatError(
                f"The column {name!r} was dropped, because {reason}. "
                f"Correct that in the caption file{again}."
            )
        choices = f"Choose from {first_few(known, 20)}, or add" if known else "Add"
        raise SatError(f"There is no column {asked!r}. {choices} it to the caption file{again}.")


def _as_text(value: object) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
