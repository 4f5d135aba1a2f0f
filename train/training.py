"""Stage two: train decoders from the cache. A command makes a `Plan`, and this carries it out."""

import functools
import os
import traceback
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from show_attend_tell.shared.files import StrPath, optional_path, write_json
from show_attend_tell.shared.messages import SatError, note
from show_attend_tell.shared.options import check_values, require_known
from show_attend_tell.shared.runtime.device import choose_device, memory_blamed_on
from show_attend_tell.shared.runtime.ranks import join_ranks, rank_count
from show_attend_tell.shared.settings import Settings
from show_attend_tell.shared.store.run import STAGES, Run, earlier_stages, holds_run
from show_attend_tell.train.folder import stored_plan
from show_attend_tell.train.folder.description import describe, difference, other_setting, survey
from show_attend_tell.train.folder.opening import resume_run, start_run
from show_attend_tell.train.folder.resuming import plan_to_resume
from show_attend_tell.train.folder.stored_plan import begun_stages
from show_attend_tell.train.inputs.caches import Caches
from show_attend_tell.train.jobs import side_by_side
from show_attend_tell.train.loop import Machine, fit
from show_attend_tell.train.plan import Plan, Training, make_plan
from show_attend_tell.train.recipe import (
    Features,
    Recipe,
    Values,
    paths_of,
    read_recipe,
    with_seeds,
)
from show_attend_tell.train.validation import DivergedError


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
        decide = plan_to_resume if resume else _new_plan
        asked = written, flags, optional_path(out), optional_path(init_from)
        plan = ranks.on_first(lambda: decide(*asked))
        if plan.sweep is None:
            return [train_stages(plan.trainings[0], machine)]
        ranks.on_first(lambda: _begin_sweep(plan))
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
    folder, settings = training.folders[stage], training.stages[stage]
    if len(training.stages) > 1:
        note(f"Stage {stage + 1} of {len(training.stages)}.")
    if folder is None or not holds_run(folder):
        with _stages_stored(training):
            return start_run(folder, caches, settings, source, locks)
    if training.resume:
        return resume_run(folder, caches, settings, source if stage == 0 else None, locks)
    return start_run(folder, caches, settings, source, locks)  # which checks that it is this run


@contextmanager
def _stages_stored(training: Training) -> Iterator[None]:
    """Around the start of a stage. Those before it have proved to be this training's."""
    if (top := training.folder) is None:
        yield
        return
    staged = len(training.stages) > 1
    if holds_run(top) or (not staged and (top / STAGES).exists()):
        raise SatError(f"{top} holds another run. Choose another --out, or use --resume.")
    if staged:
        write_json(top / STAGES, stored_plan.as_json(training))
    try:
        yield
    except SatError:
        if not earlier_stages(top):  # a first stage that is refused leaves nothing behind
            (top / STAGES).unlink(missing_ok=True)
        raise


def _new_plan(recipe: Recipe, flags: Values, out: Path | None, init_from: Path | None) -> Plan:
    source = None if init_from is None else Run.open(init_from)
    plan = make_plan(recipe, flags, out, source, survey())
    trainings = [replace(each, init_from=init_from) for each in plan.trainings]  # as it was named
    if plan.sweep is not None:
        own = {each.folder for each in trainings}
        others = [f for f in (plan.sweep, *sorted(plan.sweep.glob("*"))) if f not in own]
        trainings = [_where_it_is(each, others, source) for each in trainings]
    return Plan(trainings, plan.sweep)


def _where_it_is(training: Training, others: list[Path], source: Run | None) -> Training:
    """A sweep that gains a list names its runs anew. Those that it has trained stay in use."""
    if training.folder is None or training.folder.exists():
        return training
    for folder in others:
        with suppress(SatError):  # a damaged run is simply not this one
            found = stored_plan.stored_training(folder)
            if found and found.stages == training.stages and (begun := begun_stages(found)):
                wanted = describe(
                    Caches(*training.features), found.stages[0], source, training.init_from
                )
                if not difference(begun[0], wanted):
                    return replace(training, folder=folder)
    return training


def _begin_sweep(plan: Plan) -> None:
    """Store it, unless it contradicts a run that is there: the others would not be its like."""
    for training in plan.trainings:
        for run, wanted in zip(begun_stages(training), training.stages, strict=False):
            if problem := other_setting(run.settings, replace(wanted, epochs=run.settings.epochs)):
                raise SatError(f"{run.folder} holds another run ({problem}). Choose another --out.")
    stored_plan.store_sweep(plan)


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
    except Exception as error:  # the user's own decoder may raise anything
        if rank_count() > 1 and not isinstance(error, DivergedError):
            raise  # the other ranks may know nothing of it, and would wait for this one
        if not isinstance(error, SatError):
            note(traceback.format_exc())
            return f"{type(error).__name__}: {error}"
        note(f"{training.folder} failed: {error}")
        return str(error)
    return None
