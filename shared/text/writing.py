"""How captions are written: in English or not, with spaces or without, and in which letter case."""

import unicodedata
from collections.abc import Sequence

import regex

# Unicode's line-breaking classes know the scripts in which no space marks the end of a word.
UNSPACED_LETTER = r"[\p{L}&&[\p{Han}\p{lb=ID}\p{lb=CJ}\p{lb=SA}\p{lb=AK}]--\p{Latin}--\p{Hangul}]"
JOINERS = "\u200c\u200d"

_INVISIBLE = regex.compile(rf"(?V1)[\p{{DI}}\p{{Cc}}--[\s\x1c-\x1f{JOINERS}]]")
_LATIN_JOINERS = regex.compile(rf"[{JOINERS}](?<=\p{{Latin}}[\p{{M}}{JOINERS}]*)")
_LETTER = regex.compile(r"\p{L}")
_UNSPACED = regex.compile(UNSPACED_LETTER, regex.V1)
_BEYOND_ENGLISH = regex.compile(r"(?V1)[\p{L}\p{M}--\p{ASCII}]")
_ENGLISH_WORD = regex.compile(r"(?i)(?<!\S)(?:an?|the|of|with|and|is|are|[io]n|at)(?!\S)")
_TURKISH_LETTER = regex.compile("[ıİğĞ]")
_DOTTED_I = regex.compile("i\u0307+")

_STRAYS = 0.1  # the share of captions that may be unlike the rest
_LONGEST_MEAN_WORD = 5  # in letters. Words cut by a segmenter are shorter, and clauses longer.


def as_seen(text: str) -> str:
    """One spelling for texts that look the same. Joiners stay where they are spelling."""
    return unicodedata.normalize("NFC", _LATIN_JOINERS.sub("", _INVISIBLE.sub("", text)))


def lower(text: str, turkish: bool = False) -> str:
    """Lower case, in which İ is i. In Turkish, also known by its own letters, I is ı."""
    if turkish or _TURKISH_LETTER.search(text):
        text = text.replace("I", "ı")
    return unicodedata.normalize("NFC", _DOTTED_I.sub("i", text.lower()))


def is_turkish(captions: Sequence[str]) -> bool:
    return sum(bool(_TURKISH_LETTER.search(text)) for text in captions) > _STRAYS * len(captions)


def is_english(captions: Sequence[str]) -> bool:
    """As far as letters tell: a language that needs only A to Z passes for English."""
    return len(_foreign(captions)) <= _STRAYS * len(captions)


def lacks_spaces(captions: Sequence[str]) -> bool:
    """True of Chinese, Japanese, Thai and their like, unless a segmenter has cut the words."""
    unspaced = [text for text in _foreign(captions) if _is_mostly_unspaced(text)]
    if len(unspaced) <= _STRAYS * len(captions):
        return False
    words = [word for text in unspaced for word in text.split() if _UNSPACED.search(word)]
    letters = sum(len(_UNSPACED.findall(word)) for word in words)
    return len(words) <= 2 * len(unspaced) or letters > _LONGEST_MEAN_WORD * len(words)


def _foreign(captions: Sequence[str]) -> list[str]:
    """An English caption may name a café or quote a sign, but has English's small words too."""
    return [
        text
        for text in captions
        if not text.isascii() and _BEYOND_ENGLISH.search(text) and not _ENGLISH_WORD.search(text)
    ]


def _is_mostly_unspaced(text: str) -> bool:
    # A third, as one such letter says as much as several of an alphabet.
    return 3 * len(_UNSPACED.findall(text)) > len(_LETTER.findall(text))
