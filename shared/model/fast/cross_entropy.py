"""The two numbers that a loss takes from each word's log-softmax, without ever storing it."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

_BLOCK = 2**17  # values that a CPU takes at once, so that they stay in its cache


def target_and_mean(logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """For each row of `logits.log_softmax(1)`: its value at the target, and its mean."""
    at_target, mean = _TargetAndMean.apply(logits, targets.unsqueeze(1))
    return at_target.squeeze(1), mean.squeeze(1)


class _TargetAndMean(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        ctx.save_for_backward(logits, targets)
        at_target, mean = [], []
        for block, target in _blocks(logits, targets):
            log_p = block.log_softmax(1, dtype=torch.promote_types(block.dtype, torch.float32))
            at_target.append(log_p.gather(1, target))
            mean.append(log_p.mean(1, keepdim=True))
        return torch.cat(at_target), torch.cat(mean)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, at_target: Tensor, mean: Tensor) -> tuple[Tensor, None]:
        logits, targets = ctx.saved_tensors
        gradient = torch.empty_like(logits)
        factors = -(at_target + mean), mean / logits.shape[1], at_target
        for block, target, out, scale, shift, own in _blocks(logits, targets, gradient, *factors):
            p = block.softmax(1, dtype=scale.dtype)
            out.copy_(p.mul_(scale).add_(shift).scatter_add_(1, target, own))
        return gradient, None


def _blocks(logits: Tensor, *others: Tensor) -> Iterator[tuple[Tensor, ...]]:
    rows = max(2, _BLOCK // logits.shape[1]) if logits.is_cpu else len(logits)
    return zip(*(x.split(rows) for x in (logits, *others)), strict=True)
