"""The Python tokeniser: lower case and without punctuation, close to the COCO toolkit's."""

import functools
import re
import sys
import unicodedata
from collections.abc import Iterable

from nltk.tokenize import NLTKWordTokenizer

_NLTK = NLTKWordTokenizer()
_SPOKEN_MARKS = "#%&@"
_CLITIC = re.compile(r" (?=(?:'s|'re|'ve|'ll|'d|'m|n't)(?: |$))")
# Other tools' special tokens. Left in, they always match, and lift BLEU-4 by several points.
MARKER = re.compile(r"<(?:start|end|bos|eos|sos|pad|/?s)>|\b(?:start|end)seq\b", re.IGNORECASE)


def tokenize(caption: str, tokenizer: str = "words") -> list[str]:
    """A caption's words or, for "chars", its characters with a space between words."""
    chunks = unicodedata.normalize("NFC", MARKER.sub(" ", caption)).lower().split()
    words = [word for chunk in chunks for word in _words_of(chunk)]
    return words if tokenizer == "words" else list(detokenize(words))


def scored_tokens(caption: str, tokenizer: str = "words") -> list[str]:
    """The tokens that a score counts, of which a space is not one."""
    return [token for token in tokenize(caption, tokenizer) if token != " "]


def detokenize(tokens: Iterable[str], tokenizer: str = "words") -> str:
    return _CLITIC.sub("", " ".join(tokens)) if tokenizer == "words" else "".join(tokens).strip()


@functools.lru_cache(maxsize=1 << 17)
def _words_of(chunk: str) -> tuple[str, ...]:
    """The words between two spaces.

    nltk splits off a full stop only at the end of its input, so chunk by chunk it also handles
    captions of several sentences. Chunks repeat, so that is far quicker too.
    """
    # nltk knows only ASCII's punctuation.
    plain = "".join(c if c.isascii() or not _is_mark(c) else " " for c in chunk.replace("’", "'"))
    return tuple(sys.intern(word) for word in _NLTK.tokenize(plain) if not all(map(_is_mark, word)))


def _is_mark(character: str) -> bool:
    punctuation = unicodedata.category(character).startswith("P") or character == "`"
    return punctuation and character not in _SPOKEN_MARKS
