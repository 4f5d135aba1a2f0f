"""CPU kernels for attention and the LSTM. numba compiles them once, and needs no C++ compiler.

    tanh(k + q) = 1 - 2r,  where r = 1 / (1 + exp(2k) exp(2q)),  and its slope is 4r(1 - r)

With both exponentials taken beforehand, each term is a multiply-add and a division. Keys are
(images, locations, size), queries (images, captions, size), and `live` is (images, captions).
"""

import threading
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import torch
from numba.extending import overload
from numpy.typing import NDArray
from torch import Tensor

Array = NDArray[Any]

_HALF, _ONE, _FOUR = np.float32(0.5), np.float32(1), np.float32(4)
_LAUNCHING = threading.Lock()  # without OpenMP or TBB, two launches at once abort the process


def _kernel(function: Callable[..., None], reorder: bool = True) -> Callable[..., None]:
    """Compile a function of arrays into one of contiguous tensors, on torch's threads."""
    # Sums may be reordered, but infinities must work: the product of exponentials may overflow.
    liberties = {"reassoc", "contract", "nsz"} if reorder else {"contract"}
    options = {"parallel": True, "fastmath": liberties, "error_model": "numpy"}
    try:
        compiled = numba.njit(function, cache=True, nogil=True, **options)
    except RuntimeError:  # neither the package's folder nor the home folder can hold a cache
        compiled = numba.njit(function, nogil=True, **options)

    def launch(*tensors: Tensor) -> None:
        threads = torch.get_num_threads()
        numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
        known = (x.view(torch.uint16) if x.dtype == torch.bfloat16 else x for x in tensors)
        with _LAUNCHING:
            compiled(*(x.numpy() for x in known))
        if torch.get_num_threads() != threads:  # numba's start-up resets the OpenMP that they share
            torch.set_num_threads(threads)

    return launch


def _elementwise_kernel(function: Callable[..., None]) -> Callable[..., None]:
    """If its products may be reordered, it rounds differently when new and when read from cache."""
    return _kernel(function, reorder=False)


def _float(value: Any) -> Any:
    """A float32 as it is, or one from the bits of a bfloat16, which numba has no type for."""


@overload(_float, inline="always", strict=False)  # type: ignore[untyped-decorator]
def _float_for(value: Any) -> Callable[[Any], Any]:
    if value == numba.uint16:
        return lambda value: np.uint32(np.uint32(value) << 16).view(np.float32)
    return lambda value: value


@_kernel
def scores(exp_keys: Array, exp_queries: Array, live: Array, v: Array, out: Array) -> None:
    images, locations, size = exp_keys.shape
    for i in numba.prange(images):
        for place in range(locations):
            key = exp_keys[i, place]
            for c in range(live.shape[1]):
                if live[i, c]:
                    query, total = exp_queries[i, c], np.float32(0)
                    for a in range(size):
                        total += v[a] * (_HALF - _ONE / (_ONE + _float(key[a]) * query[a]))
                    out[i, c, place] = total + total


@_kernel
def to_queries(
    exp_keys: Array, exp_queries: Array, live: Array, upstream: Array, out: Array
) -> None:
    """Add the queries' gradient, not yet scaled by v."""
    images, locations, size = exp_keys.shape
    for i in numba.prange(images):
        for place in range(locations):
            key = exp_keys[i, place]
            for c in range(live.shape[1]):
                if live[i, c]:
                    g, query, to_query = _FOUR * upstream[i, c, place], exp_queries[i, c], out[i, c]
                    for a in range(size):
                        r = _ONE / (_ONE + _float(key[a]) * query[a])
                        to_query[a] += g * (r - r * r)


@_kernel
def to_keys_and_v(
    exp_keys: Array, exp_queries: Array, live: Array, upstream: Array, keys: Array, v: Array
) -> None:
    """Add the keys' gradient, not yet scaled by v, and each image's share of v's."""
    images, locations, size = exp_keys.shape
    for i in numba.prange(images):
        to_v = v[i]
        for place in range(locations):
            key, to_key = exp_keys[i, place], keys[i, place]
            for c in range(live.shape[1]):
                if live[i, c]:
                    g, query = upstream[i, c, place], exp_queries[i, c]
                    for a in range(size):
                        r = _ONE / (_ONE + _float(key[a]) * query[a])
                        scaled = _FOUR * g * r
                        to_key[a] += scaled - scaled * r
                        to_v[a] += g - _HALF * scaled


