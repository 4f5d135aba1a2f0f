"""Which columns of a table, or keys of a JSON object, hold the image, captions and split."""

import functools
import re
from collections import Counter
from collections.abc import Sequence
from enum import Enum
from typing import Any, NamedTuple

PROMPT = re.compile(r"prompts?(?:[_.]?\d+)?")
ANSWER = re.compile(r"(answer|response|output|completion|target|label)s?|gt|ground_?truth")
# Later names count only when no earlier one is there: an image_id beside a file_name is a number.
_FILE_NAME = re.compile(r"(image|img|photo|file)_?(name|path|file|filename)|image|photo")
_IMAGE = (
    _FILE_NAME,
    re.compile(r"img|file|path|image_id"),
    re.compile(r"images|image_paths|captioning"),  # the last is Label Studio's
)
_CAPTION = (
    re.compile(r"(caption|text|comment)s?(?:[_.]?\d+)?"),
    re.compile(r"(raw|sentence|description|report)s?(?:[_.]?\d+)?"),
    re.compile(r"(reference_str|reference|ref)s?(?:[_.]?\d+)?|sentences_raw"),
    re.compile(r"(caption_str|caption_text)s?(?:[_.]?\d+)?|conversations|messages"),
    PROMPT,
)
_PREDICTION = re.compile(r"(prediction|pred|hypothesis)s?|(predicted|generated)(_caption|_text)?")
_SPLIT = (re.compile("split"),)
SUBSET = re.compile(r"(data_?)?(subset|set|partition|phase)|\w+_split|split_name")
# VizWiz marks spam, and the stock sentence for an image that is too poor to describe.
FLAGS = ("is_rejected", "is_precanned")


class Wanted(Enum):
    """What a file is read for, with the columns that this takes."""

    CAPTIONS = "image, file_name or filename; and caption, text or comment"
    SPLITS = "image and split"
    PREDICTIONS = "image_id, image or file_name; and caption or prediction"


class Columns(NamedTuple):
    image: int
    captions: tuple[int, ...]
    split: int | None
    image_id: int | None
    flags: tuple[int, ...]
    others: tuple[int, ...]


@functools.lru_cache(maxsize=256)
def column_name(written: str) -> str:
    return re.sub(r"[\s-]+", "_", written.strip().lower())


def with_column_names(written: dict[str, Any]) -> dict[str, Any]:
    named = {column_name(str(key)): value for key, value in written.items()}
    if len(named) < len(written):
        twice = Counter(column_name(str(key)) for key in written).most_common(1)[0][0]
        raise ValueError(f"an object has the key {twice!r} twice.")
    return named


@functools.lru_cache(maxsize=256)
def find_columns(names: tuple[str, ...], wanted: Wanted) -> Columns | None:
    """None if these are not the names of a header, and a ValueError if they are ambiguous."""
    images, splits = _matching(names, _IMAGE), _matching(names, _SPLIT)
    if wanted is Wanted.SPLITS:
        splits = splits or _matching(names, (SUBSET,))
    captions = caption_columns(names, wanted)
    if not images or not (splits if wanted is Wanted.SPLITS else captions):
        return None
    if {names[index] for index in images} == {"image_name", "image_path"}:  # as in TextCaps
        images = [names.index("image_path")]
    if wanted is Wanted.PREDICTIONS:  # a wrong name finds no reference, and is refused there
        images, splits = images[:1], []
    # caption_1 and caption_2 are two captions, but caption and comment could be anything.
    kinds = {re.sub(r"s?[_.]?\d*$", "", names[index]) for index in captions}
    for role, found in ("photo", images), ("split", splits), ("caption", captions):
        if len(kinds if role == "caption" else found) > 1:
            both = " and ".join(repr(names[index]) for index in found)
            raise ValueError(f"{both} could each be the {role}. Rename all but one.")
    used = {*images, *captions, *splits}
    return Columns(
        image=images[0],
        captions=captions,
        split=splits[0] if splits else None,
        image_id=names.index("image_id") if "image_id" in names else None,
        flags=tuple(names.index(flag) for flag in FLAGS if flag in names),
        others=tuple(n for n, name in enumerate(names) if n not in used and _is_other(name)),
    )


def _is_other(name: str) -> bool:
    """pandas saves its index without a name, or with one of its own making."""
    pandas = name.startswith(("unnamed:", "__index_level_"))
    return not pandas and name not in ("", "image_id", *FLAGS)


@functools.lru_cache(maxsize=256)
def caption_columns(names: tuple[str, ...], wanted: Wanted) -> tuple[int, ...]:
    if wanted is not Wanted.PREDICTIONS:
        return tuple(_matching(names, _CAPTION))
    # Beside a prediction, a caption is the true one. References and prompts are never predictions.
    return tuple(_matching(names, (_PREDICTION, re.compile("caption"), *_CAPTION[:2])))


def may_be_a_prediction(name: str, beside: str) -> bool:
    """Whether this column could hold the predictions, though `beside` was taken for them."""
    given = re.search(
        r"^(ref|gt|ground|true)|prompt|question|instruction|path|file|time|date", name
    )
    return not (given or _PREDICTION.fullmatch(beside))


def names_a_file(name: str) -> bool:
    return bool(_FILE_NAME.fullmatch(name))


def names_an_image(name: str) -> bool:
    return any(pattern.fullmatch(name) for pattern in _IMAGE)


def is_column(name: str) -> bool:
    return bool(_matching([name], (*_IMAGE, *_CAPTION, _PREDICTION, *_SPLIT)))


def _matching(names: Sequence[str], patterns: Sequence[re.Pattern[str]]) -> list[int]:
    for pattern in patterns:
        if found := [index for index, name in enumerate(names) if pattern.fullmatch(name)]:
            return found
    return []
