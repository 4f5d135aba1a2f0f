"""The feature cache: its format, and reading it. `docs/architecture.md` describes the file."""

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


@dataclass(frozen=True)
class Encoding:
    encoder: str
    weights: str  # SHA-256 of the tensors in use, whatever file they came from
    resize: str  # "crop" or "whole"
    pixels: int  # the side of the square that the encoder sees
    mean: tuple[float, ...]  # of red, green and blue, on a scale of 0 to 1
    deviation: tuple[float, ...]
    shape: tuple[int, ...]  # rows, columns, channels
    weights_file: str | None = field(default=None, compare=False)
    interpolation: str = "bilinear"
    revision: str | None = field(default=None, compare=False)  # the hub's commit

    @property
    def size(self) -> tuple[int, int]:
        return self.pixels, self.pixels

    @property
    def from_arrays(self) -> bool:
        return self.encoder.startswith("arrays:")

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> "Encoding":
        values: dict[str, Any] = {
            key: tuple(value) if isinstance(value, list) else value for key, value in stored.items()
        }
        return cls(**values)

    def difference(self, other: "Encoding") -> str:
        """The first way in which `other` differs, in words."""
        for name in (each.name for each in fields(self) if each.compare):
            ours, theirs = getattr(self, name), getattr(other, name)
            if ours != theirs:
                if name == "weights":
                    ours, theirs = ours[:12], theirs[:12]
                return f"{name} {ours} against {theirs}"
        return "none"


FORMAT = "show-attend-tell cache"
FORMAT_VERSION = 3
TRAINING = ("train", "restval")  # the splits whose images have further views
_TEXT = h5py.string_dtype()


class View(NamedTuple):
    """A further way in which each training image was shown to the encoder."""

    name: str
    keeps_sides: bool  # what was on the left still is


@dataclass(frozen=True)
class Source:
    """Where a cache's images came from."""

    dataset: str
    photo_root: str | None
    splits: str  # "published", "given" (by the user) or "seeded"
    limit: int | None = None
    photo_tables: list[str] = field(default_factory=list, hash=False)  # Parquet files with images


@dataclass(frozen=True)
class Contents:
    """All that a cache holds beside the features."""

    encoding: Encoding
    source: Source
    examples: list[Example]
    views: tuple[View, ...] = ()
    precision: str | None = None  # of the encoder's products, where that is known

    @property
    def training_rows(self) -> list[int]:
        return [row for row, example in enumerate(self.examples) if example.split in TRAINING]

    @property
    def grids(self) -> list[tuple[int, int]]:
        """The row and the view of each grid, in the file's order. View 0 is the plain one."""
        further = itertools.product(range(1, len(self.views) + 1), self.training_rows)
        return [(row, 0) for row in range(len(self.examples))] + [(r, v) for v, r in further]

    @property
    def row_bytes(self) -> int:
        return 2 * math.prod(self.encoding.shape)


def _write_examples(file: h5py.File, examples: Sequence[Example]) -> None:
    images = [image for example in examples for image in example.images]
    file["image_ids"] = np.array([example.id for example in examples], _TEXT)
    file["splits"] = np.array([example.split for example in examples], _TEXT)
    file["captions"] = np.array([text for each in examples for text in each.captions], _TEXT)
    file["caption_counts"] = np.array([len(each.captions) for each in examples], np.int32)
    file["columns"] = np.array([json.dumps(example.columns) for example in examples], _TEXT)
    coco_ids = [-1 if example.coco_id is None else example.coco_id for example in examples]
    file["coco_ids"] = np.array(coco_ids, np.int64)
    file["sha256"] = np.array([image.sha256 for image in images], "S64")
    file["file_sizes"] = np.array([image.file_size for image in images], np.int64)
    file["photo_sizes"] = np.array([(image.width, image.height) for image in images], np.int32)
    file["perceptual_hashes"] = copies.as_array([image.perceptual_hash for image in images])


