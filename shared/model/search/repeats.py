"""Search that avoids naming a thing twice, as in "a stove and a stove".

A word that is said again has its cost subtracted from its log-probability.
The costs are learned from a run's training captions, so they suit any language.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from show_attend_tell.shared.model.search.beam import Rule
from show_attend_tell.shared.settings import Decoding
from show_attend_tell.shared.store.run import Run

D = TypeVar("D", bound=Decoding)

# The largest log-probability penalty for repeating a word. It is finite, because a ban would also
# block correct captions such as "a red circle and a red square".
MAX_COST = 3.0
# Repeating a word is not penalised if the word occurs twice in at least this fraction of the
# training captions that contain it.
FREE_RATE = 0.15
# A word's repetition rate is smoothed towards a prior rate, which counts as this many captions.
_PRIOR_WEIGHT = 5


def for_run(decoding: D, run: Run) -> D:
    """Replace `repeats="auto"` with the run's setting. Sampling always allows repeats."""
    if decoding.repeats != "auto":
        return decoding
    avoid = run.settings.avoid_repeats and not decoding.sample
    return replace(decoding, repeats="avoid" if avoid else "allow")


def learn_repeat_costs(
    captions: Sequence[Sequence[int]], words: int, source_costs: dict[int, float]
) -> list[float]:
    """Return the penalty for repeating each word. Words that captions rarely repeat cost more.

    `source_costs` are the penalties of the model that is being fine-tuned, and serve as a prior.
    """
    containing, repeating = np.zeros(words), np.zeros(words)
    for counts, distinct in (containing, set), (repeating, _repeated):
        counts += np.bincount([i for each in captions for i in distinct(each)], minlength=words)
    used = containing > 0
    prior = np.full(words, np.mean(repeating[used] / containing[used]))
    for index, cost in source_costs.items():
        prior[index] = max(prior[index], FREE_RATE * np.exp(-cost))
    rate = (repeating + _PRIOR_WEIGHT * prior) / (containing + _PRIOR_WEIGHT)
    costs: list[float] = np.log(FREE_RATE / (rate + 1e-9)).clip(0, MAX_COST).round(2).tolist()
    return costs


def _repeated(ids: Sequence[int]) -> list[int]:
    return [index for index, count in Counter(ids).items() if count > 1]


def charging(costs: Tensor) -> Rule:
    """Return a search rule that lowers the log-probability of words already in the caption."""
    return lambda log_p, fed: log_p.scatter(-1, fed, log_p.gather(-1, fed) - costs[fed])


def charged(words: Tensor, costs: Tensor) -> Tensor:
    """Return the repetition penalty that search applied to each of these (images, steps) words."""
    said_before = (words.unsqueeze(-1) == words.unsqueeze(-2)).tril(-1).any(-1)
    return torch.where(said_before, costs[words], 0)
