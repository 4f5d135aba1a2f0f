"""Training all the runs of a recipe, where one that fails costs the others nothing."""

import traceback
from pathlib import Path
from typing import Any

from show_attend_tell.shared.files import StrPath, optional_path
from show_attend_tell.shared.messages import SatError, note
from show_attend_tell.shared.options import require_known
from show_attend_tell.shared.runtime.ranks import rank_count
from show_attend_tell.shared.settings import SIZES, Settings
from show_attend_tell.shared.store.run import RUNS
from show_attend_tell.train.jobs import side_by_side
from show_attend_tell.train.one_run import Features, paths_of, run_to_resume
from show_attend_tell.train.recipe import Recipe, combinations, overridden, read_recipe
from show_attend_tell.train.stages import stored_stages, train_stages, unfinished_training

Arguments = dict[str, Any]  # of `train_stages`

_NOT_SETTINGS = {"resume", "init_from", "device", "graphs", "tensorboard"}
_COMMON = {"features", *_NOT_SETTINGS}  # to all stages


def train_recipe(
    recipe: StrPath,
    features: Features = None,
    *,
    out: StrPath | None = None,
    jobs: int = 1,
    **given: Any,
) -> list[Path]:
    """Train each run of a recipe that is not finished yet, and return all their folders.

    `given` are `train_decoder`'s arguments, and override the recipe. Where the recipe lists
    values, each combination gets a folder under `out`, by default runs/RECIPE, and `jobs` of them
    train at once. If some fail, the rest are trained before the error is raised. A recipe in
    stages also trains under runs/RECIPE, and its folder is the last stage's.
    """
    require_known(Settings, given.keys() - _NOT_SETTINGS)
    if not isinstance(jobs, int) or jobs < 1:
        raise SatError(f"jobs must be 1 or more, not {jobs!r}.")
    if jobs > 1 and rank_count() > 1:
        raise SatError("Ranks train one run together. Use torchrun or --jobs, not both.")
    if paths := paths_of(features):
        given["features"] = tuple(paths)  # together: only a list is a sweep
    runs = _runs(Path(recipe), optional_path(out), given)
    if len(runs) == 1:
        return [train_stages(**runs[0])]
    errors = side_by_side(runs, jobs) if jobs > 1 else list(map(_attempt, runs))
    if failed := [f"{run['out']}: {e}" for run, e in zip(runs, errors, strict=True) if e]:
        raise SatError("\n".join([f"{len(failed)} of {len(runs)} runs failed.", *failed]))
    return [run["out"] for run in runs]


def _runs(path: Path, out: Path | None, given: Arguments) -> list[Arguments]:
    recipe, resume, runs = read_recipe(path), given.get("resume"), []
    for name, arguments in combinations(overridden(recipe.settings, given)).items():
        folder = (out or RUNS / path.stem) / name if name or recipe.stages else out
        common = {key: value for key, value in arguments.items() if key in _COMMON}
        settings = {key: value for key, value in arguments.items() if key not in _COMMON}
        if resume and folder and unfinished_training(folder):
            again = {key: value for key, value in settings.items() if key in {*given, "decoder"}}
            runs.append(common | {"stages": stored_stages(folder, again), "out": folder})
            continue
        resumed = run_to_resume(folder) if resume else None
        if recipe.fine_tunes and not (given.get("init_from") or resumed):
            raise SatError(f"{path} fine-tunes a trained run. Name it with --init-from.")
        has_weights = bool(given.get("init_from") or (resumed and resumed.init_from))
        stages = [
            _applicable(settings | _unless_given(stage, given), recipe, given, has_weights)
            for stage in recipe.stages or [{}]
        ]
        runs.append(common | {"stages": stages, "out": resumed.folder if resumed else folder})
    return runs


def _unless_given(stage: Arguments, given: Arguments) -> Arguments:
    return {name: value for name, value in stage.items() if name not in given}


def _applicable(
    settings: Arguments, recipe: Recipe, given: Arguments, has_weights: bool
) -> Arguments:
    """Without the recipe's settings that cannot apply, unless a flag or a sweep asks for them."""
    moot = set(SIZES if has_weights else ())  # they are the weights'
    if settings.get("architecture") == "transformer" and "architecture" not in recipe.settings:
        moot |= {"attention_size", "penalty"}
    swept = {name for name, value in recipe.settings.items() if isinstance(value, list)}
    return {name: value for name, value in settings.items() if name not in moot - {*given, *swept}}


def _attempt(arguments: Arguments) -> str | None:
    try:
        train_stages(**arguments)
    except SatError as error:
        note(f"{arguments['out']} failed: {error}")
        return str(error)
    except Exception as error:  # as from the user's own decoder
        note(traceback.format_exc())
        return f"{type(error).__name__}: {error}"
    return None
