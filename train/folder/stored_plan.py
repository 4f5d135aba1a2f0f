"""The planned runs of a command, and reading them back from a folder for `--resume`."""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from show_attend_tell.shared.messages import SatError
from show_attend_tell.shared.settings import Settings
from show_attend_tell.shared.store.migrations import runs as migrations
from show_attend_tell.shared.store.run import FORMAT_VERSION, Run
from show_attend_tell.shared.store.run_files import STAGES, SWEEP, holds_run, stage_folder


@dataclass(frozen=True)
class Training:
    """One planned run. Each stage fine-tunes the one before; most runs have a single stage."""

    folder: Path | None  # None means a new folder under runs/
    features: tuple[Path, ...]
    stages: tuple[Settings, ...]
    init_from: Path | None = None
    resume: bool = False

    @property
    def folders(self) -> list[Path | None]:
        """The folder of each training stage.

        The last stage uses the run's folder, and earlier stages use subfolders of it.
        """
        if self.folder is None:
            return [None]
        return [*(stage_folder(self.folder, n) for n in range(1, len(self.stages))), self.folder]

    def started_stages(self) -> list[Run]:
        return [Run.open(folder) for folder in self.folders if folder and holds_run(folder)]

    def as_json(self) -> dict[str, Any]:
        return {
            "format_version": FORMAT_VERSION,
            "features": [path.resolve().as_posix() for path in self.features],
            "init_from": self.init_from and self.init_from.as_posix(),
            "stages": [asdict(stage) for stage in self.stages],
        }

    @classmethod
    def from_json(cls, stored: dict[str, Any], folder: Path) -> "Training":
        if stored["format_version"] > FORMAT_VERSION:
            raise SatError(
                f"A newer show-attend-tell wrote {folder}. Upgrade the package to read it."
            )
        stages = tuple(Settings(**stage) for stage in migrations.plan(stored)["stages"])
        source = stored["init_from"] and Path(stored["init_from"])
        return cls(folder, tuple(map(Path, stored["features"])), stages, source)


@dataclass(frozen=True)
class Plan:
    """All the runs that one command trains."""

    trainings: list[Training]
    sweep: Path | None = None  # the folder that holds the runs, if they are a sweep


def read_plan(top: Path) -> Plan:
    """Return the runs in a folder, including those of a sweep that have not started yet."""
    try:
        listed = json.loads((top / SWEEP).read_bytes()) if (top / SWEEP).exists() else {}
        planned = {top / name: Training.from_json(run, top / name) for name, run in listed.items()}
    except (ValueError, TypeError, KeyError, AttributeError):
        raise SatError(
            f"{top / SWEEP} cannot be read. It lists the runs to resume. Repeat the original "
            "sat-train command, without --resume."
        ) from None
    if not planned and (single := read_training(top)):
        return Plan([single])
    inside = [folder for folder in planned if folder.parent == top and folder.name != ".."]
    folders = [top, *(inside if planned else sorted(top.glob("*")))]
    found = (read_training(folder) or planned.get(folder) for folder in folders)
    return Plan([training for training in found if training], sweep=top)


def read_training(folder: Path) -> Training | None:
    """Return the run that was started in a folder, with each stage's current settings."""
    if holds_run(folder) and Run.open(folder).exported:
        raise SatError(
            f"{folder} is an exported model, which cannot be resumed. "
            "To fine-tune it, name it with --init-from."
        )
    if not (folder / STAGES).exists():
        return Training(folder, (), (Run.open(folder).settings,)) if holds_run(folder) else None
    try:
        first = stage_folder(folder, 1)
        first_stage = asdict(Run.open(first).settings) if holds_run(first) else None
        stored = migrations.stages(json.loads((folder / STAGES).read_bytes()), first_stage)
        training = Training.from_json(stored, folder)
    except (ValueError, TypeError, KeyError, AttributeError):
        raise SatError(
            f"{folder / STAGES} cannot be read. It lists the run's training stages. Repeat the "
            "original sat-train command, without --resume."
        ) from None
    started = [run.settings for run in training.started_stages()]
    return replace(training, stages=(*started, *training.stages[len(started) :]))
