"""Skipping padding. A batch is a rectangle of images × captions, but captions end unevenly."""

from collections.abc import Callable

import torch
from torch import Tensor

from show_attend_tell.shared.model.fast.kernels import interpreted

# Flat indices of the rows that count, in rising order; None for all of them.
Live = Tensor | None

# oneDNN compiles a kernel for each shape of product and keeps it, so counts of rows are rounded up.
ROUND, _ROUND_IN_A_STEP = 32, 8
_WORTH_SKIPPING = 0.15  # less padding than this costs less to multiply than to pick out


def skips_padding(device: torch.device) -> bool:
    """A GPU would have to wait for the host to learn a count, and prefers fixed shapes anyway."""
    return device.type == "cpu" and not interpreted()


def live_rows(counts: Tensor, multiple: int = 1) -> Live:
    """The places where the mask `counts` is true, if it pays to skip the others.

    A few of the others come along, to make their number a multiple of `multiple`.
    """
    if not skips_padding(counts.device):
        return None
    counts = counts.flatten()
    missing = -int(counts.sum()) % multiple
    others_so_far = (~counts).cumsum(0)
    kept = counts | (others_so_far <= missing)
    return None if kept.all() else kept.nonzero().squeeze(1)


def rows_of_step(counts: Tensor) -> Live:
    """`live_rows` for one step of a recurrence, where a little padding is better left in."""
    most = (1 - _WORTH_SKIPPING) * counts.numel()
    if not skips_padding(counts.device) or int(counts.sum()) > most:
        return None
    return live_rows(counts, _ROUND_IN_A_STEP)


def take(rows: Tensor, live: Live) -> Tensor:
    return rows if live is None else rows.index_select(0, live)


def put(rows: Tensor, live: Live, shape: torch.Size) -> Tensor:
    """Undo `take`: rows back in their places in `shape`, with zeros between."""
    if live is not None:
        rows = rows.new_zeros(shape.numel(), *rows.shape[1:]).index_copy_(0, live, rows)
    return torch.unflatten(rows, 0, shape)


def joined(parts: list[Tensor]) -> Tensor:
    """The parts' rows, and on a CPU rows of zeros up to a round number."""
    if not skips_padding(parts[0].device):
        return torch.cat(parts)
    spare = -sum(map(len, parts)) % ROUND
    return torch.cat([*parts, parts[0].new_zeros(spare, *parts[0].shape[1:])])


def once_per_word(function: Callable[[Tensor], Tensor], words: Tensor) -> Tensor:
    """`function(words)`, computed once for each distinct word: most of a batch is repeats."""
    if not skips_padding(words.device):
        return function(words)
    distinct, places = words.unique(return_inverse=True)
    rows = function(joined([distinct])).index_select(0, places.flatten())
    return torch.unflatten(rows, 0, words.shape)
