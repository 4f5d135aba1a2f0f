"""Helpers to declare and launch Triton kernels, and inline functions that they share."""

from collections.abc import Callable
from typing import Any, TypeAlias

import torch
import triton
import triton.language as tl
from torch import Tensor

Value: TypeAlias = tl.tensor  # a pointer, a number, or a block of either
inline: Callable[[Callable[..., Any]], Callable[..., Any]] = triton.jit

# Kernel arguments that change between batches, and must not trigger a recompilation. By default,
# Triton recompiles when an integer becomes 1 or a multiple of 16, or when a pointer's alignment
# changes.
_VARYING = ("captions", "count", "active")


def kernel(function: Callable[..., None]) -> Any:
    return triton.jit(function, do_not_specialize=_VARYING)


def launch(compiled: Any, programs: tuple[int, ...], first: Tensor, *others: Tensor | int) -> None:
    """Launch a Triton kernel, with `programs` as its launch grid. Tensors must be contiguous."""
    with torch.cuda.device_of(first):  # otherwise Triton uses the thread's current GPU
        compiled[programs](first, *others)


@inline
def read(vector: Value, indices: Value, length: Value) -> Value:
    """Load `vector[indices]` as float32, with zeros for indices at or beyond `length`."""
    return tl.load(vector + indices, indices < length, other=0).to(tl.float32)


@inline
def sigmoid(x: Value) -> Value:
    return 1 / (1 + tl.exp(-x))


@inline
def tanh(x: Value) -> Value:
    return 1 - 2 / (1 + tl.exp(2 * x))
