"""Text to ids and back: the one place that knows what a model's word is."""

import bisect
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from show_attend_tell.shared.text.words import Splitter, detokenize, tokenize
from show_attend_tell.shared.text.writing import PLAIN, Writing

# Text is split at angle brackets, so no caption can hold these.
SPECIAL_TOKENS = ("<pad>", "<start>", "<end>", "<unk>")
_OFTEN = 5  # a word that is seen so many times is always kept
_COVERED = 0.97  # of the text, at least


class Special(NamedTuple):
    """Four different ids that no text is encoded as, but for a word that is unknown."""

    pad: int
    start: int
    end: int
    unknown: int


FIRST_FOUR = Special(0, 1, 2, 3)


class Word(NamedTuple):
    text: str
    tokens: slice  # where it lies among the caption's ids


class Tokenizer(ABC):
    """A decoder that has one as its class attribute `tokenizer` is trained with it."""

    special: tuple[int, int, int, int] = FIRST_FOUR  # pad, start, end, unknown

    @abstractmethod
    def __len__(self) -> int:
        """The number of ids, the special ones included."""

    @abstractmethod
    def encode(self, text: str) -> list[int]:
        """A caption's ids, without the start and the end."""

    @abstractmethod
    def decode(self, ids: Sequence[int]) -> str:
        """Undo `encode`."""

    def words_in(self, ids: Sequence[int]) -> list[Word]:
        """Which tokens make each word. A space between two words goes with the second."""
        words = self.decode(ids).split()
        so_far = [self.decode(ids[:end]) for end in range(1, len(ids) + 1)]
        begun = [len(f"{text}.".split()) for text in so_far]  # a final space begins the next
        starts = [bisect.bisect(begun, place) for place in range(len(words))]
        ends = [*starts[1:], len(ids)]
        return [Word(w, slice(a, b)) for w, a, b in zip(words, starts, ends, strict=False)]

    def spellings(self) -> list[str]:
        """Each id's text."""
        return [self.decode([index]) for index in range(len(self))]

    def target(self, text: str) -> list[int]:
        """What the decoder should say: the caption's ids, then the end token."""
        return [*self.encode(text), Special(*self.special).end]

    def without_special(self, ids: Iterable[int]) -> list[int]:
        """What the decoder said, without the end token and the padding."""
        pad, start, end, _ = self.special
        return [index for index in ids if index not in (pad, start, end)]


class Vocabulary(Tokenizer):
    """The built-in tokenizer: an id for each of the training captions' words, or characters."""

    def __init__(
        self,
        words: Sequence[str],
        unit: str = "words",
        writing: Writing = PLAIN,
        split: Splitter = tokenize,
    ) -> None:
        """`words` are in the order of their ids, the special tokens first."""
        self.words, self.unit, self.writing, self._split = list(words), unit, writing, split
        self.ids = {word: index for index, word in enumerate(words)}

    def __len__(self) -> int:
        return len(self.words)

    def encode(self, text: str) -> list[int]:
        return [self.ids.get(word, FIRST_FOUR.unknown) for word in self.split(text)]

    def decode(self, ids: Sequence[int]) -> str:
        return detokenize((self.words[index] for index in ids), self.unit)

    def words_in(self, ids: Sequence[int]) -> list[Word]:
        return [Word(self.words[index], slice(at, at + 1)) for at, index in enumerate(ids)]

    def split(self, text: str) -> list[str]:
        return self._split(text, self.unit, self.writing)

    def spellings(self) -> list[str]:
        return list(self.words)


def commonest_words(
    captions: Iterable[Sequence[str]], min_count: int = 0, max_words: int = 0
) -> list[str]:
    """A vocabulary's words. Without a `min_count`, it is the highest that covers enough text."""
    counts = Counter(word for caption in captions for word in caption)

    def covers(least: int) -> bool:
        return sum(n for n in counts.values() if n >= least) >= _COVERED * counts.total()

    min_count = min_count or next(filter(covers, range(_OFTEN, 0, -1)))
    kept = sorted((w for w in counts if counts[w] >= min_count), key=lambda w: (-counts[w], w))
    return [*SPECIAL_TOKENS, *kept][: max_words or None]
