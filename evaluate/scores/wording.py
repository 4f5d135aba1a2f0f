"""What a good CIDEr can hide: captions that stutter, trail off, or are all alike."""

from collections.abc import Sequence

Words = Sequence[str]

REPEATED_WORDS = 3
# English words that leave a caption hanging. Those that people do end captions on are left out:
# "looks on", "walks by", "behind her".
FUNCTION_WORDS = frozenset(
    {"a", "an", "the", "his", "its", "their", "that"}
    | {"and", "or", "but", "as", "while", "is", "are"}
    | {"at", "for", "from", "in", "into", "near", "next", "of", "onto", "to", "under", "with"}
)


def repeats_itself(words: Words) -> bool:
    """Whether some three words in a row come twice."""
    starts = range(len(words) - REPEATED_WORDS + 1)
    return len({tuple(words[i : i + REPEATED_WORDS]) for i in starts}) < len(starts)


def ends_on_function_word(words: Words) -> bool:
    """For English."""
    return bool(words) and words[-1] in FUNCTION_WORDS
