"""Additive attention scores that never store the captions × locations × attention tensor."""

import torch
from torch import Tensor

from show_attend_tell.shared.model.fast.rows import Live, as_mask
from show_attend_tell.shared.model.fast.tape import StepOperator, bind

# exp(2x) is a normal float32 up to |x| = 43. Past this limit the plain form is used, not a clamp.
EXPONENT_LIMIT = 40.0


def additive_scores(keys: Tensor, v: Tensor) -> StepOperator:
    """`tanh(keys + query) @ v` for (images, locations, size) keys.

    It maps (images, captions, size) queries to (images, captions, locations) scores.
    """
    return bind(_Scores(keys.detach(), v.detach()), keys, v)


class _Scores:
    def __init__(self, keys: Tensor, v: Tensor) -> None:
        self._keys, self._v = keys, v
        known = keys.dtype in (torch.float32, torch.bfloat16)
        self._factorises = keys.is_cpu and known and _in_range(keys)
        # In bfloat16 the exponential is as exact as the keys were, and is half as much to read.
        self._exp_keys = _exp(keys) if self._factorises else keys
        self._tape: list[tuple[Tensor, Tensor, Tensor]] = []
        self._sums: tuple[Tensor, Tensor] | None = None

    def forward(self, x: Tensor, live: Live) -> tuple[Tensor, tuple[Tensor, ...]]:
        queries, mask = x.to(self._v.dtype), as_mask(live, x)
        if not (self._factorises and _in_range(queries)):
            scores = (self._tanh(queries) * self._v).sum(-1)
            return scores * mask.unsqueeze(-1), (queries, mask)
        from show_attend_tell.shared.model.fast import kernels

        exp_queries, scores = _exp(queries), torch.zeros(*mask.shape, self._keys.shape[1])
        kernels.scores(self._exp_keys, exp_queries, mask, self._v, scores)
        return scores, (queries, mask, exp_queries)

    def backward(self, kept: tuple[Tensor, ...], live: Live, gradient: Tensor) -> Tensor:
        queries, mask, *factorised = kept
        if factorised:
            from show_attend_tell.shared.model.fast import kernels

            self._tape.append((factorised[0], mask, gradient.contiguous()))
            unscaled = torch.zeros(queries.shape)
            kernels.to_queries(self._exp_keys, *self._tape[-1], unscaled)
            return unscaled.mul_(self._v)
        tanh, gradient = self._tanh(queries), (gradient * mask.unsqueeze(-1)).unsqueeze(-1)
        inner = gradient * (1 - tanh * tanh)
        keys, v = self._running_sums()
        keys.add_(inner.sum(1))
        v.add_((gradient * tanh).sum((1, 2)))
        return inner.sum(2) * self._v

    def shared_gradients(self) -> tuple[Tensor, Tensor]:
        keys, v = self._running_sums()
        if self._tape:
            from show_attend_tell.shared.model.fast import kernels

            # All the steps together are just more captions of each image.
            steps = (torch.cat(part, 1) for part in zip(*self._tape, strict=True))
            kernels.to_keys_and_v(self._exp_keys, *steps, keys, v)
        self._tape, self._sums = [], None
        return keys.mul_(self._v), v.sum(0)

    def _running_sums(self) -> tuple[Tensor, Tensor]:
        """The keys' gradient before it is scaled by v, and each image's share of v's."""
        if self._sums is None:
            shape = self._keys.shape
            self._sums = self._v.new_zeros(shape), self._v.new_zeros(shape[0], shape[2])
        return self._sums

    def _tanh(self, queries: Tensor) -> Tensor:
        return (self._keys.unsqueeze(1) + queries.unsqueeze(2)).tanh_()


def _in_range(x: Tensor) -> bool:
    least, most = x.aminmax()
    return least.item() >= -EXPONENT_LIMIT and most.item() <= EXPONENT_LIMIT


def _exp(x: Tensor) -> Tensor:
    return (2 * x).exp_().contiguous()
