"""Attention's scores and context, for the captions that are `going`."""

from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from show_attend_tell.shared.model.fast.kernels import kernels_for
from show_attend_tell.shared.model.fast.recurrence import bind

# exp(2x) is a normal float32 up to |x| = 43. Past this limit the plain form is used, not a clamp.
EXPONENT_LIMIT = 40.0


def plain_scores(keys: Tensor, v: Tensor, query: Tensor) -> Tensor:
    """From (images, locations, size) keys and (images, captions, size) queries."""
    return (keys[:, None] + query[:, :, None]).tanh_() @ v


class Scores:
    """`plain_scores` at each step, without the captions × locations × size tensor."""

    def __init__(self, keys: Tensor, v: Tensor) -> None:
        self._keys, self._v, self._fast = keys, v, None
        fits = keys.ndim == 3 and v.dtype == torch.float32
        if fits and (kernels := kernels_for(keys)) and _in_range(keys):
            self._fast = bind(_CpuScores(kernels, keys.detach(), v.detach()), keys, v)

    def __call__(self, query: Tensor, going: Tensor) -> Tensor:
        fits = query.ndim == 3 and query.shape[::2] == self._keys.shape[::2]
        if self._fast and fits and kernels_for(query) and _in_range(query):
            return self._fast(query, going)
        return plain_scores(self._keys, self._v, query)


class _CpuScores:
    def __init__(self, kernels: ModuleType, keys: Tensor, v: Tensor) -> None:
        self._kernels, self._v = kernels, v
        # In bfloat16 the exponential is as exact as the keys were, and is half as much to read.
        self._exp_keys = self._exp(keys, keys.dtype)
        self._sums: tuple[Tensor, Tensor] | None = None  # the keys' gradient, and v's per image

    def forward(self, query: Tensor, going: Any) -> tuple[Tensor, tuple[Tensor, ...]]:
        exp_query = self._exp(query, torch.float32)
        scores = torch.empty(*going.shape, self._exp_keys.shape[1])
        self._kernels.scores(self._exp_keys, exp_query, going, self._v, scores)
        return scores, (query, exp_query)

    def backward(self, kept: tuple[Tensor, ...], going: Any, gradient: Tensor) -> Tensor:
        query, exp_query = kept
        self._sums, to_query = self._sums or self._zeros(), query.new_empty(query.shape)
        inputs = (self._exp_keys, exp_query, going, gradient.contiguous(), self._v)
        self._kernels.scores_backward(*inputs, to_query, *self._sums)
        return to_query

    def shared_gradients(self) -> tuple[Tensor, Tensor]:
        (to_keys, to_v), self._sums = self._sums or self._zeros(), None
        return to_keys, to_v.sum(0)

    def _zeros(self) -> tuple[Tensor, Tensor]:
        return torch.zeros(self._exp_keys.shape), torch.zeros(self._exp_keys.shape[::2])

    def _exp(self, x: Tensor, dtype: torch.dtype) -> Tensor:
        result = torch.empty(x.shape, dtype=dtype)
        self._kernels.exp_of_double(x.contiguous(), result)
        return result


def _in_range(x: Tensor) -> bool:
    least, most = x.detach().aminmax()
    return least.item() >= -EXPONENT_LIMIT and most.item() <= EXPONENT_LIMIT


def context(grids: Tensor, alpha: Tensor, going: Tensor) -> Tensor:
    """alpha @ grids. A library is slow at products with only a few rows each."""
    fits = alpha.ndim == 3 and alpha.shape[::2] == grids.shape[:-1] and alpha.dtype == torch.float32
    fixed = grids.is_contiguous() and not grids.requires_grad
    if not (fits and fixed and (kernels := kernels_for(grids))):
        return alpha @ grids
    summed: Tensor = _Context.apply(kernels, grids, alpha, going)
    return summed


class _Context(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, kernels: Any, grids: Tensor, alpha: Tensor, going: Tensor) -> Tensor:
        summed = alpha.new_empty(*going.shape, grids.shape[2])
        kernels.context(grids, alpha.contiguous(), going, summed)
        ctx.kernels = kernels
        ctx.save_for_backward(grids, going)
        return summed

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        grids, going = ctx.saved_tensors
        to_alpha = grids.new_empty(*going.shape, grids.shape[1], dtype=torch.float32)
        ctx.kernels.to_alpha(grids, upstream.contiguous(), going, to_alpha)
        return None, None, to_alpha, None
