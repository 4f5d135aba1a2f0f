"""Reads old forms of `trained_on.safetensors`, and finds the data of runs that have none."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from show_attend_tell.shared.messages import SatError
from show_attend_tell.shared.store.cache import Cache
from show_attend_tell.shared.store.copies import HASH_BYTES
from show_attend_tell.shared.store.run import Run
from show_attend_tell.shared.store.run_files import TRAINED_ON

_FORMAT_3_HASH_BYTES = 119


def record(stored: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    """Upgrade the arrays of a `trained_on.safetensors` file to the current layout."""
    if "digests" not in stored:
        return stored
    # Formats 2 and 3 stored the hashes of image files, names and captions together in one array.
    # Format 2 had no perceptual hashes.
    hashes = stored.get("perceptual_hashes", np.empty((0, _FORMAT_3_HASH_BYTES), np.int8))
    return {
        "unsorted": stored["digests"],
        "perceptual_hashes": np.pad(hashes, ((0, 0), (0, HASH_BYTES - _FORMAT_3_HASH_BYTES))),
        "complete": stored["complete"],
        "has_captions": stored["complete"],
    }


def training_data(
    run: Run, open_caches: Sequence[Cache]
) -> Iterator[Path | tuple[Cache, list[int]] | None]:
    """Yield the sources from which a run's training data can be identified.

    This is the path of its `trained_on.safetensors` if it has one. Otherwise it is each of its
    feature caches with the rows that it trained on, and then the sources of the run that it was
    fine-tuned from. None stands for data that cannot be found.
    """
    visited = set()
    while not (run.folder / TRAINED_ON).exists():
        visited.add(run.folder.resolve())
        for fingerprint in run.all_training_data:
            yield training_rows(run, fingerprint, open_caches)
        if run.init_from is None:
            return
        source = _source_run(run.folder, run.init_from)
        if source is None or source.folder.resolve() in visited:
            yield None
            return
        run = source
    yield run.folder / TRAINED_ON


def training_rows(
    run: Run, fingerprint: str, open_caches: Sequence[Cache]
) -> tuple[Cache, list[int]] | None:
    """Find the feature cache whose training data has this hash.

    Return the cache and the rows that the run trained on, or None if no such cache is found.
    """
    caches = list(open_caches)
    with suppress(SatError):  # the run's caches may have been moved
        caches += map(Cache, run.features_paths())
    for cache in caches:
        # Skip a cache that lacks a train or val split: the run cannot have been trained on it.
        with suppress(SatError):
            if run.training_data(cache) == fingerprint:
                return cache, run.training_rows(cache)
    return None


def _source_run(folder: Path, init_from: str) -> Run | None:
    """Open the run that was the starting point of fine-tuning, or return None if it is gone.

    Its path, `init_from`, may be relative to the current folder or to any parent of `folder`.
    """
    for base in (Path(), *folder.resolve().parents):
        with suppress(SatError):
            return Run.open(base / init_from)
    return None
