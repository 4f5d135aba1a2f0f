"""Choosing the image, caption and split columns by their names. No cell is looked at."""

import functools
import re
from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

from show_attend_tell.shared.messages import first_few, shell_command

# Patterns for recognizing columns by name. Within each tuple, a pattern is tried only if no earlier
# pattern matches any column.
_FILE_NAME = r"(image|img|photo|file)_?(name|path|file|filename)|image|photo"
_IMAGE = (_FILE_NAME, "img|file|path", "images|image_paths", "image_id", "captioning")
_NUMBERED = r"s?([_.]?\d+)?"  # the ending of "captions" or "caption_2"
_CAPTION = (
    f"(caption|text|comment){_NUMBERED}",
    f"(raw|sentence|description|report){_NUMBERED}",
    f"(reference_str|reference|ref){_NUMBERED}|sentences_raw",
    f"(caption_str|caption_text){_NUMBERED}|conversations|messages",
)
_PROMPT = (f"prompt{_NUMBERED}",)
_ANSWER = ("(answer|response)s?",)
_PREDICTION = ("(prediction|pred|hypothesis)s?|(predicted|generated)(_caption|_text)?",)
SPLIT_SYNONYMS = r"(data_?)?(subset|set|partition|phase)|\w+_split|split_name"
# The VizWiz data set uses these columns to flag captions that are spam, or that are its standard
# sentence for an image too poor to describe.
REJECTION_FLAGS = ("is_rejected", "is_precanned")
# In caption files saved by sat-serve, this column is false if no person has approved the caption.
CHECKED_FLAG = "checked"


class ColumnRequest(NamedTuple):
    """Says whether to read captions, splits or predictions, and which columns the user named."""

    purpose: Literal["captions", "splits", "predictions"] = "captions"
    image: str | None = None
    captions: tuple[str, ...] = ()  # the caption columns' names, or the prediction column's name
    split: str | None = None

    @classmethod
    def from_flags(
        cls, image: str | None, captions: str | Sequence[str] | None, split: str | None
    ) -> "ColumnRequest":
        names = [captions] if isinstance(captions, str) else captions or []
        return cls("captions", image, tuple(names), split)


class Columns(NamedTuple):
    """The position of each kind of column in a row."""

    image: int
    captions: tuple[int, ...]
    split: int | None
    source_id: int | None
    prompt: int | None  # the prompt column; None unless the captions are answers to prompts
    flags: tuple[int, ...]
    others: tuple[int, ...]


class MissingColumnError(ValueError):
    """A row has no column for the image, the captions or the split."""


@functools.lru_cache(maxsize=256)
def column_name(written: str) -> str:
    """Normalize a column's name, so that "File Name" becomes "file_name"."""
    return re.sub(r"[\s-]+", "_", written.strip().lower())


@functools.lru_cache(maxsize=256)
def find_columns(
    names: tuple[str, ...], request: ColumnRequest, known_layout: bool = False
) -> Columns:
    """Decide from the column names which columns hold the image, the captions and the split.

    Raises ValueError if a needed column is missing or ambiguous.
    """
    images = _image_columns(names, request, known_layout)
    splits = _named(names, request.split) if request.split else _matching(names, ["split"])
    if request.purpose == "splits":
        splits = splits or _matching(names, [SPLIT_SYNONYMS])
    elif request.purpose == "predictions":
        splits = []
    ids = _matching(names, ["image_id"])
    flags = _matching(names, ["|".join([*REJECTION_FLAGS, CHECKED_FLAG])])
    used = {*images, *splits, *ids, *flags}
    # pandas saves its index as a column with no name, or with one that it makes up.
    used.update(_matching(names, ["|unnamed:.*|__index_level_.*"]))
    rest = [index for index in range(len(names)) if index not in used]

    if (
        request.purpose == "predictions"
        and len(names) == 2
        and caption_columns(names, ColumnRequest("predictions"))
    ):
        # sat-compare applies --prediction-column to all of its files. Ignore that flag for a
        # two-column file whose prediction column has a recognized name.
        request = request._replace(captions=())
    captions = [1] if known_layout and not request.captions else caption_columns(names, request)
    prompts = _matching(names, _PROMPT)
    if not captions and request.purpose == "captions":
        # With no caption column, use the "prompt" column as the caption if no other column is left.
        # Otherwise use an "answer" or "response" column that goes with the prompt.
        captions = prompts if prompts == rest else prompts and _matching(names, _ANSWER)
    answers_a_prompt = prompts and not request.captions and captions == _matching(names, _ANSWER)

    if not images:
        raise _missing(names, "image", request)
    if request.purpose == "splits" and not splits:
        raise _missing(names, "split", request)
    if request.purpose == "splits":
        captions = []
    elif not captions:
        raise _missing(names, request.purpose.removesuffix("s"), request)
    # Numbered columns, such as caption_1 and caption_2, all hold captions. If the names differ
    # otherwise, as caption and comment do, the user must choose.
    kinds = {re.sub(_NUMBERED + "$", "", column_name(names[index])) for index in captions}
    if len(kinds) > 1 and not request.captions:
        raise _ambiguous(names, captions, request.purpose.removesuffix("s"))
    for role, found in ("image", images), ("split", splits):
        if len(found) > 1:
            raise _ambiguous(names, found, role)
    return Columns(
        image=images[0],
        captions=tuple(captions),
        split=splits[0] if splits else None,
        source_id=ids[0] if ids else None,
        prompt=prompts[0] if answers_a_prompt else None,
        flags=tuple(flags) if request.purpose == "captions" else (),
        others=tuple(index for index in rest if index not in captions),
    )


