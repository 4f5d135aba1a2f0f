"""The captions that a run trains on."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from show_attend_tell.shared.cache import Cache
from show_attend_tell.shared.run import training_rows
from show_attend_tell.shared.settings import Settings
from show_attend_tell.shared.text.tokenizer import tokenize
from show_attend_tell.shared.text.vocabulary import PAD, Vocabulary

# A photo with more captions than this is visited several times, so that batches stay compact.
_GROUP_LIMIT = 8


def training_captions(cache: Cache, settings: Settings) -> Iterator[list[str]]:
    for row in training_rows(cache, settings):
        for caption in cache.entries[row].captions:
            yield tokenize(caption, settings.tokenizer)


class Corpus:
    """Captions as ids, in groups that share a photo. Flat arrays keep a large set small."""

    def __init__(self, cache: Cache, settings: Settings, vocabulary: Vocabulary) -> None:
        captions = [vocabulary.encode(tokens) for tokens in training_captions(cache, settings)]
        self._words = np.fromiter((word for caption in captions for word in caption), np.int32)
        self._lengths = np.array([len(caption) for caption in captions])
        self._word_starts = np.cumsum(self._lengths) - self._lengths

        groups = [
            (row, min(_GROUP_LIMIT, left))
            for row in training_rows(cache, settings)
            for left in range(len(cache.entries[row].captions), 0, -_GROUP_LIMIT)
        ]
        # For each group: its cache row, its captions, its longest caption, and all its words.
        self.rows, self.sizes = np.array(groups).T
        self._firsts = np.cumsum(self.sizes) - self.sizes
        self.longest = np.maximum.reduceat(self._lengths, self._firsts)
        self.word_counts = np.add.reduceat(self._lengths, self._firsts)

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
