"""GPU kernels, written in Triton. With TRITON_INTERPRET=1, a CPU can run them too.

All compute in float32, without `tl.dot`, atomics or libdevice, so that they run on old GPUs and in
the interpreter, and are deterministic. Layer sizes and the number of locations are compile-time
constants; the batch size and the caption length are not.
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
    """Return the dtype of the context and the LSTM's h. Matching the input's saves two casts."""
    return x.dtype
