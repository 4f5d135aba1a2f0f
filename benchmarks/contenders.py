"""The work that is timed. Each factory returns a function that returns how many items it did."""

import itertools
import math

import textbook
import torch
import workload
from textbook import END, PAD

from show_attend_tell.shared.model.model import Model, TrainedModel
from show_attend_tell.shared.model.search.decoding import batch_size, decode
from show_attend_tell.shared.runtime.device import product_dtype
from show_attend_tell.shared.runtime.ranks import Ranks
from show_attend_tell.shared.settings import Decoding, Settings
from show_attend_tell.shared.store.run import Run
from show_attend_tell.shared.text.tokenizer import SPECIAL_TOKENS, Vocabulary
from show_attend_tell.train.inputs.batches import Batches
from show_attend_tell.train.inputs.caches import Caches
from show_attend_tell.train.objectives.likelihood import Likelihood
from show_attend_tell.train.objectives.self_critical import SelfCritical
from show_attend_tell.train.steps.update import Update


class Setup:
    """A fresh model of the standard sizes, and endless batches from the cache."""

    def __init__(self, features, device, words=workload.WORDS, **settings):
        self.cache, self.device = Caches(features), device
        self.settings = Settings(**workload.SETTINGS | settings)
        vocabulary = Vocabulary([*SPECIAL_TOKENS, *(f"w{i}" for i in range(words))])
        steps = workload.DECODED_STEPS
        self.run = Run(features, self.settings, self.cache.encoding, vocabulary, steps, [])
        torch.manual_seed(0)
        self.model = Model(self.settings, vocabulary, workload.CHANNELS).to(device)
        rows = self.cache.training_rows(self.settings)
        corpus = Likelihood(self.settings).corpus(vocabulary, self.cache, rows)
        self._batches = Batches(self.cache, corpus, self.settings.batch_size, device, Ranks())

    def batches(self):
        return itertools.chain.from_iterable(map(self._batches.epoch, itertools.count()))

    def never_ending(self):
        """Forbid the end token, so that decoding takes all its steps."""
        self.model.decoder.L_o.bias.data[END] = -math.inf
        return self


def captions_of(batch):
    return batch.targets.shape[1] * batch.targets.shape[2]


def training(setup, steps, graphs=True):
    """Time the steps of sat-train, including the reading of batches."""
    self_critical = setup.settings.objective == "self-critical"
    objective = (
        SelfCritical(setup.run, setup.run.vocabulary, setup.cache)
        if self_critical
        else Likelihood(setup.settings)
    )
    update = Update(setup.model, objective, setup.settings, Ranks(), graphs)
    batches = setup.batches()

    def work():
        done = 0
        for batch in itertools.islice(batches, steps):
            update(batch, 0.01)
            done += captions_of(batch)
        return done

    return work


def textbook_training(setup, steps):
    weights = setup.model.state_dict(keep_vars=True)
    optimizer, batches = torch.optim.Adam(setup.model.parameters(), 1e-4), setup.batches()

    def work():
        done = 0
        for batch in itertools.islice(batches, steps):
            rows = batch.targets.flatten(1).T.tolist()
            captions = [[word for word in row if word != PAD] for row in rows]
            grids = batch.inputs.features.repeat_interleave(batch.targets.shape[2], 0)
            optimizer.zero_grad()
            with setup.device:
                loss = textbook.soft_loss(weights, grids, captions, setup.settings.penalty)
            (loss / batch.all_words).backward()
            optimizer.step()
            done += len(captions)
        return done

    return work


def search(setup):
    decoding = Decoding(beam=workload.BEAM)
    grids = setup.cache.read(list(range(batch_size(decoding))))
    trained = TrainedModel.of(setup.run, setup.never_ending().model)
    return lambda: len(list(decode([trained], [grids], decoding)))


def textbook_search(setup, images=8):
    weights = setup.never_ending().model.state_dict()
    grids = setup.cache.read(range(images)).features.to(setup.device)

    def work():
        with setup.device:
            for grid in grids:
                textbook.beam_search(weights, grid, workload.BEAM, workload.DECODED_STEPS, 0.7)
        return images

    return work


def product_limit(device):
    """Time large matrix products, counted in captions' worth of arithmetic."""
    side = 2048 if device.type == "cpu" else 8192
    a, b = torch.randn(2, side, side, device=device).to(product_dtype(device))

    def work():
        for _ in range(6):
            a @ b.T
        return 6 * 2 * side**3 / workload.FLOP_PER_CAPTION

    return work
