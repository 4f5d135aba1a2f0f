"""Two baseline captioners, which show what score can be reached without training a model.

`constant` gives every image the same caption. `nearest` gives each image the most typical caption
of the training images that look most like it (Devlin et al., 2015).
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import accumulate

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, diags_array, hstack

from show_attend_tell.evaluate.scores.references import References, cleaned
from show_attend_tell.evaluate.user_cache import cache_path, read_cached, write_cached
from show_attend_tell.shared.messages import progress
from show_attend_tell.shared.model.inputs import Inputs
from show_attend_tell.shared.store.cache import TRAINING, Cache, sample_key

# Limits on the search for the constant baseline's caption. Flickr8k is too small to reach them.
_MAX_CANDIDATE_CHARACTERS = 3_000_000
_MAX_VALIDATION_IMAGES = 1000
_LENGTH_SIGMA = 6.0  # the standard deviation, in tokens, of CIDEr-D's Gaussian length penalty
_BATCH = 64  # images per batch


def constant_caption(cache: Cache, references: References) -> str:
    """Return the one training caption that scores best when it is given to every image.

    The score is CIDEr on the validation split. `references` is used only for its tokenization
    settings. The result is stored in the user's cache folder for later calls.
    """
    training = cache.rows(*TRAINING)
    validation = cache.sample(cache.rows("val"), _MAX_VALIDATION_IMAGES)
    captions = [text for row in training for text in cache.examples[row].captions]
    path = cache_path("constant", [cache.fingerprint(training + validation), references.protocol])
    if stored := read_cached(path):
        return captions[int(stored)]
    counts = Counter(captions)
    ordered = sorted(counts, key=lambda text: (-counts[text], sample_key(text)))
    sizes = accumulate(map(len, ordered))
    candidates = ordered[: 1 + sum(size < _MAX_CANDIDATE_CHARACTERS for size in sizes)]
    texts = [cache.examples[row].captions for row in validation]
    scored = References(texts, references.unit, references.score_as)
    best = candidates[constant_ciders(*scored.tokenize(cleaned(candidates))).argmax()]
    write_cached(path, b"%d" % captions.index(best))
    return best


def constant_ciders(candidates: list[str], references: list[list[str]]) -> NDArray[np.float64]:
    """Return the CIDEr that each tokenized candidate would get as the caption of every image.

    The result equals averaging `CiderD` over the images for each candidate, but sparse matrices
    make it faster.
    """
    texts = [*candidates, *(text for each in references for text in each)]
    lengths = np.array([max(len(text.split()), 1) for text in texts])
    per_image, split = np.array([len(each) for each in references]), len(candidates)
    by_image = _grouping(np.repeat(np.arange(len(references)), per_image))
    # References of equal length get the same length penalty, so their vectors are summed before
    # they are compared with the candidates.
    distinct_lengths, length_groups = np.unique(lengths[split:], return_inverse=True)
    by_length = _grouping(length_groups) @ diags_array(1 / np.repeat(per_image, per_image))
    similarity = np.zeros((len(candidates), len(distinct_lengths)))
    for counts in _ngram_counts(texts):
        idf = np.log(len(references) / np.maximum(1, (by_image @ counts[split:] > 0).sum(0)))
        weights = counts @ diags_array(idf)
        norms = _norms(weights)
        unit_references = diags_array(1 / norms[split:]) @ weights[split:]
        # CIDEr-D clips a candidate's n-gram count a to the reference's count b. To do this with
        # matrix products, compute min(a, b) as the number of levels 1, 2, ... that both counts
        # reach.
        for level in range(1, int(counts[split:].max()) + 1):
            reaches = counts >= level
            summed = by_length @ unit_references.multiply(reaches[split:])
            products = reaches[:split] @ diags_array(idf) @ summed.T
            similarity += products.toarray() / norms[:split, None]
    penalty = np.exp(-((lengths[:split, None] - distinct_lengths) ** 2) / (2 * _LENGTH_SIGMA**2))
    ciders: NDArray[np.float64] = 1000 / 4 * (similarity * penalty).sum(1) / len(references)
    return ciders


def nearest_captions(cache: Cache, rows: Sequence[int], references: References) -> list[str]:
    """Caption each image in `rows` with a caption from its most similar training images.

    Of n training images, the nearest √n are used. Among their captions, the one that is most
    similar to the others is chosen. `references` is used only for its tokenization settings.
    """
    training = cache.rows(*TRAINING)
    counts = [len(cache.examples[row].captions) for row in training]
    captions = [text for row in training for text in cache.examples[row].captions]
    captions_of = np.split(np.arange(len(captions)), np.cumsum(counts)[:-1])
    vectors = _tf_idf_vectors(references.tokenize(cleaned(captions))[0])
    best = []
    for neighbors in _nearest_images(cache, rows, training, math.isqrt(len(training))):
        candidates = np.concatenate([captions_of[index] for index in neighbors])
        pool = vectors[candidates]
        # Score each candidate by its dot product with the sum of the other candidates' TF-IDF
        # vectors. Only the n-grams that occur in these candidates are summed, to save memory.
        _, ngram = np.unique(pool.indices, return_inverse=True)
        pool.data *= np.bincount(ngram, pool.data)[ngram] - pool.data
        best.append(captions[candidates[pool.sum(1).argmax()]])
    return best


def _nearest_images(
    cache: Cache, rows: Sequence[int], training: list[int], count: int
) -> Iterator[NDArray[np.intp]]:
    """Yield, for each image in `rows`, the indices in `training` of its `count` nearest images.

    Similarity is the cosine between mean feature vectors. An image is not its own neighbour.
    """
    features = _mean_features(cache, [*training, *rows])
    features -= features[: len(training)].mean(0)
    features /= np.linalg.norm(features, axis=1, keepdims=True).clip(1e-12)
    known, queries = np.split(features, [len(training)])
    training_rows = np.array(training)
    for start in range(0, len(rows), _BATCH):
        cosines = queries[start : start + _BATCH] @ known.T
        cosines[np.array(rows[start : start + _BATCH])[:, None] == training_rows] = -np.inf
        yield from (-cosines).argsort(1)[:, :count]


def _mean_features(cache: Cache, rows: list[int]) -> NDArray[np.float32]:
    """Return each example's mean feature vector, ignoring padding, with shape (rows, channels)."""
    means = []
    with progress("Finding the nearest training images", len(rows), "images") as bar:
        for start in range(0, len(rows), _BATCH):
            inputs = Inputs.read(cache, rows[start : start + _BATCH])
            for index, features in enumerate(inputs.features):
                real = features if inputs.mask is None else features[inputs.mask[index]]
                means.append(real.float().mean(0).numpy())
            bar.update(len(inputs))
    return np.stack(means)


