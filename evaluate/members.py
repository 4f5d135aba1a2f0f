"""The run, or the ensemble of runs, that a command was given."""

import math
import os
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from show_attend_tell.shared.files import StrPath
from show_attend_tell.shared.messages import SatError, note
from show_attend_tell.shared.model.custom_decoder import code_digest
from show_attend_tell.shared.model.model import TrainedModel, load_trained
from show_attend_tell.shared.store.run import BEST, Run, Trusted, require_trusted

Runs = StrPath | Sequence[StrPath]


def folders_of(runs: Runs | None) -> list[Path]:
    return [Path(runs)] if isinstance(runs, str | os.PathLike) else [Path(r) for r in runs or ()]


def open_members(folders: list[Path]) -> list[Run]:
    first, *others = runs = [Run.open(folder) for folder in folders]
    for other in others:
        first.require_encoding(other.encoding, other.folder)
        if other.vocabulary.words != first.vocabulary.words:
            raise SatError(
                f"{first.name} and {other.name} have different vocabularies. Train an "
                "ensemble's members on the same captions, with the same text settings."
            )
    for run in runs:
        if (history := run.history()) and not run.is_finished(history):
            note(
                f"{run.name} is unfinished: this is its best of {len(history)} epochs out of "
                f"{run.settings.epochs}. sat-train --resume continues it."
            )
    return runs


def encoder_name(run: Run) -> str:
    """Return the run's encoder, with the start of its weights' hash."""
    return "@".join(filter(None, [run.encoding.encoder, run.encoding.weights[:8]]))


def load_members(runs: list[Run], device: torch.device, decoder: Trusted) -> list[TrainedModel]:
    members = [load_trained(run, device, decoder) for run in runs]
    for run, member in zip(runs, members, strict=True):
        require_numbers(run, member.model.state_dict())
        present_code(run, decoder)
    return members


def require_numbers(run: Run, weights: dict[str, Tensor]) -> None:
    for name, tensor in weights.items():
        if not (tensor < math.inf).all():  # minus infinity is how a mask rules things out
            raise SatError(
                f"{run.folder / BEST} holds NaN or infinity in {name}. Restore it, or train "
                "again with a lower --learning-rate."
            )


def present_code(run: Run, decoder: Trusted) -> str | None:
    """The digest of the run's own decoder as it is now. A change since training is noted."""
    if not run.settings.decoder:
        return None
    require_trusted(run.name, run.settings.decoder, decoder)
    code = code_digest(run.settings.decoder)
    if run.decoder_code not in (None, code):
        note(
            f"The code of {run.settings.decoder} has changed since {run.name} was trained. These "
            "captions come from its weights in the new code: if that computes anything else, put "
            "the old code back or train again."
        )
    return code
