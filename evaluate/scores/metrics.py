"""What a score is, the COCO toolkit's four, and finding further ones by name."""

import pkgutil
import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pycocoevalcap.rouge.rouge import Rouge

from show_attend_tell.evaluate.scores import meteor
from show_attend_tell.evaluate.scores.images import ScoredImages
from show_attend_tell.evaluate.scores.java import JavaError, JavaProgram
from show_attend_tell.shared.messages import SatError, note
from show_attend_tell.shared.text.ngrams import CiderD, bleu, bleu_counts

Table = NDArray[np.float64]  # (images,) or (images, numbers)


@dataclass(frozen=True)
class MetricInput:
    """What a metric is shown. Each list has an item for each image."""

    captions: list[str]
    references: list[list[str]]
    protocol: str  # how the text was tokenized, as the signature names it
    tokenized: list[str]  # the captions in lower case, with spaces between their tokens
    tokenized_references: list[list[str]]
    photos: ScoredImages

    def tokens(self) -> list[tuple[list[str], list[list[str]]]]:
        pairs = zip(self.tokenized, self.tokenized_references, strict=True)
        return [(ours.split(), [text.split() for text in theirs]) for ours, theirs in pairs]


class Metric(ABC):
    """Statistics for each image, and a score from any resample of them."""

    name: str  # its key in JSON; by default the class's name in lower case
    label: str  # its heading in a table

    def __init_subclass__(cls) -> None:
        cls.label = vars(cls).get("label") or vars(cls).get("name") or cls.__name__
        cls.name = vars(cls).get("name") or cls.__name__.lower()

    @property
    def table(self) -> str:
        """What its statistics are kept under. Metrics that share them are measured once."""
        return self.name

    @abstractmethod
    def statistics(self, captioned: MetricInput) -> ArrayLike | None:
        """A number, or a row of numbers, for each image. None if the score does not apply."""

    def score(self, rows: Table) -> float:
        """From the statistics of some images, in which one may come several times."""
        return float(rows.mean())

    def signature(self, photos: ScoredImages) -> str:
        """How a signature names it, with any setting that changes its value."""
        return self.name


class Bleu(Metric):
    table = "bleu"

    def __init__(self, order: int) -> None:
        self.name, self.label, self._order = f"bleu{order}", f"BLEU-{order}", order

    def statistics(self, captioned: MetricInput) -> ArrayLike:
        return [bleu_counts(ours, theirs) for ours, theirs in captioned.tokens()]

    def score(self, rows: Table) -> float:
        return float(bleu(rows.sum(0))[self._order - 1])


class Meteor(Metric):
    name, label = "meteor", "METEOR (English)"

    _program: JavaProgram | None = None  # started once, for all the rows of a comparison

    def statistics(self, captioned: MetricInput) -> ArrayLike | None:
        if captioned.protocol != "ptb-java":
            return None
        note("Scoring METEOR. Java first loads its paraphrases, which can take 20 seconds.")
        try:
            self._program = self._program or meteor.start_meteor()
            return meteor.meteor_statistics(
                self._program, captioned.tokenized, captioned.tokenized_references
            )
        except JavaError as error:
            note(f"{error}, so METEOR is missing. It needs 2 GB of memory.")
            return None

    def score(self, rows: Table) -> float:
        return meteor.meteor(rows.sum(0))


class RougeL(Metric):
    name, label = "rouge_l", "ROUGE-L"

    def statistics(self, captioned: MetricInput) -> ArrayLike:
        pairs = zip(captioned.tokenized, captioned.tokenized_references, strict=True)
        return [100 * Rouge().calc_score([ours], theirs) for ours, theirs in pairs]


class Cider(Metric):
    name, label = "cider", "CIDEr"

    def statistics(self, captioned: MetricInput) -> ArrayLike | None:
        pairs = captioned.tokens()
        cider = CiderD(theirs for _, theirs in pairs)
        if not any(any(cider(theirs, theirs)) for _, theirs in pairs):
            note("CIDEr is missing: it weighs words by how few images have them, and all do.")
            return None
        return [100 * cider([ours], theirs)[0] for ours, theirs in pairs]


STANDARD: Sequence[Metric] = (*map(Bleu, (1, 2, 3, 4)), Meteor(), RougeL(), Cider())

Metrics = str | Metric | Sequence[str | Metric]


def load_metrics(wanted: Metrics, device: str | None = None) -> list[Metric]:
    """Those that `--metric` names."""
    named = [wanted] if isinstance(wanted, str | Metric) else dict.fromkeys(wanted)
    metrics = [each if isinstance(each, Metric) else _named(each, device) for each in named]
    taken = {*_OTHER_KEYS, *(key for each in STANDARD for key in (each.name, each.table))}
    for metric in metrics:
        if metric.name in taken:
            raise SatError(f"The key {metric.name!r} is taken. Give that metric another `name`.")
        taken.add(metric.name)
    return metrics


# Of the scores as JSON, and of a comparison's columns.
_OTHER_KEYS = (
    *("bleu_without_brevity_penalty", "images", "signature", "labels", "groups", "unfinished"),
    *("trained_on", "left_out", "left_out_ids", "wording", "attention", "evidence"),
    *("seeds", "settings", "parameters", "flops", "training_time"),
)


def _named(name: str, device: str | None) -> Metric:
    short, _, folder = name.partition("=")
    if short == "siglip":  # by its path, as it imports this module, and torch
        kind = pkgutil.resolve_name("show_attend_tell.evaluate.scores.siglip:SigLIP")
        siglip: Metric = kind(folder or None, device)
        return siglip
    if ":" not in name:
        raise SatError(
            f"There is no further metric {name!r}. Choose siglip, or your own as module:Class. "
            "BLEU, METEOR, ROUGE-L and CIDEr are always scored."
        )
    # As `python -m` would, but last, so that the user's files shadow no library.
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        kind = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise SatError(
            f"Cannot import the metric {name!r}: {error}. "
            "Write it as module:Class, with the module in this folder or on PYTHONPATH."
        ) from None
    if not (isinstance(kind, type) and issubclass(kind, Metric)) or kind.__abstractmethods__:
        raise SatError(f"{name} must be a show_attend_tell.Metric with a method `statistics`.")
    return kind()
