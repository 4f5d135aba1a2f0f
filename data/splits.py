"""Assigning examples to train, val and test: from split files, or by hashing the image names."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path, PurePosixPath

from show_attend_tell.data.formats.captions import read_examples
from show_attend_tell.data.formats.columns import ColumnRequest
from show_attend_tell.data.formats.rows import Row
from show_attend_tell.data.merging import merge_rows
from show_attend_tell.data.names import ExampleIndex
from show_attend_tell.data.split_names import SPLIT_NAMES, VAGUE_SPLITS
from show_attend_tell.shared.examples import Example
from show_attend_tell.shared.files import read_text
from show_attend_tell.shared.messages import SatError, first_few, note
from show_attend_tell.shared.settings import SPLITS

HELD_OUT = ("val", "test")
_HELD_OUT_SHARE = 0.1  # the fraction of examples for validation, and again for test
# With fewer groups of images than this, assigning splits by hash alone would give very uneven
# sizes.
_MIN_GROUPS_FOR_HASHING = 100


def split_lists(folder: Path) -> dict[Path, str]:
    """Find the files in a folder that list a split's images, and map each file to its split.

    Such files have names like train.txt or Flickr_8k.devImages.txt.
    """
    lists = {}
    for path in sorted(folder.glob("*")):
        name = path.name.lower().removeprefix("flickr_8k.").replace("images.txt", ".txt")
        if name.endswith(".txt") and (split := SPLIT_NAMES.get(name.removesuffix(".txt"))):
            lists[path] = split
    return lists


def read_splits(source: Path, request: ColumnRequest) -> list[Example]:
    """Read the images and their splits from --splits, as examples without captions.

    `source` is a file with a split column, or a folder of lists such as train.txt and val.txt.
    """
    if not source.is_dir():
        if listed := [example for example in read_examples(source, request) if example.split]:
            return listed
        raise SatError(f"{source} gives no splits. It needs the columns image and split.")
    if not (lists := split_lists(source)):
        raise SatError(f"{source} has no split lists. Add train.txt, val.txt and test.txt.")
    rows = (
        Row.from_layout(f"{path.name} line {number}", line, [], split=split)
        for path, split in lists.items()
        for number, line in enumerate(read_text(path).split("\n"), 1)
        if line.strip()
    )
    listed = merge_rows(source, rows, ColumnRequest("splits"))
    if listed and all(example.id.isdecimal() for example in listed):
        note(
            f"{source} lists numeric ids instead of file names. If the data set is Flickr30k, "
            "these lists are the Flickr30k Entities split, not the paper's, so scores will not "
            "be comparable with the paper."
        )
    return listed


def apply_splits(examples: list[Example], listed: list[Example], source: Path) -> list[Example]:
    """Copy the splits from `listed` to the matching examples, and return only those examples."""
    index, unknown = ExampleIndex(examples), []
    for example in examples:
        example.split = ""
    for entry in listed:
        # In a list of image names, 7 means 7.jpg, even if the caption file gives another image the
        # id 7.
        is_name = len(entry.images) == 1 and not entry.source_id
        matches = index.with_images(index.images.matches(entry.id)) if is_name else []
        matches = matches or index.matches(entry.id) or index.with_id(entry.coco_id)
        # An entry may match several examples only if they all contain the same image.
        if matches and not set.intersection(*({*example.images} for example in matches)):
            names = first_few(example.id for example in matches)
            raise SatError(
                f"{source} lists {entry.id}, which could be {names}. Give its path, including the "
                "folder, to say which image is meant."
            )
        if not matches:
            unknown.append(entry.id)
        for example in matches:
            if example.split not in ("", entry.split):
                raise SatError(
                    f"{source} puts {example.id} in two splits. Keep it in one split only."
                )
            example.split = entry.split
    if not (named := [example for example in examples if example.split]):
        raise SatError(
            f"{source} names none of the captioned images. It lists {first_few(unknown)}. "
            "Check that it belongs to these captions."
        )
    if unknown:
        note(f"{source} lists {len(unknown):,} images that have no captions: {first_few(unknown)}.")
    if len(named) < len(examples):
        note(f"Left out {len(examples) - len(named):,} images that {source} puts in no split.")
    return named


def splits_to_draw(examples: Sequence[Example]) -> tuple[str, ...]:
    """Validate the examples' splits, and return the ones ("val", "test") that must be created."""
    without = [example.id for example in examples if not example.split]
    if 0 < len(without) < len(examples):
        raise SatError(
            f"Some images have a split, but not {first_few(without)}. Give a split to all or to "
            "none: with a split column, by naming their caption file or folder train, val or "
            "test, or with --splits."
        )
    for vague in VAGUE_SPLITS:
        given = {example.split for example in examples}
        meaning = "val" if "test" in given and "val" not in given else "test"
        for example in examples:
            example.split = meaning if example.split == vague else example.split
    given = {example.split for example in examples}
    if without:
        note(
            "No splits were given, so the images are divided at random into train (80%), val "
            "(10%) and test (10%). Scores will not match published ones."
        )
        return HELD_OUT
    if "train" in given and "val" not in given:
        note(
            "No validation split was given, so a random tenth of the training images is held out "
            "for validation."
        )
        return ("val",)
    return ()


