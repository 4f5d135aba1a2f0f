"""CPU kernels. numba compiles them once, and needs no C++ compiler.

numba recompiles a kernel only when that kernel's file changes. So after editing `scalars.py`,
delete `__pycache__`.
"""

# ruff: noqa: F401

import os

import torch
from torch import Tensor

from show_attend_tell.shared.model.fast.cpu.attention import (
    context,
    exp_of_double,
    scores,
    scores_backward,
    to_alpha,
)
from show_attend_tell.shared.model.fast.cpu.lstm import cell, cell_backward
from show_attend_tell.shared.model.fast.cpu.rowwise import drop, log_p, to_logits, transpose

_PROCESS = os.getpid()


def forked() -> bool:
    """Return whether this is a forked process, such as a DataLoader worker, where numba aborts."""
    return os.getpid() != _PROCESS


def result_dtype(_x: Tensor) -> torch.dtype:
    """Return the dtype in which these kernels write the context and the LSTM's h."""
    return torch.float32