def _read_examples(tables: dict[str, Any]) -> list[Example]:
    ids, captions = tables["image_ids"], iter(tables["captions"])
    hashes = [bytes(row).hex() if row.any() else "" for row in tables["perceptual_hashes"]]
    sizes = tables["file_sizes"].tolist(), *tables["photo_sizes"].T.tolist()
    images = map(ExampleImage, ids, tables["sha256"], *sizes, hashes)
    return list(
        map(
            Example,
            ids,
            [(image,) for image in images],
            [tuple(itertools.islice(captions, count)) for count in tables["caption_counts"]],
            tables["splits"],
            map(json.loads, tables["columns"]),
            [None if number < 0 else number for number in tables["coco_ids"].tolist()],
        )
    )


# The datasets of the grids, each with that of the marks that say which are filled.
_PLAIN, _FURTHER = ("features", "filled"), ("view_features", "view_filled")


def create_cache(path: Path, contents: Contents) -> None:
    """Write a cache with no row filled. Grids are later written into it as plain bytes, so no kill
    can catch HDF5 with its own records half updated."""
    with path.open("w+b") as raw, h5py.File(raw, "w") as file:
        file.attrs["format"] = FORMAT
        file.attrs["format_version"] = FORMAT_VERSION
        file.attrs["encoding"] = json.dumps(asdict(contents.encoding))
        file.attrs["source"] = json.dumps(asdict(contents.source))
        file.attrs["views"] = json.dumps([view._asdict() for view in contents.views])
        file.attrs["precision"] = contents.precision or ""
        _write_examples(file, contents.examples)
        layout = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
        layout.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
        for (grids, marks), counts in _blocks(contents).items():
            file[marks] = np.zeros(counts, np.uint8)
            shape = (*counts, *contents.encoding.shape)
            file.create_dataset(grids, shape, "<f2", dcpl=layout, fill_time="never")


def _read_contents(file: h5py.File) -> Contents:
    stored = {
        name: table.asstr()[:] if h5py.check_string_dtype(table.dtype) else table[:]
        for name, table in file.items()
        if name not in _PLAIN + _FURTHER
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
    )


def _blocks(contents: Contents) -> dict[tuple[str, str], tuple[int, ...]]:
    """How many grids each pair of datasets holds."""
    blocks: dict[tuple[str, str], tuple[int, ...]] = {_PLAIN: (len(contents.examples),)}
    if contents.views:
        blocks[_FURTHER] = (len(contents.views), len(contents.training_rows))
    return blocks


