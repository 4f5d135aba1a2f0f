"""Which run folder a training writes: a new one, or one that it continues."""

import dataclasses
import itertools
import os
import time
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from show_attend_tell.shared.cache import Cache
from show_attend_tell.shared.files import remove_scratch, sole_writer
from show_attend_tell.shared.messages import SatError, note
from show_attend_tell.shared.newest import RUNS, runs_by_age
from show_attend_tell.shared.run import (
    BEST,
    DESCRIPTION,
    LAST,
    METRICS,
    Run,
    training_data,
    training_rows,
)
from show_attend_tell.shared.settings import Settings
from show_attend_tell.shared.text.vocabulary import SPECIAL_TOKENS, Vocabulary
from show_attend_tell.shared.trained_on import record_trained_on
from show_attend_tell.shared.trust import require_trusted
from show_attend_tell.train.folder.checkpoint import Checkpoint
from show_attend_tell.train.folder.initial import initial_weights
from show_attend_tell.train.inputs.corpus import training_captions

# What --init-from takes from its run, unless told otherwise.
_INHERITED = (
    "attention",
    "embed_size",
    "hidden_size",
    "attention_size",
    "gate",
    "deep_output",
    "tokenizer",
    "min_count",
    "max_words",
    "restval",
)


def start_run(
    out: Path | None, cache: Cache, given: dict[str, Any], init_from: Path | None, held: ExitStack
) -> Run:
    """A new run, or the one that the same command left unfinished. `held` keeps its lock."""
    source = None if init_from is None else Run.open(init_from)
    if source is not None:
        source.require_encoding(cache.encoding, cache.path)
        require_trusted(source, given.get("decoder"))
        given = {name: getattr(source.settings, name) for name in _INHERITED} | given
    wanted = _describe(cache, Settings(**given), init_from)

    for folder in runs_by_age() if out is None else []:
        with suppress(SatError):  # a damaged or busy run is simply not ours to continue
            run = Run.open(folder)
            if not (_difference(run, wanted) or run.is_finished(run.history())):
                _lock(folder, held)
                return run
    if out is not None and (out / DESCRIPTION).exists():
        _lock(out, held)
        if difference := _difference(run := Run.open(out), wanted):
            raise SatError(
                f"{out} holds another run ({difference}). Choose another --out, or use --resume."
            )
        return run

    weights = initial_weights(wanted, cache, source)
    folder = out or _new_folder(wanted.settings)
    _lock(folder, held)
    if any((folder / name).exists() for name in (DESCRIPTION, BEST, METRICS)):
        raise SatError(f"{folder} holds files of another run. Choose another --out.")
    run = dataclasses.replace(wanted, folder=folder, features=_places(cache, folder))
    Checkpoint(weights, {}, []).write(folder)
    record_trained_on(folder, [(cache, training_rows(cache, run.settings))], source)
    run.save()  # last, as it is what makes the folder a run
    return run


def resume_run(
    folder: Path, cache: Cache, given: dict[str, Any], init_from: Path | None, held: ExitStack
) -> Run:
    """The run in `folder`, with its own settings. Only the number of epochs may change."""
    _lock(folder, held)
    run = Run.open(folder)
    require_trusted(run, given.get("decoder"))
    settings = dataclasses.replace(run.settings, **given)
    same_length = dataclasses.replace(settings, epochs=run.settings.epochs)
    wanted = dataclasses.replace(
        run,
        settings=same_length,
        encoding=cache.encoding,
        training_data=training_data(cache, settings),
        init_from=run.init_from if init_from is None else init_from.as_posix(),
    )
    if difference := _difference(run, wanted):
        raise SatError(
            f"{folder} cannot be resumed this way ({difference}). "
            f"Start a new run from its weights with --init-from {folder}"
        )
    history = Checkpoint.read(folder).history
    if settings.epochs == run.settings.epochs:
        return run
    if not run.is_finished(history):
        if settings.epochs <= len(history):
            raise SatError(
                f"{folder} has done {len(history)} epochs already, and --epochs counts them too. "
                "Give a larger number, or leave it out."
            )
        note(f"{folder}'s schedule now lasts {settings.epochs} epochs, not {run.settings.epochs}.")
    elif settings.epochs > len(history):
        note(f"{folder} had finished: a new schedule starts from its last weights.")
        run = dataclasses.replace(run, schedule_start=len(history))
    else:
        return run
    run = dataclasses.replace(run, settings=settings)
    run.save()
    return run


def _describe(cache: Cache, settings: Settings, init_from: Path | None) -> Run:
    if settings.objective == "self-critical" and init_from is None:
        raise SatError("Self-critical training improves a trained run. Name it with --init-from.")
    vocabulary = Vocabulary.build(
        training_captions(cache, settings), settings.min_count, settings.max_words
    )
    if len(vocabulary) == len(SPECIAL_TOKENS):
        raise SatError(
            "No word occurs often enough in the training captions. Lower --min-count or, "
            "for a script without spaces, use --tokenizer chars."
        )
    return Run(
        folder=RUNS,
        settings=settings,
        encoding=cache.encoding,
        vocabulary=vocabulary,
        max_steps=max(map(len, training_captions(cache, settings))) + 1,
        features=[],
        training_data=training_data(cache, settings),
        init_from=None if init_from is None else init_from.as_posix(),
    )


def _difference(run: Run, wanted: Run) -> str | None:
    ours, theirs = (vars(each.settings) | {"init_from": each.init_from} for each in (run, wanted))
    for name in ours:
        if ours[name] != theirs[name]:
            return f"its {name} is {ours[name]}, not {theirs[name]}"
    if run.encoding != wanted.encoding:
        return f"its features differ: {run.encoding.difference(wanted.encoding)}"
    if run.training_data != wanted.training_data:
        return "its photos, captions or splits differ"
    return None


def _lock(folder: Path, held: ExitStack) -> None:
    held.enter_context(sole_writer(folder / DESCRIPTION))
    for name in (DESCRIPTION, BEST, LAST, METRICS):
        remove_scratch(folder / name)


def _new_folder(settings: Settings) -> Path:
    name = f"{time.strftime('%Y%m%d-%H%M%S')}-{settings.attention}"
    RUNS.mkdir(exist_ok=True)
    for attempt in itertools.count(1):
        folder = RUNS / (name if attempt == 1 else f"{name}-{attempt}")
        with suppress(FileExistsError):
            folder.mkdir()
            break
    return folder


def _places(cache: Cache, folder: Path) -> list[str]:
    if cache.path.drive != folder.resolve().drive:
        return [cache.path.as_posix()]
    return [Path(os.path.relpath(cache.path, folder.resolve())).as_posix(), cache.path.as_posix()]
