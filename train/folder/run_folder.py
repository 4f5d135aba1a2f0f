"""Creating the folder of a planned run, or checking that an existing folder holds that run."""

import itertools
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path

from show_attend_tell.shared.files import remove_scratch, sole_writer, write_json
from show_attend_tell.shared.messages import SatError, note
from show_attend_tell.shared.model.custom_decoder import code_digest
from show_attend_tell.shared.settings import Settings
from show_attend_tell.shared.store.run import Run, training_rows
from show_attend_tell.shared.store.run_files import (
    BEST,
    DESCRIPTION,
    LAST,
    METRICS,
    RUNS,
    STAGES,
    SWEEP,
    holds_run,
    runs_by_age,
)
from show_attend_tell.shared.store.trained_on import record_trained_on
from show_attend_tell.train.folder.checkpoint import Checkpoint
from show_attend_tell.train.folder.contract_check import check_contract
from show_attend_tell.train.folder.description import (
    describe,
    difference,
    other_setting,
    placed,
    with_data,
)
from show_attend_tell.train.folder.initial import initial_weights
from show_attend_tell.train.folder.stored_plan import Training, read_training
from show_attend_tell.train.inputs.caches import Caches

OpenCaches = Callable[..., Caches]  # a function that opens the feature caches at the given paths


def open_stage(training: Training, stage: int, caches: Caches, locks: ExitStack) -> Run:
    """Open or create the run of one training stage. Its folder is locked until `locks` closes."""
    folder, settings = training.folders[stage], training.stages[stage]
    if folder is None:
        for candidate in runs_by_age():
            with suppress(SatError):  # skip runs that are damaged, or locked by another command
                run = Run.open(candidate)
                if not (run.is_finished(run.history()) or _mismatch(run, training, 0, caches)):
                    _lock(candidate, locks)
                    return run
    if folder is None or not holds_run(folder):
        return _create(training, stage, caches, locks)

    if not Run.open(folder).exported:
        _lock(folder, locks)
    run = Run.open(folder)
    if problem := _mismatch(run, training, stage, caches):
        advice = "Choose another --out, or use --resume to continue that run."
        if training.resume:
            advice = (
                "--resume can change only --epochs. To change more, fine-tune with --init-from."
            )
        raise SatError(f"{folder} holds another run ({problem}). {advice}")
    if run.decoder_code and run.decoder_code != code_digest(settings.decoder):
        note(
            f"The code of {settings.decoder} has changed since {folder} was started. "
            "Training continues with the new code."
        )
    return run if settings.epochs == run.settings.epochs else _with_new_epochs(run, settings)


def open_sweep(trainings: list[Training], top: Path, open_caches: OpenCaches) -> list[Training]:
    """Save the list of a sweep's runs, and return the runs, reusing folders that already exist."""
    planned = {training.folder for training in trainings}
    others = [folder for folder in (top, *sorted(top.glob("*"))) if folder not in planned]
    trainings = [_in_existing_folder(training, others, open_caches) for training in trainings]
    for training in trainings:
        for run, wanted in zip(training.started_stages(), training.stages, strict=False):
            if problem := other_setting(run.settings, replace(wanted, epochs=run.settings.epochs)):
                raise SatError(f"{run.folder} holds another run ({problem}). Choose another --out.")
    runs = {str(run.folder.relative_to(top)): run.as_json() for run in trainings if run.folder}
    write_json(top / SWEEP, runs)
    return trainings


def _in_existing_folder(
    training: Training, folders: list[Path], open_caches: OpenCaches
) -> Training:
    """Return the planned run with its existing folder, if it was started under another name.

    Folder names contain the swept settings, so they change when one more setting is swept.
    """
    for folder in folders if training.folder and not training.folder.exists() else []:
        with suppress(SatError):  # skip damaged runs
            found = read_training(folder)
            started = found.started_stages() if found and found.stages == training.stages else []
            if started and not _mismatch(started[0], training, 0, open_caches(*training.features)):
                return replace(training, folder=folder)
    return training


