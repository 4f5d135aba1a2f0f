"""Triton twins of the CPU's kernels. With TRITON_INTERPRET=1, a CPU runs them too.

All compute in float32, without `tl.dot`, atomics or libdevice, so that they suit old cards, repeat
their results, and run in the interpreter. A model's sizes are compiled in; a batch's are not.
"""

# ruff: noqa: F401

import torch
from torch import Tensor

from show_attend_tell.shared.model.fast.gpu.attention import (
    context,
    gated_backward,
    scores,
    to_alpha,
    to_keys,
    to_query,
)
from show_attend_tell.shared.model.fast.gpu.cells import cell, cell_backward, gru, gru_backward
from show_attend_tell.shared.model.fast.gpu.loss import log_p, to_logits


def result_dtype(x: Tensor) -> torch.dtype:
    """The context and the LSTM's h go into products next, so 16 bits save a cast each way."""
    return x.dtype
