"""A lossless vocabulary: captions keep their letter case, punctuation and signs.

A caption is cut into words and single signs. Three conventions make that reversible:

- A sign that touches its neighbour carries the joiner `<+>` on that side, as in `dog` `<+>,`.
- "Dog" and "dog" are one token, spelled as it usually is. A case marker follows any other form.
- If most captions start with a capital, or end in the same full stop, that takes no token.

So a typical caption has the same tokens as its normalized form, and is as easy to learn.
"""

import itertools
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence

import regex

from show_attend_tell.shared.text.tokenizer import (
    FIRST_FOUR,
    SPECIAL_TOKENS,
    Vocabulary,
    Word,
    commonest_words,
)
from show_attend_tell.shared.text.words import Splitter, characters_of, is_clitic, tokenize
from show_attend_tell.shared.text.writing import MARKER, PLAIN, Writing

# Marker tokens. They cannot clash with a caption's own text, because the tokenizer always splits
# "<" off as a separate token.
JOINER, NO_ENDING = "<+>", "<no-ending>"
CASE_MARKERS: dict[str, Callable[[str], str]] = {
    "<lower>": str.lower,
    "<capital>": str.capitalize,
    "<upper>": str.upper,
    "<as-is>": str,
}
_MARKERS = {NO_ENDING, *CASE_MARKERS}

# Control characters other than white space. Captions drop them, as a terminal could treat them as
# commands.
_CONTROL = regex.compile(r"[^\P{Cc}\s\x1c-\x1f]")
_LETTER = r"[\p{L}\p{M}\p{N}\u200c\u200d]"
_PIECE = regex.compile(
    rf"""
    (?P<word> {_LETTER}+ (?: (?: - | (?<=\d)[.,:](?=\d) ) {_LETTER}+ )* )  # dog, t-shirt, 2.75
    | (?<=\p{{L}}) ['’] s \b                                                 # the 's of man's
    | \\ (?: [A-Za-z]+ | . )                                                 # \frac, \{{
    | .
    """,
    regex.VERBOSE | regex.DOTALL,
)


def pieces_of(text: str) -> list[str]:
    """Split a text into words and punctuation signs, without recording the spaces between them."""
    return [piece[0] for chunk in text.split() for piece in _PIECE.finditer(chunk)]


def split_as_written(caption: str, unit: str = "words", writing: Writing = PLAIN) -> list[str]:
    """Split a caption into characters, or into words and signs, keeping case and punctuation.

    Among words, a sign that touches its neighbour carries the joiner `<+>` on that side.
    """
    caption = MARKER.sub(" ", caption) if writing.wrapped else caption
    text = " ".join(_CONTROL.sub("", caption).split())
    if unit == "chars":
        return characters_of(text)
    body = text.removesuffix(writing.ending)
    if writing.ending and (body == text or not body or body.endswith(" ")):
        return [*_joined_pieces(text), NO_ENDING]
    return _joined_pieces(body)


def _joined_pieces(text: str) -> list[str]:
    tokens: list[str] = []
    for chunk in text.split():
        if chunk.isalpha():
            tokens.append(sys.intern(chunk))
            continue
        for piece in _PIECE.finditer(chunk):
            if piece.start() and piece["word"]:
                tokens[-1] += JOINER
            tokens.append(JOINER + piece[0] if piece.start() and not piece["word"] else piece[0])
    return tokens


class WrittenVocabulary(Vocabulary):
    """A vocabulary that keeps case, punctuation and spacing, so `decode` restores the caption."""

    def __init__(self, words: Sequence[str], writing: Writing = PLAIN) -> None:
        super().__init__(words, "words", writing, split_as_written)
        self._forms: dict[str, list[str]] = defaultdict(list)
        for word in self.words:
            self._forms[case_group(word)].append(word)

    def encode_tokens(self, tokens: Sequence[str]) -> list[int]:
        ids = []
        for position, token in enumerate(tokens):
            if position and token in self.ids:
                ids.append(self.ids[token])
                continue
            capital = self.writing.capitalized and not position
            forms = self._forms.get(case_group(token), [])
            # Text from the user may need a letter-case marker, such as <upper>, that is not in the
            # vocabulary. In that case, encode the word without the marker.
            spelling = _spelling(token, forms, capital) or forms[:1]
            ids += [self.ids[each] for each in spelling if each in self.ids] or [FIRST_FOUR.unknown]
        return ids

    def encode_prefix(self, text: str) -> list[int]:
        return self.encode_tokens(split_as_written(text))

    def decode(self, ids: Sequence[int]) -> str:
        text = self._join(ids)
        return text + self.writing.ending if text and self.words[ids[-1]] != NO_ENDING else text

    def continuation(self, ids: Sequence[int], typed: int) -> str:
        while typed < len(ids) and self.words[ids[typed]] in CASE_MARKERS:
            typed += 1  # a letter-case marker belongs to the last word of the user's prefix
        return self.decode(ids)[len(self._join(ids[:typed])) :]

    def words_in(self, ids: Sequence[int]) -> list[Word]:
        tokens = [self.words[index] for index in ids]
        starts = [position for position, token in enumerate(tokens) if token not in _MARKERS]
        words: list[Word] = []
        for start, end in itertools.pairwise([*starts, len(tokens)]):
            marker = tokens[start + 1] if end > start + 1 else ""
            capital = self.writing.capitalized and not words
            words.append(Word(_cased(_bare(tokens[start]), marker, capital), slice(start, end)))
        return words

    def typed_words(self, text: str) -> list[str]:
        return pieces_of(text)

    def _join(self, ids: Sequence[int]) -> str:
        text, touches = "", True
        for word in self.words_in(ids):
            token = self.words[ids[word.tokens.start]]
            text += word.text if touches or token.startswith(JOINER) else f" {word.text}"
            touches = token.endswith(JOINER)
        return text


