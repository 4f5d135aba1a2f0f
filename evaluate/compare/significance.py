"""Intervals and tests that count the chance in the images, and that in training.

The images are resampled, the same for every row (Koehn, 2004). Seeds are too few for that: two or
three of them, resampled, understate their spread. So a row's error is the images' normal term plus
the seeds' term, which has Student's distribution, as in the Behrens-Fisher test.
`benchmarks/significance.py` measures how often the result is wrong.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq
from scipy.special import ndtri, stdtr

from show_attend_tell.evaluate.scores.scoring import METRICS, Statistics

RESAMPLES = 1000
# The toolkit's BLEU adds a little to its counts, so with no match it is up to 0.02 and not 0.
_NOTHING = 0.05
_ROUNDING = 1e-9
_NORMAL = ndtri((np.arange(2000) + 0.5) / 2000)  # evenly spaced quantiles

Array = NDArray[np.float64]
Summary = dict[str, float | None]

PARTS = ("mean", "deviation", "low", "high", "p", "p_photos")


class Sample(NamedTuple):
    """One score of one row."""

    seeds: Array  # (seeds,): on all the images
    resampled: Array  # (resamples, seeds)

    @property
    def seed_variance(self) -> float:
        """Of the mean over the seeds."""
        return float(self.seeds.var(ddof=1)) / len(self.seeds)

    @property
    def counted_twice(self) -> float:
        """Seeds differ by chance on each image. That shows in their spread and the images'."""
        strays = self.resampled - self.resampled.mean(1, keepdims=True)
        return float(strays.var(0).mean()) / (len(self.seeds) - 1)


def samples_of(
    seeds: Sequence[Statistics], done: Callable[[], object] = lambda: None
) -> dict[str, Sample | None]:
    """None for a score that some seed lacks. Sets of one size get equal resamples."""
    images, whole, resampled = len(seeds[0]), [each.metrics() for each in seeds], []
    for each in seeds:
        random = np.random.default_rng(0)
        draws = (random.integers(images, size=images) for _ in range(RESAMPLES))
        resampled.append([each.metrics(drawn) for drawn in draws])
        done()

    def sample(name: str) -> Sample | None:
        if any(scores[name] is None for scores in whole):
            return None
        by_seed = np.array([[scores[name] for scores in own] for own in resampled])
        return Sample(np.array([scores[name] for scores in whole]), by_seed.T)

    return {name: sample(name) for name in whole[0]}


def summary(name: str, ours: Sample | None, baseline: Sample | None) -> Summary:
    """A score's mean, its spread, and the tests against the baseline."""
    found: Summary = dict.fromkeys(PARTS)
    if ours is None:
        return found
    found["mean"] = float(ours.seeds.mean())
    found["low"], found["high"] = interval(ours)
    if len(ours.seeds) > 1:
        found["deviation"] = float(ours.seeds.std(ddof=1))
    if baseline is not None:
        nothing = name in METRICS and max(ours.seeds.mean(), baseline.seeds.mean()) < _NOTHING
        found["p_photos"] = 1.0 if nothing else p_of_images(ours, baseline)
        if min(len(ours.seeds), len(baseline.seeds)) > 1:
            found["p"] = 1.0 if nothing else p_of_seeds_and_images(ours, baseline)
    return found


def interval(sample: Sample) -> tuple[float, float]:
    """95%. Of one seed it counts the images alone."""
    means = sample.resampled.mean(1)
    low, high = np.quantile(means, [0.025, 0.975]).tolist()
    if len(sample.seeds) == 1 or sample.seed_variance < _ROUNDING**2:
        return low, high
    photos = max(0.0, float(means.var()) - sample.counted_twice)
    seeds, freedom = sample.seed_variance, len(sample.seeds) - 1
    widest = 20 * math.sqrt(photos + seeds)
    reach = brentq(lambda gap: _as_far(gap, photos, seeds, freedom) - 0.05, 0, widest)
    mean, least = float(sample.seeds.mean()), 0.0 if sample.resampled.min() >= 0 else -math.inf
    return min(low, max(least, mean - reach)), max(high, mean + reach)


def p_of_images(ours: Sample, theirs: Sample) -> float:
    """Two-sided: how often the gap strays from its own centre by as much as it stands from zero."""
    gaps = ours.resampled.mean(1) - theirs.resampled.mean(1)
    as_far = np.abs(gaps - gaps.mean()) >= _gap(ours, theirs)
    return (int(as_far.sum()) + 1) / (len(gaps) + 1)


def p_of_seeds_and_images(ours: Sample, theirs: Sample) -> float:
    """Two-sided. Seeds that happen to agree do not make it less than the images alone would."""
    least, rows = p_of_images(ours, theirs), (ours, theirs)
    if (seeds := sum(row.seed_variance for row in rows)) < _ROUNDING**2:
        return least
    gaps = ours.resampled.mean(1) - theirs.resampled.mean(1)
    photos = max(0.0, float(gaps.var()) - sum(row.counted_twice for row in rows))
    # Welch's degrees of freedom allow for one method being steadier. From so few seeds they come
    # out too low, so they are met halfway by those of equal spreads.
    welch = seeds**2 / sum(row.seed_variance**2 / (len(row.seeds) - 1) for row in rows)
    pooled = 2 * (min(len(row.seeds) for row in rows) - 1)
    freedom = max(welch, (welch + pooled) / 2)
    return max(least, _as_far(_gap(ours, theirs), photos, seeds, freedom))


def _gap(ours: Sample, theirs: Sample) -> float:
    gap = abs(float(ours.seeds.mean() - theirs.seeds.mean()))
    return 0.0 if gap < _ROUNDING else gap


def _as_far(gap: float, photos: float, seeds: float, freedom: float) -> float:
    """The chance that the two terms, of these variances, add up to `gap` or more either way."""
    left_for_seeds = (gap - math.sqrt(photos) * _NORMAL) / math.sqrt(seeds)
    return min(1.0, 2 * float(stdtr(freedom, -left_for_seeds).mean()))
