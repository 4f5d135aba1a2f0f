"""Detects whether captions are in English, by looking their words up in a dictionary.

The alphabet is not enough to tell: Indonesian, for example, also uses only A to Z.
"""

import functools
import random
import zipfile
from collections.abc import Sequence

import regex

from show_attend_tell.evaluate.scores.java import toolkit_folder
from show_attend_tell.shared.text.writing import MARKER

_WORD = regex.compile(r"[\p{L}\p{M}]+(?:['’]\p{L}+)?")
# WordNet lists nearly every pair of letters as an abbreviation, so words of one or two letters are
# looked up in this list instead.
_SHORT_WORDS = "a am an as at be by go he if in is it me my of on or so to tv up we"
# Common words that WordNet lacks, since it has only nouns, verbs, adjectives and adverbs.
_FUNCTION_WORDS = """
    the and with for from into onto his her hers him its their them they she you this that these
    those which who what when where how are was were has does than against among beside during
    toward towards without himself herself itself themselves someone something
"""
_ENDINGS = (("s", ""), ("es", ""), ("ies", "y"), ("ed", ""), ("ed", "e"), ("ing", ""), ("ing", "e"))

# A data set still counts as English if at most this fraction of its captions are not, such as
# names, labels or captions in another language.
_MAX_FOREIGN_SHARE = 0.2
_MAX_CAPTIONS_READ = 2000


def is_english(captions: Sequence[str]) -> bool:
    """Return whether most of the captions consist mainly of English words."""
    # Sample at random. Taking every nth caption could pick only the first caption of each image.
    sample = random.Random(0).sample(captions, min(_MAX_CAPTIONS_READ, len(captions)))
    return sum(map(_is_foreign, sample)) <= _MAX_FOREIGN_SHARE * len(sample)


def _is_foreign(caption: str) -> bool:
    words = _WORD.findall(MARKER.sub(" ", caption).lower())
    words = [regex.sub(r"['’]s$|n['’]t$", "", word) for word in words]
    # A caption with "a" or "the" is probably English, so ignore any non-ASCII words that it quotes.
    if {"a", "the"} & {*words}:
        words = [word for word in words if word.isascii()]
    return 2 * sum(map(_is_known, words)) <= len(words) and bool(words)


@functools.lru_cache(maxsize=1 << 14)
def _is_known(word: str) -> bool:
    if len(word) <= 2:
        return word in _SHORT_WORDS.split()
    stems = [word.removesuffix(end) + instead for end, instead in _ENDINGS if word.endswith(end)]
    # Ignore very short stems, or the French "les" would count as the plural of "le".
    stems = [stem for stem in stems if len(stem) > 2]
    return word in _FUNCTION_WORDS.split() or not _dictionary().isdisjoint([word, *stems])


@functools.cache
def _dictionary() -> frozenset[str]:
    """Read WordNet's words and their irregular forms from METEOR's jar. This needs no Java."""
    with zipfile.ZipFile(toolkit_folder("meteor") / "meteor-1.5.jar") as jar:
        lemmas = jar.read("synonym/english.synsets").decode().splitlines()[::2]
        forms = jar.read("synonym/english.exceptions").decode().split()
    return frozenset(word for word in (*lemmas, *forms) if word.isalpha())
