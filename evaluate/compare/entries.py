"""Each run's or file's scores in a comparison: from a kept evaluation if one fits, else new."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import torch

from show_attend_tell.data.predictions import read_predictions
from show_attend_tell.data.records import Record
from show_attend_tell.evaluate.compare.rows import Row
from show_attend_tell.evaluate.compare.same_images import DIFFERENT
from show_attend_tell.evaluate.evaluation import Decoded, decode_selection, keep, signed
from show_attend_tell.evaluate.members import load_members
from show_attend_tell.evaluate.saved import Evaluated, Evaluation, of_same_images, of_same_model
from show_attend_tell.evaluate.scores.images import ScoredImages
from show_attend_tell.evaluate.scores.metrics import Captioned, Metric
from show_attend_tell.evaluate.scores.scoring import Statistics, measure_each, prepared
from show_attend_tell.evaluate.selection import Selection
from show_attend_tell.shared.messages import SatError, first_few, note
from show_attend_tell.shared.model.search.decoding import Caption, decode
from show_attend_tell.shared.model.search.evidence import find_evidence
from show_attend_tell.shared.model.search.repeats import for_run
from show_attend_tell.shared.runtime.device import choose_device
from show_attend_tell.shared.settings import Decoding
from show_attend_tell.shared.store.run import Run, Trusted
from show_attend_tell.shared.text.words import choose_tokenizer


class Entry(NamedTuple):
    """One seed of a row, or a file."""

    texts: list[str]
    statistics: Statistics
    signature: str
    trained_on: int | None
    shown: Evaluated | None = None  # with its maps, for a report

    @classmethod
    def of_kept(cls, kept: Evaluation) -> "Entry":
        scores = kept.scores
        return cls(kept.captions, kept.statistics, scores["signature"], scores.get("trained_on"))


@dataclass(frozen=True)
class Scorer:
    common: Selection  # in the first cache
    chosen: dict[Path, Selection]  # in each run's
    decoding: Decoding
    further: Sequence[Metric]
    decoder: Trusted
    device: str | None

    def entries(self, rows: Sequence[Row], show: bool) -> list[list[Entry]]:
        """No map is kept, so to `show` each row's first run, that is decoded again."""
        runs = [run for row in rows for run in row.runs]
        tokenizer = self._tokenizer(runs)
        files = {row.paths[0]: self._read(row.paths[0], tokenizer) for row in rows if not row.runs}
        to_show = {row.runs[0].folder for row in rows if show and row.runs}
        kept = {run.folder: self._kept(run) for run in runs if run.folder not in to_show}
        evaluations = {folder: each for folder, each in kept.items() if each is not None}
        wanting = [run for run in runs if run.folder not in evaluations]

        decoded: list[Decoded] = []
        captions: dict[Path, list[Caption]] = {}
        for number, run in enumerate(wanting, 1):
            note(f"Evaluating {run.name} on {self.common.split}: {number} of {len(wanting)}.")
            each, said = decode_selection(
                [run], self._readable(run), self.decoding, self.decoder, self.device
            )
            decoded.append(each)
            if run.folder in to_show:
                captions[run.folder] = said
        # Together, so that METEOR starts once.
        measured = iter(measure_each([*(each.captioned for each in decoded), *files.values()]))
        for run, each in zip(wanting, decoded, strict=True):
            evaluations[run.folder] = each.evaluation(next(measured))
            if keep(evaluations[run.folder], [run], each.chosen):
                note("The new captions and scores are in each run's evaluations/ folder.")

        return [
            [
                self._of_run(run, evaluations[run.folder], captions.get(run.folder))
                for run in row.runs
            ]
            or [self._of_file(row.paths[0], files[row.paths[0]], next(measured))]
            for row in rows
        ]

    def with_maps(self, run: Run, rows: list[int]) -> list[Caption]:
        """The captions of a few rows of the run's cache, whose evidence has been found."""
        cache = self._readable(run).cache
        models = load_members([run], choose_device(self.device), self.decoder)
        grids = torch.from_numpy(cache.read_finite(rows))
        captions = list(decode(models, [grids], for_run(self.decoding, run)))
        if captions[0].attention is not None:
            find_evidence([each.trace for each in captions if each.trace], grids)
        return captions

    @property
    def _photos(self) -> ScoredImages:
        """The same for every row. A SigLIP cache, if there is one, spares encoding them."""
        each = (self.common, *self.chosen.values())
        return next((c for c in each if c.cache.encoding.encoder == "siglip"), self.common).photos

    def _readable(self, run: Run) -> Selection:
        if (chosen := self.chosen[run.folder]).cache.encoding != run.encoding:
            raise SatError(
                f"The cache of {run.name} is gone, and this takes more than the scores that it "
                "keeps. Name its cache with --features."
            )
        return chosen

    def _tokenizer(self, runs: Sequence[Run]) -> str:
        if not runs:
            return choose_tokenizer(text for own in self.common.references for text in own)
        for run in runs:
            if run.settings.tokenizer != runs[0].settings.tokenizer:
                raise SatError(
                    f"{runs[0].name} is scored by {runs[0].settings.tokenizer} and {run.name} "
                    f"by {run.settings.tokenizer}. To score one like the other, run sat-evaluate "
                    "on it, and name its captions.json in its place."
                )
        return runs[0].settings.tokenizer

    def _kept(self, run: Run) -> Evaluation | None:
        kept = of_same_model(run, self.common.split, for_run(self.decoding, run), self.decoder)
        return of_same_images(kept, self.chosen[run.folder], run.settings.tokenizer)

    def _read(self, path: str, tokenizer: str) -> Captioned:
        cache, names = self.common.cache, self.common.photos.names
        photos = [Record(e.id, list(e.captions), e.split, e.coco_id) for e in cache.examples]
        predicted = read_predictions(Path(path), photos, cache.path, others_allowed=True)
        if missing := [name for name in names if name not in predicted]:
            raise SatError(
                f"{path} has no caption for {len(missing):,} of the {len(names):,} "
                f"{self.common.split} images: {first_few(missing)}. Is it for another --split?"
            )
        texts = [predicted[name] for name in names]
        return prepared(texts, self.common.references, tokenizer, self._photos)

    def _of_run(self, run: Run, evaluation: Evaluation, captions: list[Caption] | None) -> Entry:
        chosen, texts = self.chosen[run.folder], evaluation.captions
        statistics = evaluation.statistics
        if self.further:  # never taken from what is kept, as the metric's code may have changed
            captioned = prepared(texts, chosen.references, run.settings.tokenizer, self._photos)
            statistics = statistics.plus(self.further, captioned)
        settings = signed([run], chosen, self.decoding, evaluation.code or [None])
        entry = Entry(texts, statistics, statistics.signature(settings), chosen.trained_on)
        if captions is None:
            return entry
        evaluation = replace(evaluation, statistics=statistics)
        return entry._replace(
            shown=Evaluated([run], chosen.cache, chosen.rows, captions, evaluation)
        )

    def _of_file(self, path: str, captioned: Captioned, statistics: Statistics) -> Entry:
        statistics = statistics.plus(self.further, captioned)
        signature = statistics.signature(self.common.signed() | {"predictions": Path(path).name})
        return Entry(captioned.captions, statistics, signature, None)


def kept_alone(
    runs: Sequence[Run], split: str, decoding: Decoding, decoder: Trusted
) -> dict[Path, Evaluation]:
    """Where every cache is gone, the runs can still be compared by what they keep."""
    found: dict[Path, Evaluation] = {}
    for run in runs:
        if not (kept := of_same_model(run, split, for_run(decoding, run), decoder)):
            raise SatError(
                f"The cache of {run.name} is gone, and it keeps no fair scores of the {split} "
                "split with this decoding. Name the cache with --features."
            )
        if len({each.data for each in kept}) > 1:
            raise SatError(
                f"{run.name} keeps scores on several sets of images, and its cache is gone. "
                "Name the one to compare on with --features."
            )
        note(f"The cache of {run.name} is gone, so its kept scores cannot be checked against it.")
        found[run.folder] = kept[0]
        if kept[0].data != found[runs[0].folder].data:
            raise SatError(DIFFERENT.format(runs[0].folder, run.folder))
    return found