@_kernel
def context(grids: Array, alpha: Array, live: Array, out: Array) -> None:
    """Add alpha @ grids. Four locations at a time stay in the cache for all the captions."""
    images, locations, channels = grids.shape
    whole = locations - locations % 4
    for i in numba.prange(images):
        for p in range(0, whole, 4):
            a0, a1, a2, a3 = grids[i, p], grids[i, p + 1], grids[i, p + 2], grids[i, p + 3]
            for c in range(live.shape[1]):
                if live[i, c]:
                    w, z = alpha[i, c], out[i, c]
                    w0, w1, w2, w3 = w[p], w[p + 1], w[p + 2], w[p + 3]
                    for k in range(channels):
                        x0, x1, x2, x3 = _float(a0[k]), _float(a1[k]), _float(a2[k]), _float(a3[k])
                        z[k] += w0 * x0 + w1 * x1 + w2 * x2 + w3 * x3
        for p in range(whole, locations):
            for c in range(live.shape[1]):
                if live[i, c]:
                    for k in range(channels):
                        out[i, c, k] += alpha[i, c, p] * _float(grids[i, p, k])


@_kernel
def to_alpha(grids: Array, upstream: Array, live: Array, out: Array) -> None:
    """upstream @ grids.T. A last, short group of locations repeats its last one."""
    images, locations, channels = grids.shape
    last = locations - 1
    for i in numba.prange(images):
        for p0 in range(0, locations, 4):
            p1, p2, p3 = min(p0 + 1, last), min(p0 + 2, last), min(p0 + 3, last)
            a0, a1, a2, a3 = grids[i, p0], grids[i, p1], grids[i, p2], grids[i, p3]
            for c in range(live.shape[1]):
                if live[i, c]:
                    g, own = upstream[i, c], out[i, c]
                    s0 = s1 = s2 = s3 = np.float32(0)
                    for k in range(channels):
                        s0 += g[k] * _float(a0[k])
                        s1 += g[k] * _float(a1[k])
                        s2 += g[k] * _float(a2[k])
                        s3 += g[k] * _float(a3[k])
                    own[p0], own[p1], own[p2], own[p3] = s0, s1, s2, s3


# tanh(x) = x P(x²) / Q(x²) to float32's precision, where it is not yet ±1. Unlike a call of the C
# library, this runs on whole vectors.
_TANH_P = tuple(
    map(np.float32, (1.338399644e-01, 3.499015267e-03, 2.066157694e-05, 1.342025318e-08))
)
_TANH_Q = tuple(
    map(np.float32, (4.671731793e-01, 2.589027944e-02, 3.291069705e-04, 7.804906898e-07))
)
_TANH_SATURATED = np.float32(9)


@numba.njit(inline="always")  # type: ignore[untyped-decorator]
def _tanh(x: Any) -> Any:
    x = _TANH_SATURATED if x > _TANH_SATURATED else x  # written so that NaN stays NaN
    x = -_TANH_SATURATED if x < -_TANH_SATURATED else x
    s, (p1, p2, p3, p4), (q1, q2, q3, q4) = x * x, _TANH_P, _TANH_Q
    above = _ONE + s * (p1 + s * (p2 + s * (p3 + s * p4)))
    below = _ONE + s * (q1 + s * (q2 + s * (q3 + s * q4)))
    return x * above / below


@numba.njit(inline="always")  # type: ignore[untyped-decorator]
def _sigmoid(x: Any) -> Any:
    return _HALF + _HALF * _tanh(_HALF * x)


@_elementwise_kernel
def cell(gates: Array, c: Array, h: Array, next_c: Array) -> None:
    rows, n = c.shape
    for r in numba.prange(rows):
        i, f, o, g = gates[r, :n], gates[r, n:], gates[r, 2 * n :], gates[r, 3 * n :]
        for k in range(n):
            next_c[r, k] = _sigmoid(f[k]) * c[r, k] + _sigmoid(i[k]) * _tanh(g[k])
        for k in range(n):
            h[r, k] = _sigmoid(o[k]) * _tanh(next_c[r, k])


@_elementwise_kernel
def cell_backward(
    gates: Array, c: Array, to_h: Array, to_next_c: Array, to_gates: Array, to_c: Array
) -> None:
    rows, n = c.shape
    for r in numba.prange(rows):
        # The activations are computed again, into the places of their gradients.
        own, out = gates[r], to_gates[r]
        i, f, o, g, raw_g = out[:n], out[n:], out[2 * n :], out[3 * n :], own[3 * n :]
        for k in range(3 * n):
            out[k] = _sigmoid(own[k])
        for k in range(n):
            g[k] = _tanh(raw_g[k])
        total = to_c[r]
        for k in range(n):
            total[k] = _tanh(f[k] * c[r, k] + i[k] * g[k])
        for k in range(n):
            tanh_c, o_k, upstream = total[k], o[k], to_h[r, k]
            total[k] = to_next_c[r, k] + upstream * o_k * (_ONE - tanh_c * tanh_c)
            o[k] = upstream * tanh_c * o_k * (_ONE - o_k)
        for k in range(n):
            i_k, g_k = i[k], g[k]
            i[k] = total[k] * g_k * i_k * (_ONE - i_k)
            g[k] = total[k] * i_k * (_ONE - g_k * g_k)
        for k in range(n):
            to_f, total[k] = total[k] * c[r, k], total[k] * f[k]
            f[k] = to_f * f[k] * (_ONE - f[k])
