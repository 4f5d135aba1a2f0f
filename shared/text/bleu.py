"""Corpus BLEU as the COCO toolkit defines it, from counts that add up over images."""

from collections import Counter
from collections.abc import Hashable, Sequence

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
