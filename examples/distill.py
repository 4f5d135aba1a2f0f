"""Train one model to predict the words that an ensemble predicts (Hinton et al., 2015).

    python examples/distill.py runs/lstm runs/transformer --out runs/student

The student starts as a copy of the first run, and all the runs together are its teacher. They must
have been trained on the same feature caches, with the same vocabulary. This is one step in making
the model `general`. It runs on the CPU, and cannot be resumed.

Most settings in the student's `run.json` are copied from the first run. This file, and not those
settings, describes how the student was trained.
"""

import math
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from statistics import fmean

import click
import torch
import torch.nn.functional as F
from torch import Tensor

from show_attend_tell.shared.messages import SatError
from show_attend_tell.shared.model.inputs import Inputs
from show_attend_tell.shared.model.lstm import draw
from show_attend_tell.shared.model.model import Model, load_trained
from show_attend_tell.shared.model.search.beam import roll_out
from show_attend_tell.shared.model.search.stepper import Stepper
from show_attend_tell.shared.model.teacher_forcing import teacher_forced
from show_attend_tell.shared.runtime.device import autocast, product_dtype
from show_attend_tell.shared.runtime.ranks import Ranks
from show_attend_tell.shared.store.run import Metrics, Run
from show_attend_tell.shared.store.trained_on import TrainedOn, trained_on
from show_attend_tell.train.folder.checkpoint import Checkpoint
from show_attend_tell.train.folder.description import placed
from show_attend_tell.train.inputs.caches import Caches
from show_attend_tell.train.log import announce
from show_attend_tell.train.steps.optimizer import Optimizer, learning_rate
from show_attend_tell.train.validation import Validation

CPU = torch.device("cpu")
IMAGES_PER_STEP, CAPTIONS_PER_IMAGE = 40, 2
LEARNING_RATE, TEMPERATURE = 2e-3, 0.7


def mixed(inputs: Inputs) -> Inputs:
    """Keep a random half of each grid's locations, and mix some images with their neighbours.

    In half of the images, up to half of those locations come from the next image in the batch. The
    teachers have learnt the training images by heart, and a mixture is new to them.
    """
    images, kept = len(inputs), inputs.with_sampled_locations(0.5).sampled
    share = 0.5 * torch.rand(images, 1) * (torch.rand(images, 1) < 0.5)
    borrowed = torch.rand(kept.shape) < share
    source = (torch.arange(images)[:, None] + borrowed) % images
    return replace(inputs, features=inputs.features[source, kept])


def divergence(student: Model, teachers: list[Model], inputs: Inputs, max_steps: int) -> Tensor:
    """Return the KL divergence per word from the teachers, on captions that the student samples."""

    def sample(log_p: Tensor) -> Tensor:
        return draw((log_p / TEMPERATURE).softmax(-1))

    dtype = product_dtype(CPU, "auto")
    with torch.no_grad(), autocast(CPU, dtype):
        step = Stepper(student, inputs, CAPTIONS_PER_IMAGE, None)
        words, _ = roll_out(step, step.start, max_steps, sample, student.special)
        logits = [teacher_forced(teacher, inputs, words).logits for teacher in teachers]
        target = torch.stack([each.float().softmax(-1) for each in logits]).mean(0)
    with autocast(CPU, dtype):
        forced = teacher_forced(student, inputs, words)
    by_row = F.kl_div(forced.logits.float().log_softmax(-1), target, reduction="none").sum(-1)
    return forced.per_word(by_row).sum() / forced.real.sum()


def distill(runs: list[Run], out: Path, epochs: int) -> None:
    caches = checked_caches(runs)
    out.parent.mkdir(parents=True, exist_ok=True)
    # Only a finished student gets its name, since sat-train would resume one without its teachers.
    with tempfile.TemporaryDirectory(dir=out.parent) as scratch:
        run = student_run(runs, caches, out, Path(scratch), epochs)
        train(run, runs, caches)
        run.folder.rename(out)


