"""Triton kernels for the loss. Each program handles one row of logits, and stores no softmax."""

import triton.language as tl
from torch import Tensor

from show_attend_tell.shared.model.fast.gpu.launch import Value, kernel, launch, read

STRIDE = tl.constexpr(1024)


def log_p(logits: Tensor, targets: Tensor, log_z: Tensor, at_target: Tensor, mean: Tensor) -> None:
    """For each row of logits, write the log-sum-exp, the target's log p and the mean log p."""
    launch(_log_p, (len(logits),), logits, targets, log_z, at_target, mean, logits.shape[1])


def to_logits(
    logits: Tensor, log_z: Tensor, targets: Tensor, to_target: Tensor, to_mean: Tensor, out: Tensor
) -> None:
    rows, words = logits.shape
    launch(_to_logits, (rows,), logits, log_z, targets, to_target, to_mean, out, words)


@kernel
def _log_p(
    logits: Value, targets: Value, log_z: Value, at_target: Value, mean: Value, WORDS: tl.constexpr
) -> None:
    row = tl.program_id(0).to(tl.int64)
    logits += row * WORDS
    highest = tl.full((STRIDE,), float("-inf"), tl.float32)
    for start in range(0, WORDS, STRIDE):
        words = start + tl.arange(0, STRIDE)
        x = tl.load(logits + words, words < WORDS, other=float("-inf")).to(tl.float32)
        highest = tl.maximum(highest, x)
    largest = tl.max(highest, 0)
    exps, sums = tl.full((STRIDE,), 0, tl.float32), tl.full((STRIDE,), 0, tl.float32)
    for start in range(0, WORDS, STRIDE):  # read the logits again; they are now in the GPU's cache
        words = start + tl.arange(0, STRIDE)
        x = tl.load(logits + words, words < WORDS, other=float("-inf")).to(tl.float32) - largest
        exps += tl.exp(x)
        sums += tl.where(words < WORDS, x, 0)
    log_sum = tl.log(tl.sum(exps, 0))
    target = tl.load(logits + tl.load(targets + row)).to(tl.float32)
    tl.store(log_z + row, largest + log_sum)
    tl.store(at_target + row, target - largest - log_sum)
    tl.store(mean + row, tl.sum(sums, 0) / WORDS - log_sum)


@kernel
def _to_logits(
    logits: Value, log_z: Value, targets: Value, to_target: Value, to_mean: Value, out: Value,
    WORDS: tl.constexpr,
) -> None:  # fmt: skip
    row = tl.program_id(0).to(tl.int64)
    shift, target = tl.load(log_z + row), tl.load(targets + row)
    from_target, from_mean = tl.load(to_target + row), tl.load(to_mean + row)
    for start in range(0, WORDS, STRIDE):
        words = start + tl.arange(0, STRIDE)
        p = tl.exp(read(logits + row * WORDS, words, WORDS) - shift)
        direct = from_mean / WORDS + tl.where(words == target, from_target, 0)
        tl.store(out + row * WORDS + words, direct - (from_target + from_mean) * p, words < WORDS)
