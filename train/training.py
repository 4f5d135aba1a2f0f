"""Stage two: train a decoder from the cache."""

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch

from show_attend_tell.shared.cache import Cache
from show_attend_tell.shared.device import choose_device
from show_attend_tell.shared.files import StrPath, optional_path
from show_attend_tell.shared.memory import keep_freed_memory
from show_attend_tell.shared.messages import SatError, note
from show_attend_tell.shared.newest import RUNS, newest_run, runs_by_age
from show_attend_tell.shared.options import require_known
from show_attend_tell.shared.ranks import join_ranks
from show_attend_tell.shared.run import DESCRIPTION, Run
from show_attend_tell.shared.settings import Settings
from show_attend_tell.train.folder.opening import resume_run, start_run
from show_attend_tell.train.loop import fit
from show_attend_tell.train.recipe import combinations, read_recipe


def train_decoder(
    features: StrPath | None = None,
    *,
    out: StrPath | None = None,
    resume: bool = False,
    init_from: StrPath | None = None,
    device: str | None = None,
    **settings: Any,
) -> Path:
    """Train one run and return its folder.

    The arguments are `sat-train`'s flags; `settings` are the fields of `Settings`.
    """
    require_known(Settings, settings)
    where, folder, source = choose_device(device), optional_path(out), optional_path(init_from)
    ranks = join_ranks(where)
    keep_freed_memory()
    resumed = ranks.on_first(lambda: _run_to_resume(folder)) if resume else None
    if resume and not resumed:
        note(f"There is no run to resume in {folder or RUNS}, so a new one starts.")
    cache = Cache(Path(features or (resumed.features_path() if resumed else "feats.h5")))
    with ExitStack() as held, torch.random.fork_rng([where] if where.type == "cuda" else []):
        run = ranks.on_first(
            lambda: (
                resume_run(resumed.folder, cache, settings, source, held)
                if resumed
                else start_run(folder, cache, settings, source, held)
            )
        )
        fit(run, cache, where, ranks)
    return run.folder


def train_recipe(
    recipe: StrPath, features: StrPath | None = None, *, out: StrPath | None = None, **given: Any
) -> list[Path]:
    """Train each run of a recipe that is not finished yet, and return all their folders.

    `given` are `train_decoder`'s arguments, and override the recipe. Where the recipe lists
    values, each combination gets a folder under `out`, by default runs/RECIPE.
    """
    settings, fine_tunes = read_recipe(Path(recipe))
    parent = Path(out or RUNS / Path(recipe).stem)
    folders = []
    for name, arguments in combinations(settings | given).items():
        folder = parent / name if name else optional_path(out)
        if fine_tunes and not (
            given.get("init_from") or (given.get("resume") and _run_to_resume(folder))
        ):
            raise SatError(f"{recipe} fine-tunes a trained run. Name it with --init-from.")
        folders.append(train_decoder(features, out=folder, **arguments))
    return folders


def _run_to_resume(folder: Path | None) -> Run | None:
    if folder is None and runs_by_age():
        folder = newest_run()
    if folder is not None and (folder / DESCRIPTION).exists():
        return Run.open(folder)
    return None
