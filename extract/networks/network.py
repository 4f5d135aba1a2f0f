"""`Network`, the common form of an image encoder from timm, transformers or this package."""

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from torch import nn

from show_attend_tell.extract.catalog import Preprocessing
from show_attend_tell.shared.messages import SatError


class Network(NamedTuple):
    name: str  # the encoder's name, as it is stored in the feature cache
    module: nn.Module  # returns (images, channels, rows, columns) or (images, patches, channels)
    preprocessing: Preprocessing
    revision: str | None = None  # the Hugging Face Hub commit, if the weights were downloaded
    local: Path | None = None  # the user's file or folder, if the weights were loaded from one
    # A function that adapts the module to a new input (height, width). By default it does nothing.
    set_size: Callable[[tuple[int, int]], object] = lambda size: None


def patch_grid(tokens: int, size: Sequence[int]) -> tuple[int, int]:
    """Infer the (rows, columns) of a Vision Transformer's patch grid from its number of tokens.

    This is the largest grid with the aspect ratio of `size` that has at most `tokens` cells.
    """
    height, width = (int(side) for side in size)
    common = math.gcd(height, width)
    rows, columns = height // common, width // common
    factor = math.isqrt(tokens // (rows * columns))
    return rows * factor, columns * factor


def require_layer(name: str, layer: int, first: int, last: int) -> None:
    if not first <= layer <= last:
        raise SatError(f"--layer must be from {first} to {last} for {name}, not {layer}.")
