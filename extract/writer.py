"""A cache under construction: plan the missing rows, fill them, publish.

Resuming, updating and sharing the work between ranks are all this one mechanism. The planned file
lies beside the published one, which stays whole until a rename replaces it.
"""

import os
import shutil
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from show_attend_tell.shared.files import remove_scratch, replacing
from show_attend_tell.shared.messages import SatError, note, some
from show_attend_tell.shared.store.cache import (
    Cache,
    Contents,
    Encoding,
    create_cache,
    partial_path,
)

_COPY_ROWS = 256
_OVERWRITE_HINT = "Choose another --out, or add --overwrite."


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
            holds_work = bool(cache.filled.any())
        if holds_work and not overwrite:
            raise SatError(f"{path} {problem}. {_OVERWRITE_HINT}")
        note(f"{path} {problem}, and will be replaced.")
    return caches


def filled_rows(caches: list[Cache]) -> dict[str, tuple[Cache, int]]:
    """Where each photo that is already encoded lies, by its content's hash."""
    return {
        cache.entries[row].sha256: (cache, row)
        for cache in caches
        for row in np.flatnonzero(cache.filled).tolist()
    }


def plan(out: Path, contents: Contents, caches: list[Cache], overwrite: bool) -> list[int] | None:
    """Lay out the new cache, with the rows that `caches` have, and close them.

    Returns the rows still to be filled, or None if `out` is already what was asked for.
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
        missing: list[int] = np.flatnonzero(~same[path].filled).tolist()
        return missing

    for cache in [] if overwrite else caches:
        _require_an_update(cache, contents)
    _check_space(out, len(contents.entries) * contents.row_bytes)
    known = filled_rows(caches)
    sources = {row: known[e.sha256] for row, e in enumerate(contents.entries) if e.sha256 in known}
    with replacing(path) as scratch:
        create_cache(scratch, contents)
        with closing(RowWriter(scratch)) as writer:
            kept = list(sources)
            for start in range(0, len(kept), _COPY_ROWS):
                rows = kept[start : start + _COPY_ROWS]
                grids = [cache.read([old]) for cache, old in (sources[row] for row in rows)]
                writer.write(rows, np.concatenate(grids))
        _close(caches)  # Windows cannot replace an open file
    return [row for row in range(len(contents.entries)) if row not in sources]


class RowWriter:
    """Fills rows of a planned cache. Several processes may each fill their own."""

    def __init__(self, path: Path) -> None:
        with closing(Cache(path, unfinished=True)) as cache:
            assert cache.features_offset is not None
            self._features, self._filled = cache.features_offset, cache.filled_offset
        self._file = path.open("r+b")

    def write(self, rows: Sequence[int], grids: NDArray[np.float16]) -> None:
        for row, grid in zip(rows, grids, strict=True):
            self._file.seek(self._features + row * grid.nbytes)
            self._file.write(grid.tobytes())
        # A row is marked only once its values are on the disk.
        self._file.flush()
        os.fsync(self._file.fileno())
        for row in rows:
            self._file.seek(self._filled + row)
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


def _require_an_update(cache: Cache, contents: Contents) -> None:
    """Photos that were removed may go. Photos that a slip of the flags leaves out may not."""
    hashes, names = {e.sha256 for e in contents.entries}, {e.image_id for e in contents.entries}
    encoded = [cache.entries[row] for row in np.flatnonzero(cache.filled)]
    lost = [e.image_id for e in encoded if e.sha256 not in hashes and e.image_id not in names]
    if not lost:
        return
    old, new = cache.contents.source, contents.source
    still_there = sum(Path(old.photo_root, name).exists() for name in lost if old.photo_root)
    if any(Path(table).exists() for table in {*old.photo_tables} - {*new.photo_tables}):
        still_there = len(lost)
    if (
        len(lost) == len(encoded)
        or 2 * still_there > len(encoded)
        or (old.dataset, old.limit) != (new.dataset, new.limit)
    ):
        raise SatError(
            f"{cache.path} was made with other photos, captions, splits or --limit, and would lose "
            f"{len(lost):,} of its {len(encoded):,} photos. {_OVERWRITE_HINT}"
        )
    note(f"Dropping {len(lost):,} of the {len(encoded):,} photos in {cache.path}: {some(lost)}.")


def _check_space(out: Path, features: int) -> None:
    needed, free = features * 1.01 + 1e5, shutil.disk_usage(out.parent).free
    if needed > free:
        raise SatError(
            f"{out} needs {needed / 1e6:,.0f} MB, and its disk has {free / 1e6:,.0f} MB free. "
            "Free some space, choose another --out, or store a smaller --grid."
        )
