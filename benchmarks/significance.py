"""Measures how often sat-compare's p is under 0.05, on simulated rows. It takes about a minute.

A seed's score on an image is the sum of four terms: the image's difficulty, how well the image
suits the method, noise on that image, and the seed's overall level. "Seed noise" is the standard
deviation of that level, in units of the standard error that the images alone give to the difference
between two runs.
"""

import argparse
import itertools
import math

import numpy as np

from show_attend_tell.evaluate.compare.significance import (
    Sample,
    interval,
    p_of_images,
    p_of_seeds_and_images,
)

IMAGES, RESAMPLES = 200, 400


def rates(seeds, noise, errors, trials, suits=0.5, unequal=1.0):
    """Return how often p < 0.05, p_photos < 0.05, and the interval contains the true mean.

    The two rows truly differ by `errors` standard errors. `suits` is the share of the per-image
    variance that all seeds of a method have in common. `unequal` is the ratio of the second row's
    seed noise to the first's.
    """
    random = np.random.default_rng(0)
    resample_weights = random.multinomial(IMAGES, np.full(IMAGES, 1 / IMAGES), RESAMPLES) / IMAGES
    unit = math.sqrt(2 / IMAGES)
    levels = noise * unit, noise * unit * unequal
    error = math.sqrt(unit**2 * (suits + (1 - suits) / seeds) + np.square(levels).sum() / seeds)

    def row(difficulty, mean, level):
        scores = mean + difficulty + random.normal(0, math.sqrt(suits), (IMAGES, 1))
        scores = scores + random.normal(0, math.sqrt(1 - suits), (IMAGES, seeds))
        scores += random.normal(0, level, seeds)
        return Sample(scores.mean(0), resample_weights @ scores)

    found = []
    for trial in range(trials):
        difficulty = random.normal(0, 1, (IMAGES, 1))
        first, second = row(difficulty, 0, levels[0]), row(difficulty, errors * error, levels[1])
        low, high = interval(first) if trial % 10 == 0 else (np.nan, np.nan)  # it is slow
        covered = np.nan if np.isnan(low) else low <= 0 <= high
        tests = p_of_seeds_and_images(second, first), p_of_images(second, first)
        found.append([*(p < 0.05 for p in tests), covered])
    return np.nanmean(found, 0)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1000)
    trials = parser.parse_args().trials
    print("| Seeds | Seed noise | Shared | Unequal | True gap | p < 0.05 | p_photos | Covered |")
    print("|---|---|---|---|---|---|---|---|")
    kinds = [(noise, suits, 1) for noise in (0, 0.5, 1, 3) for suits in (0, 0.5)] + [
        (1, 0, 3),
        (3, 0, 0),
    ]
    for (seeds, errors), (noise, suits, unequal) in itertools.product(
        [(2, 0), (3, 0), (5, 0), (3, 4)], kinds
    ):
        shares = " | ".join(f"{s:.1%}" for s in rates(seeds, noise, errors, trials, suits, unequal))
        print(f"| {seeds} | {noise} | {suits} | {unequal} | {errors} | {shares} |", flush=True)


if __name__ == "__main__":
    main()
