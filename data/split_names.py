"""Reading splits from the names of files and folders, and from a column of a caption file."""

import re
from collections.abc import Sequence
from pathlib import Path

from show_attend_tell.data.formats.columns import SPLIT_SYNONYMS, column_name
from show_attend_tell.data.formats.rows import is_true
from show_attend_tell.shared.examples import Example
from show_attend_tell.shared.messages import SatError, first_few, note

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
    **dict.fromkeys(("holdout", "heldout", "held-out", "held_out"), "holdout"),
    **dict.fromkeys(("eval", "evaluation"), "eval"),
    "restval": "restval",
}
# These split names mean "val" if the data has a test split but no validation split, and else
# "test".
VAGUE_SPLITS = ("holdout", "eval")
_SPLIT_FLAG = re.compile(r"is_(train|training|val|valid|validation|test)(?:_image)?")


def parse_split(cell: object, column: str) -> str:
    """Return the split named in a table cell, or "" if the cell is empty.

    In a column with a name like `is_test`, the cell holds true or false instead of a split's name.
    """
    if flag := _SPLIT_FLAG.fullmatch(column_name(column)):
        marked = SPLIT_NAMES[flag[1]]
        return marked if is_true(cell) else "eval" if marked == "train" else "train"
    written = "" if cell is None else str(cell).strip()
    if written and written.lower() not in SPLIT_NAMES:
        raise ValueError(
            f"the split {written!r} is not train, val or test. Change it to one of those three."
        )
    return SPLIT_NAMES.get(written.lower(), "")


def split_from_folders(path: str) -> str:
    """Return the split named by a folder in `path`, such as "train" for train2017/, or "".

    If several folders name a split, the outermost one is used.
    """
    names = (folder.lower().rstrip("0123456789_-") for folder in path.split("/")[:-1])
    return next((SPLIT_NAMES[name] for name in names if name in SPLIT_NAMES), "")


def splits_from_file_names(paths: Sequence[Path]) -> list[str]:
    """Infer each caption file's split from its path, as in train.csv or test/metadata.csv."""
    paths = [path.parent.resolve() / path.name for path in paths]
    common = set.intersection(*(set(path.parents) for path in paths))
    splits = []
    for path in paths:
        words = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", path.stem).lower())
        named = {SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES}
        named = named - {*VAGUE_SPLITS} or named
        from_folder = split_from_folders("/".join(path.parts[len(common) :]))
        splits.append(named.pop() if len(named) == 1 else from_folder)
    # Ignore the file names unless they put the files in at least two different splits.
    return splits if len(set(splits)) > 1 else [""] * len(paths)


def apply_folder_splits(examples: Sequence[Example]) -> None:
    """Set each example's split from its image's folder, given folders like train/ and test/."""
    paths = [example.images[0].name for example in examples]
    splits = [split_from_folders(path) for path in paths]
    if set(splits) == {"train", ""}:
        # train/ and exactly one other folder may be a split. But with more folders, as in bus/,
        # car/ and train/, the names are object classes and not splits.
        parts = paths[splits.index("train")].split("/")
        depth = next(n for n, name in enumerate(parts, 1) if split_from_folders(name + "/"))
        if len({tuple(path.split("/")[:-1][:depth]) for path in paths}) != 2:
            return
    if len(set(splits)) > 1:
        for example, split in zip(examples, splits, strict=True):
            example.split = split


def apply_column_splits(examples: Sequence[Example], path: Path) -> None:
    """Set each example's split from a column whose values are train, val or test, if one exists."""
    found = {}
    for name in dict.fromkeys(name for example in examples for name in example.columns):
        values = [str(example.columns.get(name) or "").strip().lower() for example in examples]
        splits = [SPLIT_NAMES.get(value, value) for value in values]
        kinds = set(splits) - {""}
        unknown = kinds - set(SPLIT_NAMES.values())
        has_usual_name = re.fullmatch(SPLIT_SYNONYMS, column_name(name))
        flag = _SPLIT_FLAG.fullmatch(column_name(name))
        if has_usual_name and unknown and "train" in kinds:
            raise SatError(
                f"{path}: the column {name!r} gives splits, but {first_few(sorted(unknown))} is "
                "not train, val or test. Change those values, or give the splits with --splits."
            )
        if kinds and not unknown and (has_usual_name or len(kinds) > 1):
            found[name] = splits
        elif flag and len(set(map(is_true, values))) == 2:
            if flag[1] == "valid":
                raise SatError(
                    f"{path}: the column {name!r} could mark validation images, or images that "
                    "are valid (usable). "
                    f"For validation images, add --split-column {name}. Otherwise rename the "
                    "column."
                )
            found[name] = [parse_split(value, name) for value in values]
    if len(found) > 1:
        raise SatError(
            f"{path}: the columns {first_few(found)} could each be the split. "
            "Choose one with --split-column."
        )
    for name, splits in found.items():
        note(
            f"Taking the splits from the column {name!r}, which says whether each image is for "
            "training, validation or testing."
        )
        for example, split in zip(examples, splits, strict=True):
            example.split = split
            example.columns.pop(name, None)