def _image_columns(names: tuple[str, ...], request: ColumnRequest, known_layout: bool) -> list[int]:
    # --image-column names a column of the caption file. A splits or predictions file uses it only
    # if that file has such a column too.
    if request.image and (request.purpose == "captions" or has_column(names, request.image)):
        return _named(names, request.image)
    found = [0] if known_layout else _matching(names, _IMAGE)
    if {column_name(names[index]) for index in found} == {"image_name", "image_path"}:
        # The TextCaps data set has both image_name and image_path columns.
        return _named(names, "image_path")
    # If a predictions file has several possible image columns, take the first. A wrong choice is
    # reported later, when its values match no image in the references.
    return found[:1] if request.purpose == "predictions" else found


def caption_columns(names: Sequence[str], request: ColumnRequest) -> list[int]:
    """Return the indices of the caption (or prediction) columns.

    These are the columns that the user named or, by default, those with names such as "caption".
    """
    if request.captions:
        return list(dict.fromkeys(i for name in request.captions for i in _named(names, name)))
    if request.purpose == "predictions":
        return _matching(names, (*_PREDICTION, "caption", *_CAPTION[:2]))
    return _matching(names, _CAPTION)


def has_column(names: Iterable[str], name: str) -> bool:
    return column_name(name) in map(column_name, names)


def is_file_name_column(name: str) -> bool:
    return bool(_matching([name], [_FILE_NAME]))


def is_image_column(name: str, request: ColumnRequest) -> bool:
    return bool(_matching([name], _IMAGE)) or has_column([name], request.image or "image")


def is_prediction_column(name: str) -> bool:
    return bool(_matching([name], _PREDICTION))


def is_usual_column(name: str) -> bool:
    return bool(_matching([name], (*_IMAGE, *_CAPTION, *_PROMPT, *_PREDICTION, "split")))


def _matching(names: Sequence[str], patterns: Sequence[str]) -> list[int]:
    """Try the patterns in order until one matches any column names, and return their indices."""
    for pattern in patterns:
        if found := [n for n, name in enumerate(names) if re.fullmatch(pattern, column_name(name))]:
            return found
    return []


def _named(names: Sequence[str], wanted: str) -> list[int]:
    exact = [index for index, name in enumerate(names) if name.strip() == wanted]
    if found := exact or _matching(names, [re.escape(column_name(wanted))]):
        return found
    raise MissingColumnError(f"there is no column {wanted!r}. The columns are {_listed(names)}.")


def _missing(names: Sequence[str], role: str, request: ColumnRequest) -> MissingColumnError:
    remedy = f"Add --{role}-column NAME to say which one it is."
    if role == "image" and request.purpose == "predictions":
        remedy = "Rename the column that identifies the images to image_id."
    return MissingColumnError(
        f"no column is recognized as the {role}. The columns are {_listed(names)}. {remedy}"
    )


def _ambiguous(names: Sequence[str], found: Sequence[int], role: str) -> ValueError:
    choices = [names[index].strip() for index in found]
    return ValueError(
        f"the columns {' and '.join(map(repr, choices))} could each be the {role}. "
        f"Choose one, for example with --{role}-column {shell_command(choices[0])}."
    )


def _listed(names: Sequence[str]) -> str:
    return first_few((repr(name.strip()[:40]) for name in names if name.strip()), 20) or "missing"