def _mismatch(run: Run, training: Training, stage: int, caches: Caches) -> str | None:
    """Say how an existing run differs from a planned stage, or return None if it does not."""
    if run.exported:
        return "it is an exported model"
    settings, init_from = training.stages[stage], [training.init_from, *training.folders][stage]
    # With --resume, the number of epochs and a custom decoder's code may differ from the stored
    # run's, and --init-from need not be repeated.
    if training.resume:
        settings = replace(settings, epochs=run.settings.epochs)
    if problem := other_setting(run.settings, settings):
        return problem
    wanted = with_data(run, caches)
    if settings.decoder and not training.resume:
        wanted = replace(wanted, decoder_code=code_digest(settings.decoder))
    if not training.resume or (init_from and stage == 0):
        name = init_from.as_posix() if init_from else None
        weights = Run.open(init_from).weights_digest() if init_from else None
        wanted = replace(wanted, init_from=name, source_weights=weights)
    return difference(run, wanted)


def _create(training: Training, stage: int, caches: Caches, locks: ExitStack) -> Run:
    """Create a training stage's folder and initial weights. If a check fails, write nothing."""
    top, staged = training.folder, len(training.stages) > 1
    if top and (holds_run(top) or (not staged and (top / STAGES).exists())):
        raise SatError(f"{top} holds another run. Choose another --out, or use --resume.")
    settings, init_from = training.stages[stage], [training.init_from, *training.folders][stage]
    source = Run.open(init_from) if init_from else None
    run = describe(caches, settings, source, init_from)
    if settings.decoder:
        check_contract(run, caches)
    weights = initial_weights(run, caches, source)

    folder = training.folders[stage] or _new_folder(settings)
    _lock(folder, locks)
    if any((folder / name).exists() for name in (DESCRIPTION, BEST, METRICS)):
        raise SatError(f"{folder} holds files of another run. Choose another --out.")
    if top and staged:
        write_json(top / STAGES, training.as_json())
    run = placed(run, folder, caches)
    Checkpoint(weights, {}, []).write(folder)
    record_trained_on(folder, [(c, training_rows(c, settings)) for c in caches.each], source)
    run.save()  # last, because run.json is what marks the folder as a run
    return run


def _with_new_epochs(run: Run, settings: Settings) -> Run:
    """Apply `--resume --epochs N` to a run, and save it."""
    history = Checkpoint.read(run.folder).history
    if run.is_finished(history):
        if settings.epochs <= len(history):
            return run
        note(
            f"{run.folder} had finished, so a new learning-rate schedule starts from its last "
            "weights."
        )
        run = replace(run, schedule_start=len(history))
    elif settings.epochs <= len(history):
        raise SatError(
            f"{run.folder} has done {len(history)} epochs already, and --epochs is the total, "
            "including those. Give a larger number, or leave it out."
        )
    else:
        note(f"{run.folder} now trains for {settings.epochs} epochs, not {run.settings.epochs}.")
    run = replace(run, settings=settings)
    run.save()
    return run


def _lock(folder: Path, locks: ExitStack) -> None:
    """Lock a run folder, and delete the temporary files that a killed training left in it."""
    locks.enter_context(sole_writer(folder / DESCRIPTION))
    for name in (DESCRIPTION, BEST, LAST, METRICS):
        remove_scratch(folder / name)


def _new_folder(settings: Settings) -> Path:
    """Create a folder under runs/, named after the current time and the kind of model."""
    name = f"{time.strftime('%Y%m%d-%H%M%S')}-{settings.model_name.rpartition(':')[2]}"
    for attempt in itertools.count(1):
        folder = RUNS / (name if attempt == 1 else f"{name}-{attempt}")
        with suppress(FileExistsError):
            folder.mkdir(parents=True)
            break
    return folder