def splits_kind(drawn: tuple[str, ...]) -> str:
    return "seeded" if drawn == HELD_OUT else "given"


def linked_groups(
    examples: Sequence[Example], copies: Iterable[tuple[int, int]] = ()
) -> list[list[Example]]:
    """Group the examples that must be in the same split, so that no image leaks between splits.

    Examples are grouped if they share an image, or if `copies` pairs their indices as duplicates.
    """
    from scipy.cluster.hierarchy import DisjointSet

    groups, first_use = DisjointSet(range(len(examples))), dict[str, int]()
    for number, example in enumerate(examples):
        for image in example.images:
            groups.merge(first_use.setdefault(image.name, number), number)
    for one, other in copies:
        groups.merge(one, other)
    return [[examples[number] for number in sorted(group)] for group in groups.subsets()]


def draw_splits(
    groups: Sequence[list[Example]], held_out: tuple[str, ...], cached: Mapping[str, str]
) -> None:
    """Assign each group of examples to train or to a `held_out` split, by hashing an image name.

    `cached` maps example ids to their splits in an existing feature cache. Those examples keep
    their split, and new examples in the same group get that split too.
    """
    if len(groups) <= len(held_out):
        count = sum(map(len, groups))
        raise SatError(
            f"{count} images{'' if count == len(groups) else ', some of them copies,'} are too "
            f"few: {', '.join(('train', *held_out))} need at least one distinct image each. Add "
            "more images."
        )
    groups = sorted(groups, key=_hash_position)
    meanings = {"train": "train", "restval": "train"} | {split: split for split in held_out}
    cached = {name: meanings[split] for name, split in cached.items() if split in meanings}
    before = [next((cached[e.id] for e in group if e.id in cached), None) for group in groups]
    splits = _choose_splits(groups, held_out, before)
    # If keeping the existing cache's splits leaves no training images, assign all splits afresh.
    if "train" not in splits:
        return draw_splits(groups, held_out, {})
    for group, old, split in zip(groups, before, splits, strict=True):
        for example in group:
            example.split = cached.get(example.id, split) if split == old else split
    return None


def _choose_splits(
    groups: Sequence[list[Example]], held_out: tuple[str, ...], before: list[str | None]
) -> list[str]:
    slots = dict(enumerate(held_out))
    hashed = (slots.get(int(_hash_position(group) / _HELD_OUT_SHARE), "train") for group in groups)
    splits = [old or new for old, new in zip(before, hashed, strict=True)]
    if len(groups) >= _MIN_GROUPS_FOR_HASHING and len(set(splits)) > len(held_out):
        return splits
    # For a small data set, give validation and test a fixed number of groups, taken in hash order.
    splits = [old or "train" for old in before]
    size = max(1, round(_HELD_OUT_SHARE * len(groups)))
    for split in held_out:
        training = [n for n, current in enumerate(splits) if current == "train"]
        new = [n for n in training if before[n] is None][: max(0, size - splits.count(split))]
        # Move an image that the existing cache has in the training split only if validation or test
        # would otherwise be empty.
        for number in new if new or split in splits else training[:1]:
            splits[number] = split
    return splits


def _hash_position(group: list[Example]) -> float:
    """Hash the shortest image name in a group of examples to a number from 0 to 1.

    Using the shortest name means that adding a copy such as "a (1).jpg" does not change the hash.
    """
    _, name = min((len(image.name), image.name) for example in group for image in example.images)
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:6]) / 2**48


Fingerprint = tuple[int | str, ...]

# The expected result of `fingerprint` for the published train, val and test splits: Flickr8k's
# official splits, and Karpathy's splits of Flickr30k and COCO.
PUBLISHED: dict[str | None, Fingerprint] = {
    "flickr8k": ("094ca22cb598e2d1", "0aa5bc372704e3bf", "f93e7d43e4c3a755"),
    "flickr30k": ("51965a20abc6663d", "9e242be4174fa503", "d11a815c440b006a"),
    "coco": (82_783, "4d5ef923a8eb8476", "ff371a514a33b19b"),
}


def is_published(dataset: str | None, examples: Sequence[Example]) -> bool:
    return dataset in PUBLISHED and fingerprint(dataset, examples) == PUBLISHED[dataset]


def fingerprint(dataset: str | None, examples: Sequence[Example]) -> Fingerprint:
    """Hash the image names of each split, for recognizing a published split.

    For COCO's training split, the number of images is returned instead of a hash.
    """
    names: dict[str, list[str]] = {split: [] for split in SPLITS}
    for example in examples:
        name = str(example.coco_id) if dataset == "coco" else PurePosixPath(example.id).stem
        names.setdefault(example.split, []).append(name)
    train, val, test = (
        hashlib.sha256(" ".join(sorted(names[split])).encode()).hexdigest()[:16] for split in SPLITS
    )
    return len(names["train"]) if dataset == "coco" else train, val, test
