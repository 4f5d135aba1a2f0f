"""Selects the images of a comparison: the same for all runs, and none that any was trained on."""

import functools
from collections.abc import Sequence
from pathlib import Path

from show_attend_tell.evaluate.selection import Selection, note_changed_cache, select_images
from show_attend_tell.shared.messages import SatError
from show_attend_tell.shared.store.cache import Cache
from show_attend_tell.shared.store.run import Run


def same_images(
    runs: Sequence[Run], split: str, named: Cache | None, limit: int
) -> tuple[Selection, dict[Path, Selection]]:
    """Select the images on which all the runs are scored.

    Return the selection in the first feature cache, and the same images in each run's own cache,
    keyed by the run's folder. `named` is the cache from `--features`, which replaces the runs' own.
    """
    if not (runs or named):
        raise SatError(
            "A comparison without runs needs a cache of features, which supplies the images and "
            "reference captions. Name a cache to use with --features."
        )
    open_cache = functools.cache(Cache)
    first = named or open_cache(runs[0].features_path())
    aligned, leaked = [], set()
    for run in runs:
        cache = named or open_cache(run.features_path())
        run.require_encoding(cache.encoding, cache.path)
        if named is None:
            note_changed_cache(run, cache)
        if (row_map := _match_rows(first, cache, split)) is None:
            raise SatError(
                f"{runs[0].name} and {run.name} would be scored on different images or references. "
                "Name one cache for both with --features, or give them caches of the same images, "
                "captions and splits."
            )
        selection = select_images([run], cache, split)
        left_out = set(selection.left_out)
        leaked |= {row for row, matching in row_map.items() if matching in left_out}
        aligned.append((run.folder, selection, row_map))
    sample = first.sample(first.rows(split), limit)
    return Selection(first, split, first.rows(split), []).restricted(sample, leaked), {
        folder: selection.restricted([row_map[r] for r in sample], [row_map[r] for r in leaked])
        for folder, selection, row_map in aligned
    }


def _match_rows(first: Cache, other: Cache, split: str) -> dict[int, int] | None:
    """Map each row of a split in the first cache to the row of the same example in the other.

    Return None if the two caches have different images or reference captions in that split.
    """
    # Features that were imported as arrays have no image file to hash, only their values, which
    # depend on the encoder. So match examples by name if the two caches' encoders differ.
    from_arrays = first.encoding.from_arrays or other.encoding.from_arrays
    by_name = from_arrays and first.encoding != other.encoding

    def sorted_keys(cache: Cache) -> list[tuple[object, int]]:
        examples = ((cache.examples[row], row) for row in cache.rows(split))
        return sorted(
            (([e.id] if by_name else [image.sha256 for image in e.images], e.captions), row)
            for e, row in examples
        )

    (keys, rows), (other_keys, other_rows) = (
        zip(*sorted_keys(cache), strict=True) for cache in (first, other)
    )
    return dict(zip(rows, other_rows, strict=True)) if keys == other_keys else None
