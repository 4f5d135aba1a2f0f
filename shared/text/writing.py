"""The conventions of scripts and languages: spaces, letter case and full stops."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import regex

# Unicode's line-breaking classes identify the scripts that put no space between words.
UNSPACED_LETTER = r"[\p{L}&&[\p{Han}\p{lb=ID}\p{lb=CJ}\p{lb=SA}\p{lb=AK}]--\p{Latin}--\p{Hangul}]"
JOINERS = "\u200c\u200d"

_INVISIBLE = regex.compile(rf"(?V1)[\p{{DI}}\p{{Cc}}--[\s\x1c-\x1f{JOINERS}]]")
_LATIN_JOINERS = regex.compile(rf"[{JOINERS}](?<=\p{{Latin}}[\p{{M}}{JOINERS}]*)")
_LETTER = regex.compile(r"\p{L}")
_UNSPACED = regex.compile(UNSPACED_LETTER, regex.V1)
TURKISH_LETTER = regex.compile("[ıİğĞ]")
_DOTTED_I = regex.compile("i\u0307+")
# A full stop with more text after it. "St. Bernard", "U.S. flag" and "No. 5" do not count.
SENTENCE_END = regex.compile(
    r"(?<!\b(?i:\p{L}|mrs?|ms|dr|st|mt|no|vs|approx))[.!?।؟]+\s+(?=[\p{L}\p{N}])|[。！？]\s*(?=\p{L})"
)
# Other tools' special tokens. They would always match, and raise BLEU-4 by several points.
MARKER = regex.compile(
    r"(?i:<(?:start|end|bos|eos|sos|pad|/?s|(?:start|end)_of_\w+)>|\b(?:start|end)seq\b)"
    r"|<\|\w+\|>|\[(?:CLS|SEP|PAD|BOS|EOS|DEC|ENC|START|END)\]"
)
ENDING = regex.compile(r" ?\p{Sentence_Terminal}$")

_OUTLIER_SHARE = 0.1  # a convention counts only if more than this share of captions follow it
# In letters. Segmented Chinese or Thai words are shorter on average, and whole clauses are longer.
_LONGEST_MEAN_WORD = 5


class Writing(NamedTuple):
    """The conventions of a whole set of captions, which a single caption cannot show."""

    turkish: bool = False  # normalized text: the lower case of I is ı
    sentences: bool = False  # normalized text: the full stops between sentences are tokens
    capitalized: bool = False  # text as written: most captions start with a capital
    ending: str = ""  # text as written: the full stop that most captions end with
    wrapped: bool = False  # text as written: most captions have another tool's start or end token

    @classmethod
    def of(cls, captions: Sequence[str], as_written: bool = False) -> "Writing":
        """Find the conventions of these captions."""
        if not as_written:
            paragraphs = len(list(filter(SENTENCE_END.search, captions)))
            return cls(is_turkish(captions), paragraphs > _OUTLIER_SHARE * len(captions))
        half = len(captions) / 2
        if wrapped := len(list(filter(MARKER.search, captions))) > half:
            captions = [MARKER.sub(" ", caption).strip() for caption in captions]
        capitals = sum(caption[:1].isupper() for caption in captions)
        found = (ENDING.search(caption[-2:]) for caption in captions)
        ((ending, count),) = Counter(each[0] if each else "" for each in found).most_common(1)
        ending = ending if count > half else ""
        return cls(capitalized=capitals > half, ending=ending, wrapped=wrapped)


PLAIN = Writing()


def as_seen(text: str) -> str:
    """Remove invisible characters and compose accents, so that texts that look equal are equal."""
    if text.isascii() and text.isprintable():
        return text
    visible = _INVISIBLE.sub("", text).replace("\ufffd", " ")  # U+FFFD replaces undecodable bytes
    return unicodedata.normalize("NFC", _LATIN_JOINERS.sub("", visible))


def lower(text: str, turkish: bool = False) -> str:
    """Return the text in lower case. İ always becomes i, and in Turkish I becomes ı."""
    if text.isascii() and not turkish:
        return text.lower()
    if turkish:
        text = text.replace("I", "ı")
    return unicodedata.normalize("NFC", _DOTTED_I.sub("i", text.lower()))


def is_turkish(captions: Sequence[str]) -> bool:
    """Return whether many of the captions have letters that only Turkish-style alphabets use."""
    return len(list(filter(TURKISH_LETTER.search, captions))) > _OUTLIER_SHARE * len(captions)


def lacks_spaces(captions: Sequence[str]) -> bool:
    """Return whether the captions have no spaces between words, as Chinese or Thai usually do."""
    unspaced = [text for text in captions if not text.isascii() and _is_mostly_unspaced(text)]
    if len(unspaced) <= _OUTLIER_SHARE * len(captions):
        return False
    words = [word for text in unspaced for word in text.split() if _UNSPACED.search(word)]
    letters = sum(len(_UNSPACED.findall(word)) for word in words)
    return len(words) <= 2 * len(unspaced) or letters > _LONGEST_MEAN_WORD * len(words)


def _is_mostly_unspaced(text: str) -> bool:
    # A third is enough, because one Chinese character stands for several letters.
    return 3 * len(_UNSPACED.findall(text)) > len(_LETTER.findall(text))
