"""Opens and loads the run, or the ensemble of runs, that a command was given.

torch is imported only when a model is loaded, so that a wrong argument is reported at once.
"""

import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from show_attend_tell.shared.files import StrPath
from show_attend_tell.shared.messages import SatError, note
from show_attend_tell.shared.store.run import Run, Trusted, require_trusted
from show_attend_tell.shared.store.run_files import BEST

if TYPE_CHECKING:
    import torch

    from show_attend_tell.shared.model.model import TrainedModel

Runs = StrPath | Sequence[StrPath]


def folders_of(runs: Runs | None) -> list[Path]:
    """Convert the `runs` argument, which may be one path, several or None, to a list of paths."""
    return [Path(runs)] if isinstance(runs, str | os.PathLike) else [Path(r) for r in runs or ()]


def open_members(folders: list[Path]) -> list[Run]:
    """Open the runs, and check that they can form an ensemble."""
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
                f"{run.name} is unfinished, after {len(history)} of {run.settings.epochs} epochs. "
                "Its best epoch so far is used. To continue training, run sat-train --resume."
            )
    return runs


def load_members(runs: list[Run], device: "torch.device", decoder: Trusted) -> "list[TrainedModel]":
    """Load each run's model onto the device."""
    from show_attend_tell.shared.model.model import load_trained

    members = [load_trained(run, device, decoder) for run in runs]
    for run, member in zip(runs, members, strict=True):
        require_finite_weights(run, member.model.state_dict())
        decoder_code_digest(run, decoder)
    return members


def require_finite_weights(run: Run, weights: "dict[str, torch.Tensor]") -> None:
    for name, tensor in weights.items():
        if not (tensor < math.inf).all():  # minus infinity is allowed, because masks use it
            raise SatError(
                f"{run.folder / BEST} holds NaN or infinity in {name}. Restore that file from a "
                "backup, or train again with a lower --learning-rate."
            )


def decoder_code_digest(run: Run, decoder: Trusted) -> str | None:
    """Return the hash of a custom decoder's current code, and warn if it changed after training."""
    from show_attend_tell.shared.model.custom_decoder import code_digest

    if not run.settings.decoder:
        return None
    require_trusted(run.name, run.settings.decoder, decoder)
    digest = code_digest(run.settings.decoder)
    if run.decoder_code not in (None, digest):
        note(
            f"The code of {run.settings.decoder} has changed since {run.name} was trained, so the "
            "old weights now run in the new code. If the change affects the decoder's output, "
            "restore the old code or train again."
        )
    return digest
