"""The training loop. It always starts from the run's checkpoint, so resuming is no special case."""

import functools
import math
import time

import numpy as np
import torch

from show_attend_tell.shared.cache import Cache
from show_attend_tell.shared.memory import release_freed_memory
from show_attend_tell.shared.messages import SatError, note, progress
from show_attend_tell.shared.model.loading import TrainedModel, load_weights
from show_attend_tell.shared.model.model import Model
from show_attend_tell.shared.ranks import Ranks
from show_attend_tell.shared.run import Metrics, Run
from show_attend_tell.train.folder.checkpoint import Checkpoint
from show_attend_tell.train.inputs.batches import Batches
from show_attend_tell.train.inputs.corpus import Corpus
from show_attend_tell.train.objectives.likelihood import Likelihood
from show_attend_tell.train.objectives.self_critical import SelfCritical
from show_attend_tell.train.steps.update import Update
from show_attend_tell.train.validation import Validation

_LINE = (
    "Epoch {epoch}/{of}: loss {loss:.3f}, validation BLEU-4 {val_bleu4:.1f}, "
    "CIDEr {val_cider:.1f}, {captions_per_second:,.0f} captions/s{mark}"
)


def fit(run: Run, cache: Cache, device: torch.device, ranks: Ranks) -> None:
    settings = run.settings
    checkpoint = ranks.on_first(lambda: Checkpoint.read(run.folder))
    history = checkpoint.history
    if history:
        ranks.on_first(lambda: checkpoint.write_metrics(run.folder))
        if run.is_finished(history):
            note(f"{run.folder} has finished: nothing to do. To go on, use --resume --epochs N.")
            return
        note(f"Continuing {run.folder} after epoch {len(history)}.")

    model = Model(settings, run.vocabulary.words, run.encoding.shape[-1])
    load_weights(model, checkpoint.weights, run.folder)
    rewarded = settings.objective == "self-critical"
    objective = SelfCritical(run, cache) if rewarded else Likelihood(settings)
    update = Update(model.to(device), objective, settings, ranks)
    if checkpoint.state:
        update.restore(checkpoint.state)
    corpus = Corpus(cache, settings, run.vocabulary)
    batches = Batches(cache, corpus, settings.batch_size, device, ranks)
    validate = Validation(TrainedModel.of(run, model), cache, ranks)
    judge = "val_cider" if rewarded else "val_bleu4"
    captions = len(corpus.rows) * settings.samples if rewarded else int(corpus.sizes.sum())
    note(
        f"Training {run.folder} on {device}: {captions:,} captions, {len(run.vocabulary):,} words."
    )

    while not run.is_finished(history):
        epoch, started = len(history) + 1, time.perf_counter()
        loss = _train_epoch(run, epoch, update, batches, ranks)
        trained = time.perf_counter()
        release_freed_memory()
        scores = validate()
        history.append(
            {
                "epoch": epoch,
                "loss": loss,
                **scores,
                "best": all(_merit(scores, judge) >= _merit(other, judge) for other in history),
                "captions_per_second": captions / (trained - started),
                "seconds": time.perf_counter() - started,
            }
        )
        state = {} if run.is_finished(history) else update.state()
        checkpoint = Checkpoint(model.state_dict(), state, history)
        ranks.on_first(functools.partial(checkpoint.write, run.folder))
        release_freed_memory()
        note(_LINE.format(**history[-1], of=settings.epochs, mark=" (best)" * history[-1]["best"]))
    if len(history) < settings.epochs:
        note(f"Stopped early: {judge} has not risen for {settings.patience} epochs.")


def _merit(scores: Metrics, judge: str) -> tuple[float, float]:
    """Where no 4-gram matches, BLEU-4 is only the toolkit's smoothing, and CIDEr decides."""
    return scores[judge] if scores[judge] >= 0.05 else 0, scores["val_cider"]


def _train_epoch(run: Run, epoch: int, update: Update, batches: Batches, ranks: Ranks) -> float:
    # Every random number follows from the seed and the epoch, so no generator has to be saved.
    order, *own = np.random.SeedSequence([run.settings.seed, epoch]).generate_state(ranks.count + 1)
    torch.manual_seed(own[ranks.rank])
    first = (epoch - 1 - run.schedule_start) * len(batches)
    steps = (run.settings.epochs - run.schedule_start) * len(batches)
    look_every = 1 if update.reported.is_cpu else 100  # looking makes the host wait for a GPU
    update.reported.zero_()
    with progress(f"Epoch {epoch}", len(batches), "steps") as bar:
        for step, batch in enumerate(batches.epoch(int(order)), first):
            update(batch, (step + 0.5) / steps)
            bar.update()
            if step % look_every == 0 and not update.reported.isfinite().all():
                break
    total, count = update.reported.tolist()
    if not (math.isfinite(total) and all(p.isfinite().all() for p in update.model.parameters())):
        raise SatError(
            f"The loss became NaN or infinite in epoch {epoch}; {run.folder} keeps the epochs "
            "before it. Train again with a lower --learning-rate."
        )
    return float(total / count)
