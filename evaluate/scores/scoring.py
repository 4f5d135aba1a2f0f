"""Captions into statistics, and those into scores."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from show_attend_tell import __version__
from show_attend_tell.evaluate.scores.english import is_english
from show_attend_tell.evaluate.scores.images import ScoredImages
from show_attend_tell.evaluate.scores.java import GET_JAVA, JavaError, find_java, ptb_tokenize
from show_attend_tell.evaluate.scores.metrics import (
    STANDARD,
    Bleu,
    Cider,
    Meteor,
    Metric,
    MetricInput,
    RougeL,
    Table,
)
from show_attend_tell.shared.messages import SatError, note
from show_attend_tell.shared.text.ngrams import bleu
from show_attend_tell.shared.text.scoring import scored_tokens
from show_attend_tell.shared.text.words import MARKER
from show_attend_tell.shared.text.writing import as_seen, is_turkish, lacks_spaces, lower

METRICS = {metric.name: metric.label for metric in STANDARD}
FEW_IMAGES = 100

Scores = dict[str, Any]  # what --json prints
Places = NDArray[np.int64] | list[int] | slice  # of images
ALL = slice(None)


@dataclass(frozen=True)
class Statistics:
    """What each image adds to each score, so that any resample of the images can be scored."""

    protocol: str  # how the text was tokenized, as the signature names it
    tables: dict[str, Table]  # without those of the metrics that do not apply
    further: tuple[Metric, ...] = ()  # beyond the standard ones
    further_signed: str = ""

    def __len__(self) -> int:
        return len(next(iter(self.tables.values())))

    @property
    def labels(self) -> dict[str, str]:
        return METRICS | {metric.name: metric.label for metric in self.further}

    @property
    def cider(self) -> Table:
        """Each image's, on the toolkit's scale, for putting them in order."""
        return self.tables.get("cider", np.zeros(len(self))) / 100

    def metrics(self, images: Places = ALL) -> dict[str, float | None]:
        """The scores of all the images, or of those at these places."""
        rows = {name: table[images] for name, table in self.tables.items()}
        return {
            metric.name: _score(metric, rows[metric.table]) if metric.table in rows else None
            for metric in (*STANDARD, *self.further)
        }

    def scores(
        self, settings: dict[str, object], groups: dict[str, list[int]] | None = None
    ) -> Scores:
        """A group is scored from the same statistics, so CIDEr has the whole set's weights."""
        unpenalised = bleu(self.tables["bleu"].sum(0), brevity_penalty=False)
        further = {"metrics": self.further_signed} if self.further else {}
        signed = settings | further | {"tokenizer": self.protocol, "version": __version__}
        scores: Scores = {
            **self.metrics(),
            "bleu_without_brevity_penalty": unpenalised.tolist(),
            "images": len(self),
            "signature": "|".join(f"{name}:{value}" for name, value in signed.items()),
        }
        if self.further:
            scores["labels"] = {metric.name: metric.label for metric in self.further}
        if groups is not None:
            scores["groups"] = {
                value: {"images": len(places), **self.metrics(places)}
                for value, places in groups.items()
            }
        return scores


