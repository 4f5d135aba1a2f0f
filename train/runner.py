"""Carrying out a plan: each run in turn or in parallel, and each stage of a run in order."""

import functools
import traceback
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import torch

from show_attend_tell.shared.messages import SatError, note
from show_attend_tell.shared.runtime.device import choose_device, memory_blamed_on
from show_attend_tell.shared.runtime.ranks import join_ranks, rank_count
from show_attend_tell.train.folder.description import survey
from show_attend_tell.train.folder.new_words import note_unused_words
from show_attend_tell.train.folder.run_folder import OpenCaches, open_stage, open_sweep
from show_attend_tell.train.folder.stored_plan import Plan, Training
from show_attend_tell.train.inputs.caches import Caches
from show_attend_tell.train.jobs import train_in_parallel
from show_attend_tell.train.loop import Machine, fit
from show_attend_tell.train.plan import Survey
from show_attend_tell.train.validation import DivergedError


def cache_opener() -> OpenCaches:
    """Return a function that opens caches, and reuses them while it is given the same paths.

    The runs of a sweep then share the tokenised captions, and the features on the GPU.
    """
    return functools.lru_cache(maxsize=1)(Caches)


def train_all(planner: Callable[[Survey], Plan], machine: Machine, jobs: int) -> list[Path]:
    """Inspect the data, plan the runs, train them, and return their folders."""
    if jobs > 1 and rank_count() > 1:
        raise SatError(
            "--jobs trains several runs at once, but torchrun's processes train one run together. "
            "Leave out --jobs or torchrun."
        )
    device, open_caches = choose_device(machine.device), cache_opener()
    with join_ranks(device) as ranks:
        plan = ranks.on_first(lambda: planner(survey(open_caches)))
        if (top := plan.sweep) is None:
            return [train_stages(plan.trainings[0], machine, open_caches)]
        trainings = ranks.on_first(lambda: open_sweep(plan.trainings, top, open_caches))
        if jobs > 1:
            errors = train_in_parallel(trainings, machine, device, jobs)
        else:
            errors = [_try_to_train(training, machine, open_caches) for training in trainings]
    pairs = zip(trainings, errors, strict=True)
    if failed := [f"{training.folder}: {error}" for training, error in pairs if error]:
        raise SatError("\n".join([f"{len(failed)} of {len(trainings)} runs failed.", *failed]))
    return [training.folder for training in trainings if training.folder]


def train_stages(training: Training, machine: Machine, open_caches: OpenCaches) -> Path:
    """Train one run from its last checkpoint through its last stage, and return its folder."""
    device, caches = choose_device(machine.device), open_caches(*training.features)
    gpus = [] if device.type == "cpu" else [device]
    with (
        join_ranks(device) as ranks,
        # Restore the caller's random state after training.
        torch.random.fork_rng(gpus, device_type=device.type),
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


def _try_to_train(training: Training, machine: Machine, open_caches: OpenCaches) -> str | None:
    """Train a run of a sweep. Return its error instead of raising it, so that the sweep goes on."""
    try:
        train_stages(training, machine, open_caches)
    except Exception as error:  # a custom decoder may raise anything
        if rank_count() > 1 and not isinstance(error, DivergedError):
            raise  # the other processes may not have failed, and would wait for this one forever
        if not isinstance(error, SatError):
            note(traceback.format_exc())
            return f"{type(error).__name__}: {error}"
        note(f"{training.folder} failed: {error}")
        return str(error)
    return None
