"""Stage two: train decoders from the cache. A command makes a `Plan`, and this carries it out."""

import functools
import os
import traceback
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch

from show_attend_tell.shared.files import StrPath, optional_path
from show_attend_tell.shared.messages import SatError, note
from show_attend_tell.shared.options import check_values, require_known
from show_attend_tell.shared.runtime.device import choose_device, memory_blamed_on
from show_attend_tell.shared.runtime.ranks import join_ranks, rank_count
from show_attend_tell.shared.settings import Settings
from show_attend_tell.train.folder.description import survey
from show_attend_tell.train.folder.new_words import note_unused_words
from show_attend_tell.train.folder.run_folder import open_stage, open_sweep
from show_attend_tell.train.folder.stored_plan import Training
from show_attend_tell.train.inputs.caches import Caches
from show_attend_tell.train.jobs import side_by_side
from show_attend_tell.train.loop import Machine, fit
from show_attend_tell.train.plan import make_plan
from show_attend_tell.train.recipe import Features, Recipe, paths_of, read_recipe, with_seeds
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
        request = written, flags, survey(), optional_path(out), optional_path(init_from), resume
        plan = ranks.on_first(lambda: make_plan(*request))
        if (top := plan.sweep) is None:
            return [train_stages(plan.trainings[0], machine)]
        return _train_sweep(ranks.on_first(lambda: open_sweep(plan.trainings, top)), machine, jobs)


def train_stages(training: Training, machine: Machine) -> Path:
    """One run of a plan, from wherever it stands to its last stage's last epoch."""
    device = choose_device(machine.device)
    caches = Caches(*training.features)  # once, so that all stages read the same files
    gpus = [] if device.type == "cpu" else [device]
    with (
        join_ranks(device) as ranks,
        torch.random.fork_rng(gpus, device_type=device.type),  # restores the caller's generators
        memory_blamed_on("--batch-size, --hidden-size or another size"),
    ):
        for stage in range(len(training.stages)):
            if len(training.stages) > 1:
                note(f"Stage {stage + 1} of {len(training.stages)}.")
            with ExitStack() as locks:
                run = ranks.on_first(functools.partial(open_stage, training, stage, caches, locks))
                fit(run, caches, device, ranks, machine)
        if training.init_from is not None:
            ranks.on_first(lambda: note_unused_words(run, caches, device))
    return run.folder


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
