"""The run, or the ensemble of runs, that a command was given."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

from show_attend_tell.shared.files import StrPath
from show_attend_tell.shared.messages import SatError, note
from show_attend_tell.shared.run import BEST, Run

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


def weights_digest(run: Run) -> str:
    run.require_trained()
    with (run.folder / BEST).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
