"""The Python functions behind `sat-train`. They check their arguments before importing torch."""

import functools
import os
from pathlib import Path
from typing import Any

from show_attend_tell.shared.files import StrPath, optional_path, require_file
from show_attend_tell.shared.options import (
    check_count,
    check_device_name,
    check_values,
    require_known,
)
from show_attend_tell.shared.settings import Settings
from show_attend_tell.train.plan import make_plan
from show_attend_tell.train.recipe import (
    MAX_RUNS,
    Features,
    Recipe,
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
    """Train a decoder on one or more feature caches, and return the run's folder.

    The arguments are `sat-train`'s flags, and `settings` are the fields of `Settings`. With
    `seeds`, the result is the folder that holds the runs.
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
    """Train each unfinished run of a recipe, and return the folders of all its runs.

    The other arguments are those of `train_decoder`, and override the recipe. Where the recipe
    lists values, each combination is a run with its own folder under `out`, and `jobs` of them
    train at once. If some runs fail, the others are trained before the error is raised. For a
    sweep or a recipe in stages, `out` is runs/RECIPE by default.
    """
    require_known(Settings, settings)
    check_device_name(device)
    jobs = check_count("jobs", jobs, MAX_RUNS)
    written = Recipe() if recipe is None else read_recipe(Path(recipe))
    flags = with_seeds(written, settings, seeds)
    if paths := paths_of(features):
        flags["features"] = paths  # a tuple is one run on several caches; a list would be a sweep
    planner = functools.partial(
        make_plan,
        written,
        flags,
        out=optional_path(out),
        init_from=optional_path(init_from),
        resume=resume,
    )
    draft = planner(None)
    for training in draft.trainings:
        for path in training.features:
            require_file(path, "cache", "Make one with sat-extract, or name one with --features.")

    from show_attend_tell.train.loop import Machine
    from show_attend_tell.train.runner import train_all

    machine = Machine(device, graphs, tensorboard)
    return train_all((lambda _: draft) if resume else planner, machine, jobs)
