"""Text that the user typed and the model must say: a prefix, or a whole caption."""

import re
from typing import NamedTuple

from show_attend_tell.shared.messages import SatError
from show_attend_tell.shared.model.model import TrainedModel
from show_attend_tell.shared.text.tokenizer import Tokenizer

_FULL_STOPS = (".", "!", "?", "。")


class Typed(NamedTuple):
    """A caption or caption prefix that the user supplied.

    The output keeps the user's spelling, even of words outside the model's vocabulary.
    """

    text: str
    ids: list[int]  # the token ids, which include the end token if the text is a whole caption
    words: list[str]  # the words as the user spelled them
    unknown: list[str]  # the words that the vocabulary lacks
    complete: bool

    @classmethod
    def of(cls, trained: TrainedModel, text: str, complete: bool) -> "Typed":
        """Encode a prefix or, if `complete`, a whole caption."""
        tokenizer, special = trained.model.tokenizer, trained.model.special
        ids = tokenizer.encode(text) if complete else tokenizer.encode_prefix(text)
        if len(ids) > trained.max_steps:
            unit = "words" if trained.settings.tokenizer == "words" else "characters"
            raise SatError(
                f"The {'given caption' if complete else 'prefix'} has {len(ids):,} {unit}, and "
                f"this model's captions stop at {trained.max_steps} {unit}. Shorten it."
            )
        words = tokenizer.words_in(ids) if ids else []
        if complete and not words:
            raise SatError("The given caption has no words. Type at least one.")
        spellings = tokenizer.typed_words(text)
        if len(spellings) != len(words):  # a custom tokenizer may split words anywhere
            spellings = [word.text for word in words]
        spellings = _as_typed(spellings, text)
        pairs = zip(words, spellings, strict=True)
        unknown = {
            spelling: None for word, spelling in pairs if special.unknown in ids[word.tokens]
        }
        ids += [special.end] * complete
        return cls(" ".join(text.split()), ids, spellings, list(unknown), complete)

    def caption(self, tokenizer: Tokenizer, ids: list[int]) -> str:
        """Return the typed text and the model's continuation. `ids` have no special tokens."""
        if self.complete:
            return self.text
        rest = tokenizer.continuation(ids, len(self.ids)) if self.ids else tokenizer.decode(ids)
        if rest.strip() in _FULL_STOPS and self.text.endswith(rest.strip()):
            rest = ""  # the model added only the punctuation mark that already ends the user's text
        # A language model may generate line breaks; replace them with spaces.
        return " ".join((self.text + rest).split())


def _as_typed(words: list[str], text: str) -> list[str]:
    """Return the words in the letter case that they have in `text`."""
    spellings = []
    for word in words:
        if found := re.search(re.escape(word), text, re.IGNORECASE):
            word, text = found[0], text[found.end() :]
        spellings.append(word)
    return spellings
