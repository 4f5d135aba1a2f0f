"""Turns captions into per-image statistics, and those into scores."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from show_attend_tell import __version__
from show_attend_tell.evaluate.scores.images import ScoredImages
from show_attend_tell.evaluate.scores.java import JavaError, in_background
from show_attend_tell.evaluate.scores.meteor import start_meteor
from show_attend_tell.evaluate.scores.metrics import STANDARD, Meteor, Metric, MetricInput, Table
from show_attend_tell.evaluate.scores.references import References, cleaned, score_as_of
from show_attend_tell.shared.messages import SatError, note
from show_attend_tell.shared.text.ngrams import bleu

METRICS = {metric.name: metric.label for metric in STANDARD}
FEW_IMAGES = 100  # with fewer images than this, CIDEr and confidence intervals are unreliable

Scores = dict[str, Any]  # the scores of one evaluation, as --json prints them

_PYTHON_METRICS = {metric.table: metric for metric in STANDARD if metric.name != "meteor"}


@dataclass(frozen=True)
class Statistics:
    """Per-image statistics for every metric, from which any resample of images can be scored."""

    protocol: str  # how the text was tokenized; see `References`
    tables: dict[str, Table]  # each metric's per-image statistics; skipped metrics have no entry
    extra: tuple[Metric, ...] = ()  # the additional metrics that --metric asked for
    extra_signature: str = ""

    def __len__(self) -> int:
        return len(next(iter(self.tables.values())))

    @property
    def labels(self) -> dict[str, str]:
        """Map each metric's JSON key to its column heading."""
        return METRICS | {metric.name: metric.label for metric in self.extra}

    @property
    def cider(self) -> Table:
        """Each image's CIDEr, on the toolkit's scale of 0 to 10. Zeros if CIDEr is missing."""
        return self.tables.get("cider", np.zeros(len(self))) / 100

    def metrics(
        self, images: NDArray[np.int64] | list[int] | None = None
    ) -> dict[str, float | None]:
        """Return every metric's score on the images at these indices, by default on all images."""
        indices = np.arange(len(self)) if images is None else images
        # Array indexing makes a copy, so a custom metric's `score` cannot change the statistics.
        rows = {name: table[indices] for name, table in self.tables.items()}
        return {
            metric.name: _score(metric, rows[metric.table]) if metric.table in rows else None
            for metric in (*STANDARD, *self.extra)
        }

    def scores(
        self, signature: dict[str, object], groups: dict[str, list[int]] | None = None
    ) -> Scores:
        """Return the scores as `--json` prints them.

        `signature` holds the fields that describe the data and the model. `groups` are subsets of
        the images to score separately. Their CIDEr uses the IDF weights of the whole set.
        """
        fields = signature | ({"metrics": self.extra_signature} if self.extra else {})
        fields |= {"score_as": score_as_of(self.protocol), "tokenizer": self.protocol}
        fields["version"] = __version__
        unpenalized = bleu(self.tables["bleu"].sum(0), brevity_penalty=False)
        scores: Scores = {
            **self.metrics(),
            "bleu_without_brevity_penalty": unpenalized.tolist(),
            "images": len(self),
            "signature": "|".join(f"{name}:{value}" for name, value in fields.items()),
        }
        if self.extra:
            scores["labels"] = {metric.name: metric.label for metric in self.extra}
        if groups is not None:
            scores["groups"] = {
                value: {"images": len(indices), **self.metrics(indices)}
                for value, indices in groups.items()
            }
        return scores


