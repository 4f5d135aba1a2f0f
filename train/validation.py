"""Scores on the validation split. BLEU and CIDEr are from greedy decoding: no true word is fed."""

import numpy as np
import torch

from show_attend_tell.shared.messages import note
from show_attend_tell.shared.model.model import Model, TrainedModel
from show_attend_tell.shared.model.search.decoding import batch_size, decode
from show_attend_tell.shared.model.teacher_forcing import teacher_forced
from show_attend_tell.shared.runtime.device import autocast, product_dtype
from show_attend_tell.shared.runtime.prefetch import prefetch
from show_attend_tell.shared.runtime.ranks import Ranks
from show_attend_tell.shared.settings import Decoding
from show_attend_tell.shared.store.run import Metrics, Run
from show_attend_tell.shared.text.ngrams import CiderD, bleu, bleu_counts
from show_attend_tell.shared.text.words import scored_tokens
from show_attend_tell.train.inputs.caches import Caches
from show_attend_tell.train.inputs.corpus import Corpus

_PHOTOS_AT_ONCE, _SAMPLES = 24, 5
_DECODED_ON_A_CPU = 48  # photos at once; with more, validation sets the run's peak of memory


class Validation:
    def __init__(self, run: Run, model: Model, caches: Caches, ranks: Ranks) -> None:
        self._run, self._trained = run, TrainedModel.of(run, model)
        self._caches, self._ranks = caches, ranks
        self._rows = caches.validation_rows(run.settings)
        if any(len(rows) == 1 for rows in self._rows):
            note("With a single validation photo, CIDEr is always 0.")
        self._ciders = [CiderD(map(self._references, rows)) for rows in self._rows]
        self.samples: dict[str, str] = {}  # the latest captions of a few photos

    def __call__(self) -> Metrics:
        """With several caches: the means, and each cache's own scores under `val_by_cache`."""
        each = list(map(self._scores, self._rows, self._ciders))
        means = {name: float(np.mean([scores[name] for scores in each])) for name in each[0]}
        return means if len(each) == 1 else {**means, "val_by_cache": each}

    def _scores(self, rows: list[int], cider: CiderD) -> dict[str, float]:
        own = rows[self._ranks.rank :: self._ranks.count]
        shares = self._ranks.on_each(lambda: (self._decoded(own, cider), self._forced(own)))
        totals = np.sum([image for images, _ in shares for image in images], 0)
        loss, words = np.sum([forced for _, forced in shares], 0)
        return {
            "val_bleu4": float(bleu(totals[1:])[3]),
            "val_cider": float(100 * totals[0] / len(rows)),
            "val_loss": float(loss / words),
        }

    def _decoded(self, rows: list[int], cider: CiderD) -> list[list[float]]:
        """CIDEr-D, then BLEU's counts, for each image."""
        greedy = Decoding(beam=1, precision=self._run.settings.precision)
        size = _DECODED_ON_A_CPU if self._trained.model.feature_mean.is_cpu else batch_size(greedy)
        grids = prefetch(self._caches.read, (rows[n : n + size] for n in range(0, len(rows), size)))
        captions = decode([self._trained], map(torch.from_numpy, grids), greedy)
        scores = []
        for row, caption in zip(rows, captions, strict=True):
            ours, theirs = self._tokens(caption.text), self._references(row)
            scores.append([*cider([ours], theirs), *bleu_counts(ours, theirs)])
            if len(scores) <= _SAMPLES:
                self.samples[self._caches.entries[row].image_id] = caption.text
        return scores

    @torch.no_grad()
    def _forced(self, rows: list[int]) -> tuple[float, int]:
        """-log p of the true captions, and their number of words."""
        if not rows:
            return 0.0, 0
        model = self._trained.model.eval()
        corpus = Corpus.of(model.tokenizer, self._caches, rows)
        device, by_length = model.feature_mean.device, corpus.longest.argsort(kind="stable")
        loss = 0.0
        for groups in np.array_split(by_length, -(-len(by_length) // _PHOTOS_AT_ONCE)):
            arrays = self._caches.read(corpus.rows[groups].tolist()), corpus.targets(groups)
            grids, targets = (torch.from_numpy(each).to(device) for each in arrays)
            with autocast(device, product_dtype(device, self._run.settings.precision)):
                loss -= teacher_forced(model, grids, targets).log_p()[0].sum().item()
        return loss, int(corpus.word_counts.sum())

    def _references(self, row: int) -> list[list[str]]:
        return list(map(self._tokens, self._caches.entries[row].captions))

    def _tokens(self, text: str) -> list[str]:
        return scored_tokens(text, self._run.settings.tokenizer)
