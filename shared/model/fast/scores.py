"""Additive attention scores that never store the captions × locations × attention tensor."""

import torch
from torch import Tensor

from show_attend_tell.shared.model.fast.rows import mask_for
from show_attend_tell.shared.model.fast.tape import StepOperator, bind

# exp(2x) is a normal float32 up to |x| = 43. Past this limit the plain form is used, not a clamp.
EXPONENT_LIMIT = 40.0


def additive_scores(keys: Tensor, v: Tensor) -> StepOperator:
    """`tanh(keys + query) @ v` for (images, locations, size) keys.

    It maps (images, captions, size) queries to (images, captions, locations) scores, which are
    zero outside a mask of the captions that are still going.
    """
    return bind(_Scores(keys.detach(), v.detach()), keys, v)


class _Scores:
    def __init__(self, keys: Tensor, v: Tensor) -> None:
        self._keys, self._v = keys, v
        self._factorises = keys.is_cpu and v.dtype == torch.float32 and _in_range(keys)
        # In bfloat16 the exponential is as exact as the keys were, and is half as much to read.
        self._exp_keys = _exp(keys, keys.dtype) if self._factorises else keys
        self._sums: tuple[Tensor, Tensor] | None = None  # the keys' gradient, and v's per image

    def forward(self, x: Tensor, going: Tensor | None) -> tuple[Tensor, tuple[Tensor, ...]]:
        mask = mask_for(x, going)
        if not (self._factorises and _in_range(x)):
            return (self._tanh(x) * self._v).sum(-1) * mask.unsqueeze(-1), (x, mask)
        from show_attend_tell.shared.model.fast import cpu as kernels

        exp_queries, scores = _exp(x, torch.float32), torch.empty(*mask.shape, self._keys.shape[1])
        kernels.scores(self._exp_keys, exp_queries, mask, self._v, scores)
        return scores, (x, mask, exp_queries)

    def backward(self, kept: tuple[Tensor, ...], _going: object, gradient: Tensor) -> Tensor:
        queries, mask, *exp_queries = kept
        if self._sums is None:
            self._sums = self._zeros()
        to_keys, to_v = self._sums
        if exp_queries:
            from show_attend_tell.shared.model.fast import cpu as kernels

            to_queries = queries.new_empty(queries.shape)
            inputs = (self._exp_keys, *exp_queries, mask, gradient.contiguous(), self._v)
            kernels.scores_backward(*inputs, to_queries, to_keys, to_v)
            return to_queries
        tanh, gradient = self._tanh(queries), (gradient * mask.unsqueeze(-1)).unsqueeze(-1)
        inner = gradient * (1 - tanh * tanh)
        to_keys.addcmul_(inner.sum(1), self._v)
        to_v.add_((gradient * tanh).sum((1, 2)))
        return inner.sum(2) * self._v

    def shared_gradients(self) -> tuple[Tensor, Tensor]:
        (to_keys, to_v), self._sums = self._sums or self._zeros(), None
        return to_keys, to_v.sum(0)

    def _zeros(self) -> tuple[Tensor, Tensor]:
        return self._v.new_zeros(self._keys.shape), self._v.new_zeros(self._keys.shape[::2])

    def _tanh(self, queries: Tensor) -> Tensor:
        return (self._keys.unsqueeze(1) + queries.to(self._v.dtype).unsqueeze(2)).tanh_()


def _in_range(x: Tensor) -> bool:
    if x.dtype not in (torch.float32, torch.bfloat16):
        return False
    least, most = x.aminmax()
    return least.item() >= -EXPONENT_LIMIT and most.item() <= EXPONENT_LIMIT


def _exp(x: Tensor, dtype: torch.dtype) -> Tensor:
    from show_attend_tell.shared.model.fast import cpu as kernels

    kernels.exp_of_double(x.contiguous(), result := torch.empty(x.shape, dtype=dtype))
    return result
