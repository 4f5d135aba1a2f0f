"""A fast linear layer for a weight matrix that is applied at every step."""

import functools
from collections.abc import Callable

import torch
from torch import Tensor

from show_attend_tell.shared.model.fast.kernels import cpu_kernels
from show_attend_tell.shared.model.fast.recurrence import StepOperator, bind
from show_attend_tell.shared.model.fast.rows import Live, joined, put, take
from show_attend_tell.shared.runtime.device import cpu_has


def recurrent_linear(weight: Tensor, bias: Tensor | None = None) -> StepOperator:
    """Return a function that computes `x @ weight.T + bias`, skipping captions that have ended."""
    shared = [weight] if bias is None else [weight, bias]
    return bind(_Linear(*(x.detach().to(compute_dtype(weight)) for x in shared)), *shared)


def compute_dtype(tensor: Tensor) -> torch.dtype:
    """Return the dtype in which autocast would multiply this tensor."""
    kind = tensor.device.type
    casts = torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)
    return torch.get_autocast_dtype(kind) if casts else tensor.dtype


class _Linear:
    """A linear layer that computes its weight's gradient for all decoding steps in one product."""

    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        self._weight, self._bias = weight, bias
        self._times_transpose = _product_with(weight)
        self._inputs: list[Tensor] = []
        self._gradients: list[Tensor] = []

    @functools.cached_property
    def _times_weight(self) -> Callable[[Tensor], Tensor]:
        return _product_with(_transposed(self._weight))

    def forward(self, x: Tensor, live: Live) -> tuple[Tensor, tuple[Tensor]]:
        rows = self._rows(x, live)
        product = put(self._times_transpose(rows), live, x.shape[:-1])
        return product if self._bias is None else product + self._bias, (rows,)

    def backward(self, saved: tuple[Tensor, ...], live: Live, gradient: Tensor) -> Tensor:
        self._inputs += saved
        self._gradients.append(self._rows(gradient, live))
        return put(self._times_weight(self._gradients[-1]), live, gradient.shape[:-1])

    def shared_gradients(self) -> tuple[Tensor, ...]:
        inputs, gradients = joined(self._inputs), joined(self._gradients)
        self._inputs, self._gradients = [], []
        to_weight = gradients.T @ inputs
        return (to_weight,) if self._bias is None else (to_weight, gradients.sum(0))

    def _rows(self, x: Tensor, live: Live) -> Tensor:
        return take(x.flatten(0, -2), live).to(self._weight.dtype)


def _transposed(matrix: Tensor) -> Tensor:
    """Return the transposed matrix.

    The result is a contiguous copy if the oneDNN library will convert it to its own memory layout.
    """
    if (kernels := cpu_kernels(matrix)) is None or not _packs(matrix.dtype):
        return matrix.T
    transposed = matrix.new_empty(matrix.T.shape)
    kernels.transpose(matrix.contiguous(), transposed)
    return transposed


def _product_with(matrix: Tensor) -> Callable[[Tensor], Tensor]:
    """Return `lambda x: x @ matrix.T`, optimised for many calls with few rows each.

    BLAS rearranges (packs) the matrix at each call, which takes as long as multiplying dozens of
    rows. oneDNN can pack it once, through the operators that torch.compile uses.
    """
    if cpu_kernels(matrix) and _packs(matrix.dtype):
        return _packed_product_with(matrix)
    return lambda x: x @ matrix.T


def _packed_product_with(matrix: Tensor) -> Callable[[Tensor], Tensor]:
    packed = torch.ops.mkldnn._reorder_linear_weight(matrix, 64)
    return lambda x: torch.ops.mkldnn._linear_pointwise(x, packed, None, "none", [], "")


@functools.cache
def _packs(dtype: torch.dtype) -> bool:
    """Return whether to convert (pack) weights of this dtype to oneDNN's memory layout.

    That requires a CPU on which it is faster, and a torch build with oneDNN's private operators.
    """
    needs = {torch.float32: "avx2", torch.bfloat16: "avx512_bf16"}
    if dtype not in needs or not cpu_has(needs[dtype]):
        return False
    ones = torch.ones(2, 2, dtype=dtype, device="cpu")
    try:
        return _packed_product_with(ones)(ones).equal(2 * ones)
    except (AttributeError, RuntimeError, TypeError):
        return False
