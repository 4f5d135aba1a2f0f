"""Normalized text: lower-case words without punctuation, close to the COCO toolkit's."""

import functools
import re
import sys
import unicodedata
from collections.abc import Callable, Iterable

import regex

from show_attend_tell.shared.messages import note
from show_attend_tell.shared.text.writing import (
    ENDING,
    JOINERS,
    MARKER,
    PLAIN,
    SENTENCE_END,
    UNSPACED_LETTER,
    Writing,
    as_seen,
    lacks_spaces,
    lower,
)

# The version of the word-splitting rules. Each run records it, because a vocabulary works only with
# the rules that it was built with.
TOKENIZER_VERSION = 3

Splitter = Callable[[str, str, Writing], list[str]]  # the signature of `tokenize`

_SIGNS_READ_AS_WORDS = "#%&@"
_CLITIC = re.compile(r" (?=(?:'s|'re|'ve|'ll|'d|'m|n't|\.)(?: |$))")
_MARKER_IN_DIGESTS = re.compile(r"(?i)<(?:start|end|bos|eos|sos|pad|/?s)>|\b(?:start|end)seq\b")

_TYPESET = str.maketrans("’\u2010\u2011＃％＆＠", "'--#%&@")
_SPACED = rf"[\p{{L}}\p{{N}}--{UNSPACED_LETTER}]"
_WITHIN_WORDS = r"[\-'\p{WB=MidLetter}\p{WB=ALetter}--\p{Terminal_Punctuation}]"
_SEPARATING_PUNCTUATION = regex.compile(
    rf"""
    (?!(?<={_SPACED}\p{{M}}*){_WITHIN_WORDS}{_SPACED})  # not inside кто-то or col·legi
    (?!(?<=\d)[.,:/\u066b\u066c]\d)                     # not inside 2.5
    [\p{{P}}`--[\{_SIGNS_READ_AS_WORDS}]]
    """,
    regex.V1 | regex.VERBOSE,
)
# Matches the invisible zero-width joiners at the start or end of a word, which have no effect. A
# joiner after a virama (a vowel-cancelling sign, as in Malayalam) changes the letter, so it stays.
_LOOSE_JOINERS = regex.compile(rf"^[{JOINERS}]+|(?!(?<=\p{{ccc=Virama}})\u200d)[{JOINERS}]+$")
# Words that can skip NLTK's Penn Treebank tokenizer. It never splits a word of only letters, apart
# from a few contractions such as "gonna".
_PLAIN_WORD = re.compile(r"(?!cannot|gimme|gonna|gotta|lemme|wanna)[a-z]+")
_NOT_A_LETTER = regex.compile(r"[^\p{L}\p{M}\p{N}]+")
_SENTENCE_START = regex.compile(r"(?<=^|\. ).")
_CHARACTER = regex.compile(rf" |.[\p{{M}}{JOINERS}]*")


def tokenize(caption: str, unit: str = "words", writing: Writing = PLAIN) -> list[str]:
    """Return a caption's words or, if `unit` is "chars", its characters and spaces."""
    text = lower(MARKER.sub(" ", as_seen(caption)), writing.turkish)
    words: list[str] = []
    for sentence in SENTENCE_END.split(text) if writing.sentences else [text]:
        more = [word for chunk in sentence.split() for word in _words_of(chunk)]
        words += [_full_stop_after(words[-1]), *more] if words and more else more
    return words if unit == "words" else characters_of(detokenize(words).replace(" 。 ", "。"))


def characters_of(text: str) -> list[str]:
    """Return the characters of a line of text, each with its combining marks."""
    return _CHARACTER.findall(text)


def as_sentence(text: str) -> str:
    """Return the text with a capital at the start of each sentence, and a full stop at the end."""
    text = _SENTENCE_START.sub(lambda first: first[0].title(), text)
    return text + _full_stop_after(text) if text and not ENDING.search(text) else text


def _full_stop_after(text: str) -> str:
    ideographic = unicodedata.name(text[-1], "").startswith(("CJK", "HIRAGANA", "KATAKANA"))
    return "。" if ideographic else "."


def detokenize(tokens: Iterable[str], unit: str = "words") -> str:
    """Join words or characters into a caption."""
    return _CLITIC.sub("", " ".join(tokens)) if unit == "words" else "".join(tokens).strip()


def is_clitic(word: str) -> bool:
    """Return whether a word, such as 's, is written without a space before it."""
    return bool(_CLITIC.match(f" {word}"))


def choose_tokenizer(captions: Iterable[str]) -> str:
    """Return the default of `--tokenizer`: "chars" for text without spaces, or else "words"."""
    if not lacks_spaces(list(captions)):
        return "words"
    note(
        "The captions have no spaces between words, so they are read as characters "
        "(--tokenizer chars). To split them at spaces anyway, pass --tokenizer words."
    )
    return "chars"


@functools.lru_cache(maxsize=1 << 17)
def _words_of(chunk: str) -> tuple[str, ...]:
    """Return the words of a chunk, which is the text between two spaces.

    nltk splits off a full stop only at the end of its input, so it is given one chunk at a time.
    That is also much faster, because the same chunks come again and again.
    """
    plain = _LOOSE_JOINERS.sub("", chunk.translate(_TYPESET))
    if not plain.isascii():  # nltk knows only English's punctuation
        plain = _SEPARATING_PUNCTUATION.sub(" ", plain)
    words = english_words(plain)
    if words == (chunk,):
        return words
    # Tokenize each piece again, as it may split further on its own. For example, "dog.—cat" first
    # gives "dog.", which then gives "dog".
    return tuple(word for piece in words for word in _words_of(piece))


def english_words(text: str) -> tuple[str, ...]:
    """Split text as the Penn Treebank does, and drop the punctuation."""
    if _PLAIN_WORD.fullmatch(text):
        return (sys.intern(text),)
    from nltk.tokenize import NLTKWordTokenizer  # imported late, because it takes a second

    words = NLTKWordTokenizer().tokenize(text)
    return tuple(sys.intern(word) for word in words if not all(map(is_punctuation, word)))


def is_punctuation(character: str) -> bool:
    """Return whether a character is punctuation that normalization removes. #, %, & and @ stay."""
    punctuation = unicodedata.category(character).startswith("P") or character == "`"
    return punctuation and character not in _SIGNS_READ_AS_WORDS


def letters_of(caption: str) -> str:
    """Return a caption's letters and digits, in lower case.

    Runs store hashes of this result, so it must never change.
    """
    plain = unicodedata.normalize("NFKC", _MARKER_IN_DIGESTS.sub("", caption)).casefold()
    # Removing the spaces before applying the regular expression is only for speed.
    return _NOT_A_LETTER.sub("", plain.replace(" ", ""))
