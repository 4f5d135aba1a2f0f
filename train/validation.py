"""Scores on the validation split, from greedy decoding: no true word is ever fed."""

import numpy as np

from show_attend_tell.shared.cache import Cache
from show_attend_tell.shared.decoding_settings import Decoding
from show_attend_tell.shared.model.loading import TrainedModel
from show_attend_tell.shared.model.search.decoding import cached_batches, decode
from show_attend_tell.shared.ranks import Ranks
from show_attend_tell.shared.text.bleu import bleu, bleu_counts
from show_attend_tell.shared.text.tokenizer import scored_tokens
from show_attend_tell.train.objectives.cider import CiderD


class Validation:
    def __init__(self, trained: TrainedModel, cache: Cache, ranks: Ranks) -> None:
        self._trained, self._cache, self._ranks = trained, cache, ranks
        self._rows = cache.rows("val")
        self._cider = CiderD(map(self._references, self._rows))

    def __call__(self) -> dict[str, float]:
        shares = self._ranks.on_each(self._score_share)
        totals = np.array([image for share in shares for image in share]).sum(0)
        return {
            "val_bleu4": float(bleu(totals[1:])[3]),
            "val_cider": float(100 * totals[0] / len(self._rows)),
        }

    def _score_share(self) -> list[list[float]]:
        """CIDEr-D, then BLEU's counts, for each of this rank's images."""
        rows, settings = self._rows[self._ranks.rank :: self._ranks.count], self._trained.settings
        greedy = Decoding(beam=1, precision=settings.precision)
        captions = decode([self._trained], cached_batches(self._cache, rows, greedy), greedy)
        scores = []
        for row, caption in zip(rows, captions, strict=True):
            ours, theirs = scored_tokens(caption.text, settings.tokenizer), self._references(row)
            scores.append([*self._cider([ours], theirs), *bleu_counts(ours, theirs)])
        return scores

    def _references(self, row: int) -> list[list[str]]:
        tokenizer = self._trained.settings.tokenizer
        return [scored_tokens(caption, tokenizer) for caption in self._cache.entries[row].captions]
