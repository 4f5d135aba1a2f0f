"""Skips the rows of a batch whose captions have ended."""

from collections.abc import Callable

import torch
from torch import Tensor

from show_attend_tell.shared.model.fast.kernels import interpreted

# Flat indices of the rows to compute, in rising order; None for all of them.
Live = Tensor | None

# Row counts are rounded up to these multiples, because the oneDNN library compiles and caches a
# kernel for each distinct matrix shape.
ROUND, _ROUND_IN_A_STEP = 32, 8
_WORTH_SKIPPING = 0.15  # below this share of padding, computing it is cheaper than skipping it


def skips_padding(device: torch.device) -> bool:
    """Return whether padded rows are skipped on this device, which is true only of a CPU.

    On a GPU, counting the rows to keep would make the CPU wait for the GPU.
    """
    return device.type == "cpu" and not interpreted()


def live_rows(active: Tensor, multiple: int = 1) -> Live:
    """Return the flat indices where `active` is True, or None if no row is to be skipped.

    A few inactive rows are included, to make the number of rows a multiple of `multiple`.
    """
    if not skips_padding(active.device):
        return None
    active = active.flatten()
    missing = -int(active.sum()) % multiple
    others_so_far = (~active).cumsum(0)
    included = active | (others_so_far <= missing)
    return None if included.all() else included.nonzero().squeeze(1)


def rows_of_step(active: Tensor) -> Live:
    """Return the indices of the captions to compute at one decoding step, or None for all.

    Skipping the ended captions pays off only when enough of them have ended.
    """
    most = (1 - _WORTH_SKIPPING) * active.numel()
    if not skips_padding(active.device) or int(active.sum()) > most:
        return None
    return live_rows(active, _ROUND_IN_A_STEP)


def take(rows: Tensor, live: Live) -> Tensor:
    return rows if live is None else rows.index_select(0, live)


def put(rows: Tensor, live: Live, shape: torch.Size) -> Tensor:
    """Undo `take`: put the rows back at their indices in `shape`, with zeros elsewhere."""
    if live is not None:
        rows = rows.new_zeros(shape.numel(), *rows.shape[1:]).index_copy_(0, live, rows)
    return torch.unflatten(rows, 0, shape)


def joined(parts: list[Tensor]) -> Tensor:
    """Concatenate tensors along axis 0. On a CPU, pad with zero rows to a multiple of `ROUND`."""
    if not skips_padding(parts[0].device):
        return torch.cat(parts)
    spare = -sum(map(len, parts)) % ROUND
    return torch.cat([*parts, parts[0].new_zeros(spare, *parts[0].shape[1:])])


def once_per_word(function: Callable[[Tensor], Tensor], words: Tensor) -> Tensor:
    """Return `function(words)`, computed only once for each distinct word."""
    if not skips_padding(words.device):
        return function(words)
    distinct, indices = words.unique(return_inverse=True)
    rows = function(joined([distinct])).index_select(0, indices.flatten())
    return torch.unflatten(rows, 0, words.shape)
