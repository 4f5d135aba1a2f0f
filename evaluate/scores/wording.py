"""Faults that a good CIDEr can hide: captions that repeat, end mid-phrase, or are all alike."""

from collections.abc import Sequence
from statistics import fmean

from show_attend_tell.shared.text.ngrams import repeats_itself
from show_attend_tell.shared.text.scoring import scored_tokens

# English words that a complete caption does not end on. The list leaves out prepositions that can
# end one, as in "looks on" and "walks by".
FUNCTION_WORDS = frozenset(
    {"a", "an", "the", "his", "its", "their", "that"}
    | {"and", "or", "but", "as", "while", "is", "are"}
    | {"at", "for", "from", "in", "into", "near", "next", "of", "onto", "to", "under", "with"}
)
# Warn that a model has collapsed if it writes this many times fewer distinct captions than the
# references contain.
_COLLAPSE_RATIO = 10


def caption_faults(texts: Sequence[str], unit: str, english: bool) -> list[tuple[bool, bool]]:
    """Return two flags for each caption: it repeats a three-word phrase; it ends mid-phrase."""
    return [
        (repeats_itself(words), english and bool(words) and words[-1] in FUNCTION_WORDS)
        for words in _words_of(texts, unit, english)
    ]


def wording_figures(
    texts: Sequence[str], unit: str, english: bool, copied: float | None
) -> dict[str, float | None]:
    """Return statistics on the captions' length, variety and faults.

    `copied` is the fraction of the captions that also occur in the training set.
    """
    word_lists = _words_of(texts, unit, english)
    repeating, dangling = zip(*caption_faults(texts, unit, english), strict=True)
    return {
        "mean_length": fmean(map(len, word_lists)),
        "distinct_words": len({word for words in word_lists for word in words}),
        "distinct_captions": len(set(texts)) / len(texts),
        "copied": copied,
        "repeating": fmean(repeating),
        "dangling": fmean(dangling) if english else None,
    }


def collapse_warning(texts: Sequence[str], references: Sequence[Sequence[str]]) -> str | None:
    """Return a warning if the model's captions are all the same, or far less varied than usual.

    Their variety is compared with that of the reference captions.
    """
    distinct, wanted = len(set(texts)), len({min(each).casefold() for each in references})
    if distinct >= wanted or distinct > max(1, wanted / _COLLAPSE_RATIO):
        return None
    captions = "the same caption" if distinct == 1 else f"only {distinct:,} different captions"
    return (
        f"The model has collapsed: it gives {captions} to {len(texts):,} images, which have "
        f"{wanted:,} different references. Train it for more epochs or on more images, or try "
        "another encoder."
    )


def _words_of(texts: Sequence[str], unit: str, english: bool) -> list[list[str]]:
    """Return each text's tokens in lower case, without punctuation.

    English text is always split into words, even if `unit` is "chars".
    """
    token_lists = (scored_tokens(text, "words" if english else unit, "written") for text in texts)
    return [[t.lower() for t in tokens if any(map(str.isalnum, t))] for tokens in token_lists]
