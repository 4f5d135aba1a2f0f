"""The reference captions of a set of images, and the tokenization that they call for."""

from collections.abc import Sequence
from concurrent.futures import Future
from itertools import islice

from show_attend_tell.evaluate.scores.english import is_english
from show_attend_tell.evaluate.scores.java import (
    GET_JAVA,
    JavaError,
    find_java,
    in_background,
    ptb_tokenize,
)
from show_attend_tell.shared.messages import SatError, note
from show_attend_tell.shared.text.scoring import resolve_score_as, scored_tokens
from show_attend_tell.shared.text.writing import MARKER, as_seen, is_turkish, lacks_spaces, lower

TOOLKIT = "ptb-java"


def score_as_of(protocol: str) -> str:
    """Return the `--score-as` value, "written" or "coco", for a tokenization protocol's name."""
    return "written" if protocol.startswith("written") else "coco"


def cleaned(texts: Sequence[str]) -> list[str]:
    """Return the texts without invisible characters, and without tokens such as <start>."""
    visible = [as_seen(text) for text in texts]
    if any(map(MARKER.search, visible)):
        note("Start, end and padding tokens were removed before scoring.")
    return [MARKER.sub(" ", text) for text in visible]


class References:
    """Each image's reference captions, and the tokenizer that is used to score against them.

    The tokenizer is chosen from the references, not the predictions, so that all models are scored
    in the same way. `protocol` names the tokenizer: the COCO toolkit's Java one, its Python
    equivalent, or one that keeps letter case and punctuation.
    """

    def __init__(self, references: Sequence[Sequence[str]], unit: str, score_as: str) -> None:
        self._counts = [len(texts) for texts in references]
        self._flat = cleaned([text for texts in references for text in texts])
        self.texts, self.unit = self._by_image(self._flat), unit
        self.english = is_english(self._flat)
        self.score_as = resolve_score_as(score_as, self._flat, unit)
        self.java_applies = unit == "words" and self.english and find_java() is not None
        if self.score_as == "written":
            self.protocol = f"written-{unit}"
        else:
            self.protocol = TOOLKIT if self.java_applies else f"python-{unit}"
        self._tokenized: Future[list[str]] | None = None

    def start_tokenizing(self) -> "Future[list[str]]":
        """Return a future for the tokenized references. Java's tokenizer runs in the background."""
        if self._tokenized is None and self.protocol == TOOLKIT:
            self._tokenized = in_background(lambda: ptb_tokenize(self._flat))
        elif self._tokenized is None:
            self._tokenized = Future()
            self._tokenized.set_result(self._tokenize_in_python(self._flat))
        return self._tokenized

    def tokenize(self, captions: Sequence[str]) -> tuple[list[str], list[list[str]]]:
        """Tokenize the captions and the references, and return both as space-separated tokens."""
        if self.protocol == TOOLKIT:
            try:
                pending = self.start_tokenizing()
                return self._checked(ptb_tokenize(captions), pending.result())
            except JavaError as error:
                note(f"{error}, so METEOR is missing and the COCO toolkit's tokenizer is not used.")
                self.protocol, self.java_applies = f"python-{self.unit}", False
        tokenized = self._tokenize_in_python([*captions, *self._flat])
        return self._checked(tokenized[: len(captions)], tokenized[len(captions) :])

    def _checked(
        self, tokenized: list[str], references: list[str]
    ) -> tuple[list[str], list[list[str]]]:
        if not any(references):
            raise SatError("The references hold no words, so there is nothing to score against.")
        return tokenized, self._by_image(references)

    def note_limits(self) -> None:
        """Warn if METEOR or the COCO tokenizer cannot be used, or the text has no spaces."""
        if self.unit == "chars":
            note(
                "The scores are computed on characters instead of words. METEOR is missing, "
                "because it needs English words."
            )
        elif not self.english:
            note(
                "The references are not in English, so METEOR is missing and the COCO toolkit's "
                "tokenizer is not used."
            )
        elif find_java() is None:
            note(
                "Java was not found, so METEOR is missing and the COCO toolkit's tokenizer is not "
                f"used. {GET_JAVA}"
            )
        if self.unit == "words" and lacks_spaces(self._flat):
            note(
                "The references have no spaces, so each sentence counts as one word and the scores "
                "mean little. Add --tokenizer chars to sat-train or sat-score."
            )

    def _tokenize_in_python(self, texts: Sequence[str]) -> list[str]:
        if self.score_as == "coco" and is_turkish(texts):
            texts = [lower(text, turkish=True) for text in texts]
        return [" ".join(scored_tokens(text, self.unit, self.score_as)) for text in texts]

    def _by_image(self, flat: list[str]) -> list[list[str]]:
        remaining = iter(flat)
        return [list(islice(remaining, count)) for count in self._counts]
