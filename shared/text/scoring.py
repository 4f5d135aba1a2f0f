"""Tokenization for BLEU and CIDEr, and the exact-match and edit-similarity scores."""

from collections.abc import Sequence

from rapidfuzz.distance import Levenshtein

from show_attend_tell.shared.messages import SatError
from show_attend_tell.shared.text.as_written import pieces_of
from show_attend_tell.shared.text.words import characters_of, is_punctuation, tokenize
from show_attend_tell.shared.text.writing import MARKER, as_seen, lower

PROTOCOLS = ("coco", "written")
_MAX_DROPPED_SHARE = 0.25
_REFERENCES_READ = 2000


def scored_tokens(text: str, unit: str = "words", score_as: str = "coco") -> list[str]:
    """Return the words or characters that BLEU and CIDEr count. A space is never one of them.

    "coco" drops letter case and punctuation, and "written" keeps both.
    """
    if score_as == "written":
        text = MARKER.sub(" ", as_seen(text))
        tokens = pieces_of(text) if unit == "words" else characters_of(" ".join(text.split()))
    else:  # Case folding makes STRASSE equal to straße.
        tokens = tokenize(text if text.isascii() else lower(as_seen(text)).casefold(), unit)
    return [token for token in tokens if token != " "]


def exact_match(caption: str, references: Sequence[str]) -> float:
    """Return 100 if the caption equals a reference, apart from runs of white space, or else 0."""
    return 100.0 * any(_words(caption) == _words(reference) for reference in references)


def edit_similarity(caption: str, references: Sequence[str], unit: str = "words") -> float:
    """Return 100 × (1 − edit distance ÷ the longer length), against the nearest reference.

    The distance counts the tokens between spaces or, if `unit` is "chars", the characters.
    """
    predicted, *wanted = (
        _words(text) if unit == "words" else characters_of(" ".join(_words(text)))
        for text in (caption, *references)
    )
    return 100 * max(Levenshtein.normalized_similarity(predicted, each) for each in wanted)


def suitable_score_as(asked: str, references: Sequence[str], unit: str = "words") -> str:
    """Choose whether scores ignore case and punctuation ("coco") or count them ("written").

    `asked` is returned unchanged unless it is "auto". "auto" gives "written" if over a quarter of
    the references' tokens are punctuation, and "coco" otherwise.
    """
    if asked != "auto":
        return asked
    # A caption's final punctuation does not count towards the share of punctuation tokens.
    texts = [text.rstrip(" .!?。") for text in references[:_REFERENCES_READ]]
    tokens = [token for text in texts for token in scored_tokens(text, unit, "written")]
    dropped = sum(is_punctuation(token[0]) and not token[-1].isalnum() for token in tokens)
    return "written" if dropped > _MAX_DROPPED_SHARE * len(tokens) else "coco"


def resolve_score_as(asked: str, references: Sequence[str], unit: str = "words") -> str:
    """Validate --score-as, and return "coco" (ignore case and punctuation) or "written".

    "auto" means "coco", but raises an error if over a quarter of the references' tokens are
    punctuation, because scores that ignore so much of the text would mislead.
    """
    if asked not in ("auto", *PROTOCOLS):
        raise SatError(f"score_as must be coco or written, not {asked!r}.")
    if asked == "auto" and suitable_score_as(asked, references, unit) == "written":
        raise SatError(
            "Over a quarter of the references' tokens are punctuation, which the COCO scores "
            "ignore. Add --score-as written to count punctuation and letter case, or "
            "--score-as coco to ignore them."
        )
    return "coco" if asked == "auto" else asked


def _words(text: str) -> list[str]:
    return MARKER.sub(" ", as_seen(text)).split()
