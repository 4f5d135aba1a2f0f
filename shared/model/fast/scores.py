"""Additive attention scores that never store the captions × locations × attention tensor."""

import torch
from torch import Tensor

from show_attend_tell.shared.model.fast.rows import Live, put, take
from show_attend_tell.shared.model.fast.tape import Bound, bind

# exp(2x) is a normal float32 up to |x| = 43. Past this limit the plain form is used, not a clamp.
EXPONENT_LIMIT = 40.0


def additive_scores(keys: Tensor, v: Tensor) -> Bound:
    """`tanh(keys + query) @ v` for (images, locations, size) keys.

    It maps (images, captions, size) queries to (images, captions, locations) scores.
    """
    return bind(_Scores(keys.detach().to(v.dtype), v.detach()), keys, v)


class _Scores:
    def __init__(self, keys: Tensor, v: Tensor) -> None:
        self._keys, self._v = keys, v
        factorises = keys.is_cpu and keys.dtype == torch.float32 and _in_range(keys)
        self._exp_keys = (2 * keys).exp_().contiguous() if factorises else None
        self._sums: tuple[Tensor, Tensor] | None = None

    def forward(self, x: Tensor, live: Live) -> Tensor:
        if self._exp_keys is not None and _in_range(x):
            from show_attend_tell.shared.model.fast import kernels

            return kernels.scores(self._exp_keys, _exp(x), self._v, _mask(x, live))
        return _zero_dead((self._tanh(x) * self._v).sum(-1), live)

    def backward(self, x: Tensor, live: Live, gradient: Tensor) -> Tensor:
        # Per image: the keys' gradient before it is scaled by v, and the gradient of v.
        if self._sums is None:
            self._sums = torch.zeros_like(self._keys), torch.zeros_like(self._keys[:, 0])
        if self._exp_keys is not None and _in_range(x):
            from show_attend_tell.shared.model.fast import kernels

            unscaled = kernels.gradients(
                self._exp_keys, _exp(x), gradient.contiguous(), _mask(x, live), *self._sums
            )
            return unscaled * self._v
        tanh, gradient = self._tanh(x), _zero_dead(gradient, live).unsqueeze(-1)
        inner = gradient * (1 - tanh * tanh)
        self._sums[0].add_(inner.sum(1))
        self._sums[1].add_((gradient * tanh).sum((1, 2)))
        return inner.sum(2) * self._v

    def shared_gradients(self) -> tuple[Tensor, Tensor]:
        assert self._sums is not None
        (keys, v), self._sums = self._sums, None
        return keys.mul_(self._v), v.sum(0)

    def _tanh(self, queries: Tensor) -> Tensor:
        return (self._keys.unsqueeze(1) + queries.unsqueeze(2)).tanh_()


def _in_range(x: Tensor) -> bool:
    least, most = x.aminmax()
    return least.item() >= -EXPONENT_LIMIT and most.item() <= EXPONENT_LIMIT


def _exp(queries: Tensor) -> Tensor:
    return (2 * queries.float()).exp_().contiguous()


def _mask(queries: Tensor, live: Live) -> Tensor:
    return _zero_dead(torch.ones(queries.shape[:2], dtype=torch.bool), live)


def _zero_dead(x: Tensor, live: Live) -> Tensor:
    return put(take(x.flatten(0, 1), live), live, x.shape[:2])
