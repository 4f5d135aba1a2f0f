"""The model: a built-in or custom decoder, its tokenizer, and the processing of its features."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from show_attend_tell.shared.messages import SatError
from show_attend_tell.shared.model.contract import State
from show_attend_tell.shared.model.custom_decoder import build_custom_decoder, custom_tokenizer
from show_attend_tell.shared.model.fast.rows import once_per_word
from show_attend_tell.shared.model.grid import GridLayer, PositionCodes
from show_attend_tell.shared.model.inputs import Inputs
from show_attend_tell.shared.model.lstm import LocationPolicy, LSTMDecoder
from show_attend_tell.shared.model.transformer import TransformerDecoder
from show_attend_tell.shared.settings import Settings
from show_attend_tell.shared.store.run import Run, Trusted, require_trusted
from show_attend_tell.shared.text.tokenizer import Special, Vocabulary

# A checkpoint omits the frozen weights that the decoder's constructor loads by itself. It stores a
# hash of them under this key.
FROZEN = "frozen_digest"
_ARCHITECTURES = {"lstm": LSTMDecoder, "transformer": TransformerDecoder}


class Model(nn.Module):
    feature_mean: Tensor
    feature_deviation: Tensor
    decoder: Any  # an `nn.Module` that implements `contract.Decoder`

    def __init__(self, settings: Settings, vocabulary: Vocabulary, channels: int) -> None:
        super().__init__()
        self.tokenizer = custom_tokenizer(settings) or vocabulary
        self.special = Special(*self.tokenizer.special)
        self.register_buffer("feature_mean", torch.zeros(channels))
        self.register_buffer("feature_deviation", torch.ones(channels))
        self.grid_layer = GridLayer(channels, settings.grid_layer) if settings.grid_layer else None
        # The feature size that the decoder receives.
        self.channels = channels = settings.grid_layer or channels
        self.positions = None
        if settings.positions != "none":
            self.positions = PositionCodes(channels, rows_and_columns=settings.positions == "grid")
        if settings.decoder:
            self.decoder = build_custom_decoder(settings, self.tokenizer, channels)
        else:
            kind = _ARCHITECTURES[settings.architecture]
            self.decoder = kind(settings, len(vocabulary), channels)

    def start(
        self, inputs: Inputs, captions: int, policy: LocationPolicy | None = None
    ) -> tuple[Any, State]:
        """Return the decoder's memory, and an initial state for each caption."""
        # Pass the hard-attention policy and the padding mask only when they are set, since a custom
        # decoder's `start` may accept neither.
        policies = () if policy is None else (policy,)
        masks = {} if (mask := inputs.decoder_mask()) is None else {"mask": mask}
        memory, state = self.decoder.start(self.grids(inputs), *policies, **masks)
        return memory, tuple(x.unsqueeze(1).expand(-1, captions, *x.shape[1:]) for x in state)

    def grids(self, inputs: Inputs) -> Tensor:
        """Return what the decoder attends to, as (examples, locations, channels)."""
        grids = inputs.features.to(self.feature_mean.dtype, copy=True)
        grids = grids.sub_(self.feature_mean).div_(self.feature_deviation)
        if self.grid_layer is not None or self.positions is not None:
            shape = (-1, *inputs.layout)
            grids = torch.unflatten(grids, 1, shape)
            mask = None if inputs.mask is None else torch.unflatten(inputs.mask, 1, shape)
            if self.grid_layer is not None:
                grids = self.grid_layer(grids, mask)
            if self.positions is not None:
                grids = self.positions(grids, mask)
            grids = grids.flatten(1, 3)
        if inputs.sampled is not None:
            first = grids.shape[1] * torch.arange(len(grids), device=grids.device)[:, None]
            sampled = (first + inputs.sampled.clamp_min(0)).flatten()
            grids = grids.flatten(0, 1).index_select(0, sampled).view(*inputs.sampled.shape, -1)
        return grids

    def embed(self, words: Tensor) -> Tensor:
        """Embed word ids. The built-in LSTM embeds each distinct word only once."""
        if type(self.decoder) is LSTMDecoder:
            return once_per_word(self.decoder.embed, words)
        embedded: Tensor = self.decoder.embed(words)
        return embedded

    @property
    def shares_first_step(self) -> bool:
        """Whether the first step is certain to be the same for all of an image's captions."""
        return type(self.decoder) is LSTMDecoder and self.decoder.settings.attention != "hard"

    @property
    def capturable(self) -> bool:
        """Whether the decoder may be recorded and replayed as a CUDA graph.

        A replay runs no Python code, so each decoder class must opt in with `capturable = True`.
        """
        kind = type(self.decoder)
        # A decoder's `losses` method reads Python values that change with each batch, which a
        # replayed CUDA graph would not see.
        return bool(vars(kind).get("capturable")) and not hasattr(kind, "losses")


@dataclass(frozen=True)
class TrainedModel:
    """A model together with the settings and limits that decoding needs."""

    model: Model
    settings: Settings
    max_steps: int
    repeat_costs: Sequence[float] = ()

    @classmethod
    def of(cls, run: Run, model: Model) -> "TrainedModel":
        return cls(model, run.settings, run.max_steps, run.repeat_costs)


def load_trained(run: Run, device: torch.device, decoder: Trusted = None) -> TrainedModel:
    """Load the model of the run's best epoch onto the device."""
    require_trusted(run.name, run.settings.decoder, decoder)
    run.require_trained()
    with torch.random.fork_rng([]):  # loading must not disturb the caller's random numbers
        model = Model(run.settings, run.vocabulary, run.encoding.shape[-1])
    load_weights(model, run.best_weights(), run.folder)
    return TrainedModel.of(run, model.to(device))


def frozen_digest(weights: dict[str, Tensor]) -> Tensor:
    digest = hashlib.sha256()
    for _, tensor in sorted(weights.items()):
        digest.update(tensor.float().contiguous().numpy(force=True).data)
    return torch.tensor(list(digest.digest()), dtype=torch.uint8)


def load_weights(model: Model, weights: dict[str, Tensor], origin: Path) -> None:
    if FROZEN in weights:
        built = {name: x for name, x in model.state_dict().items() if name not in weights}
        if not frozen_digest(built).equal(weights[FROZEN]):
            raise SatError(
                f"The frozen weights that the decoder loads are not those that {origin} was "
                "trained with. Load the same pretrained model as in training."
            )
        weights = built | {name: x for name, x in weights.items() if name != FROZEN}
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        cause = str(error).splitlines()[1].strip()
        raise SatError(f"The weights in {origin} do not fit the decoder. {cause}") from None
