"""A decoder, the built-in one or the user's, with the standardisation of its features."""

import importlib
import sys
from pathlib import Path
from typing import Any, cast

import torch
from torch import Tensor, nn

from show_attend_tell.shared.messages import SatError
from show_attend_tell.shared.model.attention import LocationPolicy
from show_attend_tell.shared.model.lstm import Decoder, State
from show_attend_tell.shared.settings import Settings

_METHODS = ("start", "embed", "step", "logits")


class Model(nn.Module):
    feature_mean: Tensor
    feature_deviation: Tensor

    def __init__(self, settings: Settings, words: int, channels: int) -> None:
        super().__init__()
        self.register_buffer("feature_mean", torch.zeros(channels))
        self.register_buffer("feature_deviation", torch.ones(channels))
        kind = _import_decoder(settings.decoder) if settings.decoder else Decoder
        self.decoder = kind(settings, words, channels)

    def start(
        self, grids: Tensor, captions: int, policy: LocationPolicy | None = None
    ) -> tuple[Any, State]:
        """From grids as the cache holds them: the memory, and a state for each caption."""
        grids = grids.to(self.feature_mean.dtype, copy=True)
        grids = grids.sub_(self.feature_mean).div_(self.feature_deviation)
        # Only the built-in decoder attends the hard way, so only it is handed a policy.
        memory, state = self.decoder.start(grids, policy) if policy else self.decoder.start(grids)
        return memory, tuple(x.unsqueeze(1).expand(-1, captions, *x.shape[1:]) for x in state)


def _import_decoder(name: str) -> type[Decoder]:
    module, _, attribute = name.partition(":")
    # As `python -m` would, but last, so that the user's files shadow no library.
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        kind = getattr(importlib.import_module(module), attribute)
    except (ImportError, AttributeError, ValueError, TypeError) as error:
        raise SatError(
            f"Cannot import the decoder {name!r}: {error}. "
            "Write it as module:Class, with the module in this folder or on PYTHONPATH."
        ) from None
    is_module = isinstance(kind, type) and issubclass(kind, nn.Module)
    if not (is_module and all(hasattr(kind, method) for method in _METHODS)):
        raise SatError(f"{name} must be a torch.nn.Module with {', '.join(_METHODS)}.")
    return cast(type[Decoder], kind)
