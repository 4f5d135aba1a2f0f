"""The feature cache's format, and reading it. See `docs/reference/cache-format.md`.

An example's features are one or more *parts*, each a grid of `Encoding.shape`. A part is an image
or, for arrays of different lengths, one vector.
"""

import functools
import hashlib
import itertools
import json
import math
import os
import threading
import weakref
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
from numpy.typing import NDArray

from show_attend_tell.shared.examples import Example, ExampleImage
from show_attend_tell.shared.messages import SatError
from show_attend_tell.shared.store import copies
from show_attend_tell.shared.store.encoding import Encoding
from show_attend_tell.shared.store.migrations import caches as migrations

FORMAT = "show-attend-tell cache"
FORMAT_VERSION = 4
TRAINING = ("train", "restval")  # the splits that are trained on, and can have augmented views
_TEXT = h5py.string_dtype()
# The names of the HDF5 datasets for original and for augmented images. Each pair names the
# features, and the flags that record which images' features have been written.
_PLAIN, _AUGMENTED = ("features", "filled"), ("view_features", "view_filled")


class View(NamedTuple):
    """An augmented version of each training image, such as a crop."""

    name: str
    keeps_sides: bool  # False for a flip or rotation, which can make "left" or "right" wrong


class Slot(NamedTuple):
    """Identifies the cached features of one image, either the original or one augmented view."""

    row: int  # the example's index in the cache
    position: int  # the image's index among the example's images
    view: int  # 0 for the original image, and n for the nth augmented view


@dataclass(frozen=True)
class Source:
    """Where a cache's images and captions came from."""

    dataset: str
    image_root: str | None
    # Where the train/val/test split came from: "published" (with the data set), "given" (by the
    # user) or "seeded" (random).
    splits: str
    limit: int | None = None
    # The Parquet and tar files that the images were read from.
    image_tables: list[str] = field(default_factory=list, hash=False)
    # Maps each column of the caption file that the cache does not store to the reason why.
    dropped_columns: dict[str, str] = field(default_factory=dict, hash=False)


@dataclass(frozen=True)
class Contents:
    """Everything in a cache except the feature values."""

    encoding: Encoding
    source: Source
    examples: list[Example]
    views: tuple[View, ...] = ()
    precision: str | None = None  # the encoder's floating-point type, if it is known
    # The number of feature vectors in each example, for imported arrays of different lengths.
    lengths: list[int] = field(default_factory=list)
    # For each image stored with --resize pad: the [rows, columns] of its feature grid that cover
    # the image rather than the padding.
    extents: list[list[int]] = field(default_factory=list)

    @property
    def training_rows(self) -> list[int]:
        return [row for row, example in enumerate(self.examples) if example.split in TRAINING]

    @functools.cached_property
    def slots(self) -> list[Slot]:
        """List every stored image in file order: the originals, then each augmented view."""
        rows_by_view = [range(len(self.examples)), *[self.training_rows] * len(self.views)]
        return [
            Slot(row, position, view)
            for view, rows in enumerate(rows_by_view)
            for row in rows
            for position in range(len(self.examples[row].images))
        ]

    @property
    def part_bytes(self) -> int:
        return 2 * math.prod(self.encoding.shape)

    @property
    def feature_bytes(self) -> int:
        return self.part_bytes * (sum(self.lengths) or len(self.slots))

    def image_in(self, slot: Slot) -> ExampleImage:
        return self.examples[slot.row].images[slot.position]

    def view_in(self, slot: Slot) -> str | None:
        return self.views[slot.view - 1].name if slot.view else None


