"""A decoder, built in or the user's, with the standardisation of its features."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from show_attend_tell.shared.model.attention import LocationPolicy
from show_attend_tell.shared.model.contract import State
from show_attend_tell.shared.model.fast.rows import once_per_word
from show_attend_tell.shared.model.lstm import LSTMDecoder
from show_attend_tell.shared.model.own_decoder import build_own_decoder
from show_attend_tell.shared.model.transformer import TransformerDecoder
from show_attend_tell.shared.settings import Settings

_ARCHITECTURES = {"lstm": LSTMDecoder, "transformer": TransformerDecoder}


class Model(nn.Module):
    feature_mean: Tensor
    feature_deviation: Tensor
    decoder: Any  # a module, and a `contract.Decoder`

    def __init__(self, settings: Settings, vocabulary: Sequence[str], channels: int) -> None:
        super().__init__()
        self.register_buffer("feature_mean", torch.zeros(channels))
        self.register_buffer("feature_deviation", torch.ones(channels))
        if settings.decoder:
            self.decoder = build_own_decoder(settings, vocabulary, channels)
        else:
            kind = _ARCHITECTURES[settings.architecture]
            self.decoder = kind(settings, len(vocabulary), channels)
        self._layer_types = list(map(type, self.decoder.modules()))

    def start(
        self, grids: Tensor, captions: int, policy: LocationPolicy | None = None
    ) -> tuple[Any, State]:
        """From grids as the cache holds them: the memory, and a state for each caption."""
        grids = grids.to(self.feature_mean.dtype, copy=True)
        grids = grids.sub_(self.feature_mean).div_(self.feature_deviation)
        # Only the built-in LSTM attends the hard way, so only it is handed a policy.
        memory, state = self.decoder.start(grids, policy) if policy else self.decoder.start(grids)
        return memory, tuple(x.unsqueeze(1).expand(-1, captions, *x.shape[1:]) for x in state)

    def embed(self, words: Tensor) -> Tensor:
        """The decoder's `embed`, once for each distinct word where nothing could notice."""
        if self._stock:
            return once_per_word(self.decoder.embed, words)
        embedded: Tensor = self.decoder.embed(words)
        return embedded

    @property
    def starts_alike(self) -> bool:
        """Whether an image's captions are sure to take the same first step."""
        return self._stock and self.decoder.settings.attention != "hard"

    @property
    def capturable(self) -> bool:
        """A graph's replay runs no Python: a class must opt in itself, and have no hooks."""
        return bool(vars(type(self.decoder)).get("capturable")) and not _hooked(*self.modules())

    @property
    def _stock(self) -> bool:
        """The built-in LSTM, with no hooks and no layer replaced."""
        layers = list(self.decoder.modules())
        as_built = list(map(type, layers)) == self._layer_types
        return type(self.decoder) is LSTMDecoder and as_built and not _hooked(*layers)


def _hooked(*layers: nn.Module) -> bool:
    """torch has no public way to ask. Should it rename these, every layer counts as hooked."""
    kinds = ("forward_hooks", "forward_pre_hooks", "backward_hooks", "backward_pre_hooks")
    return any(
        getattr(nn.modules.module, f"_global_{kind}", True)
        or any(getattr(layer, f"_{kind}", True) for layer in layers)
        for kind in kinds
    )
