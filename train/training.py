"""Stage two: train decoders from the cache. A command makes a `Plan`, and this carries it out."""

import functools
import os
import traceback
from contextlib import AbstractContextManager, ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from show_attend_tell.shared.files import StrPath, optional_path, write_json
from show_attend_tell.shared.messages import SatError, note
from show_attend_tell.shared.options import check_values, require_known
from show_attend_tell.shared.runtime.device import choose_device, memory_blamed_on
from show_attend_tell.shared.runtime.ranks import join_ranks, rank_count
from show_attend_tell.shared.settings import SIZES, Settings
from show_attend_tell.shared.store.run import RUNS, STAGES, Run, holds_run
from show_attend_tell.train.folder import stored_plan
from show_attend_tell.train.folder.description import describe, difference, survey
from show_attend_tell.train.folder.opening import resume_run, start_run
from show_attend_tell.train.inputs.caches import Caches
from show_attend_tell.train.jobs import side_by_side
from show_attend_tell.train.loop import Machine, fit
from show_attend_tell.train.plan import Plan, Training, make_plan
from show_attend_tell.train.recipe import (
    Features,
    Recipe,
    Values,
    combinations,
    overridden,
    paths_of,
    read_recipe,
    with_seeds,
)


def train_decoder(
    features: Features = None,
    *,
    out: StrPath | None = None,
    resume: bool = False,
    init_from: StrPath | None = None,
    seeds: int | None = None,
    jobs: int = 1,
    device: str | None = None,
    graphs: bool = True,
    tensorboard: bool = False,
    **settings: Any,
) -> Path:
    """Train a run, on one cache or several, and return its folder: with `seeds`, the runs' parent.

    The arguments are `sat-train`'s flags; `settings` are the fields of `Settings`.
    """
    folders = train_recipe(
        None,
        features,
        out=out,
        resume=resume,
        init_from=init_from,
        seeds=seeds,
        jobs=jobs,
        device=device,
        graphs=graphs,
        tensorboard=tensorboard,
        **check_values(Settings, settings),
    )
    return Path(os.path.commonpath(folders))


def train_recipe(
    recipe: StrPath | None,
    features: Features = None,
    *,
    out: StrPath | None = None,
    resume: bool = False,
    init_from: StrPath | None = None,
    seeds: int | None = None,
    jobs: int = 1,
    device: str | None = None,
    graphs: bool = True,
    tensorboard: bool = False,
    **settings: Any,
) -> list[Path]:
    """Train each run of a recipe that is not finished yet, and return all their folders.

    The other arguments are `train_decoder`'s, and override the recipe. Where the recipe lists
    values, each combination gets a folder under `out`, by default runs/RECIPE, and `jobs` of them
    train at once. If some fail, the rest are trained before the error is raised. A recipe in
    stages also trains under runs/RECIPE, and its folder is the last stage's.
    """
    require_known(Settings, settings)
    if not jobs >= 1:
        raise SatError(f"jobs must be 1 or more, not {jobs!r}.")
    if jobs > 1 and rank_count() > 1:
        raise SatError("Ranks train one run together. Use torchrun or --jobs, not both.")
    written = Recipe() if recipe is None else read_recipe(Path(recipe))
    flags = with_seeds(written, settings, seeds)
    if paths := paths_of(features):
        flags["features"] = paths  # a tuple is one run on several caches: only a list is a sweep
    machine = Machine(device, graphs, tensorboard)

    with join_ranks(choose_device(device)) as ranks:
        decide = _plan_to_resume if resume else _new_plan
        asked = written, flags, optional_path(out), optional_path(init_from)
        plan = ranks.on_first(lambda: decide(*asked))
        if plan.sweep is None:
            return [train_stages(plan.trainings[0], machine)]
        ranks.on_first(functools.partial(stored_plan.store_sweep, plan.sweep, plan.trainings))
        return _train_sweep(plan.trainings, machine, jobs)


def train_stages(training: Training, machine: Machine) -> Path:
    """One run of a plan, from wherever it stands to its last stage's last epoch."""
    device, source = choose_device(machine.device), training.init_from
    caches = Caches(*training.features)  # once, so that all stages read the same files
    with (
        join_ranks(device) as ranks,
        _own_random_numbers(device),
        memory_blamed_on("--batch-size, --hidden-size or another size"),
    ):
        for stage in range(len(training.stages)):
            with ExitStack() as locks:
                opening = functools.partial(_open_stage, training, stage, caches, source, locks)
                run = ranks.on_first(opening)
                fit(run, caches, device, ranks, machine)
            source = run.folder
    return run.folder


