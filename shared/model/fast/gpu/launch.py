"""What the kernels have in common: how they are declared and launched, and how they read."""

from collections.abc import Callable
from typing import Any, TypeAlias

import torch
import triton
import triton.language as tl
from torch import Tensor

Value: TypeAlias = tl.tensor  # a pointer, a number, or a block of either
inline: Callable[[Callable[..., Any]], Callable[..., Any]] = triton.jit

# Triton would compile again for a count that is 1 or a multiple of 16, or a mask at an odd address.
_VARYING = ("captions", "count", "active")


def kernel(function: Callable[..., None]) -> Any:
    return triton.jit(function, do_not_specialize=_VARYING)


def launch(compiled: Any, programs: tuple[int, ...], first: Tensor, *others: Tensor | int) -> None:
    """All tensors must be contiguous."""
    with torch.cuda.device_of(first):  # Triton would take the thread's current card
        compiled[programs](first, *others)


@inline
def read(vector: Value, places: Value, length: Value) -> Value:
    """In float32, and zero past the end."""
    return tl.load(vector + places, places < length, other=0).to(tl.float32)


@inline
def sigmoid(x: Value) -> Value:
    return 1 / (1 + tl.exp(-x))


@inline
def tanh(x: Value) -> Value:
    return 1 - 2 / (1 + tl.exp(2 * x))
