"""Records a run's training images and captions as hashes, in `trained_on.safetensors`.

Evaluation uses this record to exclude the training images, and copies of them, from the scores.
"""

import hashlib
import posixpath
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from show_attend_tell.shared.files import write_bytes
from show_attend_tell.shared.messages import SatError
from show_attend_tell.shared.store.cache import Cache
from show_attend_tell.shared.store.copies import (
    HASH_BYTES,
    Hashes,
    as_array,
    distinct_hashes,
    have_copies,
)
from show_attend_tell.shared.store.migrations import trained_on as migrations
from show_attend_tell.shared.store.run import Run
from show_attend_tell.shared.store.run_files import TRAINED_ON
from show_attend_tell.shared.text.words import letters_of

Digests = NDArray[np.int64]
_DIGEST_FIELDS = ("public", "private", "unsorted")


def _no_digests() -> Digests:
    return np.empty(0, np.int64)


@dataclass(frozen=True)
class TrainedOn:
    """Hashes of the images and captions that a run was trained on.

    An exported run keeps only `perceptual_hashes` and `public`, which reveal no private text.
    """

    # Hashes that are safe to share: of each image file's content, and of the image's name if it
    # comes from a published data set.
    public: Digests = field(default_factory=_no_digests)
    # Hashes of captions and of the user's own file names. They are not shared, because anyone could
    # confirm a guessed caption or name by hashing it.
    private: Digests = field(default_factory=_no_digests)
    # Hashes from older runs, which did not separate the shareable hashes from the private ones.
    unsorted: Digests = field(default_factory=_no_digests)
    perceptual_hashes: Hashes = field(default_factory=lambda: as_array([]))
    complete: bool = True  # whether every training image is recorded
    has_captions: bool = True  # whether every training caption is recorded

    @classmethod
    def of_rows(cls, cache: Cache, rows: Sequence[int]) -> "TrainedOn":
        """Hash the images and captions of these cached examples, as a record of training data."""
        captions = [_caption_digest(text) for row in rows for text in cache.examples[row].captions]
        described = _described_digests(cache, _rows_without_hashes(cache, rows))
        private = np.array([*captions, *described.values()], np.int64)
        return replace(cls.of_images(cache, rows), private=private, has_captions=True)

    @classmethod
    def of_images(cls, cache: Cache, rows: Sequence[int]) -> "TrainedOn":
        """Hash the images of these cached examples, but not their captions."""
        digests = [digest for row in rows for digest in _public_digests(cache, row)]
        hashes = _hashes(cache, rows)[0]
        return cls(np.array(digests, np.int64), perceptual_hashes=hashes, has_captions=False)

    @classmethod
    def union(cls, parts: Sequence["TrainedOn"]) -> "TrainedOn":
        """Merge several records of training data into one, without duplicates."""
        public, private, unsorted = (
            np.unique(np.concatenate([getattr(part, name) for part in parts]))
            for name in _DIGEST_FIELDS
        )
        hashes = distinct_hashes(np.concatenate([part.perceptual_hashes for part in parts]))[0]
        complete = all(part.complete for part in parts)
        has_captions = all(part.has_captions for part in parts)
        return cls(public, private, unsorted, hashes[hashes.any(1)], complete, has_captions)

    def known_rows(self, cache: Cache, rows: Sequence[int]) -> list[int]:
        """Return the examples among `rows` that contain a training image, or a copy of one."""
        hashes, owners = _hashes(cache, rows)
        copied = owners[have_copies(hashes, self.perceptual_hashes)]
        return sorted({*self.identical_rows(cache, rows), *copied.tolist()})

    def identical_rows(self, cache: Cache, rows: Sequence[int]) -> list[int]:
        """Return the examples among `rows` that match a training image by file content or name."""
        pairs = [(row, digest) for row in rows for digest in _public_digests(cache, row)]
        # Match examples by their file name and captions only if there are no perceptual hashes to
        # compare.
        unhashed = _rows_without_hashes(cache, rows) if len(self.perceptual_hashes) else rows
        pairs += _described_digests(cache, unhashed).items()
        owners, digests = np.array(pairs, np.int64).reshape(-1, 2).T
        return sorted(set(owners[self.contains(digests)].tolist()))

    def count_images(self, cache: Cache, rows: Sequence[int]) -> int | None:
        """Count the examples that contain a training image, or a copy of one.

        Return None (unknown) instead of 0 if some of the training images were not recorded.
        """
        count = len(self.known_rows(cache, rows))
        return count if count or self.complete else None

    def share_of_captions(self, captions: Sequence[str]) -> float | None:
        """Return the share of these captions that are training captions, or None if unknown."""
        if not self.has_captions:
            return None
        return float(self.contains([_caption_digest(caption) for caption in captions]).mean())

    def contains(self, digests: Sequence[int] | Digests) -> NDArray[np.bool_]:
        return np.isin(digests, np.concatenate([self.public, self.private, self.unsorted]))

    def save(self, folder: Path) -> None:
        arrays = {name: np.atleast_1d(value) for name, value in vars(self).items()}
        not_empty = {name: array for name, array in arrays.items() if array.size}
        write_bytes(folder / TRAINED_ON, safetensors.numpy.save(not_empty))


