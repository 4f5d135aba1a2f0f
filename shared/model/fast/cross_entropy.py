"""The two numbers that a loss takes from each word's log-softmax. A CPU never stores it."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable


def target_and_mean(logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """For each row of `logits.log_softmax(1)`: its value at the target, and its mean."""
    if logits.is_cpu and logits.dtype in (torch.float32, torch.bfloat16):
        at_target, mean = _TargetAndMean.apply(logits.contiguous(), targets.contiguous())
        return at_target, mean
    log_p = logits.log_softmax(1, dtype=torch.promote_types(logits.dtype, torch.float32))
    return _at(log_p, targets), log_p.mean(1)


class _TargetAndMean(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        from show_attend_tell.shared.model.fast import cpu as kernels

        largest, (sums_of_exp, sums) = logits.amax(1).float(), torch.empty(2, len(logits))
        kernels.softmax_sums(logits, largest, sums_of_exp, sums)
        log_sums = sums_of_exp.log_()
        ctx.save_for_backward(logits, largest + log_sums, targets)
        return _at(logits, targets) - largest - log_sums, sums / logits.shape[1] - log_sums

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, to_target: Tensor, to_mean: Tensor) -> tuple[Tensor, None]:
        from show_attend_tell.shared.model.fast import cpu as kernels

        logits, log_z, targets = ctx.saved_tensors
        upstream, gradient = (
            (to_target.contiguous(), to_mean.contiguous()),
            torch.empty_like(logits),
        )
        kernels.to_logits(logits, log_z, targets, *upstream, gradient)
        return gradient, None


def _at(rows: Tensor, targets: Tensor) -> Tensor:
    return rows.gather(1, targets.unsqueeze(1)).squeeze(1)
