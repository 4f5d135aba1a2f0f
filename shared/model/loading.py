"""From a run folder to a model that can decode."""

from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from show_attend_tell.shared.messages import SatError
from show_attend_tell.shared.model.model import Model
from show_attend_tell.shared.run import Run
from show_attend_tell.shared.settings import Settings
from show_attend_tell.shared.text.tokenizer import TOKENIZER_VERSION
from show_attend_tell.shared.text.vocabulary import Vocabulary
from show_attend_tell.shared.trust import Trusted, require_trusted


@dataclass(frozen=True)
class TrainedModel:
    """A model with what it needs to put grids into words."""

    model: Model
    settings: Settings
    vocabulary: Vocabulary
    max_steps: int
    columns: int  # of the grid
    tokenizer_version: int = TOKENIZER_VERSION

    @classmethod
    def of(cls, run: Run, model: Model) -> "TrainedModel":
        columns, version = run.encoding.shape[1], run.tokenizer_version
        return cls(model, run.settings, run.vocabulary, run.max_steps, columns, version)


def load_trained(run: Run, device: torch.device, decoder: Trusted = None) -> TrainedModel:
    """The best weights, ready to decode."""
    require_trusted(run, decoder)
    with torch.random.fork_rng([]):  # loading must not disturb the caller's random numbers
        model = Model(run.settings, run.vocabulary.words, run.encoding.shape[-1])
    load_weights(model, run.best_weights(), run.folder)
    return TrainedModel.of(run, model.to(device))


def load_weights(model: Model, weights: dict[str, Tensor], origin: Path) -> None:
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        cause = str(error).splitlines()[1].strip()
        raise SatError(f"The weights in {origin} do not fit the decoder. {cause}") from None
