"""Each run's or file's scores in a comparison: from a kept evaluation if one fits, else new."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from show_attend_tell.data.predictions import read_predictions
from show_attend_tell.evaluate.compare.rows import Row
from show_attend_tell.evaluate.evaluation import evaluate, signed
from show_attend_tell.evaluate.members import load_members
from show_attend_tell.evaluate.result import Evaluation
from show_attend_tell.evaluate.saved import of_same_images, of_same_model
from show_attend_tell.evaluate.scores.images import ScoredImages
from show_attend_tell.evaluate.scores.metrics import Metric
from show_attend_tell.evaluate.scores.scoring import Scorer
from show_attend_tell.evaluate.selection import Selection
from show_attend_tell.shared.messages import SatError, note
from show_attend_tell.shared.model.inputs import Inputs
from show_attend_tell.shared.model.search.decoding import Caption, decode
from show_attend_tell.shared.model.search.evidence import find_evidence
from show_attend_tell.shared.model.search.repeats import for_run
from show_attend_tell.shared.runtime.device import choose_device
from show_attend_tell.shared.settings import Decoding
from show_attend_tell.shared.store.run import Run, Trusted
from show_attend_tell.shared.text.words import choose_tokenizer


@dataclass(frozen=True)
class Evaluator:
    common: Selection  # in the first cache
    chosen: dict[Path, Selection]  # in each run's
    decoding: Decoding
    further: Sequence[Metric]
    decoder: Trusted
    device: str | None

    def evaluate_rows(self, rows: Sequence[Row], with_maps: bool) -> list[list[Evaluation]]:
        """Return each row's evaluations. Maps are never cached, so `with_maps` decodes again."""
        unit = self._unit([run for row in rows for run in row.runs])
        scorer = Scorer(self.common.references, unit, self._photos, self.further)
        # Files go first, so that a faulty one is reported before any decoding.
        files = {row.paths[0]: self._read(row.paths[0]) for row in rows if not row.runs}
        return [
            [self._of_run(run, scorer, with_maps and run is row.runs[0]) for run in row.runs]
            or [self._of_file(row.paths[0], files[row.paths[0]], scorer)]
            for row in rows
        ]

    def with_maps(self, run: Run, rows: list[int]) -> list[Caption]:
        """The captions of a few rows of the run's cache, whose evidence has been found."""
        cache = self.chosen[run.folder].cache
        models = load_members([run], choose_device(self.device), self.decoder)
        inputs = Inputs.read(cache, rows)
        captions = list(decode(models, [inputs], for_run(self.decoding, run)))
        if captions[0].attention is not None:
            find_evidence([each.trace for each in captions if each.trace], inputs)
        return captions

    @property
    def _photos(self) -> ScoredImages:
        """The same for every row. A SigLIP cache, if there is one, spares encoding them."""
        each = (self.common, *self.chosen.values())
        return next((c for c in each if c.cache.encoding.encoder == "siglip"), self.common).images

    def _unit(self, runs: Sequence[Run]) -> str:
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

    def _read(self, path: str) -> list[str]:
        cache, names = self.common.cache, self.common.images.names
        predicted = read_predictions(Path(path), cache.examples, cache.path, required=names)
        return [predicted[name] for name in names]

    def _of_run(self, run: Run, scorer: Scorer, with_maps: bool) -> Evaluation:
        selection, decoding = self.chosen[run.folder], for_run(self.decoding, run)
        candidates = (
            [] if with_maps else of_same_model(run, selection.split, decoding, self.decoder)
        )
        if (saved := of_same_images(candidates, selection, scorer.protocol)) is None:
            note(f"Evaluating {run.name} on {selection.split}.")
            return evaluate([run], selection, decoding, scorer, self.decoder, self.device)
        statistics = scorer.statistics(saved.texts, saved.statistics)
        scores = statistics.scores(signed([run], selection, decoding, saved.code or [None]))
        scores["trained_on"] = selection.trained_on
        return Evaluation([run], selection, saved.texts, statistics, scores)

    def _of_file(self, path: str, texts: list[str], scorer: Scorer) -> Evaluation:
        statistics = scorer.statistics(texts)
        scores = statistics.scores(self.common.signed() | {"predictions": Path(path).name})
        return Evaluation([], self.common, texts, statistics, scores)
