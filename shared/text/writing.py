"""How captions are written: with spaces or without, and in which letter case."""

import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import regex

# Unicode's line-breaking classes know the scripts in which no space marks the end of a word.
UNSPACED_LETTER = r"[\p{L}&&[\p{Han}\p{lb=ID}\p{lb=CJ}\p{lb=SA}\p{lb=AK}]--\p{Latin}--\p{Hangul}]"
JOINERS = "\u200c\u200d"

_INVISIBLE = regex.compile(rf"(?V1)[\p{{DI}}\p{{Cc}}--[\s\x1c-\x1f{JOINERS}]]")
_LATIN_JOINERS = regex.compile(rf"[{JOINERS}](?<=\p{{Latin}}[\p{{M}}{JOINERS}]*)")
_LETTER = regex.compile(r"\p{L}")
_UNSPACED = regex.compile(UNSPACED_LETTER, regex.V1)
TURKISH_LETTER = regex.compile("[ıİğĞ]")
_DOTTED_I = regex.compile("i\u0307+")
# A full stop with more text after it. Those of "St. Bernard", "U.S. flag" and "No. 5" end nothing.
SENTENCE_END = regex.compile(
    r"(?<!\b(?i:\p{L}|mrs?|ms|dr|st|mt|no|vs|approx))[.!?।؟]+\s+(?=[\p{L}\p{N}])|[。！？]\s*(?=\p{L})"
)
_SIDES = regex.compile(
    r"(?i)\b(?:(?:left|right)(?:most|wards?|hand)?|(?:link|recht)(?:s|e[mnrs]?)|gauche|droite"
    r"|izquierd[ao]|derech[ao]|esquerd[ao]|direit[ao]|sinistr[ao]|destr[ao]|с?лев\w+|с?прав\w+)\b"
    r"|[左右]"
)

_STRAYS = 0.1  # the share of captions that may be unlike the rest
_LONGEST_MEAN_WORD = 5  # in letters. Words cut by a segmenter are shorter, and clauses longer.


class Writing(NamedTuple):
    """What is decided for a whole set of captions, since one caption cannot tell."""

    turkish: bool = False
    sentences: bool = False  # the full stops between sentences are tokens

    @classmethod
    def of(cls, captions: Sequence[str]) -> "Writing":
        several = len(list(filter(SENTENCE_END.search, captions)))
        return cls(is_turkish(captions), several > _STRAYS * len(captions))


PLAIN = Writing()


def names_a_side(caption: str) -> bool:
    """Whether it says left or right, in English or in a few other languages."""
    return bool(_SIDES.search(caption))


def as_seen(text: str) -> str:
    """One spelling for texts that look the same. Joiners stay where they are spelling."""
    visible = _INVISIBLE.sub("", text).replace("\ufffd", " ")  # it stands for bytes that were lost
    return unicodedata.normalize("NFC", _LATIN_JOINERS.sub("", visible))


def lower(text: str, turkish: bool = False) -> str:
    """Lower case, in which İ is i. In Turkish, I is ı."""
    if turkish:
        text = text.replace("I", "ı")
    return unicodedata.normalize("NFC", _DOTTED_I.sub("i", text.lower()))


def is_turkish(captions: Sequence[str]) -> bool:
    return len(list(filter(TURKISH_LETTER.search, captions))) > _STRAYS * len(captions)


def lacks_spaces(captions: Sequence[str]) -> bool:
    """True of Chinese, Japanese, Thai and their like, unless a segmenter has cut the words."""
    unspaced = [text for text in captions if not text.isascii() and _is_mostly_unspaced(text)]
    if len(unspaced) <= _STRAYS * len(captions):
        return False
    words = [word for text in unspaced for word in text.split() if _UNSPACED.search(word)]
    letters = sum(len(_UNSPACED.findall(word)) for word in words)
    return len(words) <= 2 * len(unspaced) or letters > _LONGEST_MEAN_WORD * len(words)


def _is_mostly_unspaced(text: str) -> bool:
    # A third, as one such letter says as much as several of an alphabet.
    return 3 * len(_UNSPACED.findall(text)) > len(_LETTER.findall(text))
