"""Recognising a caption in another file, or in a model's words."""

import unicodedata

import regex

from show_attend_tell.shared.text.tokenizer import MARKER

_NOT_A_LETTER = regex.compile(r"[^\p{L}\p{M}\p{N}]+")


def letters_of(caption: str) -> str:
    """Its letters and digits, whatever its case, spaces and punctuation.

    Runs keep digests of this, so it must not change.
    """
    plain = unicodedata.normalize("NFKC", MARKER.sub("", caption)).casefold()
    return _NOT_A_LETTER.sub("", plain.replace(" ", ""))  # far fewer matches without the spaces
