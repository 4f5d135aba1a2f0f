"""Words to ids and back."""

from collections import Counter
from collections.abc import Iterable, Sequence

PAD, START, END, UNKNOWN = range(4)
# The tokeniser splits at angle brackets, so no caption can hold these.
SPECIAL_TOKENS = ("<pad>", "<start>", "<end>", "<unk>")


class Vocabulary:
    def __init__(self, words: Sequence[str]) -> None:
        """`words` are in the order of their ids, the special tokens first."""
        self.words = list(words)
        self.ids = {word: index for index, word in enumerate(words)}

    @classmethod
    def build(
        cls, captions: Iterable[Sequence[str]], min_count: int = 0, max_words: int = 10_000
    ) -> "Vocabulary":
        """The commonest words. A `min_count` of 0 means 1 per 1,000 captions, from 1 to 5."""
        counts: Counter[str] = Counter()
        total = 0
        for caption in captions:
            counts.update(caption)
            total += 1
        min_count = min_count or max(1, min(5, total // 1000))
        kept = sorted((w for w in counts if counts[w] >= min_count), key=lambda w: (-counts[w], w))
        return cls([*SPECIAL_TOKENS, *kept][:max_words])

    def __len__(self) -> int:
        return len(self.words)

    def encode(self, tokens: Iterable[str]) -> list[int]:
        """What the decoder should say: the tokens' ids, then the end token."""
        return [*(self.ids.get(token, UNKNOWN) for token in tokens), END]

    def decode(self, ids: Iterable[int]) -> list[str]:
        """The real words among `ids`."""
        return [self.words[index] for index in ids if index > UNKNOWN]
