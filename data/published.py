"""Knowing the splits by which published scores are compared."""

import hashlib
from collections.abc import Sequence
from pathlib import PurePosixPath

from show_attend_tell.data.records import Record
from show_attend_tell.shared.settings import SPLITS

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
