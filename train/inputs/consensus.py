"""How typical each training caption is: its CIDEr against the other captions of its image."""

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]


def consensus(words: Indices, captions: Indices, images: Indices) -> NDArray[np.float64]:
    """Return ten times each caption's mean tf-idf cosine with the other captions of its image.

    `words` has the ids of all captions, one caption after another.
    `captions` says which caption each word belongs to, and `images` which image each caption does.
    """
    total, grams = np.zeros(len(images)), np.zeros_like(words)
    for extra in range(4):
        # Each n-gram gets a number, from that of its first n - 1 words and its last word.
        last = words[extra:]
        grams = _numbered(grams[: len(last)], last)[0]
        whole = captions[: len(last)] == captions[extra:]
        total += _cosines(grams[whole], captions[extra:][whole], images)
    others = np.maximum(np.bincount(images)[images] - 1, 1)
    scores: NDArray[np.float64] = 10 * total / 4 / others
    return scores


def _cosines(grams: Indices, captions: Indices, images: Indices) -> NDArray[np.float64]:
    """Return the sum of each caption's cosines with the other captions of its image."""
    entries, first = _numbered(captions, grams)  # the non-zero entries of the tf-idf vectors
    grams, captions = grams[first], captions[first]
    in_image, first = _numbered(images[captions], grams)
    rarity = np.log((images.max() + 1) / np.bincount(grams[first])[grams])
    weights = np.bincount(entries) * rarity
    norms = np.sqrt(np.bincount(captions, weights**2))
    units = weights / np.maximum(norms[captions], 1e-12)
    of_others = np.bincount(in_image, units)[in_image] - units
    return np.bincount(captions, units * of_others, len(images)).astype(np.float64)


def _numbered(left: Indices, right: Indices) -> tuple[Indices, Indices]:
    """Number the distinct (left, right) pairs. Also return where each pair first occurs."""
    keys = left * (right.max(initial=0) + 1) + right
    _, first, numbers = np.unique(keys, return_index=True, return_inverse=True)
    return numbers, first
