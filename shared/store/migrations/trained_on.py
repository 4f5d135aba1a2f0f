"""Finds the training data of runs that were made before `trained_on.safetensors` existed."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from show_attend_tell.shared.messages import SatError
from show_attend_tell.shared.store.cache import Cache
from show_attend_tell.shared.store.run import TRAINED_ON, Run


def training_data(
    run: Run, open_caches: Sequence[Cache]
) -> Iterator[Path | tuple[Cache, list[int]] | None]:
    """Yield the path of the run's record or, if it has none, each cache with its training rows.

    The runs that it started from are followed too. None stands for data that cannot be found.
    """
    visited = set()
    while not (run.folder / TRAINED_ON).exists():
        visited.add(run.folder.resolve())
        for fingerprint in run.all_training_data:
            yield _training_rows(run, fingerprint, open_caches)
        if run.init_from is None:
            return
        source = _source_run(run.folder, run.init_from)
        if source is None or source.folder.resolve() in visited:
            yield None
            return
        run = source
    yield run.folder / TRAINED_ON


def _training_rows(
    run: Run, fingerprint: str, open_caches: Sequence[Cache]
) -> tuple[Cache, list[int]] | None:
    caches = list(open_caches)
    with suppress(SatError):  # the run's caches may have been moved
        caches += map(Cache, run.features_paths())
    for cache in caches:
        with suppress(SatError):  # a cache without a training split is not the run's
            if run.training_data(cache) == fingerprint:
                return cache, run.training_rows(cache)
    return None


def _source_run(folder: Path, init_from: str) -> Run | None:
    """Open `init_from`, which is relative to the current folder or to one above the run."""
    for base in (Path(), *folder.resolve().parents):
        with suppress(SatError):
            return Run.open(base / init_from)
    return None
