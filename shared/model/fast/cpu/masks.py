"""Dropout's mask, as a function of a seed and the place, so that it is never stored."""

import numba
import numpy as np

from show_attend_tell.shared.model.fast.cpu.launch import Array, elementwise_kernel
from show_attend_tell.shared.model.fast.cpu.scalars import ZERO, narrowed, widened


@elementwise_kernel
def drop(x: Array, seeds: Array, rate: float, out: Array) -> None:
    """Each row has a seed. The bits are mixed as at the end of MurmurHash3."""
    rows, size = x.shape
    threshold, scale = np.uint32(rate * 2**32), np.float32(1 / (1 - rate))
    for r in numba.prange(rows):
        for k in range(size):
            bits = np.uint32(seeds[r] + k * 0x9E3779B9)
            bits = np.uint32((bits ^ bits >> 16) * 0x85EBCA6B)
            bits = np.uint32((bits ^ bits >> 13) * 0xC2B2AE35)
            out[r, k] = narrowed(widened(x[r, k]) * (scale if bits >= threshold else ZERO), out)
