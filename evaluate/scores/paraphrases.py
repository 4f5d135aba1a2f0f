"""METEOR's paraphrase table, cut down to the entries that a set of references can match.

Loading all five million entries takes most of METEOR's time. An entry is a pair of phrases, and it
can only match if one of them occurs in a reference, so the others can be left out.

METEOR changes punctuation and spaces before it matches: "U.S.-based" becomes "us based". Phrases
are therefore compared by their ASCII letters and digits alone, which keeps a few entries too many.
"""

import gzip
import re
import string
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate
from pathlib import Path

from show_attend_tell.evaluate.scores.java import toolkit_folder
from show_attend_tell.evaluate.user_cache import cache_path, read_cached, write_cached

_MAX_PHRASE_WORDS = 7  # the length of the longest phrase in METEOR's paraphrase table
_CHUNK_BYTES = 1 << 20
_ALPHANUMERIC = re.compile(rb"[a-z0-9]+")
_IGNORED_BYTES = bytes(set(range(256)) - set(f"{string.ascii_lowercase}{string.digits}\n".encode()))


def paraphrase_table(references: Sequence[str]) -> Path:
    """Return the path of a smaller METEOR paraphrase table that is enough for these references.

    The scores are the same as with the full table, which is returned if the cache is not writable.
    """
    whole = toolkit_folder("meteor") / "data" / "paraphrase-en.gz"
    distinct = sorted(set(references))
    path = cache_path("paraphrases", distinct)
    if read_cached(path):
        return path
    entries = b"".join(_matching_entries(whole, _phrase_keys(distinct)))
    return path if write_cached(path, entries) else whole


def _phrase_keys(references: Iterable[str]) -> set[bytes]:
    """Return each phrase that METEOR could find in the references, as only letters and digits."""
    keys = {b""}  # the empty key matches phrases that have no ASCII letters or digits
    for reference in references:
        tokens = reference.lower().encode(errors="replace").split()
        # METEOR may split a token at punctuation, so a phrase may start or end inside a token.
        pieces = [_ALPHANUMERIC.findall(token) for token in tokens]
        for start, first in enumerate(pieces):
            window = [piece for each in pieces[start : start + _MAX_PHRASE_WORDS] for piece in each]
            for skipped in range(len(first)):
                keys.update(accumulate(window[skipped:]))
    return keys


def _matching_entries(table: Path, keys: set[bytes]) -> Iterator[bytes]:
    """Yield, in order, the paraphrase table's entries in which either phrase is in `keys`.

    An entry is three lines: a probability, which METEOR ignores, and the two phrases.
    """
    with gzip.open(table) as file:
        while chunk := file.read(_CHUNK_BYTES) + file.readline():
            chunk += b"".join(file.readline() for _ in range(-chunk.count(b"\n") % 3))
            lines = chunk.split(b"\n")
            stripped = chunk.translate(None, _IGNORED_BYTES).split(b"\n")
            yield b"".join(
                b"0\n%b\n%b\n" % (lines[line], lines[line + 1])
                for line in range(1, len(lines) - 1, 3)
                if stripped[line] in keys or stripped[line + 1] in keys
            )
