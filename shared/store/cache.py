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
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, NamedTuple

import h5py
import numpy as np
from numpy.typing import NDArray

from show_attend_tell.shared.examples import Example, ExampleImage
from show_attend_tell.shared.messages import SatError
from show_attend_tell.shared.store import copies
from show_attend_tell.shared.store.migrations import caches as migrations

FORMAT = "show-attend-tell cache"
FORMAT_VERSION = 4
TRAINING = ("train", "restval")  # the splits that are trained on, and can have augmented views
_TEXT = h5py.string_dtype()
# Each dataset of features has a dataset of flags that say which images have been written.
_PLAIN, _AUGMENTED = ("features", "filled"), ("view_features", "view_filled")


@dataclass(frozen=True)
class Encoding:
    """How features were computed. Use `difference` to check that two can be used together."""

    encoder: str
    weights: str  # SHA-256 of the encoder's tensors, whatever file they came from
    resize: str  # "crop", "whole" or "pad"
    size: tuple[int, int]  # height and width of the encoder's input; (0, 0) for arrays
    mean: tuple[float, ...]  # of red, green and blue, on a scale of 0 to 1
    deviation: tuple[float, ...]
    shape: tuple[int, ...]  # rows, columns and channels of one part
    weights_file: str | None = field(default=None, compare=False)
    interpolation: str = "bilinear"
    revision: str | None = field(default=None, compare=False)  # the commit on the hub
    layer: int | None = None  # None for the encoder's default layer
    ordered: bool = False  # whether the vectors of an array are a sequence, such as frames
    # The rule that scaled images of more than 8 bits, or None if there were no such images.
    scaling: str | None = field(default=None, compare=False)

    @property
    def from_arrays(self) -> bool:
        """Return whether the features were computed elsewhere and stored by `write_cache`."""
        return self.encoder.startswith("arrays:")

    @property
    def flags(self) -> list[str]:
        """Return the flags of `sat-extract` that choose this encoder and its input."""
        flags = ["--encoder", self.encoder, "--resize", self.resize]
        flags += ["--size", "x".join(map(str, self.size))]
        return flags if self.layer is None else [*flags, "--layer", str(self.layer)]

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Encoding":
        values: dict[str, Any] = {
            key: tuple(value) if isinstance(value, list) else value for key, value in stored.items()
        }
        return cls(**values)

    def difference(self, other: "Encoding") -> str | None:
        """Describe why the two kinds of features cannot be mixed, or return None if they can."""
        # A different layer also changes the hash of the weights, so the layer is named first.
        for name in ("encoder", "layer", *(each.name for each in fields(self) if each.compare)):
            first, second = getattr(self, name), getattr(other, name)
            if first != second:
                return f"{name} {_describe(name, first)} against {_describe(name, second)}"
        if self.scaling and other.scaling and self.scaling != other.scaling:
            return (
                f"images of more than 8 bits scaled by the {self.scaling} rule "
                f"against the {other.scaling} rule"
            )
        return None


def _describe(name: str, value: Any) -> str:
    if name in ("size", "shape"):
        return "x".join(map(str, value))
    return str(value[:12] if name == "weights" else "default" if value is None else value)


class View(NamedTuple):
    """An augmented version of each training image, such as a crop."""

    name: str
    keeps_sides: bool  # False if it is mirrored or rotated, which can make a caption false


class Slot(NamedTuple):
    """The place in a cache for the features of one view of one image."""

    row: int  # the example
    position: int  # the image within the example
    view: int  # 0 for the plain image, and n for `views[n - 1]`


@dataclass(frozen=True)
class Source:
    """Where a cache's images and captions came from."""

    dataset: str
    image_root: str | None
    splits: str  # "published", "given" (by the user) or "seeded"
    limit: int | None = None
    image_tables: list[str] = field(default_factory=list, hash=False)  # Parquet and tar files
    # The caption file's columns that were not stored, each with the reason.
    dropped_columns: dict[str, str] = field(default_factory=dict, hash=False)


