"""What a score is, and the COCO toolkit's four."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pycocoevalcap.rouge.rouge import Rouge

from show_attend_tell.evaluate.scores import meteor
from show_attend_tell.evaluate.scores.java import JavaError, meteor_counts
from show_attend_tell.shared.messages import note
from show_attend_tell.shared.text.ngrams import CiderD, bleu, bleu_counts

Table = NDArray[np.float64]  # (photos,) or (photos, numbers)


@dataclass(frozen=True)
class Captioned:
    """What a metric is shown. Each list has an item for each photo."""

    tokenizer: str
    tokenized: list[str]  # the captions in lower case, with spaces between their tokens
    tokenized_references: list[list[str]]

    def tokens(self) -> list[tuple[list[str], list[list[str]]]]:
        pairs = zip(self.tokenized, self.tokenized_references, strict=True)
        return [(ours.split(), [text.split() for text in theirs]) for ours, theirs in pairs]


class Metric(ABC):
    """Statistics for each photo, and a score from any resample of them."""

    name: str  # its key in JSON
    label: str  # its heading in a table

    @property
    def table(self) -> str:
        """What its statistics are kept under. Metrics that share them are measured once."""
        return self.name

    @abstractmethod
    def statistics(self, captioned: Captioned) -> ArrayLike | None:
        """A number, or a row of numbers, for each photo. None if the score does not apply."""

    def score(self, rows: Table) -> float:
        """From the statistics of some photos, in which one may come several times."""
        return float(rows.mean())


class Bleu(Metric):
    table = "bleu"

    def __init__(self, order: int) -> None:
        self.name, self.label, self._order = f"bleu{order}", f"BLEU-{order}", order

    def statistics(self, captioned: Captioned) -> ArrayLike:
        return [bleu_counts(ours, theirs) for ours, theirs in captioned.tokens()]

    def score(self, rows: Table) -> float:
        return float(bleu(rows.sum(0))[self._order - 1])


class Meteor(Metric):
    name, label = "meteor", "METEOR (English)"

    def statistics(self, captioned: Captioned) -> ArrayLike | None:
        if captioned.tokenizer != "ptb-java":
            return None
        try:
            counts = meteor_counts(captioned.tokenized, captioned.tokenized_references)
        except JavaError as error:
            note(f"{error}, so METEOR is missing. It needs 2 GB of memory.")
            return None
        return meteor.summable(counts)

    def score(self, rows: Table) -> float:
        return meteor.meteor(rows.sum(0))


class RougeL(Metric):
    name, label = "rouge_l", "ROUGE-L"

    def statistics(self, captioned: Captioned) -> ArrayLike:
        pairs = zip(captioned.tokenized, captioned.tokenized_references, strict=True)
        return [100 * Rouge().calc_score([ours], theirs) for ours, theirs in pairs]


class Cider(Metric):
    name, label = "cider", "CIDEr"

    def statistics(self, captioned: Captioned) -> ArrayLike | None:
        pairs = captioned.tokens()
        cider = CiderD(theirs for _, theirs in pairs)
        return [100 * cider([ours], theirs)[0] for ours, theirs in pairs]


STANDARD: Sequence[Metric] = (*map(Bleu, (1, 2, 3, 4)), Meteor(), RougeL(), Cider())
