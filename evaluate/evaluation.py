"""Stage three: decode a split from the cache, and score it."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from show_attend_tell.evaluate.members import (
    Runs,
    encoder_name,
    folders_of,
    load_members,
    open_members,
    present_code,
)
from show_attend_tell.evaluate.result import Evaluation
from show_attend_tell.evaluate.saved import save_evaluation
from show_attend_tell.evaluate.scores.grounding import box_scores
from show_attend_tell.evaluate.scores.metrics import Metrics, load_metrics
from show_attend_tell.evaluate.scores.scoring import Scorer, Scores
from show_attend_tell.evaluate.scores.wording import wording_figures
from show_attend_tell.evaluate.selection import Selection, check_split, select_images
from show_attend_tell.evaluate.views.limits import DEFAULT_REPORT_IMAGES, check_report
from show_attend_tell.shared.files import StrPath, optional_path
from show_attend_tell.shared.messages import (
    SatError,
    note,
    progress,
    without_repeated_notes,
)
from show_attend_tell.shared.model.search.decoding import cached_batches, decode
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
    search, metrics = from_keywords(Decoding, decoding), load_metrics(metric, device)
    runs = open_members(folders_of(run) or [newest_run()])
    cache = Cache(optional_path(features) or runs[0].features_path())
    runs[0].require_encoding(cache.encoding, cache.path)
    if features is None:
        note_changed_cache(runs[0], cache)
    selection = select_images(runs, cache, split, limit)
    selection.note_left_out()
    scorer = Scorer(selection.references, runs[0].settings.tokenizer, selection.images, metrics)
    with without_repeated_notes():
        result = evaluate(
            runs, selection, search, scorer, decoder, device, optional_path(boxes), by
        )
    for example, text in zip(result.examples[:3], result.texts, strict=False):
        note(f"{example.id}: {text}")
    if report is not None:
        from show_attend_tell.evaluate.views.report import write_report

        write_report(Path(report), result, max_images=report_photos)
        note(f"The report is in {report}.")
    return result.scores


def note_changed_cache(run: Run, cache: Cache) -> None:
    with suppress(SatError):  # it may no longer have the splits of training
        if run.training_data(cache) == run.caches[0].training_data:
            return
    note(f"{cache.path} has changed since {run.name} was trained.")


def evaluate(
    runs: list[Run],
    selection: Selection,
    decoding: Decoding,
    scorer: Scorer | None = None,
    decoder: Trusted = None,
    device: str | None = None,
    boxes: Path | None = None,
    by: str | None = None,
) -> Evaluation:
    """Caption the selected examples, score the captions, and save both in the first run."""
    cache, rows = selection.cache, selection.rows
    groups = None if by is None else selection.images.groups(by)
    scorer = scorer or Scorer(selection.references, runs[0].settings.tokenizer)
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
    copied = None if selection.known is None else selection.known.share_of_captions(texts)
    code = [present_code(run, decoder) for run in runs]
    statistics = scorer.statistics(texts)
    scores = statistics.scores(signed(runs, selection, decoding, code), groups) | {
        "unfinished": unfinished,
        "trained_on": selection.trained_on,
        "left_out": len(selection.left_out),
        "left_out_ids": selection.left_out_ids,
        "wording": wording_figures(texts, scorer.unit, scorer.english, copied),
        **against_boxes,
    }
    evaluation = Evaluation(runs, selection, texts, statistics, scores, captions)
    if folder := save_evaluation(evaluation, decoding, weights, code):
        note(f"Captions and scores are in {folder}.")
    return evaluation


def signed(
    runs: list[Run], selection: Selection, decoding: Decoding, code: Sequence[str | None]
) -> dict[str, object]:
    encoding = runs[0].encoding
    return selection.signed() | {
        "encoder": encoder_name(runs[0]),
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
