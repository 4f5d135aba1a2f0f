"""A training in stages: each is a run that starts from the one before.

The last stage's folder holds the earlier ones, and their settings, for `--resume` to go on with.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from show_attend_tell.shared.files import StrPath, write_json
from show_attend_tell.shared.messages import SatError
from show_attend_tell.shared.newest import runs_by_age
from show_attend_tell.shared.options import check_values
from show_attend_tell.shared.run import DESCRIPTION, Run
from show_attend_tell.shared.settings import Settings
from show_attend_tell.train.one_run import paths_of, train_run

Stage = dict[str, Any]  # settings

_STAGES = "stages.json"


def train_stages(stages: Sequence[Stage], out: StrPath | None, **common: Any) -> Path:
    """`common` are the other arguments of `train_run`. Its `init_from` is the first stage's."""
    if len(stages) == 1:
        return train_run(**common, **stages[0], out=out)
    assert out is not None
    out = Path(out)
    earlier = [_folder(out, number) for number in range(1, len(stages))]
    source, resume = common.pop("init_from", None), common.pop("resume", False)
    if resume and _holds_run(out):
        return train_run(**common, **stages[-1], out=out, resume=True)
    if _holds_run(out) and not all(map(_holds_run, earlier)):
        raise SatError(f"{out} holds another run. Choose another --out.")
    if resume and _holds_run(earlier[0]) and not paths_of(common.get("features")):
        common["features"] = Run.open(earlier[0]).features_paths()

    if not _holds_run(earlier[0]):
        _save(stages, out)
    folders = [*earlier, out]
    resumed = [resume and _holds_run(folder) for folder in folders]  # before any rank writes
    for stage, folder, resumes in zip(stages, folders, resumed, strict=True):
        start = None if resumes else source
        source = train_run(**common, **stage, out=folder, init_from=start, resume=resumes)
        _save(stages, out)  # now that the folder has proved to be this training's
    return out


def unfinished_stages(out: Path | None) -> tuple[list[Stage], Path] | None:
    """The stages and their folder, if `--resume` means a training short of its last stage."""
    if out is None and (folders := runs_by_age()):
        out = folders[0].parent
    if out is None or _holds_run(out) or not _holds_run(_folder(out, 1)):
        return None
    try:
        stored = json.loads((out / _STAGES).read_bytes())
        return [_without_code(check_values(Settings, stage)) for stage in stored], out
    except (OSError, ValueError, TypeError, AttributeError):
        raise SatError(f"{out / _STAGES} cannot be read. Name the recipe with --config.") from None


def _save(stages: Sequence[Stage], out: Path) -> None:
    write_json(out / _STAGES, list(stages))


def _without_code(stage: Stage) -> Stage:
    """A file never names code to import: --decoder has to be given again."""
    return {name: value for name, value in stage.items() if name != "decoder"}


def _folder(out: Path, number: int) -> Path:
    return out / f"stage-{number}"


def _holds_run(folder: Path) -> bool:
    return (folder / DESCRIPTION).exists()
