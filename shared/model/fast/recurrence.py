"""What the layers share during one pass over a batch's steps, so that no module holds state.

That includes a tape, which puts off the gradient of a tensor that every step uses. `bind` passes
the shared tensors through one autograd node. Each step's backward returns the gradient of its own
input at once, and leaves what it saw with the operator. Autograd reaches the binding node after
every step that used it, and there the shared gradients are handed over.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Protocol, TypeVar

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from show_attend_tell.shared.model.fast.rows import Live

T = TypeVar("T")
Rows = Tensor | None  # those that count, as indices or as a mask, as the operator prefers
StepOperator = Callable[[Tensor, Rows], Tensor]  # from one step's input and rows to its result

_CURRENT: ContextVar["Recurrence | None"] = ContextVar("recurrence", default=None)
current_recurrence = _CURRENT.get


class Recurrence:
    """A layer's first call binds its weights to an operator, which its later calls reuse."""

    def __init__(self, images: int, captions: int) -> None:
        self._shape = (images, captions)
        self._live: Live = None
        self._active: Tensor | None = None
        self._made: dict[tuple[int, ...], tuple[Any, object]] = {}

    @contextmanager
    def step(self, live: Live = None, active: Tensor | None = None) -> Iterator[None]:
        """`active` marks the captions that have not ended. `live` may list a few more."""
        self._live, self._active, token = live, active, _CURRENT.set(self)
        try:
            yield
        finally:
            _CURRENT.reset(token)

    def live_rows(self, x: Tensor) -> Live:
        """The rows of `x` that count. If it is not (images, captions, size), all do."""
        return self._live if x.shape[:-1] == self._shape else None

    def active_mask(self, x: Tensor) -> Tensor:
        """The same as a mask."""
        if self._active is not None and x.shape[:-1] == self._shape:
            return self._active.contiguous()
        return x.new_ones(x.shape[:-1], dtype=torch.bool)

    def once(self, make: Callable[[], T], *owners: object) -> T:
        """What `make` gave when these owners first asked."""
        key = (torch.is_grad_enabled(), *map(id, owners))
        if key not in self._made:
            self._made[key] = make(), owners  # kept, so that their ids stay theirs
        made: T = self._made[key][0]
        return made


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