@dataclass(frozen=True)
class Contents:
    """Everything in a cache except the feature values."""

    encoding: Encoding
    source: Source
    examples: list[Example]
    views: tuple[View, ...] = ()
    precision: str | None = None  # the encoder's floating-point type, if it is known
    # For arrays of different lengths: the number of vectors in each example.
    lengths: list[int] = field(default_factory=list)
    # For padded images: how many of the grid's [rows, columns] show the image, in each slot.
    extents: list[list[int]] = field(default_factory=list)

    @property
    def training_rows(self) -> list[int]:
        return [row for row, example in enumerate(self.examples) if example.split in TRAINING]

    @functools.cached_property
    def slots(self) -> list[Slot]:
        """Return the slots in the order of the file: all plain images, then each view in turn."""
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
        # The numbers of the views that training may pair with any caption.
        safe = (number for number, view in enumerate(self.contents.views, 1) if view.keeps_sides)
        self.training_views = [0, *safe]
        self.parts = self.contents.lengths or [len(example.images) for example in self.examples]
        self.max_parts = max(self.parts)
        self.needs_mask = min(self.parts) < self.max_parts or self.encoding.resize == "pad"

    def _locate_slots(self, file: h5py.File) -> None:
        """Compute the byte offsets of each slot's features and of its "filled" flag."""
        contents, offsets, flags = self.contents, [], []
        for features, filled in [_PLAIN, _AUGMENTED] if contents.views else [_PLAIN]:
            starts = file[features].id.get_offset(), file[filled].id.get_offset()
            if None in starts:
                raise SatError(
                    f"{self.path} has been compressed or chunked, so it cannot be read. "
                    "Undo that with: h5repack -l CONTI IN OUT"
                )
            flags.append(file[filled][:].ravel() == 1)
            parts = np.array(contents.lengths or [1] * len(flags[-1]), np.int64)
            before = (parts.cumsum() - parts) * contents.part_bytes
            offsets.append(np.stack([before, np.arange(len(parts))], 1) + starts)
        self.filled: NDArray[np.bool_] = np.concatenate(flags)  # one for each slot
        self.offsets: NDArray[np.int64] = np.concatenate(offsets)  # (slots, 2)
        # The number of each example's first slot in each view, or -1 where it has none.
        self._first_slots = np.full((len(contents.examples), 1 + len(contents.views)), -1)
        for number, (row, position, view) in enumerate(contents.slots):
            if position == 0:
                self._first_slots[row, view] = number

    def rows(self, *splits: str) -> list[int]:
        """Return the rows of these splits. It is an error if there are none."""
        rows = [row for row, example in enumerate(self.examples) if example.split in splits]
        if not rows:
            raise SatError(
                f"{self.path} has no image in the {splits[0]} split. "
                "Give that split some images and run sat-extract again."
            )
        return rows

    def sample(self, rows: Sequence[int], most: int | None) -> list[int]:
        """Return a fixed sample of these rows, in order, or all of them if `most` is 0 or None."""
        if not most or most >= len(rows):
            return list(rows)
        return sorted(sorted(rows, key=lambda row: sample_key(self.examples[row].id))[:most])

    def read(self, rows: Sequence[int], views: Sequence[int] | None = None) -> NDArray[np.float16]:
        """Return the features of these rows, as (examples, locations, channels).

        An example's parts follow one another, and shorter examples are padded with zeros.
        `views` has a number for each row: 0 for the plain image, and n for `self.views[n - 1]`.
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
        """Return what `read` does, after checking that it holds no NaN or infinity."""
        features = self.read(rows, views)
        for example, row in zip(features, rows, strict=True):
            # NaN and infinity have the largest exponent. Testing bits is faster than np.isfinite.
            if (example.view(np.uint16) & 0x7FFF).max() >= 0x7C00:
                raise SatError(
                    f"{self.path} is damaged: the features of {self.examples[row].id} hold NaN "
                    "or infinity. Delete the file, and make it again with sat-extract."
                )
        return features

    def mask(
        self, rows: Sequence[int], views: Sequence[int] | None = None
    ) -> NDArray[np.bool_] | None:
        """Return (examples, locations), which is False where `read` returns padding.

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
        """Return one slot's features, as (parts, rows, columns, channels)."""
        parts = self.contents.lengths[number] if self.contents.lengths else 1
        features = np.empty((parts, *self.encoding.shape), np.float16)
        self._read_into(features, number)
        return features

    def fingerprint(self, rows: Sequence[int]) -> str:
        """Return a hash of these rows' images, splits and captions."""
        digest = hashlib.sha256()
        for example in (self.examples[row] for row in rows):
            images = [image.sha256 for image in example.images]
            digest.update(json.dumps([*images, example.split, example.captions]).encode())
        return digest.hexdigest()

    def require_unchanged(self) -> None:
        """Raise an error if the open file has been modified, as by copying another over it."""
        status = os.fstat(self._file.fileno())
        if self._identity != (status.st_size, status.st_mtime_ns):
            raise SatError(f"{self.path} was written to while in use. Run the command again.")

    def close(self) -> None:
        self._file.close()

    def _longest(self, rows: Sequence[int]) -> int:
        return max((self.parts[row] for row in rows), default=1)

    def _slots_of(self, rows: Sequence[int], views: Sequence[int] | None) -> list[int]:
        """Return the number of each row's first slot. Its other images are stored right after."""
        slots = []
        for row, view in zip(rows, [0] * len(rows) if views is None else views, strict=True):
            if not 0 <= row < len(self.examples):
                raise IndexError(f"{self.path} has no row {row}")
            if not 0 <= view <= len(self.views) or (slot := self._first_slots[row, view]) < 0:
                raise IndexError(f"{self.path} has no view {view} of row {row}")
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
        # The handle stays open, so a reader keeps its file when sat-extract replaces the path.
        self._file = self.path.open("rb")
        weakref.finalize(self, self._file.close)
        status = os.fstat(self._file.fileno())
        identity = (status.st_size, status.st_mtime_ns)
        if self._identity not in (None, identity):
            raise SatError(f"{self.path} was replaced while in use. Open it again.")
        self._identity, self._reading = identity, threading.Lock()
        self._process: int | None = os.getpid()

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_file": None, "_reading": None, "_process": None}


def sample_key(name: str) -> bytes:
    """Return a stable hash for subsampling. It is independent of the draw of splits."""
    return hashlib.blake2b(name.encode(), digest_size=8).digest()


def partial_path(path: Path) -> Path:
    """Return the name that the cache at `path` has until all its features are written."""
    return path.with_name(path.name + ".partial")
