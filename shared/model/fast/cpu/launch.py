"""Compiles functions of numpy arrays with numba, and calls them on tensors."""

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

# Runs one kernel at a time. Without the OpenMP or TBB threading library, numba aborts if two
# threads launch kernels at once.
_LAUNCHING = threading.Lock()


class _Announcer(event.Listener):  # type: ignore[misc]
    """Tells the user when numba starts compiling. Loading a cached kernel does not trigger it."""

    announced = False

    def on_start(self, compiling: Any) -> None:
        if not self.announced and compiling.data["dispatcher"].__module__.startswith(__package__):
            self.announced = True
            note("Compiling the CPU's kernels. This takes about 20 seconds, and happens only once.")

    def on_end(self, _compiling: Any) -> None:
        pass


_ANNOUNCER = _Announcer()
event.register("numba:compile", _ANNOUNCER)


def kernel(function: Callable[..., None], reorder: bool = True) -> Callable[..., None]:
    """Compile a function of NumPy arrays with numba, and return a wrapper that takes tensors.

    The tensors must be contiguous. The kernel uses as many threads as torch does.
    """
    # Let numba reorder sums, but keep infinities, since a product of exponentials may overflow.
    fast_math = {"reassoc", "contract", "nsz"} if reorder else {"contract"}
    options = {"parallel": True, "fastmath": fast_math, "error_model": "numpy"}
    try:
        compiled = numba.njit(function, cache=True, nogil=True, **options)
    except RuntimeError:  # numba found no writable folder for its cache
        compiled = numba.njit(function, nogil=True, **options)

    def launch(*arguments: Tensor | float) -> None:
        threads = torch.get_num_threads()
        numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
        with _LAUNCHING:
            compiled(*map(_for_numba, arguments))
        if torch.get_num_threads() != threads:  # numba's start-up resets OpenMP's thread count
            torch.set_num_threads(threads)

    return launch


def elementwise_kernel(function: Callable[..., None]) -> Callable[..., None]:
    """Compile a kernel without letting numba reorder floating-point operations.

    A newly compiled kernel then rounds exactly like one that is loaded from numba's cache.
    """
    return kernel(function, reorder=False)


def _for_numba(x: Tensor | float) -> Array | float:
    if not isinstance(x, Tensor):
        return x
    return (x.view(torch.uint16) if x.dtype == torch.bfloat16 else x).numpy()
