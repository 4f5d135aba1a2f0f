"""The context, alpha @ grids, for the captions that are `live`."""

import numba
import numpy as np

from show_attend_tell.shared.model.fast.cpu.launch import Array, kernel
from show_attend_tell.shared.model.fast.cpu.scalars import ZERO, widened


@kernel
def context(grids: Array, alpha: Array, live: Array, out: Array) -> None:
    """Four locations at a time stay in the cache for all the captions.

    An ended caption gets the first location: zeros would be NaN in a decoder that normalises them.
    """
    images, locations, channels = grids.shape
    whole = locations - locations % 4
    for i in numba.prange(images):
        for c in range(live.shape[1]):
            for k in range(channels):
                out[i, c, k] = ZERO if live[i, c] else widened(grids[i, 0, k])
        for p in range(0, whole, 4):
            a0, a1, a2, a3 = grids[i, p], grids[i, p + 1], grids[i, p + 2], grids[i, p + 3]
            for c in range(live.shape[1]):
                if live[i, c]:
                    w, z = alpha[i, c], out[i, c]
                    w0, w1, w2, w3 = w[p], w[p + 1], w[p + 2], w[p + 3]
                    for k in range(channels):
                        x0, x1, x2, x3 = (
                            widened(a0[k]),
                            widened(a1[k]),
                            widened(a2[k]),
                            widened(a3[k]),
                        )
                        z[k] += w0 * x0 + w1 * x1 + w2 * x2 + w3 * x3
        for p in range(whole, locations):
            for c in range(live.shape[1]):
                if live[i, c]:
                    for k in range(channels):
                        out[i, c, k] += alpha[i, c, p] * widened(grids[i, p, k])


@kernel
def to_alpha(grids: Array, upstream: Array, live: Array, out: Array) -> None:
    """upstream @ grids.T. A last, short group of locations repeats its last one."""
    images, locations, channels = grids.shape
    last = locations - 1
    for i in numba.prange(images):
        out[i] = 0
        for p0 in range(0, locations, 4):
            p1, p2, p3 = min(p0 + 1, last), min(p0 + 2, last), min(p0 + 3, last)
            a0, a1, a2, a3 = grids[i, p0], grids[i, p1], grids[i, p2], grids[i, p3]
            for c in range(live.shape[1]):
                if live[i, c]:
                    g, own = upstream[i, c], out[i, c]
                    s0 = s1 = s2 = s3 = np.float32(0)
                    for k in range(channels):
                        s0 += g[k] * widened(a0[k])
                        s1 += g[k] * widened(a1[k])
                        s2 += g[k] * widened(a2[k])
                        s3 += g[k] * widened(a3[k])
                    own[p0], own[p1], own[p2], own[p3] = s0, s1, s2, s3
