"""Giving each photo a split: from lists, from a file, or by a seeded draw."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

from show_attend_tell.data.formats.captions import read_captions
from show_attend_tell.data.names import PhotoIndex
from show_attend_tell.data.records import SPLIT_NAMES, Record, RecordBook, Row
from show_attend_tell.shared.files import read_text
from show_attend_tell.shared.messages import SatError, note, some
from show_attend_tell.shared.settings import SPLITS

HELD_OUT = ("val", "test")
_HELD_SHARE = 0.1  # of the photos for validation, and as many for the test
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
    """The photos that a folder of lists, or a file with a split for each photo, assigns."""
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
    index, unknown = PhotoIndex(records), []
    for record in records:
        record.split = None
    for entry in listed:
        matches = _listed_as(entry, index)
        if len(matches) > 1:
            names = some(match.image for match in matches)
            raise SatError(f"{source} lists {entry.image}, which could be {names}. Give its path.")
        if not matches:
            unknown.append(entry.image)
        elif matches[0].split in (None, entry.split):
            matches[0].split = entry.split
        else:
            raise SatError(f"{source} puts {matches[0].image} in two splits. Keep it in one.")
    kept = [record for record in records if record.split]
    if not kept:
        raise SatError(f"{source} names none of the captioned photos; it lists {some(unknown)}.")
    if unknown:
        note(f"{source} lists {len(unknown):,} photos that have no captions: {some(unknown)}.")
    if len(kept) < len(records):
        note(f"Left out {len(records) - len(kept):,} photos that {source} puts in no split.")
    return kept


def _listed_as(entry: Record, index: PhotoIndex) -> list[Record]:
    """A list may have been made for other folders, or before the photos were converted."""
    path = PurePosixPath(entry.image)
    if entry.coco_id is None and entry.image.isdecimal() and (named := index.named(entry.image)):
        return named
    return (
        index.matches(entry.image)
        or [photo for photo in index.numbered(entry.coco_id) if photo.coco_id is not None]
        or index.matches(path.name)
        or index.named(path.stem)
    )


def settle_splits(records: list[Record]) -> tuple[str, ...]:
    """Check the splits that the records have, and draw from train those that they lack.

    Returns the splits that were drawn.
    """
    without = [record.image for record in records if record.split is None]
    if 0 < len(without) < len(records):
        raise SatError(
            f"Some photos have a split, but not {some(without)}. Give all one, or none: "
            "by a split column, by the name of their caption file or folder, or with --splits."
        )
    given = {record.split for record in records}
    lacking = tuple(split for split in HELD_OUT if split not in given)
    pool = [record for record in records if record.split in (None, "train")]
    if not without and len(pool) <= len(lacking):
        require_every_split(given)
    if lacking:
        draw_splits(pool, lacking)
    if lacking == HELD_OUT:
        note(
            "No splits were given, so they are seeded. Scores will not compare with published ones."
        )
    elif lacking:
        drawn = sum(record.split != "train" for record in pool)
        note(
            f"No {'validation' if lacking == ('val',) else 'test'} split was given, so {drawn:,} "
            "of the training photos are drawn for it. The other split stays as given."
        )
    return lacking


def splits_kind(drawn: tuple[str, ...]) -> str:
    return "seeded" if drawn == HELD_OUT else "given"


def draw_splits(records: list[Record], held_out: tuple[str, ...] = HELD_OUT) -> None:
    """Split by a hash of each photo's name, so that adding photos moves none of the others."""
    if len(records) <= len(held_out):
        raise SatError(
            f"{len(records)} photos are too few: training, validation and test need one each."
        )
    slots = dict(enumerate(held_out))
    for record in records:
        record.split = slots.get(int(_position(record) / _HELD_SHARE), "train")
    if len(records) < _STABLE_FROM or len({record.split for record in records}) <= len(held_out):
        # Too few to leave the sizes to chance.
        held = max(1, round(_HELD_SHARE * len(records)))
        for rank, record in enumerate(sorted(records, key=_position)):
            record.split = slots.get(rank // held, "train")


def _position(record: Record) -> float:
    return int.from_bytes(hashlib.sha256(record.image.encode()).digest()[:6]) / 2**48


def require_every_split(splits: Iterable[str | None]) -> None:
    present = Counter(splits)
    if empty := [split for split in SPLITS if not present[split]]:
        raise SatError(
            f"No photo is in the {' or '.join(empty)} split. "
            "Give train, val and test some photos each, or give no splits to have them drawn."
        )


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
    """A digest of each split's photos. COCO's go by id, and its training split by its size."""
    names: dict[str | None, list[str]] = {split: [] for split in SPLITS}
    for record in records:
        name = str(record.coco_id) if dataset == "coco" else PurePosixPath(record.image).stem
        names.setdefault(record.split, []).append(name)
    train, val, test = (
        hashlib.sha256(" ".join(sorted(names[split])).encode()).hexdigest()[:16] for split in SPLITS
    )
    return len(names["train"]) if dataset == "coco" else train, val, test
