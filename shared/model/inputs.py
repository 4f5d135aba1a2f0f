"""The model's input: features, an optional padding mask, and the layout of the locations."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from show_attend_tell.shared.store.cache import Cache


class Layout(NamedTuple):
    """The grid size of one part of an example. A part is one image, or one vector of a list."""

    rows: int
    columns: int

    @property
    def size(self) -> int:
        return self.rows * self.columns

    def map_shape(self, parts: int) -> tuple[int, ...]:
        """Return the shape of one word's attention map for an example of `parts` images/vectors."""
        if self.size == 1:
            return (1, parts)
        return tuple(self) if parts == 1 else (parts, *self)


@dataclass(frozen=True, eq=False)
class Inputs:
    """The features of a batch of examples.

    An example has one or more parts (images, or vectors of a list), which are concatenated along
    the location axis.
    """

    features: Tensor  # (examples, locations, channels), as the cache stores them
    mask: Tensor | None  # (examples, locations), False at padding; None if there is no padding
    layout: Layout
    # (examples, count): the indices of the randomly chosen locations that the decoder sees in this
    # training step, padded with -1. None means that it sees all locations.
    sampled: Tensor | None = None

    @classmethod
    def read(
        cls, cache: Cache, rows: Sequence[int], views: Sequence[int] | None = None
    ) -> "Inputs":
        """Read the features of the examples at these rows of a feature cache."""
        features, mask = cache.read_finite(rows, views), cache.mask(rows, views)
        layout = Layout(*cache.encoding.shape[:2])
        return cls(torch.from_numpy(features), None if mask is None else torch.tensor(mask), layout)

    @classmethod
    def concatenate(cls, batches: Sequence["Inputs"]) -> "Inputs":
        """Join batches into one, and pad each example to the length of the longest."""
        parts, mask = max(batch.parts for batch in batches), None
        if any(batch.mask is not None or batch.parts != parts for batch in batches):
            batches = [batch.padded(parts) for batch in batches]
            mask = torch.cat([batch.full_mask() for batch in batches])
        return cls(torch.cat([batch.features for batch in batches]), mask, batches[0].layout)

    def __len__(self) -> int:
        return len(self.features)

    @property
    def parts(self) -> int:
        """The number of parts (images or vectors) in each example, padding included."""
        return self.features.shape[1] // self.layout.size

    def full_mask(self) -> Tensor:
        """Return the padding mask, or an all-True mask if the batch has no padding."""
        if self.mask is not None:
            return self.mask
        return self.features.new_ones(self.features.shape[:2], dtype=torch.bool)

    def decoder_mask(self) -> Tensor | None:
        """Return the padding mask that the decoder gets, after any sampling of locations."""
        if self.mask is None or self.sampled is None:
            return self.mask
        return self.sampled >= 0

    def part_counts(self) -> list[int]:
        """Return each example's number of parts (images or vectors), without padding."""
        by_part = self.full_mask().reshape(len(self), self.parts, self.layout.size)
        return by_part.any(2).sum(1).tolist()

    def example(self, index: int) -> "Inputs":
        """Return a copy of one example, as a batch of one."""
        return self.map(lambda tensor: tensor[index, None].clone())

    def to(self, device: torch.device) -> "Inputs":
        return self.map(lambda tensor: tensor.to(device))

    def map(self, change: Callable[[Tensor], Tensor]) -> "Inputs":
        """Return these inputs with `change` applied to each tensor."""
        mask, sampled = (None if x is None else change(x) for x in (self.mask, self.sampled))
        return Inputs(change(self.features), mask, self.layout, sampled)

    def padded(self, parts: int) -> "Inputs":
        """Return these inputs with each example padded to `parts` images or vectors."""
        extra = (parts - self.parts) * self.layout.size
        features = F.pad(self.features, (0, 0, 0, extra))
        return Inputs(features, F.pad(self.full_mask(), (0, extra)), self.layout)

    def rounded_up(self) -> "Inputs":
        """Pad a batch that has a mask to the next of a few standard lengths.

        This limits compilation, because GPU kernels are compiled anew for each length.
        """
        return self if self.mask is None else self.padded(round_up(self.parts))

    def cropped(self) -> "Inputs":
        """Remove the last rows and columns of the grids where every example has only padding."""
        if self.mask is None or not len(self):
            return self
        used = self.mask.reshape(-1, *self.layout).any(0).nonzero()
        layout = Layout(*(used.amax(0) + 1).tolist())

        def crop(tensor: Tensor) -> Tensor:
            grids = torch.unflatten(tensor, 1, (-1, *self.layout))
            return grids[:, :, : layout.rows, : layout.columns].flatten(1, 3)

        return replace(self.map(crop), layout=layout)

    def with_sampled_locations(self, share: float) -> "Inputs":
        """Return the inputs with a random fraction of the locations selected for the decoder."""
        if share == 1:
            return self
        chances = torch.rand(self.features.shape[:2], device=self.features.device)
        count = math.ceil(share * chances.shape[1])
        if self.mask is None:
            return replace(self, sampled=chances.topk(count).indices)
        sampled = chances.masked_fill(~self.mask, -1).topk(count).indices
        surplus = torch.arange(count, device=chances.device) >= share * self.mask.sum(1, True)
        return replace(self, sampled=sampled.masked_fill(surplus, -1))


def round_up(length: int, sizes_per_doubling: int = 2) -> int:
    """Round a length up to one of few sizes: by default 1, 2, 3, 4, 6, 8, 12, 16, 24 and so on."""
    step = max(1, (1 << (length - 1).bit_length()) // (2 * sizes_per_doubling))
    return math.ceil(length / step) * step
