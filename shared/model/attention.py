"""Where to look (section 3.1.2), and the soft and hard ways of looking there (section 4)."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from show_attend_tell.shared.model.fast.scores import additive_scores
from show_attend_tell.shared.model.fast.tape import StepOperator


class Attention(nn.Module):
    """f_att: e_ti = v · tanh(W_a a_i + W_h h_{t-1} + b), where b is W_a's bias."""

    def __init__(self, channels: int, hidden_size: int, size: int) -> None:
        super().__init__()
        self.W_a = nn.Linear(channels, size)
        self.W_h = nn.Linear(hidden_size, size, bias=False)
        self.v = nn.Parameter(torch.randn(size) * size**-0.5)
        # While tanh is still linear, W_h h shifts all scores alike and the map cannot move.
        nn.init.normal_(self.W_a.weight, std=channels**-0.5)
        nn.init.normal_(self.W_h.weight, std=2 * hidden_size**-0.5)

    def bind(self, grids: Tensor) -> StepOperator:
        """The function from W_h h to e, for these (images, locations, channels) grids."""
        return additive_scores(self.W_a(grids), self.v)


def most_probable(weights: Tensor) -> Tensor:
    return weights.argmax(-1)


def draw(weights: Tensor, generator: torch.Generator | None = None) -> Tensor:
    """An index along the last axis, drawn in proportion to the weights."""
    running = weights.detach().cumsum(-1)
    chance = torch.rand(*weights.shape[:-1], 1, device=weights.device, generator=generator)
    # In (0, total], so that an index of weight zero is never drawn.
    return (running < (1 - chance) * running[..., -1:]).sum(-1)


class LocationPolicy(NamedTuple):
    """How hard attention picks its location. The default is for decoding."""

    choose: Callable[[Tensor], Tensor] = most_probable
    temperature: Tensor | float = 1.0
    expected: Tensor | None = None  # (images,): which read the expected context instead


class Reading(NamedTuple):
    context: Tensor  # (images, captions, channels)
    alpha: Tensor  # (images, captions, locations)
    location: Tensor | None = None  # (images, captions): s_t, for hard attention


def read_soft(e: Tensor, grids: Tensor) -> Reading:
    """The expected annotation vector: sum_i alpha_ti a_i."""
    alpha = e.softmax(-1)
    return Reading(alpha @ grids, alpha)


def read_hard(e: Tensor, grids: Tensor, policy: LocationPolicy) -> Reading:
    """One annotation vector, a_s."""
    alpha = (e / policy.temperature).softmax(-1)
    location = policy.choose(alpha)
    weights = torch.zeros_like(alpha).scatter_(-1, location.unsqueeze(-1), 1)
    if policy.expected is not None:
        weights = torch.where(policy.expected[:, None, None], alpha, weights)
    return Reading(weights @ grids, alpha, location)