def create_cache(path: Path, contents: Contents) -> None:
    """Write a cache file that has room for all its features, and none of them filled in.

    Features are later written as plain bytes into that room, without the HDF5 library. So a
    process that is killed cannot leave the file's HDF5 structure half updated.
    """
    with path.open("w+b") as raw, h5py.File(raw, "w") as file:
        file.attrs["format"] = FORMAT
        file.attrs["format_version"] = FORMAT_VERSION
        file.attrs["encoding"] = json.dumps(asdict(contents.encoding))
        file.attrs["source"] = json.dumps(asdict(contents.source))
        file.attrs["views"] = json.dumps([view._asdict() for view in contents.views])
        file.attrs["precision"] = contents.precision or ""
        file["lengths"] = np.array(contents.lengths, np.int32)
        file["extents"] = np.array(contents.extents, np.int32).reshape(-1, 2)
        file.update(_example_tables(contents.examples))

        allocate_now = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        allocate_now.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)

        def allocate(names: tuple[str, str], parts: list[int], images: list[int]) -> None:
            file[names[1]] = np.zeros(images, np.uint8)
            shape = (*parts, *contents.encoding.shape)
            file.create_dataset(names[0], shape, "<f2", dcpl=allocate_now, fill_time="never")

        images = sum(len(example.images) for example in contents.examples)
        allocate(_PLAIN, [sum(contents.lengths) or images], [images])
        if views := len(contents.views):
            counts = [views, (len(contents.slots) - images) // views]
            allocate(_AUGMENTED, counts, counts)


def _example_tables(examples: Sequence[Example]) -> dict[str, NDArray[Any]]:
    images = [image for example in examples for image in example.images]
    coco_ids = [-1 if example.coco_id is None else example.coco_id for example in examples]
    return {
        "image_ids": np.array([example.id for example in examples], _TEXT),
        "source_ids": np.array([example.source_id for example in examples], _TEXT),
        "coco_ids": np.array(coco_ids, np.int64),
        "splits": np.array([example.split for example in examples], _TEXT),
        "columns": np.array([json.dumps(example.columns) for example in examples], _TEXT),
        "column_text": np.array([json.dumps(example.column_text) for example in examples], _TEXT),
        "caption_counts": np.array([len(example.captions) for example in examples], np.int32),
        "captions": np.array([text for example in examples for text in example.captions], _TEXT),
        "image_counts": np.array([len(example.images) for example in examples], np.int32),
        "image_names": np.array([image.name for image in images], _TEXT),
        "sha256": np.array([image.sha256 for image in images], "S64"),
        "file_sizes": np.array([image.file_size for image in images], np.int64),
        "photo_sizes": np.array([(image.width, image.height) for image in images], np.int32),
        "perceptual_hashes": copies.as_array([image.perceptual_hash for image in images]),
    }


def _read_examples(tables: dict[str, Any]) -> list[Example]:
    hashes = [bytes(row).hex() if row.any() else "" for row in tables["perceptual_hashes"]]
    sizes = tables["file_sizes"].tolist(), *tables["photo_sizes"].T.tolist()
    images = map(ExampleImage, tables["image_names"], tables["sha256"], *sizes, hashes)
    captions, coco_ids = iter(tables["captions"]), tables["coco_ids"].tolist()
    return [
        Example(
            id=name,
            images=tuple(itertools.islice(images, tables["image_counts"][row])),
            captions=tuple(itertools.islice(captions, tables["caption_counts"][row])),
            split=tables["splits"][row],
            columns=json.loads(tables["columns"][row]),
            coco_id=None if coco_ids[row] < 0 else coco_ids[row],
            source_id=tables["source_ids"][row],
            column_text=json.loads(tables["column_text"][row]),
        )
        for row, name in enumerate(tables["image_ids"])
    ]


def _read_contents(file: h5py.File) -> Contents:
    stored = {
        name: table.asstr()[:] if h5py.check_string_dtype(table.dtype) else table[:]
        for name, table in file.items()
        if name in _TABLES
    }
    for name, value in file.attrs.items():
        stored[name] = json.loads(value) if name in ("encoding", "source", "views") else value
    stored = migrations.cache(stored, stored["format_version"])
    return Contents(
        Encoding.from_json(stored["encoding"]),
        Source(**stored["source"]),
        _read_examples(stored),
        tuple(View(**view) for view in stored["views"]),
        stored["precision"] or None,
        stored["lengths"].tolist(),
        stored["extents"].tolist(),
    )


_TABLES = {"lengths", "extents", *_example_tables([])}


class Cache:
    """An open cache. It takes no lock, holds no HDF5 handle, and can be sent to other processes.

    Features are read from the file on request, so memory use does not grow with its size.
    """

    def __init__(self, path: Path, *, unfinished: bool = False) -> None:
        self.path = path.resolve()
        not_finished = f"{path} is not finished. Run the same sat-extract command again."
        too_new = f"A newer show-attend-tell wrote {path}. Upgrade to read it."
        if not path.is_file():
            if partial_path(path).exists():
                raise SatError(not_finished)
            raise SatError(f"There is no cache at {path}. Make one with sat-extract.")
        self._identity: tuple[int, int] | None = None
        self._open()
        try:
            with h5py.File(self._file, "r") as file:
                if file.attrs["format"] != FORMAT:
                    raise KeyError("format")
                if file.attrs["format_version"] > FORMAT_VERSION:
                    raise SatError(too_new)
                self.contents = _read_contents(file)
                self._locate_slots(file)
        except TypeError:  # the JSON has a key that this release does not know
            raise SatError(too_new) from None
        except (OSError, LookupError, ValueError):
            raise SatError(
                f"{path} is not a feature cache, or is damaged. Make one with sat-extract."
            ) from None
        if not (unfinished or self.filled.all()):
            raise SatError(not_finished)
        self.encoding, self.examples = self.contents.encoding, self.contents.examples
        self.views = tuple(view.name for view in self.contents.views)
        # The indices of the views that are safe to train on: the original image (0), and the
        # augmentations that neither flip nor rotate it.
        safe = (number for number, view in enumerate(self.contents.views, 1) if view.keeps_sides)
        self.training_views = [0, *safe]
        self.parts = self.contents.lengths or [len(example.images) for example in self.examples]
        self.max_parts = max(self.parts)
        self.needs_mask = min(self.parts) < self.max_parts or self.encoding.resize == "pad"

    def _locate_slots(self, file: h5py.File) -> None:
        """Find the byte offset of each image's features, and of the flag that marks them done."""
        contents, offsets, flags = self.contents, [], []
        for features, filled in [_PLAIN, _AUGMENTED] if contents.views else [_PLAIN]:
            starts = file[features].id.get_offset(), file[filled].id.get_offset()
            if None in starts:
                raise SatError(
                    f"{self.path} has been compressed or chunked, so it cannot be read. "
                    "Make an uncompressed copy with the HDF5 tool: h5repack -l CONTI IN.h5 OUT.h5"
                )
            flags.append(file[filled][:].ravel() == 1)
            parts = np.array(contents.lengths or [1] * len(flags[-1]), np.int64)
            before = (parts.cumsum() - parts) * contents.part_bytes
            offsets.append(np.stack([before, np.arange(len(parts))], 1) + starts)
        # For each stored image or augmented view: whether its features have been written.
        self.filled: NDArray[np.bool_] = np.concatenate(flags)
        # For each stored image or augmented view: the byte offsets of its features and of its flag.
        self.offsets: NDArray[np.int64] = np.concatenate(offsets)
        # For each example and augmented view: the position in the file of the example's first
        # image, or -1 if the example does not have that view.
        self._first_slots = np.full((len(contents.examples), 1 + len(contents.views)), -1)
        for number, (row, position, view) in enumerate(contents.slots):
            if position == 0:
                self._first_slots[row, view] = number

    def rows(self, *splits: str) -> list[int]:
        """Return the indices of the examples in these splits. Raise an error if there are none."""
        rows = [row for row, example in enumerate(self.examples) if example.split in splits]
        if not rows:
            raise SatError(
                f"{self.path} has no image in the {splits[0]} split. "
                "Give that split some images and run sat-extract again."
            )
        return rows

    def sample(self, rows: Sequence[int], most: int | None) -> list[int]:
        """Return a reproducible, sorted subset of `most` rows, or all if `most` is 0 or None."""
        if not most or most >= len(rows):
            return list(rows)
        return sorted(sorted(rows, key=lambda row: sample_key(self.examples[row].id))[:most])

    def read(self, rows: Sequence[int], views: Sequence[int] | None = None) -> NDArray[np.float16]:
        """Return the features of these examples, with shape (examples, locations, channels).

        The locations of an example's images are concatenated, and shorter examples are padded with
        zeros. `views` has a number for each example: 0 for the original image, and n for the
        augmented view `self.views[n - 1]`.
        """
        slots = self._slots_of(rows, views)
        height, width, channels = self.encoding.shape
        features = np.empty((len(rows), self._longest(rows) * height * width, channels), np.float16)
        for example, row, slot in zip(features, rows, slots, strict=True):
            locations = self.parts[row] * height * width
            self._read_into(example[:locations], slot)
            example[locations:] = 0
        return features

    def read_finite(
        self, rows: Sequence[int], views: Sequence[int] | None = None
    ) -> NDArray[np.float16]:
        """Read these examples' features, and raise an error if they contain NaN or infinity."""
        features = self.read(rows, views)
        for example, row in zip(features, rows, strict=True):
            # A float16 is NaN or infinite if all its exponent bits are set. Testing those bits is
            # faster than np.isfinite.
            if (example.view(np.uint16) & 0x7FFF).max() >= 0x7C00:
                raise SatError(
                    f"{self.path} is damaged: the features of {self.examples[row].id} hold NaN "
                    "or infinity. Delete the file, and make it again with sat-extract."
                )
        return features

    def mask(
        self, rows: Sequence[int], views: Sequence[int] | None = None
    ) -> NDArray[np.bool_] | None:
        """Return a mask of shape (examples, locations) that is False where features are padding.

        The result is None if no example of this cache ever has padding.
        """
        if not self.needs_mask:
            return None
        height, width, _ = self.encoding.shape
        mask = np.zeros((len(rows), self._longest(rows), height, width), bool)
        for example, row, slot in zip(mask, rows, self._slots_of(rows, views), strict=True):
            example[: self.parts[row]] = True
            extents = self.contents.extents[slot : slot + self.parts[row]]
            for grid, (real_rows, real_columns) in zip(example, extents, strict=False):
                grid[real_rows:] = grid[:, real_columns:] = False
        return mask.reshape(len(rows), math.prod(mask.shape[1:]))

    def read_slot(self, number: int) -> NDArray[np.float16]:
        """Return the features of one stored image or array, as (parts, rows, columns, channels).

        `parts` is 1 for an image, and the number of vectors for a variable-length array.
        """
        parts = self.contents.lengths[number] if self.contents.lengths else 1
        features = np.empty((parts, *self.encoding.shape), np.float16)
        self._read_into(features, number)
        return features

    def fingerprint(self, rows: Sequence[int]) -> str:
        """Return a hash of these examples' images, splits and captions."""
        digest = hashlib.sha256()
        for example in (self.examples[row] for row in rows):
            images = [image.sha256 for image in example.images]
            digest.update(json.dumps([*images, example.split, example.captions]).encode())
        return digest.hexdigest()

    def require_unchanged(self) -> None:
        """Raise an error if the open file has been modified, as by copying another over it."""
        status = os.fstat(self._file.fileno())
        if self._identity != (status.st_size, status.st_mtime_ns):
            raise SatError(
                f"The feature cache {self.path} was written to while in use. "
                "Wait until nothing is writing to it, and run the command again."
            )

    def close(self) -> None:
        self._file.close()

    def _longest(self, rows: Sequence[int]) -> int:
        return max((self.parts[row] for row in rows), default=1)

    def _slots_of(self, rows: Sequence[int], views: Sequence[int] | None) -> list[int]:
        """Return the position in the file of each example's first image. The rest follow it."""
        slots = []
        for row, view in zip(rows, [0] * len(rows) if views is None else views, strict=True):
            if not 0 <= row < len(self.examples):
                raise IndexError(f"{self.path} has no row {row}: the example index is out of range")
            if not 0 <= view <= len(self.views) or (slot := self._first_slots[row, view]) < 0:
                raise IndexError(
                    f"{self.path} has no view {view} of row {row}: "
                    "that augmentation is not stored for that example"
                )
            slots.append(int(slot))
        return slots

    def _read_into(self, features: NDArray[np.float16], slot: int) -> None:
        if self._process != os.getpid():
            self._open()
        with self._reading:
            self._file.seek(self.offsets[slot, 0])
            if self._file.readinto(features.data) != features.nbytes:
                raise SatError(f"{self.path} is truncated. Make it again with sat-extract.")

    def _open(self) -> None:
        # Keep the file open, so that reads still see the old cache if sat-extract replaces it.
        self._file = self.path.open("rb")
        weakref.finalize(self, self._file.close)
        status = os.fstat(self._file.fileno())
        identity = (status.st_size, status.st_mtime_ns)
        if self._identity not in (None, identity):
            raise SatError(
                f"The feature cache {self.path} was replaced while in use. "
                "Run the command again or, in Python, open the cache again."
            )
        self._identity, self._reading = identity, threading.Lock()
        self._process: int | None = os.getpid()

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_file": None, "_reading": None, "_process": None}


def sample_key(name: str) -> bytes:
    """Return a stable hash of an example's name, by which examples are sorted for subsampling.

    It is independent of the random assignment of examples to train, val and test.
    """
    return hashlib.blake2b(name.encode(), digest_size=8).digest()


def partial_path(path: Path) -> Path:
    """Return the name that the cache at `path` has until all its features are written."""
    return path.with_name(path.name + ".partial")
