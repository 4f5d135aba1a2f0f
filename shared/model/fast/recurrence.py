"""What the layers share during one pass over a batch's steps, so that no module holds state."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from show_attend_tell.shared.model.fast.context import weighted_sum
from show_attend_tell.shared.model.fast.linear import compute_dtype, recurrent_linear
from show_attend_tell.shared.model.fast.rows import Live
from show_attend_tell.shared.model.fast.scores import additive_scores

T = TypeVar("T")

_CURRENT: ContextVar["Recurrence | None"] = ContextVar("recurrence", default=None)
current_recurrence = _CURRENT.get


class Recurrence:
    """A layer's first call binds its weights to an operator, which its later calls reuse."""

    def __init__(self, images: int, captions: int) -> None:
        self._shape = (images, captions)
        self._live: Live = None
        self._going: Tensor | None = None
        self._made: dict[tuple[int, ...], tuple[Any, object]] = {}

    @contextmanager
    def step(self, live: Live = None, going: Tensor | None = None) -> Iterator[None]:
        """`going` marks the captions that have not ended. `live` may list a few more."""
        self._live, self._going, token = live, going, _CURRENT.set(self)
        try:
            yield
        finally:
            _CURRENT.reset(token)

    def linear(self, layer: nn.Linear, x: Tensor) -> Tensor:
        product = self._once(lambda: recurrent_linear(layer.weight), layer)
        return product(x, self._live if self._fits(x) else None)

    def additive_scores(self, layer: Any, keys: Tensor, query: Tensor) -> Tensor:
        scores = self._once(lambda: additive_scores(keys, layer.v), layer, keys)
        return scores(query, self._going if self._fits(query) else None)

    def context(self, grids: Tensor, alpha: Tensor) -> Tensor:
        # Autocast would convert the grids again at every step.
        converted = self._once(lambda: grids.to(compute_dtype(grids)), grids)
        return weighted_sum(alpha, converted, self._going if self._fits(alpha) else None)

    def _fits(self, x: Tensor) -> bool:
        return x.shape[:-1] == self._shape

    def _once(self, make: Callable[[], T], *owners: object) -> T:
        key = (torch.is_grad_enabled(), *map(id, owners))
        if key not in self._made:
            self._made[key] = make(), owners  # kept, so that their ids stay theirs
        made: T = self._made[key][0]
        return made
