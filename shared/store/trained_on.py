"""What a run was trained on, as short digests of images and captions that it keeps in its folder.

They keep the run's own training images, and copies of them, out of its scores on any cache.
"""

import hashlib
import posixpath
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from show_attend_tell.shared.examples import Example
from show_attend_tell.shared.files import write_bytes
from show_attend_tell.shared.messages import SatError
from show_attend_tell.shared.store.cache import Cache
from show_attend_tell.shared.store.copies import HASH_BYTES, Hashes, as_array, have_copies
from show_attend_tell.shared.store.migrations.trained_on import training_data
from show_attend_tell.shared.store.run import TRAINED_ON, Run, read_tensors
from show_attend_tell.shared.text.words import letters_of


@dataclass(frozen=True)
class TrainedOn:
    digests: NDArray[np.int64]
    complete: bool = True  # False if the run learned from more than is known
    perceptual_hashes: Hashes = field(default_factory=lambda: as_array([]))

    @classmethod
    def of_rows(cls, cache: Cache, rows: Sequence[int]) -> "TrainedOn":
        photos = [digest for own in _image_digests(cache, rows) for digest in own]
        captions = [_caption_digest(text) for row in rows for text in cache.examples[row].captions]
        return cls(np.array(photos + captions, np.int64), True, _hashes(cache, rows))

    @classmethod
    def union(cls, parts: Sequence["TrainedOn"]) -> "TrainedOn":
        digests = np.unique(np.concatenate([part.digests for part in parts]))
        hashes = np.unique(np.concatenate([part.perceptual_hashes for part in parts]), axis=0)
        return cls(digests, all(part.complete for part in parts), hashes[hashes.any(1)])

    def known_rows(self, cache: Cache, rows: Sequence[int]) -> list[int]:
        """The rows whose images are known to be among them, or to be copies of one."""
        copied = np.array(rows, int)[have_copies(_hashes(cache, rows), self.perceptual_hashes)]
        return sorted({*self.identical_rows(cache, rows), *copied.tolist()})

    def identical_rows(self, cache: Cache, rows: Sequence[int]) -> list[int]:
        """Those that are known by their bytes or their name."""
        each = zip(rows, _image_digests(cache, rows), strict=True)
        pairs = [(row, digest) for row, own in each for digest in own]
        owners, digests = np.array(pairs, np.int64).reshape(-1, 2).T
        return sorted(set(owners[np.isin(digests, self.digests)].tolist()))

    def count_images(self, cache: Cache, rows: Sequence[int]) -> int | None:
        """How many of these images are known to be among them. None rather than an unsure 0."""
        count = len(self.known_rows(cache, rows))
        return count if count or self.complete else None

    def share_of_captions(self, captions: Sequence[str]) -> float | None:
        """The share of these captions that are among them, if that can be known."""
        known = np.isin([_caption_digest(caption) for caption in captions], self.digests)
        return float(known.mean()) if self.complete else None


_UNKNOWN = TrainedOn(np.empty(0, np.int64), complete=False)


class Scored(NamedTuple):
    rows: list[int]
    left_out: list[int]
    trained_on: int | None  # how many of `rows` were; None if that cannot be known


def scored_rows(known: TrainedOn, cache: Cache, split: str) -> Scored:
    """The rows of a split that may be scored: those that are no training image, nor a copy of one.

    The training split is scored as asked. A published test split keeps the copies of its own set's
    training images, as every published score has them.
    """
    rows = cache.rows(split)
    if split == "train":
        return Scored(rows, [], known.count_images(cache, rows))
    # A run may have no hashes for images that have them by now.
    own = known.identical_rows(cache, cache.contents.training_rows)
    hashes = np.concatenate([known.perceptual_hashes, _hashes(cache, own)])
    leaked = replace(known, perceptual_hashes=hashes).known_rows(cache, rows)
    excused: set[int] = set()
    if leaked and split == "test" and cache.contents.source.splits == "published":
        excused = _published_copies(known, cache, own, leaked)
    left_out = set(leaked) - excused
    if len(left_out) == len(rows):
        raise SatError(
            f"The model was trained on all {len(rows):,} {split} images of {cache.path}, or on "
            "copies of them. Score it on other images."
        )
    count = len(excused) if excused or known.complete else None
    return Scored([row for row in rows if row not in left_out], sorted(left_out), count)