class Scorer:
    """Scores the captions of any number of systems against one set of references.

    `unit` is what the scores count, "words" or "chars". `metrics` are beyond the standard ones.
    """

    def __init__(
        self,
        references: Sequence[Sequence[str]],
        unit: str = "words",
        images: ScoredImages | None = None,
        metrics: Sequence[Metric] = (),
    ) -> None:
        self.references, self.unit = references, unit
        self._images, self._extra = images or ScoredImages(), tuple(metrics)
        self._standard = (Bleu(4), Meteor(), RougeL(), Cider())
        self._flat = [text for texts in references for text in texts]
        self.english = is_english(self._flat)
        use_toolkit = unit == "words" and self.english and find_java()
        self.protocol = "ptb-java" if use_toolkit else f"python-{unit}"

    def statistics(self, captions: Sequence[str], cached: Statistics | None = None) -> Statistics:
        """Measure one caption for each image. The standard metrics are taken from `cached`."""
        if cached is not None and not self._extra:
            return cached
        captioned, tables = self.metric_input(captions), dict(cached.tables if cached else {})
        # Custom metrics go first, so that a faulty one fails before the wait for METEOR.
        for metric in (*self._extra, *(() if cached else self._standard)):
            if (rows := metric.statistics(captioned)) is not None:
                tables[metric.table] = _checked(metric, rows, len(captions))
        names = "+".join(metric.signature(self._images) for metric in self._extra)
        return Statistics(self.protocol, tables, self._extra, names)

    def metric_input(self, captions: Sequence[str]) -> MetricInput:
        if len(captions) < FEW_IMAGES:
            note(
                f"CIDEr weighs words by the set, so with under {FEW_IMAGES} images it says little."
            )

        def split(texts: list[str]) -> tuple[list[str], list[list[str]]]:
            rest = iter(texts[len(captions) :])
            return texts[: len(captions)], [list(islice(rest, len(r))) for r in self.references]

        texts = [as_seen(text) for text in (*captions, *self._flat)]
        if any(map(MARKER.search, texts)):
            note("Start, end and padding tokens were removed before scoring.")
            texts = [MARKER.sub(" ", text) for text in texts]
        tokenized = self._tokenize(texts)
        if not any(tokenized[len(captions) :]):
            raise SatError("The references hold no words, so there is nothing to score against.")
        return MetricInput(*split(texts), self.protocol, *split(tokenized), self._images)

    def _tokenize(self, texts: list[str]) -> list[str]:
        """The references choose the tokeniser, so that all systems are scored alike."""
        if self.unit == "chars":
            note("Scores count characters. METEOR is missing, as it is defined on English words.")
        elif self.english:
            try:
                self.protocol = "ptb-java"
                return ptb_tokenize(texts)
            except JavaError as error:
                note(
                    f"{error}, so METEOR is missing and the other scores use the Python tokeniser "
                    f"instead of the COCO toolkit's. {GET_JAVA}"
                )
        else:
            note(
                "The references are not in English. METEOR and the toolkit's tokeniser are for "
                "English, so METEOR is missing and the other scores use the Python tokeniser."
            )
        self.protocol = f"python-{self.unit}"
        if self.unit == "words" and lacks_spaces(self._flat):
            note(
                "The references have no spaces, so a sentence counts as one word and these scores "
                "say little. --tokenizer chars counts characters, in sat-train and in sat-score."
            )
        if is_turkish(texts):
            texts = [lower(text, turkish=True) for text in texts]
        return [" ".join(scored_tokens(text, self.unit)) for text in texts]


def _score(metric: Metric, rows: Table) -> float:
    if not math.isfinite(score := float(metric.score(rows))):
        raise SatError(f"{metric.label} gave {score} for some images. Its `score` must be finite.")
    return score


def _checked(metric: Metric, rows: ArrayLike, photos: int) -> Table:
    try:
        table = np.asarray(rows, np.float64)
    except (TypeError, ValueError):
        table = np.empty(0)
    if table.shape[:1] != (photos,) or not np.isfinite(table).all():
        raise SatError(
            f"The statistics of {metric.label} must be a finite number, or a row of them, for "
            f"each of the {photos:,} images."
        )
    return table


def as_shown(name: str, value: float | None) -> str:
    """A further metric may be on any scale."""
    if value is None:
        return "-"
    return f"{value:.1f}" if name in METRICS or abs(value) >= 100 else f"{value:#.4g}"


def score_table(scores: Scores) -> str:
    """The scores as a person reads them. The last line is their signature."""
    labels = METRICS | scores.get("labels", {})
    groups = scores.get("groups", {})
    rows = [list(labels.values())]
    rows += [[as_shown(name, each[name]) for name in labels] for each in (scores, *groups.values())]
    widths = [max(7, *map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.rjust, row, widths)) for row in rows]
    if groups:  # last, where a name of any length or script upsets no column
        lines[0] += "   Images  Group"
        for line, (name, group) in enumerate([("(all)", scores), *groups.items()], 1):
            lines[line] += f"  {group['images']:>7,}  {' '.join(name.split()) or '(none)'}"
    unpenalised = " ".join(f"{value:.1f}" for value in scores["bleu_without_brevity_penalty"])
    lines.append(f"BLEU-1 to 4 without the brevity penalty: {unpenalised}")
    return "\n".join([*lines, f"{scores['images']:,} images; {scores['signature']}"])
