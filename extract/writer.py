"""Writing a cache in three steps: prepare the file, fill its empty slots, and publish it.

The same steps resume an interrupted extraction, update a cache, and share the work between
processes. The new file is written beside the old one, and replaces it only when it is complete.
"""

import os
import shutil
from collections.abc import Iterable, Sequence
from contextlib import closing, suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from show_attend_tell.shared.files import remove_scratch, replace_file, replacing
from show_attend_tell.shared.messages import SatError, note, progress
from show_attend_tell.shared.store.cache import Cache, Contents, create_cache, partial_path
from show_attend_tell.shared.store.encoding import Encoding

# (image hash, augmentation name or None). This key identifies an image's features even if an update
# moves them to another position (slot) in the cache.
SlotKey = tuple[str, str | None]

_COPIED_AT_ONCE = 256
OVERWRITE_HINT = "Choose another --out, or add --overwrite to replace the cache."


def stored_contents(out: Path) -> Contents | None:
    """Return the metadata of the cache at `out`, or of the partial file of an interrupted run."""
    for path in (out, partial_path(out)):
        with suppress(SatError), closing(Cache(path, unfinished=True)) as cache:
            if cache.filled.any():
                return cache.contents
    return None


def reusable_caches(out: Path, encoding: Encoding, overwrite: bool) -> list[Cache]:
    """Open the cache at `out` and its partial file, if they were made with these encoder settings.

    The partial file is what an interrupted extraction leaves behind. With `overwrite`, the finished
    cache is ignored, but the partial file is still reused.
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
        note(f"{path} {problem}. It will be replaced by a new feature cache.")
    return caches


def slot_keys(contents: Contents) -> list[SlotKey]:
    return [(contents.image_in(slot).sha256, contents.view_in(slot)) for slot in contents.slots]


def filled_slots(caches: list[Cache]) -> dict[SlotKey, tuple[Cache, int]]:
    """Map each already encoded (image hash, augmentation) to its cache and its position there."""
    return {
        key: (cache, number)
        for cache in caches
        for number, key in enumerate(slot_keys(cache.contents))
        if cache.filled[number]
    }


def prepare_file(out: Path, contents: Contents, caches: list[Cache]) -> list[int] | None:
    """Create the partial cache file, copy reusable features into it, and close the old `caches`.

    A slot is the space for one image's features. Returns the indices of the slots that are still
    empty, or None if `out` is already up to date.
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
        return [int(number) for number in np.flatnonzero(~same[path].filled)]

    _require_space(out, contents.feature_bytes)
    filled, keys = filled_slots(caches), slot_keys(contents)
    copied = [number for number, key in enumerate(keys) if key in filled]
    with replacing(path) as scratch:
        create_cache(scratch, contents)
        with (
            closing(SlotWriter(scratch)) as writer,
            progress("Copying stored features", len(copied), "images") as bar,
        ):
            for start in range(0, len(copied), _COPIED_AT_ONCE):
                numbers = copied[start : start + _COPIED_AT_ONCE]
                sources = (filled[keys[number]] for number in numbers)
                writer.write(numbers, (cache.read_slot(slot) for cache, slot in sources))
                bar.update(len(numbers))
        _close(caches)  # Windows cannot replace a file that is open
    return [number for number, key in enumerate(keys) if key not in filled]


class SlotWriter:
    """Writes features into their reserved positions (slots) in a partial cache file.

    Several processes may write to different slots at the same time.
    """

    def __init__(self, path: Path) -> None:
        with closing(Cache(path, unfinished=True)) as cache:
            self._offsets = cache.offsets
        self._file = path.open("r+b")

    def write(self, slots: Sequence[int], features: Iterable[NDArray[np.float16]]) -> None:
        offsets = self._offsets[list(slots)].tolist()
        for (start, _), values in zip(offsets, features, strict=True):
            self._file.seek(start)
            self._file.write(values.tobytes())
        # Flush the features to disk before marking their slots as filled, so that a crash cannot
        # leave a marked slot without data.
        self._file.flush()
        os.fsync(self._file.fileno())
        for _, flag in offsets:
            self._file.seek(flag)
            self._file.write(b"\x01")
        self._file.flush()

    def close(self) -> None:
        with self._file:
            os.fsync(self._file.fileno())


def publish(out: Path) -> None:
    """Check that the partial cache file is complete, and rename it to `out`."""
    # Opening the cache raises an error if any features are missing.
    Cache(partial_path(out)).close()
    replace_file(partial_path(out), out)


def size_text(count: int) -> str:
    """Format a number of bytes in MB or GB."""
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{max(count / 1e6, 0.1):,.1f} MB"


def _close(caches: list[Cache]) -> None:
    for cache in caches:
        cache.close()


def _require_space(out: Path, feature_bytes: int) -> None:
    needed, free = int(feature_bytes * 1.01 + 1e5), shutil.disk_usage(out.parent).free
    if needed > free:
        raise SatError(
            f"{out} needs {size_text(needed)}, and its disk has {size_text(free)} free. "
            "Free some space, choose another --out, or store a smaller --grid."
        )
