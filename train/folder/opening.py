"""Which run folder a training writes: a new one, or one that it continues."""

import dataclasses
import itertools
import time
from contextlib import ExitStack, suppress
from pathlib import Path

from show_attend_tell.shared.files import remove_scratch, sole_writer
from show_attend_tell.shared.messages import SatError, note
from show_attend_tell.shared.model.custom_decoder import code_digest
from show_attend_tell.shared.settings import Settings
from show_attend_tell.shared.store.run import (
    BEST,
    DESCRIPTION,
    LAST,
    METRICS,
    RUNS,
    Run,
    holds_run,
    runs_by_age,
    training_rows,
)
from show_attend_tell.shared.store.trained_on import record_trained_on
from show_attend_tell.train.folder.checkpoint import Checkpoint
from show_attend_tell.train.folder.contract_check import check_contract
from show_attend_tell.train.folder.description import describe, difference, placed, with_data
from show_attend_tell.train.folder.initial import initial_weights
from show_attend_tell.train.inputs.caches import Caches


def start_run(
    out: Path | None, caches: Caches, settings: Settings, init_from: Path | None, locks: ExitStack
) -> Run:
    """A new run, or the one that the same command left unfinished. `locks` keeps its lock."""
    source = None if init_from is None else Run.open(init_from)
    wanted = describe(caches, settings, source, init_from)

    for folder in runs_by_age() if out is None else []:
        with suppress(SatError):  # a damaged or busy run is simply not ours to continue
            run = Run.open(folder)
            if not (run.exported or difference(run, wanted) or run.is_finished(run.history())):
                _lock(folder, locks)
                return run
    if out is not None and holds_run(out):
        if (run := Run.open(out)).exported:
            raise SatError(f"{out} holds an exported model. Choose another --out.")
        _lock(out, locks)
        if problem := difference(run, wanted):
            raise SatError(
                f"{out} holds another run ({problem}). Choose another --out, or use --resume."
            )
        return run

    if wanted.settings.decoder:
        check_contract(wanted, [caches.examples[row] for row in caches.training_rows(settings)])
    weights = initial_weights(wanted, caches, source)
    folder = out or _new_folder(wanted.settings)
    _lock(folder, locks)
    if any((folder / name).exists() for name in (DESCRIPTION, BEST, METRICS)):
        raise SatError(f"{folder} holds files of another run. Choose another --out.")
    run = placed(wanted, folder, caches)
    Checkpoint(weights, {}, []).write(folder)
    record_trained_on(folder, [(c, training_rows(c, run.settings)) for c in caches.each], source)
    run.save()  # last, as it is what makes the folder a run
    return run


def resume_run(
    folder: Path, caches: Caches, settings: Settings, init_from: Path | None, locks: ExitStack
) -> Run:
    """The run in `folder`, with its own settings. Only the number of epochs may change."""
    _lock(folder, locks)
    run = Run.open(folder)
    same_length = dataclasses.replace(settings, epochs=run.settings.epochs)
    wanted = dataclasses.replace(with_data(run, caches), settings=same_length)
    if init_from is not None:
        weights = Run.open(init_from).weights_digest()
        wanted = dataclasses.replace(wanted, init_from=init_from.as_posix(), source_weights=weights)
    if problem := difference(run, wanted):
        raise SatError(
            f"{folder} cannot be resumed this way ({problem}). "
            f"Start a new run from its weights with --init-from {folder}"
        )
    if run.decoder_code and run.decoder_code != code_digest(settings.decoder):
        note(f"The code of {settings.decoder} has changed since {folder} was started.")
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


def _lock(folder: Path, locks: ExitStack) -> None:
    locks.enter_context(sole_writer(folder / DESCRIPTION))
    for name in (DESCRIPTION, BEST, LAST, METRICS):
        remove_scratch(folder / name)


def _new_folder(settings: Settings) -> Path:
    kind = settings.model_name.rpartition(":")[2]
    name = f"{time.strftime('%Y%m%d-%H%M%S')}-{kind}"
    RUNS.mkdir(exist_ok=True)
    for attempt in itertools.count(1):
        folder = RUNS / (name if attempt == 1 else f"{name}-{attempt}")
        with suppress(FileExistsError):
            folder.mkdir()
            break
    return folder
