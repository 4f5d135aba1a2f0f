"""The images on which runs are compared: the same for all, and none that any was trained on."""

import functools
from collections.abc import Sequence
from pathlib import Path

from show_attend_tell.evaluate.evaluation import note_changed_cache
from show_attend_tell.evaluate.selection import Selection, select_images
from show_attend_tell.shared.messages import SatError
from show_attend_tell.shared.store.cache import Cache
from show_attend_tell.shared.store.run import Run


def same_images(
    runs: Sequence[Run], split: str, features: Path | None, limit: int
) -> tuple[Selection, dict[Path, Selection]]:
    """Return the images in the first cache, and the same images in each run's cache."""
    if not (runs or features):
        raise SatError("This needs a cache, for its references. Name it with --features.")
    open_cache = functools.cache(Cache)
    first = open_cache(features or runs[0].features_path())
    aligned, leaked = [], set()
    for run in runs:
        cache = open_cache(features or run.features_path())
        run.require_encoding(cache.encoding, cache.path)
        if features is None:
            note_changed_cache(run, cache)
        if (rows := _aligned(first, cache, split)) is None:
            raise SatError(
                f"{runs[0].name} and {run.name} would be scored on different images or references. "
                "Name one cache for both with --features, or give them caches of the same images, "
                "captions and splits."
            )
        selection = select_images([run], cache, split)
        left_out = set(selection.left_out)
        leaked |= {row for row, matching in rows.items() if matching in left_out}
        aligned.append((run.folder, selection, rows))
    sample = first.sample(first.rows(split), limit)
    return Selection(first, split, first.rows(split), []).narrowed(sample, leaked), {
        folder: selection.narrowed([rows[row] for row in sample], [rows[row] for row in leaked])
        for folder, selection, rows in aligned
    }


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
