"""What each rank does for `test_ranks.py`, under torchrun."""

import sys
from pathlib import Path

import torch
from support import QUICK, Patches, corpus_of, random_model

from show_attend_tell import SatError, extract_features, train_decoder
from show_attend_tell.shared.model.model import load_trained
from show_attend_tell.shared.runtime.ranks import join_ranks
from show_attend_tell.shared.store.run import Run
from show_attend_tell.train.inputs.batches import Batches
from show_attend_tell.train.inputs.caches import Caches
from show_attend_tell.train.objectives.likelihood import Likelihood
from show_attend_tell.train.objectives.self_critical import SelfCritical
from show_attend_tell.train.steps.update import Update

CPU = torch.device("cpu")
TRAINING = {
    **QUICK,
    "epochs": 2,
    "dropout": 0,
    "word_dropout": 0,
    "captions_per_photo": 2,
    "val_limit": 7,
}
SELF_CRITICAL = {"objective": "self-critical", "epochs": 1, "device": "cpu", "val_limit": 7}


def epoch_of_gradients(features, ranks):
    """41 images, 5 to a step: the shares are unequal, and the last step leaves a rank nothing."""
    cache = Caches(features)
    model, settings = random_model(words=20, channels=8, precision="float32", batch_size=11)
    corpus = corpus_of(cache)[0]
    update, steps = Update(model, Likelihood(settings), settings, ranks), []
    for batch in Batches(cache, corpus, settings.batch_size, CPU, ranks).epoch(0):
        reported = update.gradients(batch)
        steps.append((len(batch.rows), [reported, *(p.grad.clone() for p in model.parameters())]))
    return steps


def self_critical_step(features, folder, ranks):
    """Each image's samples are drawn from a seed of its own, so they are alike on any rank."""
    run, cache = Run.open(folder), Caches(features)
    model = load_trained(run, CPU).model
    objective = SelfCritical(run, model.tokenizer, cache)
    corpus = objective.corpus(model.tokenizer, cache, cache.training_rows(run.settings))
    batch = next(Batches(cache, corpus, 25, CPU, ranks).epoch(0))

    def sample(*_):
        seeds = [torch.Generator().manual_seed(row) for row in batch.rows.tolist()]
        words = torch.stack([torch.randint(4, 12, (4, 5), generator=seed) for seed in seeds], 1)
        return torch.cat([words, torch.full_like(words[:1], model.special.end)])

    objective.sample = sample
    reported = Update(model, objective, run.settings, ranks).gradients(batch)
    return [reported, *(weight.grad.clone() for weight in model.parameters())]


def extract(folder, out):
    flags = {"images": folder / "photos", "captions": folder / "captions.csv"}
    return extract_features(**flags, encoder=Patches(), out=out, device="cpu")


if __name__ == "__main__":
    folder, ranks = Path(sys.argv[1]), join_ranks(CPU)
    extract(folder, folder / "shared.h5")
    results = {"encoded": Patches.seen, "steps": epoch_of_gradients(folder / "toy.h5", ranks)}
    results["run"] = str(train_decoder(folder / "toy.h5", **TRAINING).resolve())
    results["rewarded"] = self_critical_step(folder / "toy.h5", Path(results["run"]), ranks)
    tuned = train_decoder(folder / "toy.h5", init_from=results["run"], **SELF_CRITICAL)
    results["tuned"] = str(tuned.resolve())
    try:
        train_decoder(folder / "toy.h5", out=results["run"])
    except SatError as error:
        results["error"] = str(error)
    torch.save(results, folder / f"rank{ranks.rank}.pt")
