"""Choosing one location, as hard attention does (section 4.1)."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor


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
    straight_through: bool = False  # the gradient reaches alpha as if alpha had been read

    def weights(self, location: Tensor, alpha: Tensor) -> Tensor:
        """How much of each location is read: all of the chosen one, or `alpha` where expected."""
        one_hot = torch.zeros_like(alpha).scatter_(-1, location.unsqueeze(-1), 1)
        if self.straight_through:
            one_hot = one_hot + (alpha - alpha.detach())
        return self.either(one_hot, alpha)

    def either(self, for_location: Tensor, for_expected: Tensor) -> Tensor:
        """Of two (images, captions, size) tensors, each image's, by what it reads."""
        if self.expected is None:
            return for_location
        return torch.where(self.expected[:, None, None], for_expected, for_location)
