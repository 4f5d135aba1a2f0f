"""The images on which runs are compared: the same for all, and none that any was trained on."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from show_attend_tell.evaluate.evaluation import note_changed_cache
from show_attend_tell.evaluate.selection import Selection, select_images
from show_attend_tell.shared.messages import SatError, note, progress
from show_attend_tell.shared.store.cache import Cache
from show_attend_tell.shared.store.run import Run

DIFFERENT = (
    "{} and {} would be scored on different images or references. Name one cache for both with "
    "--features, or give them caches of the same images, captions and splits."
)


def same_images(
    runs: Sequence[Run], split: str, features: Path | None, limit: int
) -> tuple[Selection, dict[Path, Selection]] | None:
    """The images in the first cache, and in each run's, in one order. None if all caches are gone.

    A run whose cache is gone gets the first.
    """
    named = None if features is None else Cache(features)
    opened: dict[Path, Cache] = {}
    own = {run.folder: _cache_of(run, named, opened) for run in runs}
    first = named or next(filter(None, own.values()), None)
    if first is None:
        return None
    owner = features or next(folder for folder, cache in own.items() if cache is first)
    each, leaked = [], set()
    with progress("Finding training images", len(runs), "runs") as bar:
        for run in runs:
            cache = own[run.folder] or first
            if (rows := _aligned(first, cache, split)) is None:
                raise SatError(DIFFERENT.format(owner, run.name))
            chosen = select_images([run], cache, split)
            left_out = set(chosen.left_out)
            leaked |= {row for row, its in rows.items() if its in left_out}
            each.append((run.folder, chosen, rows))
            bar.update()
    sample = first.sample(first.rows(split), limit)
    return Selection(first, split, first.rows(split), []).narrowed(sample, leaked), {
        folder: chosen.narrowed([rows[row] for row in sample], [rows[row] for row in leaked])
        for folder, chosen, rows in each
    }


def _cache_of(run: Run, named: Cache | None, opened: dict[Path, Cache]) -> Cache | None:
    if named is not None and named.encoding == run.encoding:
        return named
    path = None
    with suppress(SatError):
        path = run.features_path()
    if path is None:
        if named is not None:
            run.require_encoding(named.encoding, named.path)
        return None
    cache = opened[path] = opened.get(path) or Cache(path)
    run.require_encoding(cache.encoding, cache.path)
    if named is not None:
        note(f"{run.name} cannot read the grids of {named.path}, so it reads {cache.path}.")
    note_changed_cache(run, cache)
    return cache


def _aligned(first: Cache, other: Cache, split: str) -> dict[int, int] | None:
    """The other's row for each of the first's, if the split has the same images and references."""
    # An array is known by its values, which another encoder's cannot share.
    arrays = any(cache.encoding.encoder.startswith("arrays:") for cache in (first, other))
    by_name = arrays and first.encoding != other.encoding

    def keyed(cache: Cache) -> list[tuple[tuple[str, tuple[str, ...]], int]]:
        entries = ((cache.examples[row], row) for row in cache.rows(split))
        return sorted(
            ((e.id if by_name else e.images[0].sha256, e.captions), r) for e, r in entries
        )

    (our_keys, ours), (their_keys, theirs) = (zip(*keyed(c), strict=True) for c in (first, other))
    return dict(zip(ours, theirs, strict=True)) if our_keys == their_keys else None
