"""One run, from its arguments to its last epoch."""

import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch

from show_attend_tell.shared.files import StrPath, optional_path
from show_attend_tell.shared.messages import note
from show_attend_tell.shared.runtime.device import choose_device, memory_blamed_on
from show_attend_tell.shared.runtime.memory import keep_freed_memory
from show_attend_tell.shared.runtime.ranks import join_ranks
from show_attend_tell.shared.store.run import RUNS, Run, holds_run, newest_run, runs_by_age
from show_attend_tell.train.folder.opening import resume_run, start_run
from show_attend_tell.train.inputs.caches import Caches
from show_attend_tell.train.loop import fit

Features = StrPath | Sequence[StrPath] | None


def train_run(
    features: Features = None,
    *,
    out: StrPath | None = None,
    resume: bool = False,
    init_from: StrPath | None = None,
    device: str | None = None,
    graphs: bool = True,
    tensorboard: bool = False,
    **settings: Any,
) -> Path:
    where, folder, source = choose_device(device), optional_path(out), optional_path(init_from)
    keep_freed_memory()
    with (
        join_ranks(where) as ranks,
        ExitStack() as held,
        torch.random.fork_rng([where] if where.type == "cuda" else []),
        memory_blamed_on("--batch-size, --hidden-size or another size"),
    ):
        resumed = ranks.on_first(lambda: run_to_resume(folder)) if resume else None
        if resume and not resumed:
            note(f"There is no run to resume in {folder or RUNS}, so a new one starts.")
        paths = paths_of(features) or (resumed.features_paths() if resumed else [Path("feats.h5")])
        caches = Caches(*paths)
        run = ranks.on_first(
            lambda: (
                resume_run(resumed.folder, caches, settings, source, held)
                if resumed
                else start_run(folder, caches, settings, source, held)
            )
        )
        fit(run, caches, where, ranks, graphs, tensorboard)
    return run.folder


def paths_of(features: Features) -> list[Path]:
    several = [features] if isinstance(features, str | os.PathLike) else features or []
    return [Path(each) for each in several if each]


def run_to_resume(folder: Path | None) -> Run | None:
    if folder is None and runs_by_age():
        folder = newest_run()
    if folder is not None and holds_run(folder):
        return Run.open(folder)
    return None
