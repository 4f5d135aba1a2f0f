"""The model's input: features, an optional padding mask, and the layout of the locations."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from show_attend_tell.shared.store.cache import Cache


class Layout(NamedTuple):
    """The grid of one part of an example. A part is an image, or one vector of a list."""

    rows: int
    columns: int


@dataclass(frozen=True, eq=False)
class Inputs:
    """A batch of examples. An example's parts follow one another along the location axis."""

    features: Tensor  # (examples, locations, channels), as the cache stores them
    mask: Tensor | None  # (examples, locations), False at padding; None if there is no padding
    layout: Layout

    @classmethod
    def read(
        cls, cache: Cache, rows: Sequence[int], views: Sequence[int] | None = None
    ) -> "Inputs":
        """Read these rows of a cache."""
        features = torch.from_numpy(cache.read_finite(rows, views))
        return cls(features, None, Layout(*cache.encoding.shape[:2]))

    @classmethod
    def concatenate(cls, batches: Sequence["Inputs"]) -> "Inputs":
        """Join batches into one."""
        return replace(batches[0], features=torch.cat([batch.features for batch in batches]))

    def __len__(self) -> int:
        return len(self.features)

    def example(self, index: int) -> "Inputs":
        """Return a copy of one example, as a batch of one."""
        mask = None if self.mask is None else self.mask[index, None].clone()
        return Inputs(self.features[index, None].clone(), mask, self.layout)

    def to(self, device: torch.device) -> "Inputs":
        mask = None if self.mask is None else self.mask.to(device)
        return Inputs(self.features.to(device), mask, self.layout)
