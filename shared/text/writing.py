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
# Matches the end of a sentence that another sentence follows. The full stops of abbreviations, as
# in "St. Bernard", "U.S. flag" and "No. 5", do not match.
SENTENCE_END = regex.compile(
    r"(?<!\b(?i:\p{L}|mrs?|ms|dr|st|mt|no|vs|approx))[.!?।؟]+\s+(?=[\p{L}\p{N}])|[。！？]\s*(?=\p{L})"
)
# Matches the special tokens, such as <start> or [CLS], that other tools leave in captions. If they
# were scored, they would always match the references and raise BLEU-4 by several points.
MARKER = regex.compile(
    r"(?i:<(?:start|end|bos|eos|sos|pad|/?s|(?:start|end)_of_\w+)>|\b(?:start|end)seq\b)"
    r"|<\|\w+\|>|\[(?:CLS|SEP|PAD|BOS|EOS|DEC|ENC|START|END)\]"
)
ENDING = regex.compile(r" ?\p{Sentence_Terminal}$")

# A data set counts as Turkish, multi-sentence or written without spaces only if more than this
# share of its captions are.
_OUTLIER_SHARE = 0.1
# If Chinese or Thai text averages more than this many letters between spaces, the spaces are taken
# to separate clauses rather than words.
_LONGEST_MEAN_WORD = 5


class Writing(NamedTuple):
    """Writing conventions, such as capitalization, that are detected over a whole data set."""

    turkish: bool = False  # for --text normalized: whether I is lower-cased to ı, as in Turkish
    sentences: bool = False  # for --text normalized: whether full stops between sentences are kept
    capitalized: bool = False  # for --text as-written: whether most captions start with a capital
    ending: str = ""  # for --text as-written: the punctuation that ends most captions, if any
    # For --text as-written: whether most captions contain special tokens such as <start> or <end>.
    wrapped: bool = False

    @classmethod
    def of(cls, captions: Sequence[str], as_written: bool = False) -> "Writing":
        """Detect the writing conventions, such as capitalization, that these captions follow."""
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
    # U+FFFD is the placeholder for bytes that could not be decoded. Treat it as a space.
    visible = _INVISIBLE.sub("", text).replace("\ufffd", " ")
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
    # Text counts as Chinese, Thai or similar if a third of its letters are in such a script. The
    # threshold is low because one Chinese character says as much as several Latin letters.
    return 3 * len(_UNSPACED.findall(text)) > len(_LETTER.findall(text))
