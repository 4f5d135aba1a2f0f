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

from show_attend_tell.shared.model.fast.rows import Live

# From one step's input and its live rows to that step's result.
StepOperator = Callable[[Tensor, Live], Tensor]


class Operator(Protocol):
    """It must hold only detached tensors: an attached one makes a cycle that is never freed."""

    def forward(self, x: Tensor, live: Live) -> tuple[Tensor, tuple[Tensor, ...]]:
        """The result, and what to keep for `backward`."""

    def backward(self, kept: tuple[Tensor, ...], live: Live, gradient: Tensor) -> Tensor: ...

    def shared_gradients(self) -> tuple[Tensor, ...]:
        """The gradients summed over the steps. Also clears the tape."""


def bind(operator: Operator, *shared: Tensor) -> StepOperator:
    if not torch.is_grad_enabled():
        return lambda x, live: operator.forward(x, live)[0]
    link = _Binding.apply(operator, *shared)
    return lambda x, live: _Use.apply(operator, link, x, live)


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
    def forward(ctx: Any, operator: Operator, _link: Tensor, x: Tensor, live: Live) -> Tensor:
        ctx.operator, ctx.live = operator, live
        result, kept = operator.forward(x.detach(), live)
        ctx.save_for_backward(*kept)
        return result

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, ctx.operator.backward(ctx.saved_tensors, ctx.live, gradient), None
