"""Giving each image a split: from lists, from a file, or by a seeded draw."""

import hashlib
import posixpath
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path, PurePosixPath

from show_attend_tell.data.formats.captions import read_captions
from show_attend_tell.data.names import ImageIndex
from show_attend_tell.data.records import SPLIT_NAMES, VAGUE_SPLITS, Record, RecordBook, Row
from show_attend_tell.shared.files import read_text
from show_attend_tell.shared.messages import SatError, first_few, note
from show_attend_tell.shared.settings import SPLITS

HELD_OUT = ("val", "test")
_HELD_SHARE = 0.1  # of the images for validation, and as many for the test
_STABLE_FROM = 100


def split_lists(folder: Path) -> dict[Path, str]:
    """The folder's lists, such as train.txt or Flickr_8k.devImages.txt, with their splits."""
    lists = {}
    for path in sorted(folder.glob("*")):
        name = path.name.lower().removeprefix("flickr_8k.").replace("images.txt", ".txt")
        if name.endswith(".txt") and (split := SPLIT_NAMES.get(name.removesuffix(".txt"))):
            lists[path] = split
    return lists


def read_splits(source: Path) -> list[Record]:
    """The images that a folder of lists, or a file with a split for each image, assigns."""
    if not source.is_dir():
        listed = [each for each in read_captions(source, need_captions=False) if each.split]
        if not listed:
            raise SatError(f"{source} gives no splits. It needs the columns image and split.")
        return listed
    if not (lists := split_lists(source)):
        raise SatError(f"{source} has no split lists: train.txt, val.txt and test.txt.")
    rows = (
        Row(f"{path.name} line {number}", line, [], split)
        for path, split in lists.items()
        for number, line in enumerate(read_text(path).split("\n"), 1)
        if line.strip()
    )
    listed = RecordBook(source, rows).records(need_captions=False)
    if all(record.image.isdecimal() for record in listed):
        note(f"{source} lists bare ids. For Flickr30k that is the Entities split, not the paper's.")
    return listed


def apply_splits(records: list[Record], listed: list[Record], source: Path) -> list[Record]:
    """The records that `listed` names, by path, COCO id, file name or bare name, in its splits."""
    index, unknown = ImageIndex(records), []
    for record in records:
        record.split = None
    same_folders = any(
        "/" in entry.image and "/" in match.image
        for entry in listed
        for match in index.matches(entry.image)
    )
    for entry in listed:
        matches = _listed_as(entry, index, same_folders)
        if len(matches) > 1:
            names = first_few(match.image for match in matches)
            raise SatError(f"{source} lists {entry.image}, which could be {names}. Give its path.")
        if not matches:
            unknown.append(entry.image)
        elif matches[0].split in (None, entry.split):
            matches[0].split = entry.split
        else:
            raise SatError(f"{source} puts {matches[0].image} in two splits. Keep it in one.")
    kept = [record for record in records if record.split]
    if not kept:
        raise SatError(
            f"{source} names none of the captioned images; it lists {first_few(unknown)}."
        )
    if unknown:
        note(f"{source} lists {len(unknown):,} images that have no captions: {first_few(unknown)}.")
    if len(kept) < len(records):
        note(f"Left out {len(records) - len(kept):,} images that {source} puts in no split.")
    return kept


def _listed_as(entry: Record, index: ImageIndex, same_folders: bool) -> list[Record]:
    """A list may have been made for other folders, or before the images were converted."""
    path = PurePosixPath(entry.image)
    if entry.coco_id is None and entry.image.isdecimal() and (named := index.named(entry.image)):
        return named
    by_id = [photo for photo in index.numbered(entry.coco_id) if photo.coco_id is not None]
    if found := index.matches(entry.image) or by_id:
        return found
    if same_folders and "/" in entry.image:  # then dogs/3.jpg is not cats/3.jpg
        return index.matches(posixpath.splitext(entry.image)[0])
    return index.matches(path.name) or index.named(path.stem)


def settle_splits(records: list[Record], kept: Mapping[str, str]) -> tuple[str, ...]:
    """Draw the splits if none is given, or else only a missing validation split; return those.

    `kept` has the splits that images were drawn for before, by name.
    """
    without = [record.image for record in records if record.split is None]
    if 0 < len(without) < len(records):
        raise SatError(
            f"Some images have a split, but not {first_few(without)}. Give all one, or none: by a "
            "split column, by calling their caption file or folder train, val or test, or with "
            "--splits."
        )
    _name_the_held_out(records)
    pool = [record for record in records if record.split in (None, "train")]
    if not pool or any(record.split == "val" for record in records):
        return ()
    drawn = HELD_OUT if without else ("val",)
    draw_splits(linked(pool), drawn, kept)
    note(
        "No splits were given, so they are seeded. Scores will not compare with published ones."
        if without
        else "No validation split was given, so a tenth of the training images are drawn for it."
    )
    return drawn


