"""A training in stages: each is a run that starts from the one before.

The last stage's folder holds the earlier ones, and their settings, for `--resume` to go on with.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from show_attend_tell.shared.files import StrPath, write_json
from show_attend_tell.shared.messages import SatError, note
from show_attend_tell.shared.options import check_values
from show_attend_tell.shared.settings import Settings
from show_attend_tell.shared.store.run import (
    STAGES,
    Run,
    earlier_stages,
    holds_run,
    runs_by_age,
    stage_folder,
)
from show_attend_tell.train.one_run import paths_of, train_run

Stage = dict[str, Any]  # settings


def train_stages(stages: Sequence[Stage], out: StrPath | None, **common: Any) -> Path:
    """`common` are the other arguments of `train_run`. Its `init_from` is the first stage's."""
    if len(stages) == 1:
        return train_run(**common, **stages[0], out=out)
    assert out is not None
    out = Path(out)
    folders = [*(stage_folder(out, number) for number in range(1, len(stages))), out]
    begun = [folder for folder in folders if holds_run(folder)]  # before any rank writes
    source, resume = common.pop("init_from", None), common.pop("resume", False)
    resumed = begun[-1] if resume and begun else None
    if resumed:
        common["features"] = paths_of(common.get("features")) or Run.open(resumed).features_paths()
    elif out in begun and begun != folders:
        raise SatError(f"{out} holds another run. Choose another --out.")
    elif source is None:
        for stage in stages:
            Settings(**stage)  # refused now, not after the stages before it

    for index in range(folders.index(resumed) if resumed else 0, len(stages)):
        folder, resumes = folders[index], folders[index] == resumed
        if folder not in begun:  # those before it have proved to be this training's
            write_json(out / STAGES, list(stages))
        note(f"Stage {index + 1} of {len(stages)}.")
        start = None if resumes else source
        source = train_run(**common, **stages[index], out=folder, init_from=start, resume=resumes)
    return out


def unfinished_training(out: Path | None) -> Path | None:
    """The folder of the training that `--resume` means, if that is short of its last stage."""
    if out is None and (folders := runs_by_age()):
        out = folders[0].parent if folders[0] in earlier_stages(folders[0].parent) else None
    return out if out and earlier_stages(out) and not holds_run(out) else None


def stored_stages(out: Path, given: Stage) -> list[Stage]:
    """The stages as they were set, under the flags given now."""
    try:
        stored = json.loads((out / STAGES).read_bytes())
        return [_without_code(check_values(Settings, stage)) | given for stage in stored]
    except (OSError, ValueError, TypeError, AttributeError):
        raise SatError(f"{out / STAGES} cannot be read. Repeat the first command.") from None


def _without_code(stage: Stage) -> Stage:
    """A file never names code to import: --decoder has to be given again."""
    return {name: value for name, value in stage.items() if name != "decoder"}
