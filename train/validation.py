"""Validation after each epoch: the teacher-forced loss, and the scores of greedy captions."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from show_attend_tell.shared.messages import SatError, note
from show_attend_tell.shared.model.model import Model, TrainedModel
from show_attend_tell.shared.model.search.decoding import decode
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

_SAMPLES = 5  # the number of example captions shown in TensorBoard
# Validation stores nothing for a backward pass, so its batches can be larger than training's.
_BATCH_MULTIPLE, _MAX_EXAMPLES = 3, 100


class DivergedError(SatError):
    """The loss became NaN or infinite. All training processes raise this at the same step."""


class Validation:
    """Scores a model's current weights each time it is called."""

    def __init__(self, run: Run, model: Model, caches: Caches, ranks: Ranks) -> None:
        unseen = caches.validation_rows(run, trained_on(run, caches.each))
        if any(len(rows) == 1 for rows in unseen):
            note("There is only one validation image, so the validation CIDEr will always be 0.")
        self._trained = TrainedModel.of(run, model)
        self._splits = [_Split(self._trained, caches, rows, ranks) for rows in unseen]
        self._folder = run.folder

    @property
    def samples(self) -> dict[str, str]:
        """The captions generated for a few images in the latest validation."""
        return {name: text for split in self._splits for name, text in split.samples.items()}

    def __call__(self) -> Metrics:
        """Return the validation scores, averaged over the feature caches.

        If there are several caches, `val_by_cache` lists the scores of each.
        """
        each = [split.scores() for split in self._splits]
        means = {name: float(np.mean([scores[name] for scores in each])) for name in each[0]}
        if not math.isfinite(means["val_loss"]):
            raise DivergedError(
                f"The validation loss is NaN or infinite; {self._folder} keeps the epochs before "
                "this one. Check that the decoder works in eval mode, or lower --learning-rate."
            )
        return means if len(each) == 1 else {**means, "val_by_cache": each}


class _Split:
    """The validation examples of one feature cache.

    Each training process prepares its share of the examples once, and reuses it in every epoch.
    """

    def __init__(
        self, trained: TrainedModel, caches: Caches, rows: list[int], ranks: Ranks
    ) -> None:
        self._trained, self._caches, self._ranks = trained, caches, ranks
        self._score_as = caches.score_as(trained.settings)
        self._references = {
            row: list(map(self._tokens, caches.examples[row].captions)) for row in rows
        }
        self._cider = CiderD(self._references.values())
        self._rows = rows[ranks.rank :: ranks.count]
        self._weighed = {row: self._cider.weighed(self._references[row]) for row in self._rows}
        self._batches = list(self._plan_batches()) if self._rows else []
        self.samples: dict[str, str] = {}

    def scores(self) -> dict[str, float]:
        shares = self._ranks.on_each(self._score_share)
        examples = [example for share, _, _ in shares for example in share]
        cider, exact, edit, *counts = np.sum(examples, 0)
        loss, words = np.sum([share[1:] for share in shares], 0)
        return {
            "val_bleu4": float(bleu(np.array(counts))[3]),
            "val_cider": float(100 * cider / len(examples)),
            "val_exact": float(exact / len(examples)),
            "val_edit": float(edit / len(examples)),
            "val_loss": float(loss / words),
        }

    def _plan_batches(self) -> Iterator[tuple[list[int], Tensor]]:
        """Yield each batch's cache rows and targets. An image with many captions may recur."""
        corpus = Corpus.of(self._trained.model.tokenizer, self._caches, self._rows)
        by_length = corpus.longest.argsort(kind="stable")
        by_captions = corpus.sizes.sum() / (_BATCH_MULTIPLE * self._trained.settings.batch_size)
        count = math.ceil(max(by_captions, len(by_length) / _MAX_EXAMPLES))
        for groups in np.array_split(by_length, min(count, len(by_length))):
            yield corpus.rows[groups].tolist(), torch.from_numpy(corpus.targets(groups))

    @torch.no_grad()
    def _score_share(self) -> tuple[list[list[float]], float, int]:
        """Validate on this process's share of the examples.

        Returns each example's scores, the total negative log-likelihood, and the number of words.
        """
        model, precision = self._trained.model.eval(), self._trained.settings.precision
        device, greedy = model.feature_mean.device, Decoding(beam=1, precision=precision)
        loss, words, captions = torch.zeros((), device=device), 0, {}
        features = prefetch(self._caches.read, (rows for rows, _ in self._batches))
        for (rows, targets), read in zip(self._batches, features, strict=True):
            inputs = (read.rounded_up() if device.type == "cuda" else read.cropped()).to(device)
            with autocast(device, product_dtype(device, precision)):
                loss -= teacher_forced(model, inputs, targets.to(device)).log_p()[0].sum()
            words += int((targets != model.special.pad).sum())
            for row, caption in zip(rows, decode([self._trained], [inputs], greedy), strict=True):
                captions[row] = caption.text
        self.samples = {self._caches.examples[r].id: captions[r] for r in self._rows[:_SAMPLES]}
        return [self._score(row, captions[row]) for row in self._rows], loss.item(), words

    def _score(self, row: int, caption: str) -> list[float]:
        """Return a caption's CIDEr-D, exact match, edit similarity and BLEU counts."""
        tokens, written = self._tokens(caption), self._caches.examples[row].captions
        return [
            self._cider.score(tokens, self._weighed[row]),
            exact_match(caption, written),
            edit_similarity(caption, written, self._trained.settings.tokenizer),
            *bleu_counts(tokens, self._references[row]),
        ]

    def _tokens(self, text: str) -> list[str]:
        return scored_tokens(text, self._trained.settings.tokenizer, self._score_as)
