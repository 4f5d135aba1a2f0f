"""How well each caption agrees with the others of its image: its CIDEr against them, unclipped."""

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]


def consensus(words: Indices, captions: Indices, photos: Indices) -> NDArray[np.float64]:
    """`captions` gives each word's caption, in rising order, and `photos` each caption's image.

    The mean, over 1- to 4-grams and the other captions, of the cosine of tf-idf vectors, ×10.
    """
    total, grams = np.zeros(len(photos)), np.zeros_like(words)
    for extra in range(4):
        # Each n-gram gets a number, from that of its first n - 1 words and its last word.
        last = words[extra:]
        grams = _numbered(grams[: len(last)], last)[0]
        whole = captions[: len(last)] == captions[extra:]
        total += _cosines(grams[whole], captions[extra:][whole], photos)
    others = np.maximum(np.bincount(photos)[photos] - 1, 1)
    scores: NDArray[np.float64] = 10 * total / 4 / others
    return scores


def _cosines(grams: Indices, captions: Indices, photos: Indices) -> NDArray[np.float64]:
    """For each caption, the sum of its cosines with its image's others."""
    entries, first = _numbered(captions, grams)  # of the captions' sparse vectors
    grams, captions = grams[first], captions[first]
    in_image, first = _numbered(photos[captions], grams)
    rarity = np.log((photos.max() + 1) / np.bincount(grams[first])[grams])
    weights = np.bincount(entries) * rarity
    norms = np.sqrt(np.bincount(captions, weights**2))
    units = weights / np.maximum(norms[captions], 1e-12)
    of_others = np.bincount(in_image, units)[in_image] - units
    return np.bincount(captions, units * of_others, len(photos)).astype(np.float64)


def _numbered(left: Indices, right: Indices) -> tuple[Indices, Indices]:
    """A number for each distinct pair, and where each first occurs."""
    keys = left * (right.max(initial=0) + 1) + right
    _, first, numbers = np.unique(keys, return_index=True, return_inverse=True)
    return numbers, first
