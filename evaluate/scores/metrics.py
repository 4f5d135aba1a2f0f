"""The `Metric` base class, the standard metrics, and loading other metrics by name."""

import copy
import inspect
import pkgutil
import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike, NDArray
from rapidfuzz.distance import LCSseq

from show_attend_tell.evaluate.scores.images import ScoredImages
from show_attend_tell.evaluate.scores.java import JavaProgram
from show_attend_tell.evaluate.scores.meteor import meteor_score, meteor_statistics
from show_attend_tell.shared.messages import SatError, note
from show_attend_tell.shared.text.ngrams import CiderD, bleu, bleu_counts
from show_attend_tell.shared.text.scoring import edit_similarity, exact_match

Table = NDArray[np.float64]  # a metric's per-image statistics: (images,) or (images, values)


@dataclass(frozen=True)
class MetricInput:
    """The captions and references passed to `Metric.statistics`. Lists have one item per image."""

    captions: list[str]
    references: list[list[str]]
    tokenized: list[str]  # each caption after tokenization, with spaces between its tokens
    tokenized_references: list[list[str]]
    photos: ScoredImages
    unit: str  # what a token is: "words" or "chars"

    def token_lists(self) -> list[tuple[list[str], list[list[str]]]]:
        """Return, for each image, the tokens of its caption and of each of its references."""
        pairs = zip(self.tokenized, self.tokenized_references, strict=True)
        return [(caption.split(), [text.split() for text in texts]) for caption, texts in pairs]

    def copy(self) -> "MetricInput":
        """Return a copy that a custom metric may change without affecting any other score."""
        examples, rows = copy.deepcopy(self.photos.examples), list(self.photos.rows)
        photos = replace(self.photos, examples=examples, rows=rows)
        return replace(copy.deepcopy(replace(self, photos=ScoredImages())), photos=photos)


class Metric(ABC):
    """The base class of metrics.

    A metric first computes statistics for each image, and then combines them into a score. This
    lets bootstrap resamples of the images be scored quickly.
    """

    name: str  # the metric's key in JSON output; by default the class's name in lower case
    label: str  # the metric's column heading in a table

    def __init_subclass__(cls) -> None:
        cls.label = vars(cls).get("label") or vars(cls).get("name") or cls.__name__
        cls.name = vars(cls).get("name") or cls.__name__.lower()

    @property
    def table(self) -> str:
        """The key under which the metric's statistics are stored.

        BLEU-1 to BLEU-4 share one key.
        """
        return self.name

    @abstractmethod
    def statistics(self, captioned: MetricInput) -> ArrayLike | None:
        """Return a number or a row of numbers for each image, or None to skip this metric."""

    def score(self, rows: Table) -> float:
        """Combine per-image statistics into one score. A resample may repeat an image's row."""
        return float(rows.mean())

    def signature(self, photos: ScoredImages) -> str:
        """Return the metric's entry in the signature, the line that records how scores were made.

        The entry is the metric's name, plus any setting that changes its value.
        """
        return self.name


class Bleu(Metric):
    table = "bleu"

    def __init__(self, order: int) -> None:
        self.name, self.label, self._order = f"bleu{order}", f"BLEU-{order}", order

    def statistics(self, captioned: MetricInput) -> ArrayLike:
        return [bleu_counts(*pair) for pair in captioned.token_lists()]

    def score(self, rows: Table) -> float:
        return float(bleu(rows.sum(0))[self._order - 1])


class Meteor(Metric):
    name, label = "meteor", "METEOR (English)"

    def __init__(self, program: "Future[JavaProgram] | None" = None) -> None:
        self._program = program

    def statistics(self, captioned: MetricInput) -> ArrayLike | None:
        if self._program is None:
            return None
        program = self._program.result()
        return meteor_statistics(program, captioned.tokenized, captioned.tokenized_references)

    def score(self, rows: Table) -> float:
        return meteor_score(rows.sum(0))


