"""Scores on the validation split. BLEU and CIDEr are from greedy decoding: no true word is fed."""

import math
from collections.abc import Iterator

import numpy as np
import torch

from show_attend_tell.shared.messages import SatError, note
from show_attend_tell.shared.model.model import Model, TrainedModel
from show_attend_tell.shared.model.search.decoding import batch_size, decode
from show_attend_tell.shared.model.teacher_forcing import teacher_forced
from show_attend_tell.shared.runtime.device import autocast, product_dtype
from show_attend_tell.shared.runtime.prefetch import prefetch
from show_attend_tell.shared.runtime.ranks import Ranks
from show_attend_tell.shared.settings import Decoding
from show_attend_tell.shared.store.run import Metrics, Run
from show_attend_tell.shared.store.trained_on import trained_on
from show_attend_tell.shared.text.ngrams import CiderD, bleu, bleu_counts
from show_attend_tell.shared.text.scoring import edit_similarity, exact_match, scored_tokens
from show_attend_tell.train.inputs.caches import Caches
from show_attend_tell.train.inputs.corpus import Corpus

_SAMPLES = 5
_DECODED_ON_A_CPU = 48  # images at once; with more, validation sets the run's peak of memory


class DivergedError(SatError):
    """All ranks meet it at the same step."""


class Validation:
    def __init__(self, run: Run, model: Model, caches: Caches, ranks: Ranks) -> None:
        unseen = caches.validation_rows(run, trained_on(run, caches.each))
        if any(len(rows) == 1 for rows in unseen):
            note("With a single validation image, CIDEr is always 0.")
        self._trained = TrainedModel.of(run, model)
        self._splits = [_Split(self._trained, caches, rows, ranks) for rows in unseen]
        self._folder = run.folder

    @property
    def samples(self) -> dict[str, str]:
        """The latest captions of a few images."""
        return {name: text for split in self._splits for name, text in split.samples.items()}

    def __call__(self) -> Metrics:
        """With several caches: the means, and each cache's own scores under `val_by_cache`."""
        each = [split.scores() for split in self._splits]
        means = {name: float(np.mean([scores[name] for scores in each])) for name in each[0]}
        if not math.isfinite(means["val_loss"]):
            raise DivergedError(
                f"The validation loss is NaN or infinite; {self._folder} keeps the epochs before "
                "this one. Check the decoder outside training, or lower --learning-rate."
            )
        return means if len(each) == 1 else {**means, "val_by_cache": each}


class _Split:
    """One cache's validation images. This rank's references are prepared once, for all epochs."""

    def __init__(
        self, trained: TrainedModel, caches: Caches, rows: list[int], ranks: Ranks
    ) -> None:
        self._trained, self._caches, self._ranks = trained, caches, ranks
        self._score_as = caches.score_as(trained.settings)
        references = {row: list(map(self._tokens, caches.examples[row].captions)) for row in rows}
        self._rows = rows[ranks.rank :: ranks.count]
        self._cider = CiderD(references.values())
        self._references = [(references[r], self._cider.weighed(references[r])) for r in self._rows]
        self._corpus = (
            Corpus.of(trained.model.tokenizer, caches, self._rows) if self._rows else None
        )
        self.samples: dict[str, str] = {}

    def scores(self) -> dict[str, float]:
        shares = self._ranks.on_each(lambda: (list(self._decoded()), self._forced()))
        images = [image for own, _ in shares for image in own]
        cider, exact, edit, *counts = np.sum(images, 0)
        loss, words = np.sum([forced for _, forced in shares], 0)
        return {
            "val_bleu4": float(bleu(np.array(counts))[3]),
            "val_cider": float(100 * cider / len(images)),
            "val_exact": float(exact / len(images)),
            "val_edit": float(edit / len(images)),
            "val_loss": float(loss / words),
        }

    def _decoded(self) -> Iterator[list[float]]:
        """Yield each image's CIDEr-D, exact match, edit similarity and BLEU counts."""
        settings, rows = self._trained.settings, self._rows
        greedy = Decoding(beam=1, precision=settings.precision)
        size = _DECODED_ON_A_CPU if self._trained.model.feature_mean.is_cpu else batch_size(greedy)
        size = min(size, settings.batch_size)
        batches = (rows[n : n + size] for n in range(0, len(rows), size))
        captions = decode([self._trained], prefetch(self._caches.read, batches), greedy)
        for row, caption, (theirs, weighed) in zip(rows, captions, self._references, strict=True):
            if row in rows[:_SAMPLES]:
                self.samples[self._caches.examples[row].id] = caption.text
            ours = self._tokens(caption.text)
            written = self._caches.examples[row].captions
            exact = exact_match(caption.text, written)
            edit = edit_similarity(caption.text, written, settings.tokenizer)
            yield [self._cider.score(ours, weighed), exact, edit, *bleu_counts(ours, theirs)]

    @torch.no_grad()
    def _forced(self) -> tuple[float, int]:
        """-log p of the true captions, and their number of words."""
        if (corpus := self._corpus) is None:
            return 0.0, 0
        model, settings = self._trained.model.eval(), self._trained.settings
        device, by_length = model.feature_mean.device, corpus.longest.argsort(kind="stable")
        steps = min(len(by_length), math.ceil(corpus.sizes.sum() / settings.batch_size))
        loss = torch.zeros((), device=device)
        for groups in np.array_split(by_length, steps):
            inputs = self._caches.read(corpus.rows[groups].tolist()).to(device)
            targets = torch.from_numpy(corpus.targets(groups)).to(device)
            with autocast(device, product_dtype(device, settings.precision)):
                loss -= teacher_forced(model, inputs, targets).log_p()[0].sum()
        return loss.item(), int(corpus.word_counts.sum())

    def _tokens(self, text: str) -> list[str]:
        return scored_tokens(text, self._trained.settings.tokenizer, self._score_as)
