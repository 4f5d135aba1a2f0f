"""BLEU and CIDEr-D, as the COCO toolkit defines them."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

Tokens = Sequence[Hashable]


def ngrams(tokens: Tokens, order: int) -> Counter[tuple[Hashable, ...]]:
    return Counter(zip(*(tokens[start:] for start in range(order)), strict=False))


def bleu_counts(candidate: Tokens, references: Sequence[Tokens]) -> list[int]:
    """Return the nine counts that BLEU needs from one caption.

    They are the numbers of its 1- to 4-grams that match a reference, the total numbers of its 1- to
    4-grams, and the length of the reference that is closest to it in length.
    """
    matched, total = [], []
    for order in range(1, 5):
        predicted = ngrams(candidate, order)
        wanted = [ngrams(reference, order) for reference in references]
        matched.append(sum(min(n, max(t[gram] for t in wanted)) for gram, n in predicted.items()))
        total.append(predicted.total())
    closest = min(map(len, references), key=lambda length: (abs(length - len(candidate)), length))
    return [*matched, *total, closest]


def bleu(counts: NDArray[np.float64], brevity_penalty: bool = True) -> NDArray[np.float64]:
    """Return BLEU-1 to 4, from 0 to 100, for `bleu_counts` that were summed over a corpus."""
    # Like the COCO toolkit, add tiny constants so that no BLEU precision is zero or divides by
    # zero. They affect the score only on small test sets.
    tiny, small = 1e-15, 1e-9
    precisions = (counts[..., :4] + tiny) / (counts[..., 4:8] + small)
    scores: NDArray[np.float64] = 100 * precisions.cumprod(-1) ** (1 / np.arange(1, 5))
    if brevity_penalty:
        shortfall = (counts[..., 8:] + small) / (counts[..., 4:5] + tiny)
        scores *= np.exp(np.minimum(0, 1 - shortfall))
    return scores


def repeats_itself(words: Tokens) -> bool:
    """Return whether any sequence of three words occurs more than once in a caption."""
    return any(count > 1 for count in ngrams(words, 3).values())


_ORDERS = range(1, 5)
_SIGMA = 6.0

Weights = dict[tuple[Hashable, ...], float]
# For each reference caption: its length, and its tf-idf vector and norm for each n-gram length.
Weighed = list[tuple[int, list[tuple[Weights, float]]]]


class CiderD:
    """CIDEr-D (Vedantam et al., 2015) for single captions, with weights from a corpus."""

    def __init__(self, corpus: Iterable[Sequence[Tokens]]) -> None:
        """Count the n-grams of `corpus`, which has the list of references of each image."""
        seen: Counter[tuple[Hashable, ...]] = Counter()
        images = 0
        for references in corpus:
            seen.update({gram for each in references for n in _ORDERS for gram in ngrams(each, n)})
            images += 1
        # An n-gram that occurs in only one image's references has the same inverse document
        # frequency as an unseen n-gram, so it need not be stored.
        self._rarest = math.log(images)
        self._rarity = {gram: self._rarest - math.log(n) for gram, n in seen.items() if n > 1}

    def __call__(self, candidates: Sequence[Tokens], references: Sequence[Tokens]) -> list[float]:
        """Score several captions of one image, on the COCO toolkit's scale of 0 to 10."""
        weighed = self.weighed(references)
        return [self.score(candidate, weighed) for candidate in candidates]

    def weighed(self, references: Sequence[Tokens]) -> Weighed:
        """Return the tf-idf vectors of one image's references, for use in `score`."""
        return [(len(reference), self._weigh(reference)) for reference in references]

    def score(self, candidate: Tokens, references: Weighed) -> float:
        predicted, total = self._weigh(candidate), 0.0
        for length, wanted in references:
            # The COCO toolkit measures a caption's length in bigrams, so 0 and 1 words count as the
            # same length.
            gap = max(len(candidate), 1) - max(length, 1)
            length_penalty = math.exp(-(gap**2) / (2 * _SIGMA**2))
            total += sum(map(_similarity, predicted, wanted)) * length_penalty
        return 10 * total / len(_ORDERS) / len(references)

    def _weigh(self, tokens: Tokens) -> list[tuple[Weights, float]]:
        """Return the tf-idf vector and its norm, for each n-gram length."""
        rarity, rarest = self._rarity.get, self._rarest
        vectors = [
            {gram: count * rarity(gram, rarest) for gram, count in ngrams(tokens, order).items()}
            for order in _ORDERS
        ]
        return [(vector, math.hypot(*vector.values())) for vector in vectors]


def _similarity(candidate: tuple[Weights, float], reference: tuple[Weights, float]) -> float:
    (predicted, predicted_norm), (wanted, wanted_norm) = candidate, reference
    clipped = sum(min(w, wanted[g]) * wanted[g] for g, w in predicted.items() if g in wanted)
    return clipped / (predicted_norm * wanted_norm) if clipped else 0.0
