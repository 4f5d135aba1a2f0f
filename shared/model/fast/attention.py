"""Fast forms of attention's scores, its context and the context's gate.

`active` is an (images, captions) mask of the captions that have not ended. The kernels skip the
others. A name such as `to_keys` is the gradient with respect to the keys.
"""

from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from show_attend_tell.shared.model.fast.kernels import kernel_kind, kernels_for
from show_attend_tell.shared.model.fast.recurrence import Operator, StepOperator, bind

# The CPU kernel needs exp(2x) of keys and queries, which fits in float32 up to |x| = 43.
# Trained keys often exceed that, so they are clamped. If the query is within its own limit, the sum
# is then still beyond ±10, where tanh is ±1 in float32. Larger queries use plain torch.
KEY_LIMIT, QUERY_LIMIT = 40.0, 30.0


def plain_scores(keys: Tensor, v: Tensor, query: Tensor) -> Tensor:
    """Return the scores of (images, locations, size) keys for (images, captions, size) queries."""
    return (keys[:, None] + query[:, :, None]).tanh_() @ v


class Scores:
    """Computes `plain_scores` at each step, without a captions × locations × size tensor."""

    def __init__(self, keys: Tensor, v: Tensor) -> None:
        self._keys, self._v = keys, v
        self._bound: StepOperator | None = None

    def __call__(self, query: Tensor, active: Tensor) -> Tensor:
        keys, v = self._keys, self._v
        supported = keys.ndim == query.ndim == 3 and keys.shape[::2] == query.shape[::2]
        kernels = None
        if supported and v.dtype == torch.float32:
            kernels = kernels_for(_one_scores, plain_scores, keys, v, query, masked=True)
        if not (kernels and _in_range(query)):
            return plain_scores(keys, v, query)
        self._bound = self._bound or _bind_scores(kernels, keys, v)
        return self._bound(query, active)


def _bind_scores(kernels: ModuleType, keys: Tensor, v: Tensor) -> StepOperator:
    kind = _CpuScores if kernel_kind(keys.device) == "cpu" else _GpuScores
    operator: Operator = kind(kernels, keys.detach().contiguous(), v.detach().contiguous())
    return bind(operator, keys, v)


def _one_scores(
    kernels: ModuleType, keys: Tensor, v: Tensor, query: Tensor, active: Tensor
) -> Tensor:
    return _bind_scores(kernels, keys, v)(query, active)


class _GpuScores:
    """Attention scores on a GPU.

    The keys' gradient is computed once for all decoding steps, which saves most memory traffic.
    """

    def __init__(self, kernels: ModuleType, keys: Tensor, v: Tensor) -> None:
        self._kernels, self._keys, self._v = kernels, keys, v
        self._steps: list[tuple[Tensor, Tensor, Tensor]] = []

    def forward(self, query: Tensor, active: Any) -> tuple[Tensor, tuple[Tensor, ...]]:
        query, scores = query.contiguous(), self._v.new_empty(*active.shape, self._keys.shape[1])
        self._kernels.scores(self._keys, query, active, self._v, scores)
        return scores, (query,)

    def backward(self, saved: tuple[Tensor, ...], active: Any, gradient: Tensor) -> Tensor:
        step, to_query = (saved[0], active, gradient.contiguous()), torch.empty_like(saved[0])
        self._kernels.to_query(self._keys, *step, self._v, to_query)
        self._steps.append(step)
        return to_query

    def shared_gradients(self) -> tuple[Tensor, Tensor]:
        # Steps may differ in their number of captions, so join them along the caption axis.
        words = [torch.cat(each, 1) for each in zip(*self._steps, strict=True)]
        self._steps, to_keys = [], torch.empty_like(self._keys)
        return to_keys, self._kernels.to_keys(self._keys, *words, self._v, to_keys)


class _CpuScores:
    """Attention scores on a CPU, with tanh computed from exponentials; see `cpu/attention.py`."""

    def __init__(self, kernels: ModuleType, keys: Tensor, v: Tensor) -> None:
        self._kernels, self._v = kernels, v
        # The kernel computes tanh(key + query) from exp(2 * key), which is the same at every step.
        # It is stored in the keys' dtype, since float32 would add memory but no precision.
        self._exp_keys = self._exp(keys.clamp(-KEY_LIMIT, KEY_LIMIT), keys.dtype)
        # Running sums of the gradients of the keys and, per image, of the score vector v.
        self._sums: tuple[Tensor, Tensor] | None = None

    def forward(self, query: Tensor, active: Any) -> tuple[Tensor, tuple[Tensor, ...]]:
        exp_query = self._exp(query, torch.float32)
        scores = torch.empty(*active.shape, self._exp_keys.shape[1])
        self._kernels.scores(self._exp_keys, exp_query, active, self._v, scores)
        return scores, (query, exp_query)

    def backward(self, saved: tuple[Tensor, ...], active: Any, gradient: Tensor) -> Tensor:
        query, exp_query = saved
        self._sums, to_query = self._sums or self._zeros(), query.new_empty(query.shape)
        inputs = (self._exp_keys, exp_query, active, gradient.contiguous(), self._v)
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