def written_words(
    captions: Iterable[Sequence[str]], writing: Writing, min_count: int = 0, max_words: int = 0
) -> list[str]:
    """Return the token list of a `WrittenVocabulary`, built from already tokenized captions."""
    # Count each pair of (token, whether decoding capitalizes it automatically as the first word).
    counts: Counter[tuple[str, bool]] = Counter()
    for caption in captions:
        counts.update(zip(caption, [writing.capitalized, *[False] * len(caption)], strict=False))

    forms: dict[str, list[str]] = defaultdict(list)
    frequencies: Counter[str] = Counter()
    markers: set[str] = set()
    # Store each word with its most frequent capitalization. Occurrences at the start of a caption
    # are considered last, because a capital there says nothing about the word.
    for token, capital in sorted(counts, key=lambda key: (key[1], -counts[key], key[0])):
        known = forms[case_group(token)]
        if _spelling(token, known, capital) is None:
            lowered = token.lower()
            known.append(lowered if capital and _cased(lowered, "", True) == token else token)
        word, *marker = _spelling(token, known, capital) or [token]
        frequencies[word] += counts[token, capital]
        markers.update(marker)
    markers |= {NO_ENDING} & frequencies.keys()
    del frequencies[NO_ENDING]
    words = commonest_words([list(frequencies.elements())], min_count)[len(SPECIAL_TOKENS) :]
    return [*SPECIAL_TOKENS, *(sorted(markers) if words else []), *words][: max_words or None]


def make_vocabulary(
    words: Sequence[str], text: str, unit: str, writing: Writing, normalize: Splitter = tokenize
) -> Vocabulary:
    """Return the vocabulary that suits a run's --text (`text`) and --tokenizer (`unit`)."""
    if text == "normalized":
        return Vocabulary(words, unit, writing, normalize)
    if unit == "chars":
        return Vocabulary(words, unit, writing, split_as_written)
    return WrittenVocabulary(words, writing)


def respelled(source: Vocabulary, like: Vocabulary) -> dict[str, int]:
    """Map each word of `source` to its id, with the words respelled in the style of `like`.

    This matches words between a normalized (lower-case) vocabulary and an as-written one.
    """
    as_written = isinstance(like, WrittenVocabulary)
    if source.unit == "chars" or isinstance(source, WrittenVocabulary) == as_written:
        return source.ids
    if as_written:
        return {JOINER * is_clitic(word) + word: index for word, index in source.ids.items()}
    ids = {token: index for token, index in source.ids.items() if token in SPECIAL_TOKENS}
    for token, index in source.ids.items():
        if tokenize(word := _bare(token).lower()) == [word]:
            ids.setdefault(word, index)
    return ids


def _bare(token: str) -> str:
    return token.removeprefix(JOINER).removesuffix(JOINER)


def case_group(token: str) -> str:
    r"""Return the key that groups a word's capitalizations, such as "dog" for "Dog" and "DOG".

    A token that starts with a sign, such as the LaTeX command \Delta, is returned unchanged.
    """
    return token.lower() if token[:1].isalnum() else token


def _cased(word: str, marker: str, capital: bool) -> str:
    """Apply a letter-case marker, such as <upper>, to a word.

    Without a marker, the first letter is capitalized if `capital` is true.
    """
    if not word[:1].isalnum():
        return word
    if marker in CASE_MARKERS:
        return CASE_MARKERS[marker](word)
    return word[0].upper() + word[1:] if capital else word


def _spelling(token: str, forms: Sequence[str], capital: bool) -> list[str] | None:
    """Return the vocabulary tokens that decode to `token`, or None if there are none.

    The result is one of the word's stored capitalizations (`forms`), followed by a letter-case
    marker if one is needed.
    """
    for marker, form in itertools.product(["", *CASE_MARKERS], forms):
        if _cased(form, marker, capital) == token:
            return [form, marker] if marker else [form]
    return None
