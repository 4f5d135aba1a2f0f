"""The captions that a run trains on."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from show_attend_tell.shared.run import Run
from show_attend_tell.shared.settings import Settings
from show_attend_tell.shared.text.tokenizer import TOKENIZER_VERSION, tokenize
from show_attend_tell.shared.text.vocabulary import PAD, Vocabulary
from show_attend_tell.train.inputs.caches import Caches

# A photo with more captions than this is visited several times, so that batches stay compact.
GROUP_LIMIT = 8


def training_captions(caches: Caches, settings: Settings) -> Iterator[list[str]]:
    for row in caches.training_rows(settings):
        for caption in caches.entries[row].captions:
            yield tokenize(caption, settings.tokenizer)


class Corpus:
    """Captions as ids, in groups that share a photo. Flat arrays keep a large set small."""

    def __init__(
        self,
        captions_by_row: Mapping[int, Sequence[str]],
        vocabulary: Vocabulary,
        tokenizer: str = "words",
        version: int = TOKENIZER_VERSION,
    ) -> None:
        texts = (text for own in captions_by_row.values() for text in own)
        captions = [vocabulary.encode(tokenize(text, tokenizer, version)) for text in texts]
        self._words = np.fromiter((word for caption in captions for word in caption), np.int32)
        self._lengths = np.array([len(caption) for caption in captions])
        self._word_starts = np.cumsum(self._lengths) - self._lengths

        groups = [
            (row, min(GROUP_LIMIT, left))
            for row, own in captions_by_row.items()
            for left in range(len(own), 0, -GROUP_LIMIT)
        ]
        # For each group: its cache row, its captions, its longest caption, and all its words.
        self.rows, self.sizes = np.array(groups).T
        self._firsts = np.cumsum(self.sizes) - self.sizes
        self.longest = np.maximum.reduceat(self._lengths, self._firsts)
        self.word_counts = np.add.reduceat(self._lengths, self._firsts)

    @classmethod
    def of(cls, run: Run, caches: Caches, rows: Sequence[int], most: int | None = None) -> "Corpus":
        """These rows' captions, at most so many for each, in the run's words."""
        captions = {row: caches.entries[row].captions[:most] for row in rows}
        return cls(captions, run.vocabulary, run.settings.tokenizer, run.tokenizer_version)

    def targets(self, groups: NDArray[np.int64], multiple: int = 1) -> NDArray[np.int64]:
        """What the decoder should say: (steps, images, captions), padded to a multiple of steps."""
        steps = -(-self.longest[groups].max(initial=1) // multiple) * multiple
        targets = np.full((steps, len(groups), self.sizes[groups].max(initial=1)), PAD, np.int64)
        for image, group in enumerate(groups):
            for column in range(self.sizes[group]):
                caption = self._firsts[group] + column
                start, length = self._word_starts[caption], self._lengths[caption]
                targets[:length, image, column] = self._words[start : start + length]
        return targets
