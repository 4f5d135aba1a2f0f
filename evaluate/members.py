"""The run, or the ensemble of runs, that a command was given."""

import math
import os
from collections.abc import Sequence
from pathlib import Path

import torch

from show_attend_tell.shared.files import StrPath
from show_attend_tell.shared.messages import SatError, note
from show_attend_tell.shared.model.model import TrainedModel, load_trained
from show_attend_tell.shared.store.run import BEST, Run, Trusted

Runs = StrPath | Sequence[StrPath]


def folders_of(runs: Runs | None) -> list[Path]:
    return [Path(runs)] if isinstance(runs, str | os.PathLike) else [Path(r) for r in runs or ()]


def open_members(folders: list[Path]) -> list[Run]:
    first, *others = runs = [Run.open(folder) for folder in folders]
    for other in others:
        first.require_encoding(other.encoding, other.folder)
        if other.vocabulary.words != first.vocabulary.words:
            raise SatError(
                f"{first.folder} and {other.folder} have different vocabularies. Train an "
                "ensemble's members on the same captions, with the same text settings."
            )
    for run in runs:
        if (history := run.history()) and not run.is_finished(history):
            note(
                f"{run.folder} is unfinished: this is its best of {len(history)} epochs out of "
                f"{run.settings.epochs}. sat-train --resume continues it."
            )
    return runs


def load_members(runs: list[Run], device: torch.device, decoder: Trusted) -> list[TrainedModel]:
    members = [load_trained(run, device, decoder) for run in runs]
    for run, member in zip(runs, members, strict=True):
        for name, weights in member.model.state_dict().items():
            if not (weights < math.inf).all():  # minus infinity is how a mask rules things out
                raise SatError(
                    f"{run.folder / BEST} holds NaN or infinity in {name}. Restore it, or train "
                    "again with a lower --learning-rate."
                )
    return members