def train(run: Run, runs: list[Run], caches: Caches) -> None:
    epochs = run.settings.epochs
    rows = torch.tensor(caches.training_rows(run.settings, run.first_rows))
    # The student stays in eval mode too, because it should match the teachers without dropout.
    student, *teachers = (load_trained(each, CPU).model.eval() for each in [runs[0], *runs])
    optimizer = Optimizer(student, run.settings, CPU)
    validate = Validation(run, student, caches, Ranks())
    torch.manual_seed(run.settings.seed)
    history: list[Metrics] = []
    for epoch in range(epochs):
        started, losses = time.perf_counter(), []
        batches = rows[torch.randperm(len(rows))].split(IMAGES_PER_STEP)
        for index, batch in enumerate(batches):
            loss = divergence(student, teachers, mixed(caches.read(batch.tolist())), run.max_steps)
            student.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(student.parameters(), run.settings.clip or math.inf)
            progress = (epoch + (index + 0.5) / len(batches)) / epochs
            optimizer.set_rate(learning_rate(run.settings, progress))
            optimizer.step()
            losses.append(loss.item())
        rate = CAPTIONS_PER_IMAGE * len(rows) / (time.perf_counter() - started)
        # Each epoch is marked as the best so far, so that the run keeps its last weights.
        record = {"epoch": epoch + 1, "loss": fmean(losses), **validate(), "best": True}
        record |= {"captions_per_second": rate, "seconds": time.perf_counter() - started}
        history.append(record)
        Checkpoint(student.state_dict(), {}, history).write(run.folder)
        announce(record, run.settings, caches)


def student_run(runs: list[Run], caches: Caches, out: Path, scratch: Path, epochs: int) -> Run:
    """Create the student's run folder in `scratch`, ready to be moved to `out`.

    It records the training images of all its teachers.
    """
    first = runs[0]
    settings = replace(
        first.settings,
        objective="likelihood",
        epochs=epochs,
        learning_rate=LEARNING_RATE,
        schedule="linear",
        weight_decay=0.0,
        embedding_boost=1.0,
    )
    run = replace(
        placed(first, out, caches),
        folder=scratch / out.name,
        settings=settings,
        init_from=first.name,
        source_weights=first.weights_digest(),
        schedule_start=0,
    )
    run.folder.mkdir()
    run.save()
    TrainedOn.union([trained_on(each, caches.each) for each in runs]).save(run.folder)
    return run


def checked_caches(runs: list[Run]) -> Caches:
    """Check that this script can distil these runs, and return the caches they were trained on."""
    for run in runs:
        if run.exported or run.settings.decoder:
            raise SatError(f"{run.name} is an export or has a custom decoder. Name another run.")
    caches = Caches(*runs[0].features_paths())
    if caches.needs_mask:
        raise SatError("This script cannot mix features that have padding.")
    for run in runs:
        run.require_encoding(caches.encoding, runs[0].name)
        if run.vocabulary.words != runs[0].vocabulary.words:
            raise SatError(f"{run.name} and {runs[0].name} have different vocabularies.")
        if [run.training_data(cache) for cache in caches.each] != run.all_training_data:
            raise SatError(
                f"{run.name} was trained on other examples than the caches of {runs[0].name} "
                "hold now. Train all the runs on the same caches."
            )
        settings = run.settings
        if settings.attention != "soft" or settings.positions != "none" or settings.grid_layer:
            raise SatError(
                "This script needs soft attention, without position codes or a grid layer. "
                f"{run.name} has other settings."
            )
    return caches


@click.command(help=__doc__)
@click.argument("runs", nargs=-1, required=True, type=Path)
@click.option("--out", required=True, type=Path, help="A new folder for the student.")
@click.option("--epochs", default=8, show_default=True, type=click.IntRange(1))
def main(runs: tuple[Path, ...], out: Path, epochs: int) -> None:
    if out.exists():
        raise click.ClickException(f"{out} already exists. Choose another --out.")
    try:
        distill([Run.open(run) for run in runs], out, epochs)
    except SatError as error:
        raise click.ClickException(str(error)) from None


if __name__ == "__main__":
    main()
