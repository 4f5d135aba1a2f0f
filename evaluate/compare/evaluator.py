"""Evaluates each row of a comparison, and reuses a run's cached evaluation where one is valid."""

from dataclasses import dataclass
from pathlib import Path

from show_attend_tell.evaluate.baselines import constant_caption, nearest_captions
from show_attend_tell.evaluate.compare.rows import Row
from show_attend_tell.evaluate.evaluation import choose_precision, evaluate
from show_attend_tell.evaluate.members import load_members
from show_attend_tell.evaluate.result import Evaluation
from show_attend_tell.evaluate.saved import of_same_images, of_same_model
from show_attend_tell.evaluate.scores.scoring import Scorer
from show_attend_tell.evaluate.selection import Selection
from show_attend_tell.evaluate.signature import encoder_name, model_signature
from show_attend_tell.shared.messages import note
from show_attend_tell.shared.model.inputs import Inputs
from show_attend_tell.shared.model.search.decoding import Caption, decode
from show_attend_tell.shared.model.search.evidence import find_evidence
from show_attend_tell.shared.model.search.repeats import for_run
from show_attend_tell.shared.runtime.device import choose_device
from show_attend_tell.shared.settings import Decoding
from show_attend_tell.shared.store.run import Run, Trusted


@dataclass(frozen=True)
class Evaluator:
    """Evaluates runs, prediction files and baselines with the same images and decoding settings."""

    # The images to score, as rows of the first run's feature cache or of --features.
    common: Selection
    # For each run's folder, the same images as rows of that run's own feature cache.
    selections: dict[Path, Selection]
    scorer: Scorer
    decoding: Decoding
    decoder: Trusted
    device: str | None

    def evaluate_row(self, row: Row, with_maps: bool) -> list[Evaluation]:
        """Return an evaluation of each run in a table row, or one for a baseline or a file.

        Saved evaluations have no attention maps, so `with_maps` makes the first run decode again.
        """
        if row.runs:
            return [self._evaluate_run(run, with_maps and run is row.runs[0]) for run in row.runs]
        cache, references, texts = self.common.cache, self.scorer.references, row.predictions
        if row.baseline == "constant":
            texts = [constant_caption(cache, references)] * len(self.common.rows)
            note(f"A baseline gives all images one caption. The constant caption is: {texts[0]}")
            fields = {"baseline": "constant"}
        elif row.baseline == "nearest":
            texts = nearest_captions(cache, self.common.rows, references)
            fields = {"encoder": encoder_name(cache.encoding), "baseline": "nearest"}
        else:
            fields = {"predictions": Path(row.paths[0]).name}
        statistics = self.scorer.statistics(texts)
        scores = statistics.scores(self.common.signature() | fields)
        return [Evaluation([], self.common, texts, statistics, scores)]

    def with_maps(self, run: Run, rows: list[int]) -> list[Caption]:
        """Caption the examples at these rows of the run's feature cache, with per-word maps."""
        inputs = Inputs.read(self.selections[run.folder].cache, rows)
        models = load_members([run], choose_device(self.device), self.decoder)
        captions = list(decode(models, [inputs], for_run(self.decoding, run)))
        if captions[0].attention is not None:
            find_evidence([each.trace for each in captions if each.trace], inputs)
        return captions

    def _evaluate_run(self, run: Run, with_maps: bool) -> Evaluation:
        selection, decoding = self.selections[run.folder], for_run(self.decoding, run)
        precision = choose_precision(decoding, self.device)
        found = [] if with_maps else of_same_model(run, selection.split, decoding, self.decoder)
        saved = of_same_images(found, selection, self.scorer.references.protocol, precision)
        if saved is None:
            note(f"Evaluating {run.name} on the {selection.split} split.")
            return evaluate([run], selection, decoding, self.scorer, self.decoder, self.device)
        statistics = self.scorer.statistics(saved.texts, saved.statistics)
        model = model_signature([run], decoding, saved.precision, saved.code or [None])
        scores = statistics.scores(selection.signature() | model)
        scores["trained_on"] = selection.trained_on
        return Evaluation([run], selection, saved.texts, statistics, scores)