def _in_range(query: Tensor) -> bool:
    """Return whether the kernel can take this query. The GPU's kernel has no limit."""
    if kernel_kind(query.device) != "cpu":
        return True
    least, most = query.detach().aminmax()
    return least.item() >= -QUERY_LIMIT and most.item() <= QUERY_LIMIT


def plain_context(grids: Tensor, alpha: Tensor) -> Tensor:
    return alpha @ grids


class Context:
    """Computes the attention context, alpha @ grids, at each decoding step.

    It uses a custom kernel, because BLAS is slow at many matrix products of only a few rows each.
    """

    def __init__(self, grids: Tensor) -> None:
        self._grids = grids
        self._bound: StepOperator | None = None

    def __call__(self, alpha: Tensor, active: Tensor) -> Tensor:
        grids, kernels = self._grids, None
        supported = alpha.ndim == 3 and alpha.shape[::2] == grids.shape[:-1]
        if supported and alpha.dtype == torch.float32:
            kernels = kernels_for(_one_context, plain_context, grids, alpha, masked=True)
        if kernels is None:
            return plain_context(grids, alpha)
        self._bound = self._bound or bind(_Context(kernels, grids), grids)
        return self._bound(alpha, active)


def _one_context(kernels: ModuleType, grids: Tensor, alpha: Tensor, active: Tensor) -> Tensor:
    return bind(_Context(kernels, grids), grids)(alpha, active)


class _Context:
    """The forward and backward passes of the attention context.

    If the feature grids need a gradient, it is computed for all steps in one matrix product.
    """

    def __init__(self, kernels: ModuleType, grids: Tensor) -> None:
        self._kernels, self._grids = kernels, grids.detach().contiguous()
        self._grids_need_gradient = grids.requires_grad
        self._steps: list[tuple[Tensor, Tensor, Tensor]] = []

    def forward(self, alpha: Tensor, active: Any) -> tuple[Tensor, tuple[Tensor, ...]]:
        grids, alpha = self._grids, alpha.contiguous()
        z = alpha.new_empty(*active.shape, grids.shape[2], dtype=self._kernels.result_dtype(grids))
        self._kernels.context(grids, alpha, active, z)
        return z, (alpha,) if self._grids_need_gradient else ()

    def backward(self, saved: tuple[Tensor, ...], active: Any, gradient: Tensor) -> Tensor:
        to_alpha = gradient.new_empty(*active.shape, self._grids.shape[1], dtype=torch.float32)
        self._kernels.to_alpha(self._grids, gradient.contiguous(), active, to_alpha)
        if self._grids_need_gradient:
            self._steps.append((saved[0], active, gradient))
        return to_alpha

    def shared_gradients(self) -> tuple[Tensor]:
        alpha, active, gradient = (torch.cat(each, 1) for each in zip(*self._steps, strict=True))
        self._steps, dtype = [], self._grids.dtype
        return ((alpha * active.unsqueeze(-1)).to(dtype).mT @ gradient.to(dtype),)


def plain_gated(beta: Tensor, z: Tensor) -> Tensor:
    return beta.unsqueeze(-1) * z


def gated(beta: Tensor, z: Tensor) -> Tensor:
    """Return beta * z. On a GPU, the backward pass launches one kernel instead of three."""
    supported = beta.ndim == 2 and beta.shape == z.shape[:-1] and kernel_kind(z.device) == "gpu"
    if not (supported and (kernels := kernels_for(_Gated.apply, plain_gated, beta, z))):
        return plain_gated(beta, z)
    scaled: Tensor = _Gated.apply(kernels, beta, z)
    return scaled


class _Gated(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, kernels: Any, beta: Tensor, z: Tensor) -> Tensor:
        ctx.kernels = kernels
        ctx.save_for_backward(beta, z)
        return plain_gated(beta, z)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[None, Tensor, Tensor]:
        beta, z = (x.contiguous() for x in ctx.saved_tensors)
        to_beta, to_z = torch.empty_like(beta), torch.empty_like(z)
        ctx.kernels.gated_backward(beta, z, upstream.contiguous(), to_beta, to_z)
        return None, to_beta, to_z
