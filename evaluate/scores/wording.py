"""What a good CIDEr can hide: captions that stutter, trail off, or are all alike."""

from collections.abc import Sequence
from statistics import fmean

from show_attend_tell.shared.text.ngrams import repeats_itself
from show_attend_tell.shared.text.scoring import scored_tokens

Words = Sequence[str]

# English words that leave a caption hanging. Those that people do end captions on are left out:
# "looks on", "walks by", "behind her".
FUNCTION_WORDS = frozenset(
    {"a", "an", "the", "his", "its", "their", "that"}
    | {"and", "or", "but", "as", "while", "is", "are"}
    | {"at", "for", "from", "in", "into", "near", "next", "of", "onto", "to", "under", "with"}
)


def ends_on_function_word(words: Words) -> bool:
    """For English."""
    return bool(words) and words[-1] in FUNCTION_WORDS


def wording_figures(
    captions: Sequence[str], unit: str, english: bool, copied: float | None
) -> dict[str, float | None]:
    """Shares are from 0 to 1. `copied` is that of the captions that are training captions."""
    said = [scored_tokens(caption, "words" if english else unit) for caption in captions]
    return {
        "mean_length": fmean(map(len, said)),
        "distinct_words": len({word for words in said for word in words}),
        "copied": copied,
        "repeating": fmean(map(repeats_itself, said)),
        "dangling": fmean(map(ends_on_function_word, said)) if english else None,
    }