class Cache:
    """An open cache. It takes no lock, holds no HDF5 handle, and can be sent to other processes.

    Rows are read as plain bytes when asked for, so memory does not grow with the file.
    """

    def __init__(self, path: Path, *, unfinished: bool = False) -> None:
        self.path = path.resolve()
        if not path.is_file():
            if partial_path(path).exists():
                raise SatError(f"{path} is not finished. Run the same sat-extract command again.")
            raise SatError(f"There is no cache at {path}. Make one with sat-extract.")
        self._identity: tuple[int, int] | None = None
        self._open()
        try:
            with h5py.File(self._file, "r") as file:
                if file.attrs["format"] != FORMAT:
                    raise KeyError("format")
                if file.attrs["format_version"] > FORMAT_VERSION:
                    raise SatError(f"A newer show-attend-tell wrote {path}. Upgrade to read it.")
                self.contents = _read_contents(file)
                blocks = _blocks(self.contents)
                self._offsets = [[file[name].id.get_offset() for name in pair] for pair in blocks]
                marks = np.concatenate([file[name][:].ravel() for _, name in blocks])
        except TypeError:  # a key that this release does not know
            raise SatError(f"A newer show-attend-tell wrote {path}. Upgrade to read it.") from None
        except (OSError, KeyError, ValueError):
            raise SatError(
                f"{path} is not a feature cache, or is damaged. Make one with sat-extract."
            ) from None
        self.filled: NDArray[np.bool_] = marks == 1  # for each of `contents.grids`
        if any(None in pair for pair in self._offsets):
            raise SatError(f"{path} was compressed or chunked. Undo it: h5repack -l CONTI IN OUT")
        if not (unfinished or self.filled.all()):
            raise SatError(f"{path} is not finished. Run the same sat-extract command again.")
        self.encoding, self.examples = self.contents.encoding, self.contents.examples
        self.views = tuple(view.name for view in self.contents.views)
        # By the view's number, so the plain one is first.
        self.keeps_sides = (True, *(view.keeps_sides for view in self.contents.views))
        self._places = {row: place for place, row in enumerate(self.contents.training_rows)}

    def rows(self, *splits: str) -> list[int]:
        """The rows of these splits; there must be some."""
        rows = [row for row, example in enumerate(self.examples) if example.split in splits]
        if not rows:
            raise SatError(
                f"{self.path} has no image in the {splits[0]} split. "
                "Give that split some images and run sat-extract again."
            )
        return rows

    def sample(self, rows: Sequence[int], most: int | None) -> list[int]:
        """A fixed sample of these rows, in their order; all of them if `most` is 0 or None."""
        if not most or most >= len(rows):
            return list(rows)
        return sorted(sorted(rows, key=lambda row: sample_key(self.examples[row].id))[:most])

    def offsets(self, row: int, view: int) -> tuple[int, int]:
        """Where in the file a grid lies, and where its mark does."""
        if not 0 <= row < len(self.examples):
            raise IndexError(f"{self.path} has no row {row}")
        if view == 0:
            (grids, marks), place = self._offsets[0], row
        elif 0 < view <= len(self.views) and row in self._places:
            grids, marks = self._offsets[1]
            place = (view - 1) * len(self._places) + self._places[row]
        else:
            raise IndexError(f"{self.path} has no view {view} of row {row}")
        return grids + place * self.contents.row_bytes, marks + place

    def read(self, rows: Sequence[int], views: Sequence[int] | None = None) -> NDArray[np.float16]:
        """The grids of any rows, in the order given: (rows, locations, channels).

        `views` has a number for each row: 0 for the plain view, and n for `self.views[n - 1]`.
        """
        views = [0] * len(rows) if views is None else views
        height, width, channels = self.encoding.shape
        grids = np.empty((len(rows), height * width, channels), np.float16)
        if self._process != os.getpid():
            self._open()
        with self._reading:
            for grid, row, view in zip(grids, rows, views, strict=True):
                self._file.seek(self.offsets(int(row), int(view))[0])
                if self._file.readinto(grid.data) != grid.nbytes:
                    raise SatError(f"{self.path} is cut short. Make it again with sat-extract.")
        return grids

    def read_finite(
        self, rows: Sequence[int], views: Sequence[int] | None = None
    ) -> NDArray[np.float16]:
        grids = self.read(rows, views)
        for grid, row in zip(grids, rows, strict=True):
            # By the bits, as numpy is slow in float16: NaN and infinity have the top exponent.
            if (grid.view(np.uint16) & 0x7FFF).max() >= 0x7C00:
                raise SatError(
                    f"{self.path} is damaged: the grid of {self.examples[row].id} holds NaN "
                    "or infinity. Delete the file, and make it again with sat-extract."
                )
        return grids

    def fingerprint(self, rows: Sequence[int]) -> str:
        """A hash of these rows' images, splits and captions."""
        digest = hashlib.sha256()
        for example in (self.examples[row] for row in rows):
            digest.update(
                json.dumps([example.images[0].sha256, example.split, example.captions]).encode()
            )
        return digest.hexdigest()

    def require_unchanged(self) -> None:
        """A file that replaces the path leaves ours whole. One that is copied over it does not."""
        status = os.fstat(self._file.fileno())
        if self._identity != (status.st_size, status.st_mtime_ns):
            raise SatError(f"{self.path} was written to while in use. Run the command again.")

    def close(self) -> None:
        self._file.close()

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
    """Where the cache for `path` lies until all its rows are filled."""
    return path.with_name(path.name + ".partial")
