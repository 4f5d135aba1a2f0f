"""Ruling words out of a search: all but those of a set start, and those that would repeat."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from show_attend_tell.shared.model.search.beam import State, StepFunction
from show_attend_tell.shared.text.vocabulary import PAD


def constrained(
    step: StepFunction, start: State, forced: Sequence[int], no_repeat: int
) -> tuple[StepFunction, State]:
    """A step function whose captions start with `forced`, and then repeat no `no_repeat`-gram.

    What is left is not normalised again, so a caption has one score however it was found.
    The words fed so far travel at the end of the state.
    """

    def constrained_step(state: State, words: Tensor) -> tuple[Tensor, State]:
        log_p, inner = step(state[:-1], words)
        fed = torch.cat([state[-1], words.unsqueeze(-1)], -1)
        said = fed[..., 1:]  # without START
        if (t := said.shape[-1]) < len(forced):
            others = torch.arange(log_p.shape[-1], device=log_p.device) != forced[t]
            log_p = log_p.masked_fill(others, -math.inf)
        elif 0 < no_repeat <= t:
            log_p = log_p.scatter(-1, _would_repeat(said, no_repeat), -math.inf)
        return log_p, (*inner, fed)

    nothing_fed = start[0].new_empty((*start[0].shape[:2], 0), dtype=torch.long)
    return constrained_step, (*start, nothing_fed)


def _would_repeat(said: Tensor, n: int) -> Tensor:
    """For each n-gram in `said`: its last word if that would say it again, and else PAD."""
    grams = said.unfold(-1, n, 1)  # (images, hypotheses, n-grams, n)
    begun_again = (grams[..., :-1] == grams[..., -1:, 1:]).all(-1)
    return grams[..., -1].masked_fill(~begun_again, PAD)
