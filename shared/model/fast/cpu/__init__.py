"""CPU kernels. numba compiles them once, and needs no C++ compiler.

Its cache notices a change in a kernel's own file only: after editing `scalars.py`, delete
`__pycache__`.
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
    """OpenMP's threads do not survive a fork, as into a DataLoader's worker: numba would abort."""
    return os.getpid() != _PROCESS


def result_dtype(_x: Tensor) -> torch.dtype:
    """Of the context and the LSTM's h."""
    return torch.float32
