"""Which columns of a table, or keys of a JSON object, hold the photo, captions and split."""

import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

USUAL_NAMES = "image, file_name or filename; and caption, text or comment"

# Later names count only when no earlier one is there: an image_id beside a file_name is a number.
_IMAGE = (
    re.compile(r"(image|img|photo|file)_?(name|path|file|filename)|image|photo"),
    re.compile(r"img|file|path|image_id"),
)
_CAPTION = (
    re.compile(r"(caption|text|comment)s?(?:[_.]?\d+)?"),
    re.compile(r"(raw|sentence|description)s?(?:[_.]?\d+)?"),
)
_SPLIT = (re.compile("split"),)


class Columns(NamedTuple):
    image: int
    captions: tuple[int, ...]
    split: int | None


class AmbiguousColumnsError(ValueError):
    pass


@functools.lru_cache(maxsize=256)
def column_name(written: str) -> str:
    return re.sub(r"[\s-]+", "_", written.strip().lower())


@functools.lru_cache(maxsize=256)
def find_columns(names: tuple[str, ...], need_captions: bool) -> Columns | None:
    """None if these are not the names of a header."""
    images, captions, splits = (_matching(names, each) for each in (_IMAGE, _CAPTION, _SPLIT))
    if not images or not (captions if need_captions else splits):
        return None
    # caption_1 and caption_2 are two captions, but caption and comment could be anything.
    kinds = {re.sub(r"s?[_.]?\d*$", "", names[index]) for index in captions}
    for role, found in ("photo", images), ("split", splits), ("caption", captions):
        if len(kinds if role == "caption" else found) > 1:
            both = " and ".join(repr(names[index]) for index in found)
            raise AmbiguousColumnsError(f"{both} could each be the {role}. Rename all but one.")
    return Columns(images[0], tuple(captions), splits[0] if splits else None)


def _matching(names: Sequence[str], patterns: Sequence[re.Pattern[str]]) -> list[int]:
    for pattern in patterns:
        if found := [index for index, name in enumerate(names) if pattern.fullmatch(name)]:
            return found
    return []
