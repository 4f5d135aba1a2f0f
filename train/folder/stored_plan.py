"""Plans as folders keep them, so that `--resume` goes on as they were set."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from show_attend_tell.shared.files import write_json
from show_attend_tell.shared.messages import SatError
from show_attend_tell.shared.settings import Settings
from show_attend_tell.shared.store.migrations import runs as migrations
from show_attend_tell.shared.store.run import (
    FORMAT_VERSION,
    STAGES,
    SWEEP,
    Run,
    holds_run,
    stage_folder,
)
from show_attend_tell.train.plan import Plan, Training


def as_json(training: Training) -> dict[str, Any]:
    source = training.init_from
    return {
        "format_version": FORMAT_VERSION,
        "features": [path.resolve().as_posix() for path in training.features],
        "init_from": source and source.as_posix(),
        "stages": [asdict(stage) for stage in training.stages],
    }


def from_json(stored: dict[str, Any], folder: Path) -> Training:
    if stored["format_version"] > FORMAT_VERSION:
        raise SatError(f"A newer show-attend-tell wrote {folder}. Upgrade to read it.")
    stages = tuple(Settings(**stage) for stage in migrations.plan(stored)["stages"])
    source = stored["init_from"] and Path(stored["init_from"])
    return Training(folder, tuple(map(Path, stored["features"])), stages, source)


def store_sweep(plan: Plan) -> None:
    top, trainings = plan.sweep, plan.trainings
    assert top is not None
    runs = {str(each.folder and each.folder.relative_to(top)): as_json(each) for each in trainings}
    write_json(top / SWEEP, runs)


def stored_plan(top: Path) -> Plan:
    """What the folder holds, or was to hold."""
    try:
        listed = json.loads((top / SWEEP).read_bytes()) if (top / SWEEP).exists() else {}
        planned = {top / name: from_json(each, top / name) for name, each in listed.items()}
    except (ValueError, TypeError, KeyError, AttributeError):
        raise SatError(f"{top / SWEEP} cannot be read. Repeat the first command.") from None
    if not planned and (alone := stored_training(top)):
        return Plan([alone])
    inside = [folder for folder in planned if folder.parent == top and folder.name != ".."]
    folders = [top, *(inside if planned else sorted(top.glob("*")))]
    found = (stored_training(folder) or planned.get(folder) for folder in folders)
    return Plan([training for training in found if training], sweep=top)


def stored_training(folder: Path) -> Training | None:
    """The training that was begun in this folder, with each stage as it is set there now."""
    if holds_run(folder) and Run.open(folder).exported:
        raise SatError(f"{folder} was exported, so it cannot be resumed. Use --init-from {folder}")
    if not (folder / STAGES).exists():
        return Training(folder, (), (Run.open(folder).settings,)) if holds_run(folder) else None
    try:
        first = stage_folder(folder, 1)
        first_stage = asdict(Run.open(first).settings) if holds_run(first) else None
        stored = migrations.stages(json.loads((folder / STAGES).read_bytes()), first_stage)
        training = from_json(stored, folder)
    except (ValueError, TypeError, KeyError, AttributeError):
        raise SatError(f"{folder / STAGES} cannot be read. Repeat the first command.") from None
    begun = [run.settings for run in begun_stages(training)]
    return replace(training, stages=(*begun, *training.stages[len(begun) :]))


def begun_stages(training: Training) -> list[Run]:
    return [Run.open(folder) for folder in training.folders if folder and holds_run(folder)]