class Scorer:
    """Scores any number of models' captions against one set of reference captions.

    `unit` is the kind of token, "words" or "chars". `metrics` are added to the standard metrics.
    """

    def __init__(
        self,
        references: Sequence[Sequence[str]],
        unit: str = "words",
        images: ScoredImages | None = None,
        metrics: Sequence[Metric] = (),
        *,
        score_as: str = "auto",
        meteor: bool = True,
    ) -> None:
        self.references = References(references, unit, score_as)
        self._images, self._extra = images or ScoredImages(), tuple(metrics)
        self._wants_meteor = meteor
        self._meteor: Meteor | None = None

    def start(self) -> None:
        """Start the Java tokenizer and METEOR in the background, so they load during decoding."""
        if self.references.java_applies:
            tokenized = self.references.start_tokenizing()
            if self._wants_meteor and self._meteor is None:
                self._meteor = Meteor(in_background(lambda: start_meteor(tokenized.result())))

    def statistics(self, captions: Sequence[str], cached: Statistics | None = None) -> Statistics:
        """Compute every metric's per-image statistics, reusing any that are already in `cached`."""
        tables = dict(cached.tables if cached else {})
        if not self._wants_meteor:
            tables.pop("meteor", None)
        missing = [metric for name, metric in _PYTHON_METRICS.items() if name not in tables]
        needs_meteor = (
            self._wants_meteor and self.references.java_applies and "meteor" not in tables
        )
        if needs_meteor:
            self.start()
        if missing or needs_meteor or self._extra:
            tables |= self._measure(self.metric_input(captions), missing, needs_meteor)
        signature = "+".join(metric.signature(self._images) for metric in self._extra)
        return Statistics(self.references.protocol, tables, self._extra, signature)

    def metric_input(self, captions: Sequence[str]) -> MetricInput:
        """Clean and tokenize the captions, and bundle them with the references for the metrics."""
        if len(captions) < FEW_IMAGES:
            note(
                "CIDEr weighs words by how rare they are in the scored set, so it is unreliable "
                f"with under {FEW_IMAGES} images."
            )
        references, texts = self.references, cleaned(captions)
        references.note_limits()
        tokenized = references.tokenize(texts)
        return MetricInput(texts, references.texts, *tokenized, self._images, references.unit)

    def _measure(
        self, captioned: MetricInput, metrics: list[Metric], with_meteor: bool
    ) -> dict[str, Table]:
        # Java computes METEOR in the background while Python computes the other metrics.
        meteor = self._meteor if with_meteor and self.references.java_applies else None
        pending = in_background(lambda: meteor.statistics(captioned) if meteor else None)
        results = [(metric, metric.statistics(captioned.copy())) for metric in self._extra]
        results += [(metric, metric.statistics(captioned)) for metric in metrics]
        try:
            results.append((Meteor(), pending.result()))
        except JavaError as error:
            note(f"{error}, so METEOR is missing. Check that Java can use 2 GB of memory.")
        count = len(captioned.captions)
        return {m.table: _as_table(m, rows, count) for m, rows in results if rows is not None}


def _score(metric: Metric, rows: Table) -> float:
    if not math.isfinite(score := float(metric.score(rows))):
        raise SatError(
            f"The metric {metric.label} gave {score} for some images. Its `score` method must "
            "return a finite number."
        )
    return score


def _as_table(metric: Metric, rows: ArrayLike, images: int) -> Table:
    try:
        table = np.array(rows, np.float64)
    except (TypeError, ValueError):
        table = np.empty(0)
    if table.shape[:1] != (images,) or not np.isfinite(table).all():
        raise SatError(
            f"The statistics of {metric.label} must be a finite number, or a row of them, for "
            f"each of the {images:,} images."
        )
    return table


def format_score(name: str, value: float | None) -> str:
    """Format a score: one decimal for standard metrics, four significant digits for most others."""
    if value is None:
        return "-"
    return f"{value:.1f}" if name in METRICS or abs(value) >= 100 else f"{value:#.4g}"


def score_table(scores: Scores) -> str:
    """Return the scores as a text table, ending with a line that records how they were computed."""
    labels = METRICS | scores.get("labels", {})
    groups = scores.get("groups", {})
    rows = [list(labels.values())]
    for each in (scores, *groups.values()):
        rows.append([format_score(name, each[name]) for name in labels])
    widths = [max(6, *map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.rjust, row, widths)) for row in rows]
    # Put group names in the last column, where long names or wide characters cannot misalign the
    # other columns.
    if groups:
        lines[0] += "   Images  Group"
        for line, (name, group) in enumerate([("(all)", scores), *groups.items()], 1):
            lines[line] += f"  {group['images']:>7,}  {' '.join(name.split()) or '(none)'}"
    unpenalized = " ".join(f"{value:.1f}" for value in scores["bleu_without_brevity_penalty"])
    lines.append(f"BLEU-1 to 4 without the brevity penalty: {unpenalized}")
    return "\n".join([*lines, f"{scores['images']:,} images; {scores['signature']}"])
