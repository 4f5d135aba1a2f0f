"""A softmax over the vocabulary, a row at a time."""

import numba
import numpy as np

from show_attend_tell.shared.model.fast.cpu.launch import Array, elementwise_kernel, kernel
from show_attend_tell.shared.model.fast.cpu.scalars import ZERO, exp, narrowed, widened


@kernel
def softmax_sums(logits: Array, largest: Array, sums_of_exp: Array, sums: Array) -> None:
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