def _name_the_held_out(records: list[Record]) -> None:
    """`holdout` and `eval` are the test, unless there is one, and validation is still lacking."""
    for vague in VAGUE_SPLITS:
        given = {record.split for record in records}
        meaning = "val" if "test" in given and "val" not in given else "test"
        for record in records:
            if record.split == vague:
                record.split = meaning


def splits_kind(drawn: tuple[str, ...]) -> str:
    return "seeded" if drawn == HELD_OUT else "given"


def linked(records: Sequence[Record], pairs: Iterable[tuple[int, int]] = ()) -> list[list[Record]]:
    """The groups that must share a split: a study's images, and those that `pairs` link."""
    from scipy.cluster.hierarchy import DisjointSet

    groups, first = DisjointSet(range(len(records))), dict[str, int]()
    for photo, record in enumerate(records):
        for study in record.studies:
            groups.merge(first.setdefault(study, photo), photo)
    for one, other in pairs:
        groups.merge(one, other)
    return [[records[photo] for photo in sorted(group)] for group in groups.subsets()]


def draw_splits(
    groups: Sequence[list[Record]], held_out: tuple[str, ...], kept: Mapping[str, str]
) -> None:
    """Split by a hash of each group's name. An image in `kept` stays, and its group joins it."""
    if len(groups) <= len(held_out):
        photos = sum(map(len, groups))
        raise SatError(
            f"{photos} images{'' if photos == len(groups) else ', some of them copies,'} are too "
            f"few: {', '.join(('train', *held_out))} need a different one each."
        )
    groups = sorted(groups, key=_position)
    meanings = {"train": "train", "restval": "train"} | {split: split for split in held_out}
    kept = {name: meanings[split] for name, split in kept.items() if split in meanings}
    before = [next((kept[r.image] for r in own if r.image in kept), None) for own in groups]
    splits = _drawn(groups, held_out, before)
    if "train" not in splits:  # as when a cache for evaluation alone is given no splits
        return draw_splits(groups, held_out, {})
    for group, old, split in zip(groups, before, splits, strict=True):
        for record in group:
            record.split = kept.get(record.image, split) if split == old else split
    return None


def _drawn(
    groups: Sequence[list[Record]], held_out: tuple[str, ...], before: list[str | None]
) -> list[str]:
    slots = dict(enumerate(held_out))
    by_chance = (slots.get(int(_position(group) / _HELD_SHARE), "train") for group in groups)
    splits = [old or new for old, new in zip(before, by_chance, strict=True)]
    if len(groups) >= _STABLE_FROM and len(set(splits)) > len(held_out):
        return splits
    # Too few to leave the sizes to chance.
    splits, size = [old or "train" for old in before], max(1, round(_HELD_SHARE * len(groups)))
    for split in held_out:
        training = [n for n, own in enumerate(splits) if own == "train"]
        new = [n for n in training if before[n] is None][: max(0, size - splits.count(split))]
        # A known image leaves training only for a split that would else be empty.
        for place in new if new or split in splits else training[:1]:
            splits[place] = split
    return splits


def _position(group: list[Record]) -> float:
    name = min((len(record.image), record.image) for record in group)[1]  # a.jpg, not a (1).jpg
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:6]) / 2**48


def require_splits(records: Iterable[Record], splits: set[str]) -> None:
    if empty := splits - {"restval"} - {record.split for record in records}:
        raise SatError(f"No readable image is in the {' or '.join(sorted(empty))} split.")


Fingerprint = tuple[int | str, ...]

# Of train, val and test. Flickr8k's lists come with it, and the others' are Karpathy's.
PUBLISHED: dict[str | None, Fingerprint] = {
    "flickr8k": ("094ca22cb598e2d1", "0aa5bc372704e3bf", "f93e7d43e4c3a755"),
    "flickr30k": ("51965a20abc6663d", "9e242be4174fa503", "d11a815c440b006a"),
    "coco": (82_783, "4d5ef923a8eb8476", "ff371a514a33b19b"),
}


def is_published(dataset: str | None, records: Sequence[Record]) -> bool:
    return dataset in PUBLISHED and fingerprint(dataset, records) == PUBLISHED[dataset]


def fingerprint(dataset: str | None, records: Sequence[Record]) -> Fingerprint:
    """A digest of each split's images. COCO's go by id, and its training split by its size."""
    names: dict[str | None, list[str]] = {split: [] for split in SPLITS}
    for record in records:
        name = str(record.coco_id) if dataset == "coco" else PurePosixPath(record.image).stem
        names.setdefault(record.split, []).append(name)
    train, val, test = (
        hashlib.sha256(" ".join(sorted(names[split])).encode()).hexdigest()[:16] for split in SPLITS
    )
    return len(names["train"]) if dataset == "coco" else train, val, test