class ScoredRows(NamedTuple):
    rows: list[int]
    left_out: list[int]
    trained_on: int | None  # how many of `rows` the model was trained on; None if unknown


def scored_rows(known: TrainedOn, cache: Cache, split: str) -> ScoredRows:
    """Choose the examples of a split to score, leaving out training images and their copies.

    The training split is returned whole. A published test split keeps any copies of its own data
    set's training images, because published scores include them.
    """
    rows = cache.rows(split)
    if split == "train":
        return ScoredRows(rows, [], known.count_images(cache, rows))
    # Also use the cache's own perceptual hashes of the training images, because those that the run
    # recorded may be missing or of an older format.
    trained = TrainedOn.of_images(cache, known.identical_rows(cache, cache.contents.training_rows))
    hashes = np.concatenate([known.perceptual_hashes, trained.perceptual_hashes])
    leaked = replace(known, perceptual_hashes=hashes).known_rows(cache, rows)
    allowed: set[int] = set()
    if leaked and split == "test" and cache.contents.source.splits == "published":
        copies = trained.known_rows(cache, leaked)
        allowed = {row for row in copies if not known.contains(_name_digests(cache, row)).any()}
    left_out = set(leaked) - allowed
    if len(left_out) == len(rows):
        raise SatError(
            f"The model was trained on all {len(rows):,} {split} images of {cache.path}, or on "
            "copies of them. Score it on other images."
        )
    count = len(allowed) if allowed or known.complete else None
    return ScoredRows([row for row in rows if row not in left_out], sorted(left_out), count)


def record_trained_on(
    folder: Path, data: Sequence[tuple[Cache, Sequence[int]]], source: Run | None
) -> None:
    """Write `trained_on.safetensors`, the hashes of a new run's training data.

    If the run is fine-tuned from `source`, that run's training data is included.
    """
    parts = [TrainedOn.of_rows(cache, rows) for cache, rows in data]
    if source is not None:
        parts.append(trained_on(source, [cache for cache, _ in data]))
    TrainedOn.union(parts).save(folder)


def trained_on(run: Run, open_caches: Sequence[Cache]) -> TrainedOn:
    """Return the hashes of the images and captions that a run was trained on.

    An old run has not stored them, so they are computed from its feature caches. Those are looked
    for in `open_caches` and at the paths that the run recorded.
    """
    parts = []
    for data in migrations.training_data(run, open_caches):
        if data is None:
            parts.append(TrainedOn(complete=False, has_captions=False))
        else:
            parts.append(_read(data) if isinstance(data, Path) else TrainedOn.of_rows(*data))
    return TrainedOn.union(parts)


