"""CPU kernels. numba compiles them once, and needs no C++ compiler.

It is slow to import, so operators import this package when they first launch a kernel. Its cache
notices a change in a kernel's own file only: after editing `scalars.py`, delete `__pycache__`.
"""

from show_attend_tell.shared.model.fast.cpu.attention import (
    exp_of_double,
    scores,
    scores_backward,
)
from show_attend_tell.shared.model.fast.cpu.lstm import cell, cell_backward
from show_attend_tell.shared.model.fast.cpu.masks import drop
from show_attend_tell.shared.model.fast.cpu.matrices import transpose
from show_attend_tell.shared.model.fast.cpu.softmax import softmax_sums, to_logits
from show_attend_tell.shared.model.fast.cpu.weighted_sum import context, to_alpha

__all__ = [
    "cell",
    "cell_backward",
    "context",
    "drop",
    "exp_of_double",
    "scores",
    "scores_backward",
    "softmax_sums",
    "to_alpha",
    "to_logits",
    "transpose",
]