def _tf_idf_vectors(texts: list[str]) -> csr_array:
    """Return a TF-IDF row for each text: one unit vector per n-gram length (1 to 4), joined."""
    parts = []
    for counts in _ngram_counts(texts):
        weights = counts @ diags_array(np.log(len(texts) / np.maximum(1, (counts > 0).sum(0))))
        parts.append(diags_array(1 / _norms(weights)) @ weights)
    return hstack(parts, format="csr")


def _ngram_counts(texts: list[str]) -> Iterator[csr_array]:
    """Yield a (texts, n-grams) matrix of counts for each n from 1 to 4."""
    ids: dict[str, int] = {}
    token_lists = [text.split() for text in texts]
    tokens = np.array([ids.setdefault(t, len(ids)) for each in token_lists for t in each], np.int64)
    owner = np.repeat(np.arange(len(texts)), [len(each) for each in token_lists])
    ngrams = np.zeros_like(tokens)  # the integer id of the n-gram that starts at each token
    for offset in range(4):
        last = tokens[offset:]
        distinct, ngrams = np.unique(ngrams[: len(last)] * len(ids) + last, return_inverse=True)
        in_one_text = owner[: len(last)] == owner[offset:]
        cells = owner[offset:][in_one_text], ngrams[in_one_text]
        yield csr_array((np.ones(len(cells[0])), cells), shape=(len(texts), len(distinct) + 1))


def _grouping(groups: NDArray[np.intp]) -> csr_array:
    """Return a sparse matrix G, such that G @ X sums the rows of X that share a group number."""
    return csr_array((np.ones(len(groups)), (groups, np.arange(len(groups)))))


def _norms(rows: csr_array) -> NDArray[np.float64]:
    norms: NDArray[np.float64] = np.sqrt(rows.multiply(rows).sum(1)).clip(1e-12)
    return norms