def _own_random_numbers(device: torch.device) -> AbstractContextManager[None]:
    """Training seeds torch, and then hands the caller's generators back as they were."""
    cards = [] if device.type == "cpu" else [device]
    forked: AbstractContextManager[None] = torch.random.fork_rng(cards, device_type=device.type)
    return forked


def _open_stage(
    training: Training, stage: int, caches: Caches, source: Path | None, locks: ExitStack
) -> Run:
    folder, settings, last = training.folders[stage], training.stages[stage], training.folder
    begun = folder is not None and holds_run(folder)
    if last is not None and len(training.stages) > 1:
        note(f"Stage {stage + 1} of {len(training.stages)}.")
        if not begun:  # those before it have proved to be this training's
            if holds_run(last):
                raise SatError(f"{last} holds another run. Choose another --out.")
            write_json(last / STAGES, stored_plan.as_json(training))
    if folder is not None and begun and training.resume:
        return resume_run(folder, caches, settings, source if stage == 0 else None, locks)
    try:
        return start_run(folder, caches, settings, source, locks)
    except SatError:
        if last is not None and stage == 0 and not begun:
            (last / STAGES).unlink(missing_ok=True)
        raise


def _new_plan(recipe: Recipe, flags: Values, out: Path | None, init_from: Path | None) -> Plan:
    source = None if init_from is None else Run.open(init_from)
    plan = make_plan(recipe, flags, out, source, survey())
    trainings = [replace(each, init_from=init_from) for each in plan.trainings]  # as it was named
    if plan.sweep is not None:
        trainings = [_where_it_is(each, plan.sweep, source) for each in trainings]
    return Plan(trainings, plan.sweep)


def _where_it_is(training: Training, sweep: Path, source: Run | None) -> Training:
    """A sweep that gains a list names its runs anew. Those that it has trained stay in use."""
    if training.folder is None or training.folder.exists():
        return training
    for folder in [sweep, *sorted(sweep.glob("*"))]:
        with suppress(SatError):  # a damaged run is simply not this one
            found = stored_plan.stored_training(folder)
            if found and found.stages == training.stages:
                wanted = describe(
                    Caches(*training.features), found.stages[0], source, training.init_from
                )
                if not any(difference(run, wanted) for run in stored_plan.begun_stages(found)[:1]):
                    return replace(training, folder=folder)
    return training


def _plan_to_resume(
    recipe: Recipe, flags: Values, out: Path | None, init_from: Path | None
) -> Plan:
    names = [name for name in combinations(overridden(recipe.settings, flags)) if name]
    if out is None and recipe.path and (names or recipe.stages):
        out = RUNS / recipe.path.stem
    out = out or stored_plan.newest_training()

    # A run keeps its own settings. It checks those that are named again, and takes new epochs.
    named = recipe.settings
    if names or recipe.stages:
        named = {name: value for name, value in named.items() if name == "decoder"}
    named = overridden({name: v for name, v in named.items() if name not in SIZES}, flags)
    features = paths_of(named.pop("features", None))
    named = {name: value for name, value in named.items() if not isinstance(value, list)}
    plan = stored_plan.stored_plan(out, features, named) if out else Plan([])
    if out is None or not plan.trainings:
        raise SatError(
            f"There is no run to resume in {out or RUNS}. Check --out, or leave out --resume: "
            "the same command starts a run, and continues it."
        )
    trainings = [replace(each, init_from=init_from or each.init_from) for each in plan.trainings]
    known = {each.folder for each in trainings}
    if names and not {out / name for name in names} <= known:  # the sweep has grown
        grown = _new_plan(recipe, flags, out, init_from).trainings
        return Plan(trainings + [each for each in grown if each.folder not in known], out)
    return Plan(trainings, plan.sweep)


def _train_sweep(trainings: list[Training], machine: Machine, jobs: int) -> list[Path]:
    """One run that fails costs the others nothing."""
    if jobs > 1:
        errors = side_by_side(trainings, machine, jobs)
    else:
        errors = [_error_of(training, machine) for training in trainings]
    pairs = zip(trainings, errors, strict=True)
    if failed := [f"{training.folder}: {error}" for training, error in pairs if error]:
        raise SatError("\n".join([f"{len(failed)} of {len(trainings)} runs failed.", *failed]))
    return [training.folder for training in trainings if training.folder]


def _error_of(training: Training, machine: Machine) -> str | None:
    try:
        train_stages(training, machine)
    except SatError as error:
        note(f"{training.folder} failed: {error}")
        return str(error)
    except Exception as error:  # as from the user's own decoder
        note(traceback.format_exc())
        return f"{type(error).__name__}: {error}"
    return None
