"""The images that are scored, for metrics that look at them and for scores by group."""

import functools
import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image

from show_attend_tell.data.image_files import ImageFiles, load_cached_image
from show_attend_tell.data.images import load_image
from show_attend_tell.data.names import ImageIndex, files_under
from show_attend_tell.shared.examples import Example
from show_attend_tell.shared.messages import SatError, first_few
from show_attend_tell.shared.store.cache import Cache


def _not_given(_place: int) -> Image.Image:
    raise SatError("This metric looks at the images. Name their folder with --images.")


@dataclass(frozen=True)
class ScoredImages:
    """In the order of their captions."""

    names: Sequence[str] = ()
    columns: Sequence[dict[str, Any]] = ()  # the caption file's other columns
    open: Callable[[int], Image.Image] = _not_given  # the image at a place in the lists
    cache: Cache | None = None  # if they come from one, with their rows in it
    rows: Sequence[int] = ()

    @classmethod
    def in_cache(cls, cache: Cache, rows: Sequence[int]) -> "ScoredImages":
        examples = [cache.examples[row] for row in rows]

        def open_image(place: int) -> Image.Image:
            if (photo := load_cached_image(cache.contents.source, examples[place])) is None:
                raise SatError(
                    f"This metric looks at the images, and {examples[place].id} is gone or "
                    f"has changed since {cache.path} was made. Put it back, or give the captions "
                    "to sat-score with --images."
                )
            return photo

        names, columns = [each.id for each in examples], [each.columns for each in examples]
        return cls(names, columns, open_image, cache, rows)

    @classmethod
    def in_folder(cls, root: Path | None, examples: Sequence[Example]) -> "ScoredImages":
        if root is not None and not root.is_dir():
            raise SatError(f"There is no folder {root}. Check --images.")
        files = ImageFiles(root or Path())

        @functools.cache
        def index(root: Path) -> ImageIndex:
            return ImageIndex(files_under(root), root)

        def open_image(place: int) -> Image.Image:
            if (image := examples[place].images[0]).stored is not None:
                return load_image(*files.fetch(image))
            if root is None:
                return _not_given(place)
            return load_image(root / index(root).find(image.name, split=examples[place].split))

        return cls([each.id for each in examples], [each.columns for each in examples], open_image)

    def groups(self, column: str) -> dict[str, list[int]]:
        """The places of the images that have each value. A list, as of tags, is several values."""
        known = list(self.columns[0])
        alike = [name for name in known if name.strip().casefold() == column.strip().casefold()]
        if not alike:
            if known:
                raise SatError(
                    f"There is no column {column!r}. Choose from {first_few(known, 20)}."
                )
            remedy = "Add it there" if self.cache is None else "Run sat-extract on one that has it"
            raise SatError(f"There is no column {column!r}: the caption file had none. {remedy}.")
        groups: dict[str, list[int]] = {}
        for place, own in enumerate(self.columns):
            cell = own[column if column in alike else alike[0]]
            values = (cell or [None]) if isinstance(cell, list) else [cell]
            for value in dict.fromkeys(map(_as_key, values)):
                groups.setdefault(value, []).append(place)
        return dict(sorted(groups.items()))


def _as_key(value: object) -> str:
    if value is None:
        return ""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
