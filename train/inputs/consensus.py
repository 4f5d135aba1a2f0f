"""How typical each training caption is: its CIDEr against the other captions of its image."""

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]


def consensus(words: Indices, captions: Indices, images: Indices) -> NDArray[np.float64]:
    """Return each caption's CIDEr score against the other captions of the same image.

    That is ten times the mean cosine similarity of their tf-idf vectors of n-grams. `words` holds
    the word ids of all captions, concatenated. `captions` gives each word's caption index, and
    `images` gives each caption's image index.
    """
    total, grams = np.zeros(len(images)), np.zeros_like(words)
    for extra in range(4):
        # Give each n-gram an integer id, computed from the id of its first n - 1 words and its last
        # word.
        last = words[extra:]
        grams = _numbered(grams[: len(last)], last)[0]
        whole = captions[: len(last)] == captions[extra:]
        total += _cosines(grams[whole], captions[extra:][whole], images)
    others = np.maximum(np.bincount(images)[images] - 1, 1)
    scores: NDArray[np.float64] = 10 * total / 4 / others
    return scores


def _cosines(grams: Indices, captions: Indices, images: Indices) -> NDArray[np.float64]:
    """Sum each caption's tf-idf cosine similarities to the other captions of the same image."""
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
    """Give each distinct (left, right) pair an id. Return the ids, and where each first occurs."""
    keys = left * (right.max(initial=0) + 1) + right
    _, first, numbers = np.unique(keys, return_index=True, return_inverse=True)
    return numbers, first
