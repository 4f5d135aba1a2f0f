"""Kernels that take a matrix a row at a time: the loss, dropout and transposing."""

import numba
import numpy as np
import torch
from torch import Tensor

from show_attend_tell.shared.model.fast.cpu.launch import Array, elementwise_kernel, kernel
from show_attend_tell.shared.model.fast.cpu.scalars import ZERO, exp, narrowed, widened

_TILE = 16  # more rows, a power of two apart, would evict each other from the cache


def log_p(logits: Tensor, targets: Tensor, log_z: Tensor, at_target: Tensor, mean: Tensor) -> None:
    """For each row: the log of its softmax's divisor, log p at its target, and the mean log p."""
    largest, (sums_of_exp, sums) = logits.amax(1).float(), torch.empty(2, len(logits))
    _softmax_sums(logits, largest, sums_of_exp, sums)
    log_sums = sums_of_exp.log_()
    torch.add(largest, log_sums, out=log_z)
    torch.sub(logits.gather(1, targets[:, None])[:, 0] - largest, log_sums, out=at_target)
    torch.sub(sums / logits.shape[1], log_sums, out=mean)


@kernel
def _softmax_sums(logits: Array, largest: Array, sums_of_exp: Array, sums: Array) -> None:
    """For each row, less its largest value: the sum of its exponentials, and its own sum.

    The last may round differently when new and when cached. No gradient depends on its value.
    """
    rows, words = logits.shape
    for r in numba.prange(rows):
        row, shift, sum_of_exp, total = logits[r], largest[r], ZERO, ZERO
        for k in range(words):
            x = widened(row[k]) - shift
            sum_of_exp += exp(x)
            total += x
        sums_of_exp[r], sums[r] = sum_of_exp, total


@elementwise_kernel
def to_logits(
    logits: Array, log_z: Array, targets: Array, to_target: Array, to_mean: Array, out: Array
) -> None:
    """From the gradients of each row's log p at its target, and of its mean log p."""
    rows, words = logits.shape
    for r in numba.prange(rows):
        row, own, shift, target = logits[r], out[r], log_z[r], targets[r]
        to_log_z, to_each = -(to_target[r] + to_mean[r]), to_mean[r] / np.float32(words)
        for k in range(words):
            own[k] = narrowed(to_each + to_log_z * exp(widened(row[k]) - shift), out)
        p = exp(widened(row[target]) - shift)
        # Not through `own`: numba takes a write to a view that ends a parallel loop for dead code.
        out[r, target] = narrowed(to_each + to_log_z * p + to_target[r], out)


@elementwise_kernel
def drop(x: Array, seeds: Array, rate: float, out: Array) -> None:
    """The mask is never stored: a row's seed and the place are mixed as MurmurHash3 ends."""
    rows, size = x.shape
    threshold, scale = np.uint32(rate * 2**32), np.float32(1 / (1 - rate))
    for r in numba.prange(rows):
        for k in range(size):
            bits = np.uint32(seeds[r] + k * 0x9E3779B9)
            bits = np.uint32((bits ^ bits >> 16) * 0x85EBCA6B)
            bits = np.uint32((bits ^ bits >> 13) * 0xC2B2AE35)
            out[r, k] = narrowed(widened(x[r, k]) * (scale if bits >= threshold else ZERO), out)


@kernel
def transpose(matrix: Array, out: Array) -> None:
    """A strip of rows at a time, which stays in the cache. torch does this on one thread."""
    rows, columns = matrix.shape
    for strip in numba.prange(-(-rows // _TILE)):
        part = matrix[strip * _TILE : (strip + 1) * _TILE]
        for column in range(columns):
            own = out[column, strip * _TILE :]
            for row in range(len(part)):
                own[row] = part[row, column]
