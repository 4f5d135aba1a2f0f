"""`--resume`: the plan that a folder holds. Flags are checked against it, and may add epochs."""

from dataclasses import replace
from pathlib import Path

from show_attend_tell.shared.messages import SatError, note
from show_attend_tell.shared.settings import SIZES, Settings
from show_attend_tell.shared.store.run import (
    RUNS,
    SWEEP,
    earlier_stages,
    require_trusted,
    runs_by_age,
)
from show_attend_tell.train.folder.stored_plan import begun_stages, stored_plan
from show_attend_tell.train.plan import Plan, Training, refuse_idle
from show_attend_tell.train.recipe import Recipe, Values, combinations, overridden, paths_of


def plan_to_resume(recipe: Recipe, flags: Values, out: Path | None, init_from: Path | None) -> Plan:
    asked = combinations(overridden(recipe.settings, flags))
    sweeps = "" not in asked
    if out is None and recipe.path and (sweeps or recipe.stages):
        out = RUNS / recipe.path.stem
    out = out or _newest(sweeps)
    plan = stored_plan(out) if out else Plan([])
    if not plan.trainings:
        raise SatError(
            f"There is no run to resume in {out or RUNS}. Check --out, or leave out --resume: "
            "the same command starts a run, and continues it."
        )
    if len(asked) > len(plan.trainings):
        raise SatError(
            f"{out} has {len(plan.trainings)} of these {len(asked)} runs. To finish those, use "
            f"only --resume --out {out}. To add the others, repeat the first command with them."
        )

    # A decoder that is named again is only allowed to be imported: a file never asks for that.
    trusted = [values.get("decoder", "") for values in asked.values()]
    named = _named_again(recipe, flags, whole_recipe=not (sweeps or recipe.stages))
    features = paths_of(named.pop("features", None))
    refuse_idle(flags, [stage for training in plan.trainings for stage in training.stages])
    trainings = []
    for training in plan.trainings:
        for stage in training.stages:
            require_trusted(training.folder, stage.decoder, trusted)
        trainings.append(_continued(training, named, features, init_from))
    return Plan(trainings, plan.sweep)


def _newest(sweep: bool) -> Path | None:
    """The folder of the run that was trained last, with its other stages, or of its sweep."""
    if not (folders := runs_by_age()):
        return None
    folder = folders[0]
    if folder in earlier_stages(folder.parent):
        folder = folder.parent
    if sweep and (folder.parent / SWEEP).exists():
        folder = folder.parent
    note(f"Using the newest run, {folder}.")
    return folder


def _named_again(recipe: Recipe, flags: Values, whole_recipe: bool) -> Values:
    """The newest run may be another than the recipe's, which its settings then show."""
    written = recipe.settings if whole_recipe else {}
    named = overridden({name: v for name, v in written.items() if name not in SIZES}, flags)
    return {k: v for k, v in named.items() if k != "decoder" and not isinstance(v, list)}


def _continued(
    training: Training, named: Values, features: tuple[Path, ...], init_from: Path | None
) -> Training:
    begun = begun_stages(training)
    finished = max(0, len(begun) - 1)  # flags leave those stages alone
    stages = [*training.stages[:finished], *(_under(named, s) for s in training.stages[finished:])]
    if begun:
        features = features or tuple(begun[-1].features_paths())
        return Training(training.folder, features, tuple(stages), init_from, resume=True)
    features, init_from = features or training.features, init_from or training.init_from
    return Training(training.folder, features, tuple(stages), init_from)


def _under(named: Values, stage: Settings) -> Settings:
    return replace(stage, **{name: value for name, value in named.items() if stage.applies(name)})
