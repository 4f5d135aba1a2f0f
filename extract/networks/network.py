"""What every source of encoders returns."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from torch import nn

from show_attend_tell.extract.catalog import Preprocessing
from show_attend_tell.shared.messages import SatError


class Network(NamedTuple):
    name: str  # as the cache records it
    module: nn.Module  # returns (images, channels, rows, columns) or (images, patches, channels)
    preprocessing: Preprocessing
    revision: str | None = None  # the commit on the hub, if the weights came from there
    local: Path | None = None  # the user's file or folder, if the weights came from there
    # Adapts the module to inputs of this (height, width). Most modules need nothing.
    set_size: Callable[[tuple[int, int]], object] = lambda size: None


def patch_grid(tokens: int, size: Sequence[int]) -> tuple[int, int]:
    """Return the largest grid of at most `tokens` square cells that tiles (height, width)."""
    height, width = (int(side) for side in size)
    common = math.gcd(height, width)
    rows, columns = height // common, width // common
    factor = math.isqrt(tokens // (rows * columns))
    return rows * factor, columns * factor


def require_layer(name: str, layer: int, first: int, last: int) -> None:
    if not first <= layer <= last:
        raise SatError(f"--layer must be from {first} to {last} for {name}, not {layer}.")
