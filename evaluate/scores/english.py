"""Whether captions are in English. Letters do not tell: Indonesian, too, needs only A to Z."""

import functools
import random
import zipfile
from collections.abc import Sequence

import regex

from show_attend_tell.evaluate.scores.java import toolkit_folder
from show_attend_tell.shared.text.words import MARKER

_WORD = regex.compile(r"[\p{L}\p{M}]+(?:['’]\p{L}+)?")
# A dictionary has nearly every pair of letters, as an abbreviation, so short words are listed.
_SHORT = "a am an as at be by go he if in is it me my of on or so to tv up we"
# WordNet has only nouns, verbs, adjectives and adverbs.
_GRAMMAR = """
    the and with for from into onto his her hers him its their them they she you this that these
    those which who what when where how are was were has does than against among beside during
    toward towards without himself herself itself themselves someone something
"""
_ENDINGS = (("s", ""), ("es", ""), ("ies", "y"), ("ed", ""), ("ed", "e"), ("ing", ""), ("ing", "e"))

_STRAYS = 0.2  # the share of captions that may be names, labels or in another language
_MOST_READ = 2000  # captions


def is_english(captions: Sequence[str]) -> bool:
    # Not by a stride, which could fall on each image's first caption alone.
    read = random.Random(0).sample(captions, min(_MOST_READ, len(captions)))
    return sum(map(_is_foreign, read)) <= _STRAYS * len(read)


def _is_foreign(caption: str) -> bool:
    words = _WORD.findall(MARKER.sub(" ", caption).lower())
    words = [regex.sub(r"['’]s$|n['’]t$", "", word) for word in words]
    if {"a", "the"} & {*words}:  # English may name a café, or quote a sign in any script
        words = [word for word in words if word.isascii()]
    return 2 * sum(map(_is_known, words)) <= len(words) and bool(words)


def _is_known(word: str) -> bool:
    if len(word) <= 2:
        return word in _SHORT.split()
    stems = [word.removesuffix(end) + instead for end, instead in _ENDINGS if word.endswith(end)]
    stems = [stem for stem in stems if len(stem) > 2]  # or "les" and "des" would be plurals
    return word in _GRAMMAR.split() or not _dictionary().isdisjoint([word, *stems])


@functools.cache
def _dictionary() -> frozenset[str]:
    """WordNet's words and their irregular forms, which METEOR's jar holds. No Java is needed."""
    with zipfile.ZipFile(toolkit_folder("meteor") / "meteor-1.5.jar") as jar:
        lemmas = jar.read("synonym/english.synsets").decode().splitlines()[::2]
        forms = jar.read("synonym/english.exceptions").decode().split()
    return frozenset(word for word in (*lemmas, *forms) if word.isalpha())
