"""The training loop. It always starts from the run's checkpoint, so resuming is no special case."""

import math
import time
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np
import torch

from show_attend_tell.shared.messages import SatError, note, progress
from show_attend_tell.shared.model.model import Model, load_weights
from show_attend_tell.shared.runtime.memory import release_freed_memory
from show_attend_tell.shared.runtime.ranks import Ranks
from show_attend_tell.shared.store.run import Metrics, Run
from show_attend_tell.shared.store.run_files import DESCRIPTION
from show_attend_tell.train.folder.checkpoint import Checkpoint
from show_attend_tell.train.inputs.batches import Batches
from show_attend_tell.train.inputs.caches import Caches
from show_attend_tell.train.log import announce, to_tensorboard
from show_attend_tell.train.objectives.likelihood import Likelihood
from show_attend_tell.train.objectives.objective import Objective
from show_attend_tell.train.objectives.self_critical import SelfCritical
from show_attend_tell.train.steps.update import Update
from show_attend_tell.train.validation import DivergedError, Validation

_NEGLIGIBLE_SCORE = 0.05


class Machine(NamedTuple):
    """Options for how a run is executed, such as the device. They are not training settings."""

    device: str | None = None
    graphs: bool = True
    tensorboard: bool = False
    # The number of runs that train on this device at once, including this one.
    jobs_on_device: int = 1


def fit(run: Run, caches: Caches, device: torch.device, ranks: Ranks, machine: Machine) -> None:
    """Train the run's remaining epochs, and validate and save a checkpoint after each."""
    settings = run.settings
    checkpoint = ranks.on_first(lambda: Checkpoint.read(run.folder))
    history = checkpoint.history
    if history:
        ranks.on_first(lambda: checkpoint.write_metrics(run.folder))
        if run.is_finished(history):
            note(
                f"{run.folder} has finished, so there is nothing to do. To train it longer, add "
                "--resume --epochs N."
            )
            return
        note(f"Continuing {run.folder} after epoch {len(history)}.")

    model = Model(settings, run.vocabulary, run.encoding.shape[-1])
    load_weights(model, checkpoint.weights, run.folder)
    objective: Objective = Likelihood(settings, caches)
    if settings.objective == "self-critical":
        objective = SelfCritical(run, model.tokenizer, caches)
    update = Update(model.to(device), objective, settings, ranks, machine.graphs)
    if checkpoint.state:
        update.restore(checkpoint.state)
    # Point the checkpoint at the model's weights, which frees the copy that was read from disk.
    checkpoint = checkpoint.with_weights_of(model)
    corpus = objective.corpus(
        model.tokenizer, caches, caches.training_rows(settings, run.first_rows)
    )
    batches = Batches(caches, corpus, settings.batch_size, device, ranks, machine.jobs_on_device)
    validate = Validation(run, model, caches, ranks)
    select = settings.selected_by
    how = update.prepare(caches.read(corpus.rows[:2].tolist()))
    note(
        f"Training {run.folder} on {how}: {corpus.learned:,} captions an epoch, "
        f"{len(model.tokenizer):,} words."
    )

    def save() -> None:
        _require_in_place(run.folder, caches)
        if machine.tensorboard:
            to_tensorboard(run.folder, history[-1], validate.samples)
        state = {} if run.is_finished(history) else update.state()
        checkpoint.with_weights_of(model)._replace(state=state).write(run.folder)

    while not run.is_finished(history):
        epoch, started = len(history) + 1, time.perf_counter()
        loss = _train_epoch(run, epoch, update, batches, ranks)
        trained = time.perf_counter()
        release_freed_memory()
        scores = validate()
        history.append(
            {
                "epoch": epoch,
                **_losses(loss, objective, ranks),
                **scores,
                "best": all(_merit(scores, select) >= _merit(other, select) for other in history),
                "captions_per_second": corpus.learned / (trained - started),
                "seconds": time.perf_counter() - started,
            }
        )
        ranks.on_first(save)
        release_freed_memory()
        announce(history[-1], settings, caches)
    if len(history) < settings.epochs:
        note(f"Stopped early: val_{select} has not improved for {settings.patience} epochs.")


def _losses(loss: float, objective: Objective, ranks: Ranks) -> Metrics:
    record: Metrics = {"loss": loss}
    if isinstance(objective, SelfCritical):
        record["reward"] = -loss
    if each := [terms for terms in ranks.on_each(objective.take_terms) if terms]:
        record["losses"] = {name: fmean(terms[name] for terms in each) for name in each[0]}
    return record


def _merit(scores: Metrics, select: str) -> tuple[float, float]:
    """Return a key that sorts epochs from worst to best. CIDEr breaks ties.

    If no 4-gram matches, BLEU-4 is a tiny number that comes from smoothing, and counts as zero.
    """
    score = scores[f"val_{select}"]
    if select == "loss":
        return -score, scores["val_cider"]
    return score if score >= _NEGLIGIBLE_SCORE else 0, scores["val_cider"]


def _require_in_place(folder: Path, caches: Caches) -> None:
    if not (folder / DESCRIPTION).exists():
        raise SatError(
            f"{folder} was moved or removed during training. If it was moved, continue from its "
            "last finished epoch with --resume --out NEW_FOLDER."
        )
    for cache in caches.each:
        cache.require_unchanged()


def _train_epoch(run: Run, epoch: int, update: Update, batches: Batches, ranks: Ranks) -> float:
    # Derive all random seeds from the run's seed and the epoch, so that a checkpoint need not store
    # the state of any random generator.
    order, *seeds = np.random.SeedSequence([run.settings.seed, epoch]).generate_state(
        ranks.count + 1
    )
    torch.manual_seed(seeds[ranks.rank])
    first = (epoch - 1 - run.schedule_start) * len(batches)
    steps = (run.settings.epochs - run.schedule_start) * len(batches)
    # Check for NaN less often on a GPU, where each check makes the CPU wait.
    check_every = 1 if update.reported.is_cpu else 100
    update.reported.zero_()
    with progress(f"Epoch {epoch}", len(batches), "steps") as bar:
        for step, batch in enumerate(batches.epoch(int(order)), first):
            update(batch, (step + 0.5) / steps)
            bar.update()
            if step % check_every == 0 and not update.reported.isfinite().all():
                break
    total, count = update.reported.tolist()
    if not (math.isfinite(total) and all(p.isfinite().all() for p in update.model.parameters())):
        raise DivergedError(
            f"The loss became NaN or infinite in epoch {epoch}; {run.folder} keeps the epochs "
            "before it. Train again with a lower --learning-rate."
        )
    return float(total / count)