def _published_copies(
    known: TrainedOn, cache: Cache, trained: list[int], leaked: list[int]
) -> set[int]:
    """The leaked rows that copy `trained` ones, unless the run met them under their own name."""
    dataset = cache.contents.source.dataset
    copied = TrainedOn.of_rows(cache, trained).known_rows(cache, leaked)
    names = {row: _digest("name", *_published_name(dataset, cache.examples[row])) for row in copied}
    return {row for row, name in names.items() if name not in known.digests}


def record_trained_on(
    folder: Path, data: Sequence[tuple[Cache, Sequence[int]]], source: Run | None
) -> None:
    """For a new run: its caches with their training rows, and the run that it starts from."""
    parts = [TrainedOn.of_rows(cache, rows) for cache, rows in data]
    if source is not None:
        parts.append(trained_on(source, [cache for cache, _ in data]))
    whole = TrainedOn.union(parts)
    arrays = {**vars(whole), "complete": np.array([whole.complete])}
    write_bytes(folder / TRAINED_ON, safetensors.numpy.save(arrays))


def trained_on(run: Run, open_caches: Sequence[Cache]) -> TrainedOn:
    """Return what a run was trained on. An old run's caches may be among `open_caches`."""
    parts = [
        _read(data) if isinstance(data, Path) else TrainedOn.of_rows(*data) if data else _UNKNOWN
        for data in training_data(run, open_caches)
    ]
    return TrainedOn.union(parts)


def _read(path: Path) -> TrainedOn:
    try:
        stored = {name: tensor.numpy() for name, tensor in read_tensors(path).items()}
        digests = stored["digests"].astype(np.int64, casting="equiv").ravel()
        hashes = stored.get("perceptual_hashes", as_array([])).astype(np.int8, casting="equiv")
        return TrainedOn(digests, bool(stored["complete"]), hashes.reshape(len(hashes), HASH_BYTES))
    except (KeyError, TypeError, ValueError):
        raise SatError(f"{path} is damaged. Get the run again, or delete that file.") from None


def _image_digests(cache: Cache, rows: Sequence[int]) -> Iterator[list[int]]:
    """For each image, all that it is known by: its content, and its name within its data set."""
    source = cache.contents.source
    times_said = Counter(example.captions for example in cache.examples)
    for example in (cache.examples[row] for row in rows):
        digests = [_digest("content", example.images[0].sha256)]
        if source.dataset != "own":
            digests.append(_digest("name", *_published_name(source.dataset, example)))
        elif source.photo_root is not None and not source.photo_tables:
            digests.append(_digest("name", source.photo_root, example.id))
        # Anyone may have a 1.jpg, and many have "a cat". But a name with captions that no other
        # image has is one image, wherever a copy of the data set is kept.
        if times_said[example.captions] == 1:
            name = posixpath.splitext(example.id)[0].casefold()
            digests.append(_digest("described", name, *sorted(map(letters_of, example.captions))))
        yield digests


def _hashes(cache: Cache, rows: Sequence[int]) -> Hashes:
    return as_array([cache.examples[row].images[0].perceptual_hash for row in rows])


def _published_name(dataset: str, example: Example) -> tuple[str, str]:
    stem = PurePosixPath(example.id).stem
    if dataset in ("flickr8k", "flickr30k"):  # 123_abc.jpg in one is 123.jpg in the other
        return "flickr", stem.split("_")[0]
    return dataset, stem.split("_")[-1]  # COCO_val2014_000123.jpg became 000123.jpg in 2017


def _caption_digest(caption: str) -> int:
    return _digest("caption", letters_of(caption))


def _digest(*parts: str) -> int:
    digest = hashlib.sha256("\0".join(parts).encode(errors="replace")).digest()
    return int.from_bytes(digest[:8], "little", signed=True)
