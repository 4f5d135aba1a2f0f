"""Stage three: decode a split from the cache, and score it."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from show_attend_tell.evaluate.members import (
    Runs,
    folders_of,
    load_members,
    open_members,
    present_code,
)
from show_attend_tell.evaluate.saved import Evaluated, Evaluation
from show_attend_tell.evaluate.scores.english import is_english
from show_attend_tell.evaluate.scores.grounding import box_scores
from show_attend_tell.evaluate.scores.metrics import Captioned, Metric, Metrics, further_metrics
from show_attend_tell.evaluate.scores.scoring import Scores, Statistics, measure_with, prepared
from show_attend_tell.evaluate.scores.wording import wording_figures
from show_attend_tell.evaluate.selection import Selection, check_split, choose, sample_of
from show_attend_tell.evaluate.views.limits import DEFAULT_REPORT_IMAGES, check_report
from show_attend_tell.shared.files import StrPath, optional_path
from show_attend_tell.shared.messages import (
    SatError,
    first_few,
    note,
    progress,
    without_repeated_notes,
)
from show_attend_tell.shared.model.search.decoding import Caption, cached_batches, decode
from show_attend_tell.shared.model.search.repeats import for_run
from show_attend_tell.shared.options import from_keywords
from show_attend_tell.shared.runtime.device import choose_device
from show_attend_tell.shared.settings import Decoding
from show_attend_tell.shared.store.cache import Cache
from show_attend_tell.shared.store.run import Run, Trusted, newest_run


def evaluate_run(
    run: Runs | None = None,
    *,
    split: str = "val",
    features: StrPath | None = None,
    limit: int = 0,
    by: str | None = None,
    metric: Metrics = (),
    boxes: StrPath | None = None,
    report: StrPath | None = None,
    report_photos: int = DEFAULT_REPORT_IMAGES,
    decoder: Trusted = None,
    device: str | None = None,
    **decoding: Any,
) -> Scores:
    """Caption and score a split, keep both in the run folder, and return what `--json` prints.

    The arguments are `sat-evaluate`'s flags. Several runs are an ensemble.
    """
    check_split(split, limit)
    if report is not None:
        check_report(Path(report), report_photos)
    search, further = from_keywords(Decoding, decoding), further_metrics(metric, device)
    runs = open_members(folders_of(run) or [newest_run()])
    cache = Cache(optional_path(features) or runs[0].features_path())
    runs[0].require_encoding(cache.encoding, cache.path)
    if features is None:
        note_changed_cache(runs[0], cache)
    chosen = choose(runs, cache, split).narrowed(sample_of(cache, split, limit), ())
    with without_repeated_notes():
        result = evaluate(runs, chosen, search, decoder, device, optional_path(boxes), by, further)
    if report is not None:
        from show_attend_tell.evaluate.views.report import write_report

        write_report(Path(report), result, max_images=report_photos)
        note(f"The report is in {report}.")
    return result.evaluation.scores


def note_changed_cache(run: Run, cache: Cache) -> None:
    with suppress(SatError):  # it may no longer have the splits of training
        if run.training_data(cache) == run.caches[0].training_data:
            return
    note(f"{cache.path} has changed since {run.name} was trained.")


def evaluate(
    runs: list[Run],
    chosen: Selection,
    decoding: Decoding,
    decoder: Trusted = None,
    device: str | None = None,
    boxes: Path | None = None,
    by: str | None = None,
    further: Sequence[Metric] = (),
) -> Evaluated:
    groups = None if by is None else chosen.photos.groups(by)
    decoded, captions = decode_selection(runs, chosen, decoding, decoder, device, boxes)
    for name, caption in zip(chosen.photos.names[:3], captions, strict=False):
        note(f"{name}: {caption.text}")
    statistics = measure_with(further, decoded.captioned)
    evaluation = decoded.evaluation(statistics, groups)
    folder = keep(evaluation, runs, chosen)
    if chosen.left_out:
        where = "--json" if folder is None else folder / "scores.json"
        note(
            f"Left out, as the model was trained on them or on copies: {len(chosen.left_out):,} "
            f"of {len(chosen.left_out) + len(chosen.rows):,} images ({first_few(chosen.left_out_ids)}). "
            f"{where} has their names, under left_out_ids."
        )
    if folder is not None:
        note(f"Captions and scores are in {folder}.")
    return Evaluated(runs, chosen.cache, chosen.rows, captions, evaluation)


class Decoded(NamedTuple):
    """All of an evaluation but its metrics, which a comparison measures for its runs at once."""

    runs: list[Run]
    chosen: Selection
    decoding: Decoding
    weights: list[str]
    code: list[str | None]
    texts: list[str]
    captioned: Captioned
    findings: Scores

    def evaluation(
        self, statistics: Statistics, groups: dict[str, list[int]] | None = None
    ) -> Evaluation:
        signature = signed(self.runs, self.chosen, self.decoding, self.code)
        return Evaluation(
            split=self.chosen.split,
            decoding=self.decoding,
            weights=self.weights,
            code=self.code,
            data=self.chosen.cache.fingerprint(self.chosen.rows),
            image_ids=list(self.chosen.photos.names),
            captions=self.texts,
            statistics=statistics,
            scores=statistics.scores(signature, groups) | self.findings,
        )


def decode_selection(
    runs: list[Run],
    chosen: Selection,
    decoding: Decoding,
    decoder: Trusted,
    device: str | None,
    boxes: Path | None = None,
) -> tuple[Decoded, list[Caption]]:
    cache, rows, tokenizer = chosen.cache, chosen.rows, runs[0].settings.tokenizer
    weights, decoding = [run.weights_digest() for run in runs], for_run(decoding, runs[0])
    models = load_members(runs, choose_device(device), decoder)
    # Before the slow part, as the boxes may be refused.
    against_boxes = {} if boxes is None else box_scores(models[0], cache, rows, boxes, decoding)

    captions = []
    with progress("Decoding", len(rows), "photos") as bar:
        for caption in decode(models, cached_batches(cache, rows, decoding), decoding):
            captions.append(caption)
            bar.update()
    if unfinished := sum(not caption.finished for caption in captions):
        note(f"Captions cut off at the limit of {runs[0].max_steps} words: {unfinished:,}.")

    texts = [caption.text for caption in captions]
    english = is_english([text for own in chosen.references for text in own])
    copied = None if chosen.known is None else chosen.known.share_of_captions(texts)
    findings = {
        "unfinished": unfinished,
        "trained_on": chosen.trained_on,
        "left_out": len(chosen.left_out),
        "left_out_ids": chosen.left_out_ids,
        "wording": wording_figures(texts, tokenizer, english, copied),
        **against_boxes,
    }
    code = [present_code(run, decoder) for run in runs]
    captioned = prepared(texts, chosen.references, tokenizer, chosen.photos)
    return Decoded(runs, chosen, decoding, weights, code, texts, captioned, findings), captions


def signed(
    runs: list[Run], chosen: Selection, decoding: Decoding, code: Sequence[str | None]
) -> dict[str, object]:
    encoding = runs[0].encoding
    return chosen.signed() | {
        "encoder": encoding.encoder + (f"@{encoding.weights[:8]}" if encoding.weights else ""),
        "resize": encoding.resize,
        "grid": "x".join(map(str, encoding.shape)),
        "model": "+".join(map(_model_name, runs, code)),
        "decoding": for_run(decoding, runs[0]).name_for(*(run.settings for run in runs)),
    }


def _model_name(run: Run, code: str | None) -> str:
    marks = {
        "self-critical": run.settings.objective == "self-critical",
        "unfinished": not run.is_finished(run.history()),
        "code-changed": code is not None and run.decoder_code not in (None, code),
    }
    return ",".join([run.settings.model_name, *(mark for mark, holds in marks.items() if holds)])


def keep(evaluation: Evaluation, runs: list[Run], chosen: Selection) -> Path | None:
    """In the first run's folder, if that can be written to."""
    if runs[0].read_only:
        return None
    examples = [chosen.cache.examples[row] for row in chosen.rows]
    ids = [example.id if example.coco_id is None else example.coco_id for example in examples]
    name = evaluation.decoding.name_for(*(run.settings for run in runs))
    try:
        return evaluation.save(runs[0], name, ids)
    except OSError as error:  # the scores are still worth printing
        note(f"Captions and scores could not be kept in {runs[0].name}: {error.strerror}.")
        return None
