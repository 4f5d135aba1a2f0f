"""Intervals and paired tests, by resampling the images (Koehn, 2004)."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from show_attend_tell.evaluate.scores.scoring import METRICS, Statistics

RESAMPLES = 1000
# The toolkit's BLEU adds a little to its counts, so with no match it is up to 0.02 and not 0.
_NOTHING = 0.05
_ROUNDING = 1e-9


def as_row(
    statistics: Statistics, images: NDArray[np.int64] | slice = slice(None)
) -> NDArray[np.float64]:
    """The metrics in order, NaN where one is missing."""
    metrics = statistics.metrics(images)
    return np.array([metrics[name] for name in METRICS], np.float64)


def resampled(seeds: Sequence[Statistics]) -> NDArray[np.float64]:
    """(resamples, metrics): the mean over the seeds. Sets of one size get equal resamples."""
    images, random = len(seeds[0]), np.random.default_rng(0)
    draws = (random.integers(images, size=images) for _ in range(RESAMPLES))
    return np.array([np.mean([as_row(seed, drawn) for seed in seeds], 0) for drawn in draws])


def gap_between(ours: NDArray[np.float64], theirs: NDArray[np.float64]) -> NDArray[np.float64]:
    """Exactly 0 where both score 0, or only rounding sets them apart."""
    alike = (np.maximum(ours, theirs) < _NOTHING) | (np.abs(ours - theirs) < _ROUNDING)
    return np.where(alike, 0, ours - theirs)


def paired_p(gap: NDArray[np.float64], resampled_gaps: NDArray[np.float64]) -> NDArray[np.float64]:
    """Two-sided: how often the gap strays from its own centre by as much as it stands from zero."""
    as_far = np.abs(resampled_gaps - resampled_gaps.mean(0)) >= np.abs(gap)
    return np.where(np.isnan(gap), np.nan, (as_far.sum(0) + 1) / (len(resampled_gaps) + 1))
