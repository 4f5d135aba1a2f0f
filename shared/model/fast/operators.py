"""The LSTM and GRU cells, the loss and dropout, each in plain torch and as fused kernels."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable

from show_attend_tell.shared.model.fast.kernels import cpu_kernels, kernel_kind, kernels_for


def plain_lstm(gates: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
    i, f, o, g = _widened(gates).chunk(4, -1)
    c = f.sigmoid() * _widened(c) + i.sigmoid() * g.tanh()
    return o.sigmoid() * c.tanh(), c


def lstm(gates: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
    c = _widened(c)
    supported = gates.shape == (*c.shape[:-1], 4 * c.shape[-1]) and c.dtype == torch.float32
    if not (supported and (kernels := kernels_for(_Lstm.apply, plain_lstm, gates, c))):
        return plain_lstm(gates, c)
    h, c = _Lstm.apply(kernels, gates, c)
    return h, c


class _Lstm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, kernels: Any, gates: Tensor, c: Tensor) -> tuple[Tensor, Tensor]:
        h, next_c = c.new_empty(c.shape, dtype=kernels.result_dtype(gates)), c.new_empty(c.shape)
        kernels.cell(*_as_rows(gates, c, h, next_c))
        ctx.kernels = kernels
        ctx.save_for_backward(gates, c)
        return h, next_c

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, to_h: Tensor, to_next_c: Tensor) -> tuple[None, Tensor, Tensor]:
        gates, c = ctx.saved_tensors
        to_gates, to_c = gates.new_empty(gates.shape), c.new_empty(c.shape)
        ctx.kernels.cell_backward(*_as_rows(gates, c, to_h, to_next_c, to_gates, to_c))
        return None, to_gates, to_c


def plain_gru(from_input: Tensor, from_h: Tensor, h: Tensor) -> Tensor:
    x_r, x_z, x_n = _widened(from_input).chunk(3, -1)
    h_r, h_z, h_n = _widened(from_h).chunk(3, -1)
    reset, update = (x_r + h_r).sigmoid(), (x_z + h_z).sigmoid()
    return (x_n + reset * h_n).tanh().lerp(_widened(h), update)


def gru(from_input: Tensor, from_h: Tensor, h: Tensor) -> Tensor:
    """Return the GRU's next h. Only the GPU has a fused kernel for it."""
    inputs = from_input, from_h, _widened(h)
    supported = from_input.shape == from_h.shape == (*h.shape[:-1], 3 * h.shape[-1])
    on_gpu = kernel_kind(h.device) == "gpu"
    if not (supported and on_gpu and (kernels := kernels_for(_Gru.apply, plain_gru, *inputs))):
        return plain_gru(*inputs)
    next_h: Tensor = _Gru.apply(kernels, *inputs)
    return next_h


class _Gru(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, kernels: Any, from_input: Tensor, from_h: Tensor, h: Tensor) -> Tensor:
        next_h = h.new_empty(h.shape)
        kernels.gru(*_as_rows(from_input, from_h, h, next_h))
        ctx.kernels = kernels
        ctx.save_for_backward(from_input, from_h, h)
        return next_h

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, to_next_h: Tensor) -> tuple[Tensor | None, ...]:
        inputs = ctx.saved_tensors
        gradients = [x.new_empty(x.shape) for x in inputs]
        ctx.kernels.gru_backward(*_as_rows(*inputs, to_next_h, *gradients))
        return None, *gradients


def plain_target_and_mean(logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    log_p = logits.log_softmax(1, dtype=torch.promote_types(logits.dtype, torch.float32))
    return log_p.gather(1, targets[:, None]).squeeze(1), log_p.mean(1)


def target_and_mean(logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    """Return each row's log-softmax at its target, and the mean of its log-softmax."""
    kernels = kernels_for(_TargetAndMean.apply, plain_target_and_mean, logits, targets)
    if kernels is None:
        return plain_target_and_mean(logits, targets)
    at_target, mean = _TargetAndMean.apply(kernels, logits.contiguous(), targets.contiguous())
    return at_target, mean


class _TargetAndMean(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, kernels: Any, logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        log_z, at_target, mean = (torch.empty_like(targets, dtype=torch.float32) for _ in range(3))
        kernels.log_p(logits, targets, log_z, at_target, mean)
        ctx.kernels = kernels
        ctx.save_for_backward(logits, log_z, targets)
        return at_target, mean

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, to_target: Tensor, to_mean: Tensor) -> tuple[None, Tensor, None]:
        logits, log_z, targets = ctx.saved_tensors
        to_target, to_mean = to_target.contiguous(), to_mean.contiguous()
        gradient = torch.empty_like(logits)
        ctx.kernels.to_logits(logits, log_z, targets, to_target, to_mean, gradient)
        return None, gradient, None


def dropout(x: Tensor, rate: float) -> Tensor:
    """Apply dropout. The CPU kernel draws only one random seed per row, since drawing is slow."""
    if not (x.ndim and 0 < rate < 1 and (kernels := cpu_kernels(x))):
        return F.dropout(x, rate)
    seeds = torch.randint(2**32, (x.shape[:-1].numel(),))
    dropped: Tensor = _Dropout.apply(kernels, x, seeds, rate)
    return dropped


class _Dropout(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, kernels: Any, x: Tensor, seeds: Tensor, rate: float) -> Tensor:
        ctx.kernels, ctx.seeds, ctx.rate = kernels, seeds, rate
        rows, dropped = _as_rows(x)[0], x.new_empty(x.shape)
        kernels.drop(rows, seeds, rate, dropped.view_as(rows))
        return dropped

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[None, Tensor, None, None]:
        return None, _Dropout.apply(ctx.kernels, upstream, ctx.seeds, ctx.rate), None, None


def _widened(x: Tensor) -> Tensor:
    """Convert to at least float32. A 16-bit state would accumulate rounding errors over steps."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _as_rows(*tensors: Tensor) -> list[Tensor]:
    return [x.contiguous().view(-1, x.shape[-1]) for x in tensors]
