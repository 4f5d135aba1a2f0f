"""Triton kernels for the LSTM's and GRU's updates. Each program computes a block of units.

The state is (rows, size), and a row of gates holds one gate after another. The backward pass
recomputes the activations, which is cheaper than storing them.
"""

import triton
import triton.language as tl
from torch import Tensor

from show_attend_tell.shared.model.fast.gpu.launch import (
    Value,
    inline,
    kernel,
    launch,
    read,
    sigmoid,
    tanh,
)

BLOCK_UNITS = tl.constexpr(256)


def cell(gates: Tensor, c: Tensor, h: Tensor, next_c: Tensor) -> None:
    _by_units(_lstm, c, gates, h, next_c)


def cell_backward(
    gates: Tensor, c: Tensor, to_h: Tensor, to_next_c: Tensor, to_gates: Tensor, to_c: Tensor
) -> None:
    _by_units(_lstm_backward, c, gates, to_h, to_next_c, to_gates, to_c)


def gru(from_input: Tensor, from_h: Tensor, h: Tensor, next_h: Tensor) -> None:
    _by_units(_gru, h, from_input, from_h, next_h)


def gru_backward(from_input: Tensor, from_h: Tensor, h: Tensor, *gradients: Tensor) -> None:
    """Compute the GRU's backward pass.

    `gradients` holds the gradient of the next h, followed by three tensors that receive the
    gradients of `from_input`, `from_h` and `h`.
    """
    _by_units(_gru_backward, h, from_input, from_h, *gradients)


def _by_units(compiled: object, state: Tensor, *others: Tensor) -> None:
    programs = (triton.cdiv(state.numel(), BLOCK_UNITS.value),)
    launch(compiled, programs, state, *others, state.numel(), state.shape[1])


@inline
def _block_units(count: Value, SIZE: Value, GATES: Value) -> tuple[Value, Value, Value]:
    """Return the flat indices of the hidden units that this Triton program computes.

    The result is their indices in the state, the indices of their first gate in the gates tensor,
    and the number of elements in the gates tensor.
    """
    units = tl.program_id(0) * BLOCK_UNITS + tl.arange(0, BLOCK_UNITS)
    return units, units // SIZE * GATES * SIZE + units % SIZE, GATES * count


@inline
def _lstm_gates(gates: Value, first: Value, end: Value, SIZE: Value) -> tuple[Value, ...]:
    i = sigmoid(read(gates, first, end))
    f = sigmoid(read(gates, first + SIZE, end))
    o = sigmoid(read(gates, first + 2 * SIZE, end))
    return i, f, o, tanh(read(gates, first + 3 * SIZE, end))


@kernel
def _lstm(
    c: Value, gates: Value, h: Value, next_c: Value, count: Value, SIZE: tl.constexpr
) -> None:
    units, first, end = _block_units(count, SIZE, 4)
    i, f, o, g = _lstm_gates(gates, first, end, SIZE)
    new_c = f * read(c, units, count) + i * g
    tl.store(next_c + units, new_c, units < count)
    tl.store(h + units, o * tanh(new_c), units < count)


@kernel
def _lstm_backward(
    c: Value, gates: Value, to_h: Value, to_next_c: Value, to_gates: Value, to_c: Value,
    count: Value, SIZE: tl.constexpr,
) -> None:  # fmt: skip
    units, first, end = _block_units(count, SIZE, 4)
    i, f, o, g = _lstm_gates(gates, first, end, SIZE)
    old_c, upstream, inside = read(c, units, count), read(to_h, units, count), units < count
    tanh_c = tanh(f * old_c + i * g)
    to_new_c = read(to_next_c, units, count) + upstream * o * (1 - tanh_c * tanh_c)
    tl.store(to_gates + first, to_new_c * g * i * (1 - i), inside)
    tl.store(to_gates + first + SIZE, to_new_c * old_c * f * (1 - f), inside)
    tl.store(to_gates + first + 2 * SIZE, upstream * tanh_c * o * (1 - o), inside)
    tl.store(to_gates + first + 3 * SIZE, to_new_c * i * (1 - g * g), inside)
    tl.store(to_c + units, to_new_c * f, inside)


@inline
def _gru_gates(
    from_input: Value, from_h: Value, first: Value, end: Value, SIZE: Value
) -> tuple[Value, ...]:
    r = sigmoid(read(from_input, first, end) + read(from_h, first, end))
    z = sigmoid(read(from_input, first + SIZE, end) + read(from_h, first + SIZE, end))
    h_n = read(from_h, first + 2 * SIZE, end)
    return r, z, tanh(read(from_input, first + 2 * SIZE, end) + r * h_n), h_n


@kernel
def _gru(
    h: Value, from_input: Value, from_h: Value, next_h: Value, count: Value, SIZE: tl.constexpr
) -> None:
    units, first, end = _block_units(count, SIZE, 3)
    _r, z, n, _h_n = _gru_gates(from_input, from_h, first, end, SIZE)
    tl.store(next_h + units, n + z * (read(h, units, count) - n), units < count)


@kernel
def _gru_backward(
    h: Value, from_input: Value, from_h: Value,
    to_next_h: Value, to_from_input: Value, to_from_h: Value, to_h: Value,
    count: Value, SIZE: tl.constexpr,
) -> None:  # fmt: skip
    units, first, end = _block_units(count, SIZE, 3)
    r, z, n, h_n = _gru_gates(from_input, from_h, first, end, SIZE)
    upstream, inside = read(to_next_h, units, count), units < count
    to_n = upstream * (1 - z) * (1 - n * n)
    to_r = to_n * h_n * r * (1 - r)
    to_z = upstream * (read(h, units, count) - n) * z * (1 - z)
    tl.store(to_from_input + first, to_r, inside)
    tl.store(to_from_input + first + SIZE, to_z, inside)
    tl.store(to_from_input + first + 2 * SIZE, to_n, inside)
    tl.store(to_from_h + first, to_r, inside)
    tl.store(to_from_h + first + SIZE, to_z, inside)
    tl.store(to_from_h + first + 2 * SIZE, to_n * r, inside)
    tl.store(to_h + units, upstream * z, inside)
