"""Which kernels serve a tensor: the CPU's, or plain torch."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import ModuleType

import torch
from torch import Tensor

_PLAIN: ContextVar[bool] = ContextVar("plain", default=False)


@contextmanager
def plain_kernels() -> Iterator[None]:
    """Use plain torch on this thread. For a photo or two, that is over before a kernel loads."""
    token = _PLAIN.set(True)
    try:
        yield
    finally:
        _PLAIN.reset(token)


def kernels_for(x: Tensor) -> ModuleType | None:
    """The package of kernels for this tensor's device and type, or None for plain torch."""
    if _PLAIN.get() or not (x.is_cpu and x.numel() and x.dtype in (torch.float32, torch.bfloat16)):
        return None
    from show_attend_tell.shared.model.fast import cpu  # numba is slow to import

    return cpu
