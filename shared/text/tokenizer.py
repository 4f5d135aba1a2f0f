"""Tokenizers, which turn captions into ids and back."""

import bisect
import functools
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from show_attend_tell.shared.text.words import Splitter, detokenize, tokenize
from show_attend_tell.shared.text.writing import PLAIN, Writing

# Captions are split at angle brackets, so a caption's text can never produce a special token.
SPECIAL_TOKENS = ("<pad>", "<start>", "<end>", "<unk>")

# By default, a word needs five occurrences to enter the vocabulary. That threshold is lowered until
# the vocabulary covers 97% of the words in the training text.
_DEFAULT_MIN_COUNT = 5
_MIN_COVERAGE = 0.97


class Special(NamedTuple):
    """The ids of the four special tokens. `unknown` is the only one that `encode` can return."""

    pad: int
    start: int
    end: int
    unknown: int


FIRST_FOUR = Special(0, 1, 2, 3)


class Word(NamedTuple):
    """A word of a caption, and the positions of its tokens among the caption's ids."""

    text: str
    tokens: slice


class Tokenizer(ABC):
    """The base class of tokenizers. A custom decoder may have one as its attribute `tokenizer`."""

    special: tuple[int, int, int, int] = FIRST_FOUR  # pad, start, end, unknown

    @abstractmethod
    def __len__(self) -> int:
        """Return the number of ids, including the special ones."""

    @abstractmethod
    def encode(self, text: str) -> list[int]:
        """Return a caption's ids, without the start and end tokens."""

    @abstractmethod
    def decode(self, ids: Sequence[int]) -> str:
        """Return the caption that has these ids."""

    def encode_all(self, captions: Sequence[str]) -> list[list[int]]:
        """Return the ids of each caption."""
        return [self.encode(caption) for caption in captions]

    def encode_prefix(self, text: str) -> list[int]:
        """Return the ids of the start of a caption, which the model is to finish."""
        return self.encode(text)

    def continuation(self, ids: Sequence[int], typed: int) -> str:
        """Return the text generated after a prefix of `typed` tokens, with any leading space."""
        return self.decode(ids)[len(self.decode(ids[:typed]).rstrip()) :]

    def words_in(self, ids: Sequence[int]) -> list[Word]:
        """Group the tokens into words. A space between two words belongs to the second."""
        words = self.decode(ids).split()
        prefixes = [self.decode(ids[:end]) for end in range(1, len(ids) + 1)]
        # Count the words begun after each token. Appending "." makes a trailing space count as the
        # start of the next word.
        words_started = [len(f"{text}.".split()) for text in prefixes]
        starts = [bisect.bisect(words_started, position) for position in range(len(words))]
        ends = [*starts[1:], len(ids)]
        return [Word(w, slice(a, b)) for w, a, b in zip(words, starts, ends, strict=False)]

    def typed_words(self, text: str) -> list[str]:
        """Split a text into words as `words_in` would, but keep unknown words instead of <unk>."""
        return text.split()

    def spellings(self) -> list[str]:
        """Return the text of every token in the vocabulary, in the order of their ids."""
        return [self.decode([index]) for index in range(len(self))]

    def target(self, text: str) -> list[int]:
        """Return what the decoder should predict: the caption's ids, and then the end token."""
        return [*self.encode(text), Special(*self.special).end]

    def without_special(self, ids: Iterable[int]) -> list[int]:
        """Return the ids without the start, end and padding tokens."""
        pad, start, end, _ = self.special
        return [index for index in ids if index not in (pad, start, end)]


class Vocabulary(Tokenizer):
    """The built-in tokenizer, with an id for each word or character of the training captions."""

    def __init__(
        self,
        words: Sequence[str],
        unit: str = "words",
        writing: Writing = PLAIN,
        split: Splitter = tokenize,
    ) -> None:
        """Create a vocabulary from `words`, listed by id with the special tokens first."""
        self.words, self.unit, self.writing, self._split = list(words), unit, writing, split
        self.ids = {word: index for index, word in enumerate(words)}

    def __len__(self) -> int:
        return len(self.words)

    def encode(self, text: str) -> list[int]:
        return self.encode_tokens(self._split(text, self.unit, self.writing))

    def encode_all(self, captions: Sequence[str]) -> list[list[int]]:
        split = split_all(tuple(captions), self._split, self.unit, self.writing)
        return [self.encode_tokens(tokens) for tokens in split]

    def encode_tokens(self, tokens: Sequence[str]) -> list[int]:
        """Return the ids of a caption that is already split into tokens."""
        id_of, unknown = self.ids.get, FIRST_FOUR.unknown
        return [id_of(token, unknown) for token in tokens]

    def decode(self, ids: Sequence[int]) -> str:
        return detokenize((self.words[index] for index in ids), self.unit)

    def words_in(self, ids: Sequence[int]) -> list[Word]:
        return [Word(self.words[index], slice(at, at + 1)) for at, index in enumerate(ids)]

    def typed_words(self, text: str) -> list[str]:
        return self._split(text, self.unit, self.writing)

    def spellings(self) -> list[str]:
        return list(self.words)


@functools.lru_cache(maxsize=4)
def split_all(
    captions: tuple[str, ...], split: Splitter, unit: str, writing: Writing
) -> list[list[str]]:
    """Tokenize every caption. The result is cached for later runs in the same process."""
    return [split(caption, unit, writing) for caption in captions]


def commonest_words(
    captions: Iterable[Sequence[str]], min_count: int = 0, max_words: int = 0
) -> list[str]:
    """Return a vocabulary's words: the special tokens, and then the others by frequency."""
    counts = Counter(word for caption in captions for word in caption)

    def covers_enough(least: int) -> bool:
        return sum(n for n in counts.values() if n >= least) >= _MIN_COVERAGE * counts.total()

    min_count = min_count or next(filter(covers_enough, range(_DEFAULT_MIN_COUNT, 0, -1)))
    words = sorted((w for w in counts if counts[w] >= min_count), key=lambda w: (-counts[w], w))
    return [*SPECIAL_TOKENS, *words][: max_words or None]
