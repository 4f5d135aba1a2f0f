"""Additive attention scores that never store the captions × locations × attention tensor."""

import functools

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
        self._tape: list[tuple[Tensor, Tensor, Tensor]] = []
        self._plain_sums: tuple[Tensor, Tensor] | None = None  # of the steps that were not taped

    def forward(self, x: Tensor, going: Tensor | None) -> tuple[Tensor, tuple[Tensor, ...]]:
        mask = mask_for(x, going)
        if not (self._factorises and _in_range(x)):
            return (self._tanh(x) * self._v).sum(-1) * mask.unsqueeze(-1), (x, mask)
        from show_attend_tell.shared.model.fast import kernels

        exp_queries, scores = _exp(x, torch.float32), torch.empty(*mask.shape, self._keys.shape[1])
        kernels.scores(self._exp_keys, exp_queries, mask, self._v, scores)
        return scores, (x, mask, exp_queries)

    def backward(self, kept: tuple[Tensor, ...], _going: object, gradient: Tensor) -> Tensor:
        queries, mask, *factorised = kept
        if factorised:
            from show_attend_tell.shared.model.fast import kernels

            self._tape.append((factorised[0], mask, gradient.contiguous()))
            to_queries = queries.new_empty(queries.shape)
            kernels.to_queries(self._exp_keys, *self._tape[-1], self._v, to_queries)
            return to_queries
        tanh, gradient = self._tanh(queries), (gradient * mask.unsqueeze(-1)).unsqueeze(-1)
        inner = gradient * (1 - tanh * tanh)
        if self._plain_sums is None:
            self._plain_sums = self._v.new_zeros(self._keys.shape), torch.zeros_like(self._v)
        self._plain_sums[0].addcmul_(inner.sum(1), self._v)
        self._plain_sums[1].add_((gradient * tanh).sum((0, 1, 2)))
        return inner.sum(2) * self._v

    def shared_gradients(self) -> tuple[Tensor, ...]:
        parts = [part for part in (self._taped_sums(), self._plain_sums) if part]
        self._tape, self._plain_sums = [], None
        return tuple(functools.reduce(torch.add, each) for each in zip(*parts, strict=True))

    def _taped_sums(self) -> tuple[Tensor, Tensor] | None:
        if not self._tape:
            return None
        from show_attend_tell.shared.model.fast import kernels

        # All the steps together are just more captions of each image.
        steps = (torch.cat(part, 1) for part in zip(*self._tape, strict=True))
        to_keys, to_v = torch.empty_like(self._exp_keys), torch.empty(self._keys.shape[::2])
        kernels.to_keys_and_v(self._exp_keys, *steps, self._v, to_keys, to_v)
        return to_keys, to_v.sum(0)

    def _tanh(self, queries: Tensor) -> Tensor:
        return (self._keys.unsqueeze(1) + queries.to(self._v.dtype).unsqueeze(2)).tanh_()


def _in_range(x: Tensor) -> bool:
    if x.dtype not in (torch.float32, torch.bfloat16):
        return False
    least, most = x.aminmax()
    return least.item() >= -EXPONENT_LIMIT and most.item() <= EXPONENT_LIMIT


def _exp(x: Tensor, dtype: torch.dtype) -> Tensor:
    from show_attend_tell.shared.model.fast import kernels

    kernels.exp_of_double(x.contiguous(), result := torch.empty(x.shape, dtype=dtype))
    return result
