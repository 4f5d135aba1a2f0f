"""The captions that a run trains on."""

import copy
import math
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from show_attend_tell.shared.text.tokenizer import Special, Tokenizer
from show_attend_tell.train.inputs.caches import Caches
from show_attend_tell.train.inputs.consensus import consensus

# An image with more captions than this is split into several groups, to limit padding.
GROUP_LIMIT = 8
# A caption is sampled with probability proportional to (score + _FLOOR) ** _SHARPNESS, where the
# score is its CIDEr against the other captions of the same image.
_FLOOR, _SHARPNESS = 0.02, 2


class Corpus:
    """Tokenised captions, in groups that belong to one image.

    All word ids are stored in one flat array, to save memory.
    """

    def __init__(
        self,
        captions_by_row: Mapping[int, Sequence[str]],
        tokenizer: Tokenizer,
    ) -> None:
        texts = [text for each in captions_by_row.values() for text in each]
        self._special = Special(*tokenizer.special)
        captions = [[*ids, self._special.end] for ids in tokenizer.encode_all(texts)]
        self._words = np.fromiter((word for caption in captions for word in caption), np.int32)
        self._lengths = np.array([len(caption) for caption in captions])
        self._word_starts = np.cumsum(self._lengths) - self._lengths

        groups = [
            (row, min(GROUP_LIMIT, left))
            for row, each in captions_by_row.items()
            for left in range(len(each), 0, -GROUP_LIMIT)
        ]
        # Each caption group's cache row and number of captions.
        self.rows, sizes = np.array(groups).T
        columns = np.arange(sizes.max())
        members = (np.cumsum(sizes) - sizes)[:, None] + columns
        self._all = np.where(columns < sizes[:, None], members, -1)
        self._log_chances: NDArray[np.float64] | None = None
        self._set_members(self._all)

    def _set_members(self, members: NDArray[np.int64]) -> None:
        """Set the captions to train on: one row of caption indices per group, padded with -1."""
        self._members, lengths = members, np.where(members >= 0, self._lengths[members], 0)
        self.sizes = np.count_nonzero(lengths, 1)
        self.learned = int(self.sizes.sum())  # the number of captions in an epoch
        self.longest, self.word_counts = lengths.max(1), lengths.sum(1)

    @classmethod
    def of(
        cls, tokenizer: Tokenizer, caches: Caches, rows: Sequence[int], most: int | None = None
    ) -> "Corpus":
        """Return the corpus of these cache rows, with at most `most` captions for each."""
        captions = {row: caches.examples[row].captions[:most] for row in rows}
        return cls(captions, tokenizer)

    def draw_by_consensus(self, count: int) -> None:
        """Make each epoch sample `count` captions from each group of an image's captions.

        Captions that resemble the others in their group are more likely to be sampled.
        """
        captions = np.repeat(np.arange(len(self._lengths)), self._lengths)
        real, groups = self._words != self._special.end, np.nonzero(self._all >= 0)[0]
        scores = consensus(self._words[real].astype(np.int64), captions[real], groups)
        chances = _SHARPNESS * np.log(scores + _FLOOR)
        self._log_chances = np.where(self._all >= 0, chances[self._all], -np.inf)
        self._set_members(self._all[:, :count])

    def for_epoch(self, seed: int) -> "Corpus":
        """Return the corpus with only the captions that are sampled for this epoch."""
        if self._log_chances is None:
            return self
        # Adding Gumbel noise and taking the largest values samples without replacement.
        noise = np.random.default_rng([seed, 1]).gumbel(size=self._all.shape)
        drawn = (-self._log_chances - noise).argsort(1)[:, : self._members.shape[1]]
        corpus = copy.copy(self)
        corpus._set_members(np.take_along_axis(self._all, drawn, 1))
        return corpus

    def targets(self, groups: NDArray[np.int64], multiple: int = 1) -> NDArray[np.int64]:
        """Return target ids as (steps, images, captions), with steps rounded up to `multiple`."""
        steps = math.ceil(self.longest[groups].max(initial=1) / multiple) * multiple
        targets = np.full(
            (steps, len(groups), self.sizes[groups].max(initial=1)), self._special.pad, np.int64
        )
        for image, group in enumerate(groups):
            for column, caption in enumerate(self._members[group, : self.sizes[group]]):
                start, length = self._word_starts[caption], self._lengths[caption]
                targets[:length, image, column] = self._words[start : start + length]
        return targets
