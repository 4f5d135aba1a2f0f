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
VAGUE_SPLITS = ("holdout", "eval")  # these mean test or val, depending on the other splits
_SPLIT_FLAG = re.compile(r"is_(train|training|val|valid|validation|test)(?:_image)?")


def parse_split(cell: object, column: str) -> str:
    """Return the split that a cell gives, or "". A column like `is_test` holds true or false."""
    if flag := _SPLIT_FLAG.fullmatch(column_name(column)):
        marked = SPLIT_NAMES[flag[1]]
        return marked if is_true(cell) else "eval" if marked == "train" else "train"
    written = "" if cell is None else str(cell).strip()
    if written and written.lower() not in SPLIT_NAMES:
        raise ValueError(f"the split {written!r} is not train, val or test. Change it to one.")
    return SPLIT_NAMES.get(written.lower(), "")


def split_from_folders(path: str) -> str:
    """Return the split that a path's outermost such folder names, as train2017/ does, or ""."""
    names = (folder.lower().rstrip("0123456789_-") for folder in path.split("/")[:-1])
    return next((SPLIT_NAMES[name] for name in names if name in SPLIT_NAMES), "")


def splits_from_file_names(paths: Sequence[Path]) -> list[str]:
    """Return the split that each file is named for, as train.csv and test/metadata.csv are."""
    paths = [path.parent.resolve() / path.name for path in paths]
    common = set.intersection(*(set(path.parents) for path in paths))
    splits = []
    for path in paths:
        words = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", path.stem).lower())
        named = {SPLIT_NAMES[word] for word in words if word in SPLIT_NAMES}
        named = named - {*VAGUE_SPLITS} or named
        from_folder = split_from_folders("/".join(path.parts[len(common) :]))
        splits.append(named.pop() if len(named) == 1 else from_folder)
    # File names give splits only if they tell the files apart.
    return splits if len(set(splits)) > 1 else [""] * len(paths)


def apply_folder_splits(examples: Sequence[Example]) -> None:
    """Take the splits from the images' folders, if these name several splits."""
    paths = [example.images[0].name for example in examples]
    splits = [split_from_folders(path) for path in paths]
    if set(splits) == {"train", ""}:
        # One folder beside train/ may be held out, but bus/, car/ and train/ are classes.
        parts = paths[splits.index("train")].split("/")
        depth = next(n for n, name in enumerate(parts, 1) if split_from_folders(name + "/"))
        if len({tuple(path.split("/")[:-1][:depth]) for path in paths}) != 2:
            return
    if len(set(splits)) > 1:
        for example, split in zip(examples, splits, strict=True):
            example.split = split


def apply_column_splits(examples: Sequence[Example], path: Path) -> None:
    """Take the splits from a column of train, val and test, whatever the column is called."""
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
                    f"{path}: the column {name!r} could mark validation images or usable ones. "
                    f"For validation images, add --split-column {name}. Otherwise rename it."
                )
            found[name] = [parse_split(value, name) for value in values]
    if len(found) > 1:
        raise SatError(
            f"{path}: the columns {first_few(found)} could each be the split. "
            "Choose one with --split-column."
        )
    for name, splits in found.items():
        note(f"Taking the splits from the column {name!r}.")
        for example, split in zip(examples, splits, strict=True):
            example.split = split
            example.columns.pop(name, None)
