"""From a Python function of arrays to a compiled one of tensors."""

import threading
from collections.abc import Callable
from typing import Any

import numba
import torch
from numba.core import event
from numpy.typing import NDArray
from torch import Tensor

from show_attend_tell.shared.messages import note

Array = NDArray[Any]

_LAUNCHING = threading.Lock()  # without OpenMP or TBB, two launches at once abort the process


class _Announcer(event.Listener):  # type: ignore[misc]
    """numba tells it when it compiles, but not when it finds a kernel in its cache."""

    said = False

    def on_start(self, compiling: Any) -> None:
        if not self.said and compiling.data["dispatcher"].__module__.startswith(__package__):
            self.said = True
            note("Compiling the CPU's kernels. That takes some 20 seconds, and only this once.")

    def on_end(self, _compiling: Any) -> None:
        pass


_ANNOUNCER = _Announcer()
event.register("numba:compile", _ANNOUNCER)


def kernel(function: Callable[..., None], reorder: bool = True) -> Callable[..., None]:
    """Compile a function of arrays into one of contiguous tensors, on torch's threads."""
    # Sums may be reordered, but infinities must work: the product of exponentials may overflow.
    liberties = {"reassoc", "contract", "nsz"} if reorder else {"contract"}
    options = {"parallel": True, "fastmath": liberties, "error_model": "numpy"}
    try:
        compiled = numba.njit(function, cache=True, nogil=True, **options)
    except RuntimeError:  # neither the package's folder nor the home folder can hold a cache
        compiled = numba.njit(function, nogil=True, **options)

    def launch(*arguments: Tensor | float) -> None:
        threads = torch.get_num_threads()
        numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
        with _LAUNCHING:
            compiled(*map(_for_numba, arguments))
        if torch.get_num_threads() != threads:  # numba's start-up resets the OpenMP that they share
            torch.set_num_threads(threads)

    return launch


def elementwise_kernel(function: Callable[..., None]) -> Callable[..., None]:
    """If its products may be reordered, it rounds differently when new and when read from cache."""
    return kernel(function, reorder=False)


def _for_numba(x: Tensor | float) -> Array | float:
    if not isinstance(x, Tensor):
        return x
    return (x.view(torch.uint16) if x.dtype == torch.bfloat16 else x).numpy()