def shareable_record(run: Run) -> TrainedOn:
    """Return the hashes of a run's training data that are safe to publish.

    Hashes of captions and file names are left out, as short text can be found by hashing guesses.
    """
    known = trained_on(run, [])
    shareable = replace(known, private=_no_digests(), unsorted=_no_digests(), has_captions=False)
    if not known.unsorted.size:
        return shareable
    # Older runs mixed shareable and private hashes, so all of those were dropped above. Compute the
    # shareable ones again from the run's feature caches.
    found = [migrations.training_rows(run, each, []) for each in run.all_training_data]
    images = [TrainedOn.of_images(*each) for each in found if each]
    complete = bool(len(known.perceptual_hashes)) or (all(found) and run.init_from is None)
    return TrainedOn.union([replace(shareable, complete=known.complete and complete), *images])


def _read(path: Path) -> TrainedOn:
    try:
        empty = {name: value for name, value in vars(TrainedOn()).items() if np.ndim(value)}
        stored = empty | migrations.record(safetensors.numpy.load(path.read_bytes()))
        public, private, unsorted = (
            stored[name].astype(np.int64, casting="equiv").ravel() for name in _DIGEST_FIELDS
        )
        hashes = stored["perceptual_hashes"].astype(np.int8, casting="equiv")
        hashes = hashes.reshape(len(hashes), HASH_BYTES)
        complete, has_captions = bool(stored["complete"]), bool(stored["has_captions"])
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError):
        raise SatError(
            f"{path} is damaged. It records which images the run was trained on. "
            "Download or copy the run again, or delete that file."
        ) from None
    return TrainedOn(public, private, unsorted, hashes, complete, has_captions)


def _hashes(cache: Cache, rows: Sequence[int]) -> tuple[Hashes, NDArray[np.intp]]:
    """Return the perceptual hash of every image of these examples, and each image's example row."""
    images = [(row, image) for row in rows for image in cache.examples[row].images]
    owners = np.array([row for row, _ in images], np.intp)
    return as_array([image.perceptual_hash for _, image in images]), owners


def _rows_without_hashes(cache: Cache, rows: Sequence[int]) -> list[int]:
    return [row for row in rows if not cache.examples[row].images[0].perceptual_hash]


def _public_digests(cache: Cache, row: int) -> list[int]:
    contents = [_digest("content", image.sha256) for image in cache.examples[row].images]
    return contents + _name_digests(cache, row)


def _name_digests(cache: Cache, row: int) -> list[int]:
    """Return hashes of an example's image ids in a published data set, such as COCO or Flickr."""
    dataset = cache.contents.source.dataset
    if dataset == "own":
        return []
    stems = [PurePosixPath(image.name).stem for image in cache.examples[row].images]
    if dataset in ("flickr8k", "flickr30k"):  # Flickr8k's 123_abc.jpg is Flickr30k's 123.jpg
        return [_digest("name", "flickr", stem.split("_")[0]) for stem in stems]
    # Hash only the image's number, because COCO 2014's COCO_val2014_000123.jpg is COCO 2017's
    # 000123.jpg.
    return [_digest("name", dataset, stem.split("_")[-1]) for stem in stems]


def _described_digests(cache: Cache, rows: Sequence[int]) -> dict[int, int]:
    """Return a hash of each example's name and captions, keyed by the example's row.

    This identifies an example even if its features were computed again and so changed slightly. An
    example is skipped if another one has the same captions.
    """
    counts = Counter(example.captions for example in cache.examples) if rows else Counter()
    digests = {}
    for row in rows:
        example = cache.examples[row]
        if counts[example.captions] == 1:
            name = posixpath.splitext(example.id)[0].casefold()
            digests[row] = _digest("described", name, *sorted(map(letters_of, example.captions)))
    return digests


def _caption_digest(caption: str) -> int:
    return _digest("caption", letters_of(caption))


def _digest(*parts: str) -> int:
    digest = hashlib.sha256("\0".join(parts).encode(errors="replace")).digest()
    return int.from_bytes(digest[:8], "little", signed=True)
