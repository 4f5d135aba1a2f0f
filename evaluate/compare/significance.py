"""Confidence intervals and p values that allow for chance in both the images and the training.

Images are resampled with the paired bootstrap (Koehn, 2004). Seeds are too few for a bootstrap,
which would understate their spread. A row's error is therefore modelled as a normal term for the
images plus a Student's t term for the seeds, as in the Behrens-Fisher test.
`benchmarks/significance.py` measures the error rates.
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
# In significance tests, scores below this count as zero. The COCO toolkit smooths BLEU, so captions
# with no matching n-gram can still score up to 0.02.
_ZERO_SCORE = 0.05
_ROUNDING = 1e-9
# Evenly spaced quantiles of the standard normal distribution, for numerical integration.
_NORMAL = ndtri((np.arange(2000) + 0.5) / 2000)

Array = NDArray[np.float64]
Summary = dict[str, float | None]

SUMMARY_KEYS = ("mean", "deviation", "low", "high", "p", "p_photos")


class Sample(NamedTuple):
    """One model's scores on one metric, for each seed and bootstrap resample of the images."""

    seeds: Array  # (seeds,): each seed's score on the full set of images
    resampled: Array  # (resamples, seeds): each seed's score on each bootstrap resample

    @property
    def seed_variance(self) -> float:
        """The squared standard error of the mean score over the seeds."""
        return float(self.seeds.var(ddof=1)) / len(self.seeds)

    @property
    def shared_variance(self) -> float:
        """The variance that comes from different seeds doing well on different images.

        Both the variance over seeds and the bootstrap variance over images include it, so callers
        subtract it once.
        """
        residuals = self.resampled - self.resampled.mean(1, keepdims=True)
        return float(residuals.var(0).mean()) / (len(self.seeds) - 1)


def samples_of(
    seeds: Sequence[Statistics], on_progress: Callable[[], object] = lambda: None
) -> dict[str, Sample | None]:
    """Compute each metric on bootstrap resamples of the images, for each seed of one model.

    A metric that is missing for any seed maps to None. The random generator's seed is fixed, so all
    models get the same resamples, and tests between them are paired.
    """
    images, on_all_images, resampled = len(seeds[0]), [each.metrics() for each in seeds], []
    for each in seeds:
        random = np.random.default_rng(0)
        draws = (random.integers(images, size=images) for _ in range(RESAMPLES))
        resampled.append([each.metrics(drawn) for drawn in draws])
        on_progress()

    def sample_of(name: str) -> Sample | None:
        if any(scores[name] is None for scores in on_all_images):
            return None
        by_seed = np.array([[scores[name] for scores in draws] for draws in resampled])
        return Sample(np.array([scores[name] for scores in on_all_images]), by_seed.T)

    return {name: sample_of(name) for name in on_all_images[0]}


def summary(name: str, sample: Sample | None, first: Sample | None) -> Summary:
    """Return a metric's mean, standard deviation, 95% interval and p values against `first`."""
    found: Summary = dict.fromkeys(SUMMARY_KEYS)
    if sample is None:
        return found
    found["mean"] = float(sample.seeds.mean())
    found["low"], found["high"] = interval(sample)
    if len(sample.seeds) > 1:
        found["deviation"] = float(sample.seeds.std(ddof=1))
    if first is not None:
        both_zero = name in METRICS and max(sample.seeds.mean(), first.seeds.mean()) < _ZERO_SCORE
        found["p_photos"] = 1.0 if both_zero else p_of_images(sample, first)
        if min(len(sample.seeds), len(first.seeds)) > 1:
            found["p"] = 1.0 if both_zero else p_of_seeds_and_images(sample, first)
    return found


def interval(sample: Sample) -> tuple[float, float]:
    """Return the 95% confidence interval of the mean score.

    The interval covers variation from the choice of images and, given several seeds, from the seed.
    """
    means = sample.resampled.mean(1)
    low, high = np.quantile(means, [0.025, 0.975]).tolist()
    if len(sample.seeds) == 1 or sample.seed_variance < _ROUNDING**2:
        return low, high
    image_variance = max(0.0, float(means.var()) - sample.shared_variance)
    seeds, freedom = sample.seed_variance, len(sample.seeds) - 1
    widest = 20 * math.sqrt(image_variance + seeds)
    margin = brentq(
        lambda gap: _tail_probability(gap, image_variance, seeds, freedom) - 0.05, 0, widest
    )
    mean, lowest = float(sample.seeds.mean()), 0.0 if sample.resampled.min() >= 0 else -math.inf
    return min(low, max(lowest, mean - margin)), max(high, mean + margin)


def p_of_images(sample: Sample, first: Sample) -> float:
    """Return the two-sided p value of the paired bootstrap over images."""
    gaps = sample.resampled.mean(1) - first.resampled.mean(1)
    as_extreme = np.abs(gaps - gaps.mean()) >= _gap(sample, first)
    return (int(as_extreme.sum()) + 1) / (len(gaps) + 1)


def p_of_seeds_and_images(sample: Sample, first: Sample) -> float:
    """Return a two-sided p value that accounts for variation from both the seeds and the images.

    The result is never below the p value for the images alone, `p_of_images`.
    """
    lowest, rows = p_of_images(sample, first), (sample, first)
    if (seeds := sum(row.seed_variance for row in rows)) < _ROUNDING**2:
        return lowest
    gaps = sample.resampled.mean(1) - first.resampled.mean(1)
    image_variance = max(0.0, float(gaps.var()) - sum(row.shared_variance for row in rows))
    # Welch's degrees of freedom allow for unequal variances, but are too low with so few seeds.
    # They are therefore averaged with the degrees of freedom for equal variances.
    welch = seeds**2 / sum(row.seed_variance**2 / (len(row.seeds) - 1) for row in rows)
    pooled = 2 * (min(len(row.seeds) for row in rows) - 1)
    freedom = max(welch, (welch + pooled) / 2)
    return max(lowest, _tail_probability(_gap(sample, first), image_variance, seeds, freedom))


def _gap(sample: Sample, first: Sample) -> float:
    gap = abs(float(sample.seeds.mean() - first.seeds.mean()))
    return 0.0 if gap < _ROUNDING else gap


def _tail_probability(gap: float, image_variance: float, seeds: float, freedom: float) -> float:
    """Return the probability that noise alone gives a score difference of at least `gap`.

    The noise is a normal term for the images, with variance `image_variance`, plus a Student's t
    term for the seeds, with squared scale `seeds` and `freedom` degrees of freedom.
    """
    left_for_seeds = (gap - math.sqrt(image_variance) * _NORMAL) / math.sqrt(seeds)
    return min(1.0, 2 * float(stdtr(freedom, -left_for_seeds).mean()))
