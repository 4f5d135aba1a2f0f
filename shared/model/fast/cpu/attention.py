"""Additive attention's scores.

    tanh(k + q) = 1 - 2r,  where r = 1 / (1 + exp(2k) exp(2q)),  and its slope is 4r(1 - r)

With both exponentials taken beforehand, each term is a multiply-add and a division. Keys are
(images, locations, size), queries (images, captions, size), and `live` is (images, captions).
"""

import numba
import numpy as np

from show_attend_tell.shared.model.fast.cpu.launch import Array, elementwise_kernel, kernel
from show_attend_tell.shared.model.fast.cpu.scalars import (
    HALF,
    ONE,
    ZERO,
    exp,
    narrowed,
    widened,
)

_FOUR = np.float32(4)


@elementwise_kernel
def exp_of_double(x: Array, out: Array) -> None:
    images, rows, size = x.shape
    for i in numba.prange(images):
        for row in range(rows):
            for a in range(size):
                out[i, row, a] = narrowed(exp(widened(x[i, row, a]) / HALF), out)


@kernel
def scores(exp_keys: Array, exp_queries: Array, live: Array, v: Array, out: Array) -> None:
    images, locations, size = exp_keys.shape
    for i in numba.prange(images):
        out[i] = 0
        for place in range(locations):
            key = exp_keys[i, place]
            for c in range(live.shape[1]):
                if live[i, c]:
                    query, total = exp_queries[i, c], ZERO
                    for a in range(size):
                        total += v[a] * (HALF - ONE / (ONE + widened(key[a]) * query[a]))
                    out[i, c, place] = total + total


@elementwise_kernel
def scores_backward(
    exp_keys: Array,
    exp_queries: Array,
    live: Array,
    upstream: Array,
    v: Array,
    to_queries: Array,
    to_keys: Array,
    to_v: Array,
) -> None:
    """Writes `to_queries`, and adds to `to_keys` and to each image's row of `to_v`."""
    images, locations, size = exp_keys.shape
    for i in numba.prange(images):
        slopes, half_tanhs = np.zeros((live.shape[1], size), np.float32), np.zeros(size, np.float32)
        for place in range(locations):
            key, to_key = exp_keys[i, place], to_keys[i, place]
            for c in range(live.shape[1]):
                if live[i, c]:
                    g, query, to_query = upstream[i, c, place], exp_queries[i, c], slopes[c]
                    for a in range(size):
                        r = ONE / (ONE + widened(key[a]) * query[a])
                        slope = _FOUR * g * v[a] * (r - r * r)
                        to_key[a] += slope
                        to_query[a] += slope
                        half_tanhs[a] += g * (HALF - r)
        for a in range(size):
            to_v[i, a] += half_tanhs[a] / HALF
        for c in range(live.shape[1]):
            for a in range(size):
                to_queries[i, c, a] = narrowed(slopes[c, a], to_queries)
