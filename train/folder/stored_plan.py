"""Plans as folders keep them, so that `--resume` goes on as they were set."""

import json
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from show_attend_tell.shared.files import write_json
from show_attend_tell.shared.messages import SatError, note
from show_attend_tell.shared.settings import Settings
from show_attend_tell.shared.store import migrations
from show_attend_tell.shared.store.run import (
    FORMAT_VERSION,
    STAGES,
    Run,
    earlier_stages,
    holds_run,
    runs_by_age,
    stage_folder,
)
from show_attend_tell.train.plan import Plan, Training
from show_attend_tell.train.recipe import Values

SWEEP = "plan.json"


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
    stages = tuple(Settings(**stage) for stage in stored["stages"])
    source = stored["init_from"] and Path(stored["init_from"])
    return Training(folder, tuple(map(Path, stored["features"])), stages, source)


def store_sweep(top: Path, trainings: list[Training]) -> None:
    runs = {str(each.folder and each.folder.relative_to(top)): as_json(each) for each in trainings}
    write_json(top / SWEEP, runs)


def newest_training() -> Path | None:
    for folder in runs_by_age()[:1]:
        whole = folder.parent if folder in earlier_stages(folder.parent) else folder
        note(f"Using the newest run, {whole}.")
        return whole
    return None


def stored_plan(top: Path, features: tuple[Path, ...], flags: Values) -> Plan:
    """What the folder holds, or was to hold, under the `flags` and the `features` given now."""
    try:
        listed = json.loads((top / SWEEP).read_bytes()) if (top / SWEEP).exists() else {}
        planned = {top / name: from_json(each, top / name) for name, each in listed.items()}
    except (ValueError, TypeError, KeyError, AttributeError):
        raise SatError(f"{top / SWEEP} cannot be read. Repeat the first command.") from None
    if not planned and (alone := stored_training(top)):
        return Plan([_to_resume(alone, features, flags)])
    folders = [
        folder for folder in planned if top in (folder, folder.parent) and folder.name != ".."
    ]
    found = (
        stored_training(each) or planned.get(each) for each in folders or sorted(top.glob("*"))
    )
    return Plan([_to_resume(each, features, flags) for each in found if each], sweep=top)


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


def _to_resume(training: Training, features: tuple[Path, ...], flags: Values) -> Training:
    for stage in training.stages:  # a file never names code to import
        if stage.decoder not in ("", flags.get("decoder")):
            raise SatError(
                f"{training.folder} was trained with a decoder of its own. "
                f"If you trust that code, add --decoder {stage.decoder}"
            )
    if not (begun := begun_stages(training)):
        stages = tuple(_under(flags, stage) for stage in training.stages)
        return replace(training, features=features or training.features, stages=stages)
    done = len(begun) - 1  # flags leave the finished stages alone
    stages = (*training.stages[:done], *(_under(flags, s) for s in training.stages[done:]))
    features = features or tuple(begun[-1].features_paths())
    return Training(training.folder, features, stages, resume=True)


def _under(flags: Values, stage: Settings) -> Settings:
    return replace(stage, **{name: value for name, value in flags.items() if stage.applies(name)})
