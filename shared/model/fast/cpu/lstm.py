"""CPU kernels for the LSTM's update. The loops are short so that the compiler vectorises them."""

import numba
import numpy as np

from show_attend_tell.shared.model.fast.cpu.launch import Array, elementwise_kernel
from show_attend_tell.shared.model.fast.cpu.scalars import ONE, narrowed, sigmoid, tanh, widened


@elementwise_kernel
def cell(gates: Array, c: Array, h: Array, next_c: Array) -> None:
    rows, n = c.shape
    for r in numba.prange(rows):
        i, f, o, g = gates[r, :n], gates[r, n:], gates[r, 2 * n :], gates[r, 3 * n :]
        for k in range(n):
            retained = sigmoid(widened(f[k])) * c[r, k]
            next_c[r, k] = retained + sigmoid(widened(i[k])) * tanh(widened(g[k]))
        for k in range(n):
            h[r, k] = sigmoid(widened(o[k])) * tanh(next_c[r, k])


@elementwise_kernel
def cell_backward(
    gates: Array, c: Array, to_h: Array, to_next_c: Array, to_gates: Array, to_c: Array
) -> None:
    rows, n = c.shape
    for r in numba.prange(rows):
        # Recompute the activations in `out`, and then overwrite them with their gradients.
        raw, out = gates[r], np.empty(4 * n, np.float32)
        i, f, o, g, raw_g = out[:n], out[n:], out[2 * n :], out[3 * n :], raw[3 * n :]
        for k in range(3 * n):
            out[k] = sigmoid(widened(raw[k]))
        for k in range(n):
            g[k] = tanh(widened(raw_g[k]))
        total = to_c[r]
        for k in range(n):
            total[k] = tanh(f[k] * c[r, k] + i[k] * g[k])
        for k in range(n):
            tanh_c, o_k, upstream = total[k], o[k], to_h[r, k]
            total[k] = to_next_c[r, k] + upstream * o_k * (ONE - tanh_c * tanh_c)
            o[k] = upstream * tanh_c * o_k * (ONE - o_k)
        for k in range(n):
            i_k, g_k = i[k], g[k]
            i[k] = total[k] * g_k * i_k * (ONE - i_k)
            g[k] = total[k] * i_k * (ONE - g_k * g_k)
        for k in range(n):
            to_f, total[k] = total[k] * c[r, k], total[k] * f[k]
            f[k] = to_f * f[k] * (ONE - f[k])
        for k in range(4 * n):
            to_gates[r, k] = narrowed(out[k], to_gates)
