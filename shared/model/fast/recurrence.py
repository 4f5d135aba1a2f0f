"""State that the fast layers share during one pass over the steps of a batch.

It also defers the gradient of a tensor that every step uses, such as a recurrent weight. `bind`
passes such tensors through one autograd node. Each step's backward returns the gradient of its own
input at once, and leaves what the shared gradient needs with the operator. Autograd reaches the
binding node after all the steps, and the operator then computes the shared gradient in one go.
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
Rows = Tensor | None  # the captions that have not ended, as indices or as a mask
# Runs one decoding step, given its input and which captions of the batch have not ended.
StepOperator = Callable[[Tensor, Rows], Tensor]

_CURRENT: ContextVar["Recurrence | None"] = ContextVar("recurrence", default=None)
current_recurrence = _CURRENT.get


class Recurrence:
    """State that the layers share while one batch is decoded step by step.

    Each layer builds its fast operator at the first step, and reuses it at the later steps.
    """

    def __init__(self, images: int, captions: int) -> None:
        self._shape = (images, captions)
        self._live: Live = None
        self._active: Tensor | None = None
        self._made: dict[tuple[int, ...], tuple[Any, object]] = {}

    @contextmanager
    def step(self, live: Live = None, active: Tensor | None = None) -> Iterator[None]:
        """Mark one decoding step, during which the layers may skip the captions that have ended.

        `active` is True for the unfinished captions. `live` holds their flat indices, and may
        include a few ended captions too.
        """
        self._live, self._active, token = live, active, _CURRENT.set(self)
        try:
            yield
        finally:
            _CURRENT.reset(token)

    def live_rows(self, x: Tensor) -> Live:
        """Return the indices of the rows of `x` to compute, or None for all rows.

        Rows are skipped only if `x` has the shape (images, captions, size).
        """
        return self._live if x.shape[:-1] == self._shape else None

    def active_mask(self, x: Tensor) -> Tensor:
        """Return a mask of the rows of `x` whose captions have not ended."""
        if self._active is not None and x.shape[:-1] == self._shape:
            return self._active.contiguous()
        return x.new_ones(x.shape[:-1], dtype=torch.bool)

    def once(self, make: Callable[[], T], *owners: object) -> T:
        """Return `make()`, cached under the identity of the objects in `owners`."""
        key = (torch.is_grad_enabled(), *map(id, owners))
        if key not in self._made:
            # Keep a reference to the objects in the key, so that Python cannot reuse their ids.
            self._made[key] = make(), owners
        made: T = self._made[key][0]
        return made


class Operator(Protocol):
    """A computation that runs at every decoding step, with a hand-written backward pass.

    It must store only detached tensors. Otherwise the autograd graph is never freed.
    """

    def forward(self, x: Tensor, rows: Rows, /) -> tuple[Tensor, tuple[Tensor, ...]]:
        """Return the result, and the tensors to save for `backward`."""

    def backward(self, saved: tuple[Tensor, ...], rows: Rows, gradient: Tensor, /) -> Tensor: ...

    def shared_gradients(self) -> tuple[Tensor, ...]:
        """Return the gradients of the tensors that all steps use, and clear the stored steps."""


def bind(operator: Operator, *shared: Tensor) -> StepOperator:
    """Return a function that applies the operator at one decoding step, with autograd support.

    `shared` are the tensors that every step uses, such as weights. Their gradients are computed
    once, after the backward passes of all the steps.
    """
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
        result, saved = operator.forward(x.detach(), rows)
        ctx.save_for_backward(*saved)
        return result

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, ctx.operator.backward(ctx.saved_tensors, ctx.rows, gradient), None
