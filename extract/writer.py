"""A cache under construction: plan the missing rows, fill them, publish.

Resuming, updating and sharing the work between ranks are all this one mechanism. The planned file
lies beside the published one, which stays whole until a rename replaces it.
"""

import itertools
import os
import shutil
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from show_attend_tell.shared.files import remove_scratch, replacing
from show_attend_tell.shared.messages import SatError, first_few, note, progress
from show_attend_tell.shared.store.cache import (
    Cache,
    Contents,
    Encoding,
    Source,
    create_cache,
    partial_path,
)

Grid = tuple[int, int]  # a row and a view
Content = tuple[str, str | None]  # an image's hash and a view's name, which outlast the numbers

_COPIED_AT_ONCE = 256
OVERWRITE_HINT = "Choose another --out, or add --overwrite to replace it."


def stored_contents(out: Path) -> Contents | None:
    """What the cache at `out` holds or, failing that, its unfinished one."""
    for path in (out, partial_path(out)):
        with suppress(SatError), closing(Cache(path, unfinished=True)) as cache:
            if cache.filled.any():
                return cache.contents
    return None


def reusable_caches(out: Path, encoding: Encoding, overwrite: bool) -> list[Cache]:
    """The finished and unfinished caches for `out` whose rows can be kept.

    `overwrite` disregards the finished one. It still continues its own unfinished work.
    """
    caches = []
    if out.is_dir():
        raise SatError(f"{out} is a folder. Give --out a file name, such as {out / 'feats.h5'}.")
    for path in (out, partial_path(out)):
        if not path.exists() or (overwrite and path == out):
            continue
        try:
            cache = Cache(path, unfinished=True)
        except SatError:
            problem, holds_work = "is not a cache that this version can read", path == out
        else:
            if cache.encoding == encoding:
                caches.append(cache)
                continue
            cache.close()
            problem = f"was encoded another way ({cache.encoding.difference(encoding)})"
            problem += f", and holds {len(cache.examples):,} images"
            holds_work = bool(cache.filled.any())
        if holds_work and not overwrite:
            raise SatError(f"{path} {problem}. {OVERWRITE_HINT}")
        note(f"{path} {problem}, and will be replaced.")
    return caches


def filled_grids(caches: list[Cache]) -> dict[Content, tuple[Cache, int, int]]:
    """The cache, row and view of each grid that is already encoded."""
    return {
        _content(cache.contents, *grid): (cache, *grid)
        for cache in caches
        for grid in itertools.compress(cache.contents.grids, cache.filled)
    }


def new_grids(contents: Contents, caches: list[Cache]) -> list[Grid]:
    known = filled_grids(caches)
    return [grid for grid in contents.grids if _content(contents, *grid) not in known]


def plan(out: Path, contents: Contents, caches: list[Cache]) -> list[Grid] | None:
    """Lay out the new cache, with the grids that `caches` have, and close them.

    Returns the grids still to be filled, or None if `out` is already what was asked for.
    """
    path = partial_path(out)
    remove_scratch(path)
    same = {cache.path: cache for cache in caches if cache.contents == contents}
    if out in same and same[out].filled.all():
        _close(caches)
        path.unlink(missing_ok=True)
        return None
    if path in same:
        _close(caches)
        return list(itertools.compress(contents.grids, ~same[path].filled))

    _check_space(out, len(contents.grids) * contents.row_bytes)
    known = filled_grids(caches)
    sources = {grid: known.get(_content(contents, *grid)) for grid in contents.grids}
    kept = [(grid, source) for grid, source in sources.items() if source]
    with replacing(path) as scratch:
        create_cache(scratch, contents)
        with (
            closing(GridWriter(scratch)) as writer,
            progress("Copying what is encoded", len(kept), "grids") as bar,
        ):
            for start in range(0, len(kept), _COPIED_AT_ONCE):
                grids, places = zip(*kept[start : start + _COPIED_AT_ONCE], strict=True)
                values = [cache.read([row], [view]) for cache, row, view in places]
                writer.write(grids, np.concatenate(values))
                bar.update(len(grids))
        _close(caches)  # Windows cannot replace an open file
    return [grid for grid, source in sources.items() if source is None]


def _content(contents: Contents, row: int, view: int) -> Content:
    return contents.examples[row].images[0].sha256, contents.views[view - 1].name if view else None


class GridWriter:
    """Fills grids of a planned cache. Several processes may each fill their own."""

    def __init__(self, path: Path) -> None:
        with closing(Cache(path, unfinished=True)) as cache:
            self._offsets = cache.offsets
        self._file = path.open("r+b")

    def write(self, grids: Sequence[Grid], values: NDArray[np.float16]) -> None:
        offsets = [self._offsets(*grid) for grid in grids]
        for (place, _), own in zip(offsets, values, strict=True):
            self._file.seek(place)
            self._file.write(own.tobytes())
        # A grid is marked only once its values are on the disk.
        self._file.flush()
        os.fsync(self._file.fileno())
        for _, mark in offsets:
            self._file.seek(mark)
            self._file.write(b"\x01")
        self._file.flush()

    def close(self) -> None:
        with self._file:
            os.fsync(self._file.fileno())


def publish(out: Path) -> None:
    Cache(partial_path(out)).close()  # raises unless every row is filled
    partial_path(out).replace(out)


def _close(caches: list[Cache]) -> None:
    for cache in caches:
        cache.close()


def require_an_update(cache: Cache, contents: Contents) -> None:
    """Images that were removed may go. Images that a slip of the flags leaves out may not."""
    old, new = cache.contents.source, contents.source
    encoded = list(itertools.compress(cache.examples, cache.filled))
    hashes, named = (
        {e.images[0].sha256 for e in contents.examples},
        {e.id: e for e in contents.examples},
    )
    # Any set may have a 0.jpg. It is the old one, edited, only where it lies in the same place,
    # and where not every image and every caption has changed.
    same_names = old.photo_root == new.photo_root and any(
        e.images[0].sha256 in hashes or (e.id in named and named[e.id].captions == e.captions)
        for e in encoded
    )
    edited = named if same_names else {}
    lost = [e.id for e in encoded if e.images[0].sha256 not in hashes and e.id not in edited]
    if not lost:
        return
    if (
        len(lost) == len(encoded)
        or 2 * len(_not_seen_removed(lost, old, new)) > len(encoded)
        or (old.dataset, old.limit) != (new.dataset, new.limit)
    ):
        raise SatError(
            f"{cache.path} was made from another data set, or with other splits or --limit, and "
            f"would lose {len(lost):,} of its {len(encoded):,} images. {OVERWRITE_HINT}"
        )
    note(
        f"Dropping {len(lost):,} of the {len(encoded):,} images in {cache.path}: {first_few(lost)}."
    )


def _not_seen_removed(lost: list[str], old: Source, new: Source) -> list[str]:
    """Only a folder that stayed in its place shows that an image was taken from it."""
    left_out_tables = {*old.photo_tables} - {*new.photo_tables}
    if old.photo_root is None or old.photo_root != new.photo_root:
        return lost
    if any(Path(table).exists() for table in left_out_tables):
        return lost
    return [name for name in lost if Path(old.photo_root, name).exists()]


def _check_space(out: Path, features: int) -> None:
    needed, free = features * 1.01 + 1e5, shutil.disk_usage(out.parent).free
    if needed > free:
        raise SatError(
            f"{out} needs {needed / 1e6:,.0f} MB, and its disk has {free / 1e6:,.0f} MB free. "
            "Free some space, choose another --out, or store a smaller --grid or fewer views."
        )
