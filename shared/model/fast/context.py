"""The context, alpha @ grids. A CPU library is slow at products with only a few rows each."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from show_attend_tell.shared.model.fast.rows import mask_for


def weighted_sum(alpha: Tensor, grids: Tensor, going: Tensor | None) -> Tensor:
    """(images, captions, locations) weights of (images, locations, channels) grids."""
    fits = alpha.ndim == 3 and alpha.shape[::2] == grids.shape[:-1] and grids.numel()
    fixed = grids.is_cpu and grids.is_contiguous() and not grids.requires_grad
    known = alpha.dtype == torch.float32 and grids.dtype in (torch.float32, torch.bfloat16)
    if not (fits and fixed and known):
        return alpha @ grids
    context: Tensor = _Context.apply(alpha, grids, mask_for(alpha, going))
    return context


class _Context(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, alpha: Tensor, grids: Tensor, mask: Tensor) -> Tensor:
        from show_attend_tell.shared.model.fast import cpu as kernels

        context = torch.empty(*mask.shape, grids.shape[2])
        kernels.context(grids, alpha.contiguous(), mask, context)
        ctx.save_for_backward(grids, mask)
        return context

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        from show_attend_tell.shared.model.fast import cpu as kernels

        grids, mask = ctx.saved_tensors
        to_alpha = torch.empty(*mask.shape, grids.shape[1])
        kernels.to_alpha(grids, upstream.contiguous(), mask, to_alpha)
        return to_alpha, None, None
