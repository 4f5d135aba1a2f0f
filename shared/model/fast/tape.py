"""Putting off the gradient of a tensor that every step of a recurrence shares.

`bind` passes the shared tensors through one autograd node. Each step's backward returns the
gradient of its own input at once, and leaves what it saw with the operator. Autograd reaches the
binding node after every step that used it, and there the shared gradients are handed over.
"""

from collections.abc import Callable
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

Rows = Tensor | None  # those that count, as indices or as a mask, as the operator prefers
# From one step's input and its rows to that step's result.
StepOperator = Callable[[Tensor, Rows], Tensor]


class Operator(Protocol):
    """It must hold only detached tensors: an attached one makes a cycle that is never freed."""

    def forward(self, x: Tensor, rows: Rows, /) -> tuple[Tensor, tuple[Tensor, ...]]:
        """The result, and what to keep for `backward`."""

    def backward(self, kept: tuple[Tensor, ...], rows: Rows, gradient: Tensor, /) -> Tensor: ...

    def shared_gradients(self) -> tuple[Tensor, ...]:
        """The gradients summed over the steps. Also clears the tape."""


def bind(operator: Operator, *shared: Tensor) -> StepOperator:
    if not torch.is_grad_enabled():
        return lambda x, rows: operator.forward(x, rows)[0]
    link = _Binding.apply(operator, *shared)
    return lambda x, rows: _Use.apply(operator, link, x, rows)


class _Binding(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, operator: Operator, *shared: Tensor) -> Tensor:
        ctx.operator = operator
        return shared[0].new_empty(0)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, _: Tensor) -> tuple[Tensor | None, ...]:
        return None, *ctx.operator.shared_gradients()


class _Use(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, operator: Operator, _link: Tensor, x: Tensor, rows: Rows) -> Tensor:
        ctx.operator, ctx.rows = operator, rows
        result, kept = operator.forward(x.detach(), rows)
        ctx.save_for_backward(*kept)
        return result

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, ctx.operator.backward(ctx.saved_tensors, ctx.rows, gradient), None
