"""A caption into words: lower case and without punctuation, close to the COCO toolkit's."""

import functools
import re
import sys
import unicodedata
from collections.abc import Callable, Iterable

import regex

from show_attend_tell.shared.messages import note
from show_attend_tell.shared.text.writing import (
    JOINERS,
    PLAIN,
    SENTENCE_END,
    UNSPACED_LETTER,
    Writing,
    as_seen,
    lacks_spaces,
    lower,
)

# A run records its version, since its vocabulary fits no other. They agree on plain English.
TOKENIZER_VERSION = 3

Splitter = Callable[[str, str, Writing], list[str]]  # as `tokenize`

_SPOKEN_MARKS = "#%&@"
_CLITIC = re.compile(r" (?=(?:'s|'re|'ve|'ll|'d|'m|n't|\.)(?: |$))")
# Other tools' special tokens. Left in, they always match, and lift BLEU-4 by several points.
MARKER = re.compile(
    r"(?i:<(?:start|end|bos|eos|sos|pad|/?s|(?:start|end)_of_\w+)>|\b(?:start|end)seq\b)"
    r"|<\|\w+\|>|\[(?:CLS|SEP|PAD|BOS|EOS|DEC|ENC|START|END)\]"
)
_MARKER_IN_DIGESTS = re.compile(r"(?i)<(?:start|end|bos|eos|sos|pad|/?s)>|\b(?:start|end)seq\b")

_TYPESET = str.maketrans("’\u2010\u2011＃％＆＠", "'--#%&@")
_SPACED = rf"[\p{{L}}\p{{N}}--{UNSPACED_LETTER}]"
_WITHIN_WORDS = r"[\-'\p{WB=MidLetter}\p{WB=ALetter}--\p{Terminal_Punctuation}]"
_PARTING_PUNCTUATION = regex.compile(
    rf"""
    (?!(?<={_SPACED}\p{{M}}*){_WITHIN_WORDS}{_SPACED})  # but not that of кто-то or col·legi,
    (?!(?<=\d)[.,:/\u066b\u066c]\d)                     # nor that of 2.5
    [\p{{P}}`--[\{_SPOKEN_MARKS}]]
    """,
    regex.V1 | regex.VERBOSE,
)
# At a word's edge a joiner shapes nothing, except after a virama, as in Malayalam.
_LOOSE_JOINERS = regex.compile(rf"^[{JOINERS}]+|(?!(?<=\p{{ccc=Virama}})\u200d)[{JOINERS}]+$")
_NOT_A_LETTER = regex.compile(r"[^\p{L}\p{M}\p{N}]+")
_SENTENCE_START = regex.compile(r"(?<=^|\. ).")
_CHARACTER = regex.compile(rf" |.[\p{{M}}{JOINERS}]*")


def tokenize(caption: str, tokenizer: str = "words", writing: Writing = PLAIN) -> list[str]:
    """A caption's words or, for "chars", its characters with a space between words.

    A character keeps its combining marks.
    """
    text = lower(MARKER.sub(" ", as_seen(caption)), writing.turkish)
    words: list[str] = []
    for sentence in SENTENCE_END.split(text) if writing.sentences else [text]:
        own = [word for chunk in sentence.split() for word in _words_of(chunk)]
        words += [_full_stop_after(words[-1]), *own] if words and own else own
    if tokenizer == "words":
        return words
    return _CHARACTER.findall(detokenize(words).replace(" 。 ", "。"))


def scored_tokens(caption: str, tokenizer: str = "words") -> list[str]:
    """The tokens that a score counts, of which a space is not one."""
    # So that STRASSE is straße, which a vocabulary must still spell properly.
    folded = lower(as_seen(caption)).casefold()
    return [token for token in tokenize(folded, tokenizer) if token != " "]


def as_sentence(text: str) -> str:
    """With capitals, and a full stop at the end."""
    text = _SENTENCE_START.sub(lambda first: first[0].title(), text).removesuffix(".")
    return text + _full_stop_after(text) if text else text


def _full_stop_after(text: str) -> str:
    ideographic = unicodedata.name(text[-1], "").startswith(("CJK", "HIRAGANA", "KATAKANA"))
    return "。" if ideographic else "."


def detokenize(tokens: Iterable[str], tokenizer: str = "words") -> str:
    return _CLITIC.sub("", " ".join(tokens)) if tokenizer == "words" else "".join(tokens).strip()


def choose_tokenizer(captions: Iterable[str]) -> str:
    """The tokeniser for a user who named none: "chars" for text without spaces, else "words"."""
    if not lacks_spaces(list(captions)):
        return "words"
    note(
        "The captions have no spaces between words, so they are read as characters "
        "(--tokenizer chars). --tokenizer words overrides this."
    )
    return "chars"


@functools.lru_cache(maxsize=1 << 17)
def _words_of(chunk: str) -> tuple[str, ...]:
    """The words between two spaces.

    nltk splits off a full stop only at the end of its input, so chunk by chunk it also handles
    captions of several sentences. Chunks repeat, so that is far quicker too.
    """
    plain = _LOOSE_JOINERS.sub("", chunk.translate(_TYPESET))
    if not plain.isascii():  # nltk knows only English's punctuation
        plain = _PARTING_PUNCTUATION.sub(" ", plain)
    words = english_words(plain)
    if words == (chunk,):
        return words
    # A piece may split again now that it stands alone, as "dog." does out of "dog.—cat".
    return tuple(word for piece in words for word in _words_of(piece))


def english_words(text: str) -> tuple[str, ...]:
    from nltk.tokenize import NLTKWordTokenizer  # slow to import, and captioning splits no text

    words = NLTKWordTokenizer().tokenize(text)
    return tuple(sys.intern(word) for word in words if not all(map(is_mark, word)))


def is_mark(character: str) -> bool:
    punctuation = unicodedata.category(character).startswith("P") or character == "`"
    return punctuation and character not in _SPOKEN_MARKS


def letters_of(caption: str) -> str:
    """Its letters and digits, whatever its case, spaces and punctuation.

    Runs keep digests of this, so it must not change.
    """
    plain = unicodedata.normalize("NFKC", _MARKER_IN_DIGESTS.sub("", caption)).casefold()
    return _NOT_A_LETTER.sub("", plain.replace(" ", ""))  # far fewer matches without the spaces
