"""The LSTM's update as one kernel each way, instead of some thirty small operations."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable


def fuses(gates: Tensor, c: Tensor) -> bool:
    fitting = gates.shape == (*c.shape[:-1], 4 * c.shape[-1])
    known = gates.dtype in (torch.float32, torch.bfloat16) and c.dtype == torch.float32
    return fitting and known and gates.is_cpu


def lstm_cell(gates: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
    h, c = _Cell.apply(gates, c)
    return h, c


class _Cell(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, gates: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
        from show_attend_tell.shared.model.fast import cpu as kernels

        h, next_c = torch.empty(c.shape), torch.empty(c.shape)
        kernels.cell(*_as_rows(gates, c, h, next_c))
        ctx.save_for_backward(gates, c)
        return h, next_c

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, to_h: Tensor, to_next_c: Tensor) -> tuple[Tensor, Tensor]:
        from show_attend_tell.shared.model.fast import cpu as kernels

        gates, c = ctx.saved_tensors
        to_gates, to_c = gates.new_empty(gates.shape), torch.empty(c.shape)
        kernels.cell_backward(*_as_rows(gates, c, to_h, to_next_c, to_gates, to_c))
        return to_gates, to_c


def _as_rows(*tensors: Tensor) -> list[Tensor]:
    return [x.contiguous().view(-1, x.shape[-1]) for x in tensors]
