"""CPU kernels that process a matrix row by row: the loss, dropout and transposition."""

import numba
import numpy as np
import torch
from torch import Tensor

from show_attend_tell.shared.model.fast.cpu.launch import Array, elementwise_kernel, kernel
from show_attend_tell.shared.model.fast.cpu.scalars import ZERO, exp, narrowed, widened

_TILE = 16  # rows transposed together; more would evict each other from the CPU's cache


def log_p(logits: Tensor, targets: Tensor, log_z: Tensor, at_target: Tensor, mean: Tensor) -> None:
    """For each row of logits, write the log-sum-exp, the target's log p and the mean log p."""
    largest, (sums_of_exp, sums) = logits.amax(1).float(), torch.empty(2, len(logits))
    _softmax_sums(logits, largest, sums_of_exp, sums)
    log_sums = sums_of_exp.log_()
    torch.add(largest, log_sums, out=log_z)
    torch.sub(logits.gather(1, targets[:, None])[:, 0] - largest, log_sums, out=at_target)
    torch.sub(sums / logits.shape[1], log_sums, out=mean)


@kernel
def _softmax_sums(logits: Array, largest: Array, sums_of_exp: Array, sums: Array) -> None:
    """For each row x of logits, write sum(exp(x - max(x))) and sum(x - max(x)).

    The second sum may round differently in a newly compiled kernel and in one loaded from numba's
    cache. That is harmless, because no gradient depends on it.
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
    """Write the logits' gradient, given the gradients of the target's log p and the mean log p."""
    rows, words = logits.shape
    for r in numba.prange(rows):
        row, out_row, shift, target = logits[r], out[r], log_z[r], targets[r]
        to_log_z, to_each = -(to_target[r] + to_mean[r]), to_mean[r] / np.float32(words)
        for k in range(words):
            out_row[k] = narrowed(to_each + to_log_z * exp(widened(row[k]) - shift), out)
        p = exp(widened(row[target]) - shift)
        # Write to `out` directly. numba drops a write to a view at the end of a parallel loop.
        out[r, target] = narrowed(to_each + to_log_z * p + to_target[r], out)


@elementwise_kernel
def drop(x: Array, seeds: Array, rate: float, out: Array) -> None:
    """Apply dropout. The mask is not stored: it is a hash of the row's seed and the column."""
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
    """Transpose a matrix on several threads. torch's transposing copy uses only one."""
    rows, columns = matrix.shape
    for strip in numba.prange(-(-rows // _TILE)):
        part = matrix[strip * _TILE : (strip + 1) * _TILE]
        for column in range(columns):
            out_row = out[column, strip * _TILE :]
            for row in range(len(part)):
                out_row[row] = part[row, column]
