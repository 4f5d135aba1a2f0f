"""Dropout that draws one random number for each row: on a CPU, drawing is the slow part."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor


def dropout(x: Tensor, rate: float) -> Tensor:
    known = x.is_cpu and x.dtype in (torch.float32, torch.bfloat16) and x.ndim and x.numel()
    if not (known and 0 < rate < 1):
        return F.dropout(x, rate)
    dropped: Tensor = _Dropout.apply(x, torch.randint(2**32, (x.shape[:-1].numel(),)), rate)
    return dropped


class _Dropout(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, seeds: Tensor, rate: float) -> Tensor:
        from show_attend_tell.shared.model.fast import cpu as kernels

        ctx.seeds, ctx.rate, dropped = seeds, rate, x.new_empty(x.shape)
        kernels.drop(x.contiguous().view(len(seeds), -1), seeds, rate, dropped.view(len(seeds), -1))
        return dropped

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        return _Dropout.apply(upstream, ctx.seeds, ctx.rate), None, None
