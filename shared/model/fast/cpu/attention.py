"""CPU kernels for additive attention's scores and context.

    tanh(k + q) = 1 - 2r,  where r = 1 / (1 + exp(2k) exp(2q)),  and its derivative is 4r(1 - r)

With both exponentials computed in advance, each term is a multiply-add and a division. Keys are
(images, locations, size), queries (images, captions, size), and `active` is (images, captions).
"""

import numba
import numpy as np

from show_attend_tell.shared.model.fast.cpu.launch import Array, elementwise_kernel, kernel
from show_attend_tell.shared.model.fast.cpu.scalars import HALF, ONE, ZERO, exp, narrowed, widened

_FOUR = np.float32(4)


@elementwise_kernel
def exp_of_double(x: Array, out: Array) -> None:
    images, rows, size = x.shape
    for i in numba.prange(images):
        for row in range(rows):
            for a in range(size):
                out[i, row, a] = narrowed(exp(widened(x[i, row, a]) / HALF), out)


@kernel
def scores(exp_keys: Array, exp_queries: Array, active: Array, v: Array, out: Array) -> None:
    images, locations, size = exp_keys.shape
    for i in numba.prange(images):
        out[i] = 0
        for location in range(locations):
            key = exp_keys[i, location]
            for c in range(active.shape[1]):
                if active[i, c]:
                    query, total = exp_queries[i, c], ZERO
                    for a in range(size):
                        total += v[a] * (HALF - ONE / (ONE + widened(key[a]) * query[a]))
                    out[i, c, location] = total + total


@elementwise_kernel
def scores_backward(
    exp_keys: Array,
    exp_queries: Array,
    active: Array,
    upstream: Array,
    v: Array,
    to_queries: Array,
    to_keys: Array,
    to_v: Array,
) -> None:
    """Compute the backward pass of the attention scores.

    The queries' gradient is written to `to_queries`. The keys' gradient is added to `to_keys`, and
    each image's gradient of the score vector v is added to `to_v`.
    """
    images, locations, size = exp_keys.shape
    for i in numba.prange(images):
        slopes, half_tanhs = (
            np.zeros((active.shape[1], size), np.float32),
            np.zeros(size, np.float32),
        )
        for location in range(locations):
            key, to_key = exp_keys[i, location], to_keys[i, location]
            for c in range(active.shape[1]):
                if active[i, c]:
                    g, query, to_query = upstream[i, c, location], exp_queries[i, c], slopes[c]
                    for a in range(size):
                        r = ONE / (ONE + widened(key[a]) * query[a])
                        slope = _FOUR * g * v[a] * (r - r * r)
                        to_key[a] += slope
                        to_query[a] += slope
                        half_tanhs[a] += g * (HALF - r)
        for a in range(size):
            to_v[i, a] += half_tanhs[a] / HALF
        for c in range(active.shape[1]):
            for a in range(size):
                to_queries[i, c, a] = narrowed(slopes[c, a], to_queries)


@kernel
def context(grids: Array, alpha: Array, active: Array, out: Array) -> None:
    """Compute the attention context, alpha @ grids.

    Four locations are processed at a time, so that their features stay in the CPU's cache for all
    captions. A caption that has ended gets the first location's features instead of zeros, because
    a decoder that normalises a zero vector would produce NaN.
    """
    images, locations, channels = grids.shape
    whole = locations - locations % 4
    for i in numba.prange(images):
        for c in range(active.shape[1]):
            for k in range(channels):
                out[i, c, k] = ZERO if active[i, c] else widened(grids[i, 0, k])
        for p in range(0, whole, 4):
            a0, a1, a2, a3 = grids[i, p], grids[i, p + 1], grids[i, p + 2], grids[i, p + 3]
            for c in range(active.shape[1]):
                if active[i, c]:
                    w, z = alpha[i, c], out[i, c]
                    w0, w1, w2, w3 = w[p], w[p + 1], w[p + 2], w[p + 3]
                    for k in range(channels):
                        x0, x1 = widened(a0[k]), widened(a1[k])
                        x2, x3 = widened(a2[k]), widened(a3[k])
                        z[k] += w0 * x0 + w1 * x1 + w2 * x2 + w3 * x3
        for p in range(whole, locations):
            for c in range(active.shape[1]):
                if active[i, c]:
                    for k in range(channels):
                        out[i, c, k] += alpha[i, c, p] * widened(grids[i, p, k])


@kernel
def to_alpha(grids: Array, upstream: Array, active: Array, out: Array) -> None:
    """Compute the gradient of the attention weights, upstream @ grids.T.

    Four locations are processed at a time. If fewer remain, the last location is repeated.
    """
    images, locations, channels = grids.shape
    last = locations - 1
    for i in numba.prange(images):
        out[i] = 0
        for p0 in range(0, locations, 4):
            p1, p2, p3 = min(p0 + 1, last), min(p0 + 2, last), min(p0 + 3, last)
            a0, a1, a2, a3 = grids[i, p0], grids[i, p1], grids[i, p2], grids[i, p3]
            for c in range(active.shape[1]):
                if active[i, c]:
                    g, row = upstream[i, c], out[i, c]
                    s0 = s1 = s2 = s3 = np.float32(0)
                    for k in range(channels):
                        s0 += g[k] * widened(a0[k])
                        s1 += g[k] * widened(a1[k])
                        s2 += g[k] * widened(a2[k])
                        s3 += g[k] * widened(a3[k])
                    row[p0], row[p1], row[p2], row[p3] = s0, s1, s2, s3
