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
    """Matched 1- to 4-grams, all 1- to 4-grams, and the length of the closest reference."""
    matched, total = [], []
    for order in range(1, 5):
        ours = ngrams(candidate, order)
        theirs = [ngrams(reference, order) for reference in references]
        matched.append(sum(min(n, max(t[gram] for t in theirs)) for gram, n in ours.items()))
        total.append(ours.total())
    closest = min(map(len, references), key=lambda length: (abs(length - len(candidate)), length))
    return [*matched, *total, closest]


def bleu(counts: NDArray[np.float64], brevity_penalty: bool = True) -> NDArray[np.float64]:
    """BLEU-1 to 4, ×100, from `bleu_counts` summed over a corpus: (..., 9) to (..., 4)."""
    # The toolkit's own guards against zero, so that small sets agree with it too.
    tiny, small = 1e-15, 1e-9
    precisions = (counts[..., :4] + tiny) / (counts[..., 4:8] + small)
    scores: NDArray[np.float64] = 100 * precisions.cumprod(-1) ** (1 / np.arange(1, 5))
    if brevity_penalty:
        shortfall = (counts[..., 8:] + small) / (counts[..., 4:5] + tiny)
        scores *= np.exp(np.minimum(0, 1 - shortfall))
    return scores


def repeats_itself(words: Tokens) -> bool:
    """Whether some three words in a row come twice."""
    return any(count > 1 for count in ngrams(words, 3).values())


_ORDERS = range(1, 5)
_SIGMA = 6.0

Weights = dict[tuple[Hashable, ...], float]
Weighed = list[tuple[int, list[tuple[Weights, float]]]]  # each reference's length and vectors


class CiderD:
    """CIDEr-D (Vedantam et al., 2015) of single captions, against a corpus's frequencies."""

    def __init__(self, corpus: Iterable[Sequence[Tokens]]) -> None:
        """`corpus` gives each image's references."""
        seen: Counter[tuple[Hashable, ...]] = Counter()
        images = 0
        for references in corpus:
            seen.update({gram for each in references for n in _ORDERS for gram in ngrams(each, n)})
            images += 1
        # Most n-grams occur once, which weighs the same as never.
        self._rarest = math.log(images)
        self._rarity = {gram: self._rarest - math.log(n) for gram, n in seen.items() if n > 1}

    def __call__(self, candidates: Sequence[Tokens], references: Sequence[Tokens]) -> list[float]:
        """The scores of several captions for one image, on the toolkit's scale of 0 to 10."""
        weighed = self.weighed(references)
        return [self.score(candidate, weighed) for candidate in candidates]

    def weighed(self, references: Sequence[Tokens]) -> Weighed:
        """One image's references, ready to score any number of captions against."""
        return [(len(reference), self._weigh(reference)) for reference in references]

    def score(self, candidate: Tokens, references: Weighed) -> float:
        ours, total = self._weigh(candidate), 0.0
        for length, theirs in references:
            gap = max(len(candidate), 1) - max(length, 1)  # the toolkit counts bigrams
            total += sum(map(_similarity, ours, theirs)) * math.exp(-(gap**2) / (2 * _SIGMA**2))
        return 10 * total / len(_ORDERS) / len(references)

    def _weigh(self, tokens: Tokens) -> list[tuple[Weights, float]]:
        """For each order, the tf-idf vector and its norm."""
        rarity, rarest = self._rarity.get, self._rarest
        vectors = [
            {gram: count * rarity(gram, rarest) for gram, count in ngrams(tokens, order).items()}
            for order in _ORDERS
        ]
        return [(vector, math.hypot(*vector.values())) for vector in vectors]


def _similarity(candidate: tuple[Weights, float], reference: tuple[Weights, float]) -> float:
    (ours, our_norm), (theirs, their_norm) = candidate, reference
    clipped = sum(min(w, theirs[gram]) * theirs[gram] for gram, w in ours.items() if gram in theirs)
    return clipped / (our_norm * their_norm) if clipped else 0.0
