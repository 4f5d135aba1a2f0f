"""What every source of encoders hands over."""

from pathlib import Path
from typing import NamedTuple

from torch import nn

from show_attend_tell.extract.choices import Preprocessing


class Network(NamedTuple):
    name: str  # as the cache records it
    module: nn.Module  # to (photos, channels, rows, columns) or (photos, locations, channels)
    preprocessing: Preprocessing
    revision: str | None = None  # the hub's commit, if the weights came from there
    local: Path | None = None  # the user's file or folder, if they came from there
