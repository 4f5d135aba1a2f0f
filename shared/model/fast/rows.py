"""Skipping padding. A batch is a rectangle of images × captions, but captions end unevenly."""

from collections.abc import Callable

import torch
from torch import Tensor

# Flat indices of the rows that count, in rising order; None for all of them.
Live = Tensor | None


def skips_padding(device: torch.device) -> bool:
    """A GPU would have to wait for the host to learn a count, and prefers fixed shapes anyway."""
    return device.type == "cpu"


def live_rows(counts: Tensor) -> Live:
    """The places where the mask `counts` is true, if it pays to skip the others."""
    if not skips_padding(counts.device) or counts.all():
        return None
    return counts.flatten().nonzero().squeeze(1)


def take(rows: Tensor, live: Live) -> Tensor:
    return rows if live is None else rows.index_select(0, live)


def put(rows: Tensor, live: Live, shape: torch.Size) -> Tensor:
    """Undo `take`: rows back in their places in `shape`, with zeros between."""
    if live is not None:
        rows = rows.new_zeros(shape.numel(), *rows.shape[1:]).index_copy_(0, live, rows)
    return rows.unflatten(0, shape)


def once_per_word(function: Callable[[Tensor], Tensor], words: Tensor) -> Tensor:
    """`function(words)`, computed once for each distinct word: most of a batch is repeats."""
    if not skips_padding(words.device):
        return function(words)
    distinct, places = words.unique(return_inverse=True)
    return function(distinct).index_select(0, places.flatten()).unflatten(0, words.shape)