class RougeL(Metric):
    """The F-score of the longest common subsequence (Lin, 2004), as the COCO toolkit defines it."""

    name, label = "rouge_l", "ROUGE-L"
    _BETA = 1.2

    def statistics(self, captioned: MetricInput) -> ArrayLike:
        return list(map(self._f_score, captioned.tokenized, captioned.tokenized_references))

    def _f_score(self, caption: str, references: list[str]) -> float:
        tokens, *wanted = (text.split(" ") for text in (caption, *references))
        common = [LCSseq.similarity(tokens, each) for each in wanted]
        if not any(common):
            return 0.0
        precision = max(common) / len(tokens)
        recall = max(length / len(each) for length, each in zip(common, wanted, strict=True))
        return 100 * (1 + self._BETA**2) * precision * recall / (recall + self._BETA**2 * precision)


class Cider(Metric):
    name, label = "cider", "CIDEr"

    def statistics(self, captioned: MetricInput) -> ArrayLike | None:
        pairs = captioned.token_lists()
        cider = CiderD(references for _, references in pairs)
        if not any(any(cider(references, references)) for _, references in pairs):
            note(
                "CIDEr is missing. It gives no weight to words that occur in the references of "
                "every image, and that is true of every word in these references."
            )
            return None
        return [100 * cider([caption], references)[0] for caption, references in pairs]


class Exact(Metric):
    def statistics(self, captioned: MetricInput) -> ArrayLike:
        return list(map(exact_match, captioned.captions, captioned.references))


class Edit(Metric):
    def statistics(self, captioned: MetricInput) -> ArrayLike:
        pairs = zip(captioned.captions, captioned.references, strict=True)
        return [edit_similarity(caption, texts, captioned.unit) for caption, texts in pairs]


STANDARD: Sequence[Metric] = (
    *map(Bleu, (1, 2, 3, 4)),
    Meteor(),
    RougeL(),
    Cider(),
    Exact(),
    Edit(),
)

Metrics = str | Metric | type[Metric] | Sequence[str | Metric | type[Metric]]

# Names that a custom metric may not take, because the JSON output or the comparison table already
# uses them.
_RESERVED_NAMES = (
    *("bleu_without_brevity_penalty", "images", "signature", "labels", "groups", "unfinished"),
    *("trained_on", "left_out", "left_out_ids", "wording", "attention", "evidence", "warnings"),
    *("seeds", "settings", "parameters", "flops", "training_time"),
)


def load_metrics(wanted: Metrics, device: str | None = None) -> list[Metric]:
    """Return a `Metric` for each `--metric` value, which may be a name, an instance or a class."""
    listed = wanted if isinstance(wanted, Sequence) and not isinstance(wanted, str) else [wanted]
    metrics = [_load(each, device) for i, each in enumerate(listed) if each not in listed[:i]]
    taken = {*_RESERVED_NAMES, *(key for each in STANDARD for key in (each.name, each.table))}
    for metric in metrics:
        if clash := taken & {metric.name, metric.table}:
            raise SatError(
                f"The metric name {min(clash)!r} is taken. Give your metric another `name`."
            )
        taken |= {metric.name, metric.table}
    return metrics


def _load(wanted: object, device: str | None) -> Metric:
    if isinstance(wanted, Metric):
        return wanted
    if isinstance(wanted, str) and wanted.partition("=")[0] == "siglip":
        # Import the siglip module only now, because it imports both this module and torch.
        siglip = pkgutil.resolve_name("show_attend_tell.evaluate.scores.siglip:SigLIP")
        metric: Metric = siglip(wanted.partition("=")[2] or None, device)
        return metric
    kind = _import_class(wanted) if isinstance(wanted, str) else wanted
    if not (isinstance(kind, type) and issubclass(kind, Metric)) or inspect.isabstract(kind):
        raise SatError(f"{wanted} must be a show_attend_tell.Metric with a method `statistics`.")
    try:
        inspect.signature(kind).bind()
    except TypeError:
        raise SatError(
            f"The metric {kind.__name__} needs arguments to be constructed. Give those arguments "
            "default values, or pass an instance of the class."
        ) from None
    return kind()


def _import_class(name: str) -> object:
    if ":" not in name:
        raise SatError(
            f"There is no extra metric {name!r}. Choose siglip, or a custom one as module:Class. "
            "BLEU, METEOR, ROUGE-L, CIDEr, exact and edit are always scored."
        )
    # The current folder is searched last, so that the user's files cannot shadow a library.
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError, SyntaxError) as error:
        raise SatError(
            f"Cannot import the metric {name!r}: {error}. "
            "Write it as module:Class, with the module in this folder or on PYTHONPATH."
        ) from None
