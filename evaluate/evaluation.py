"""Stage three: decode a split from the cache, and score it."""

from pathlib import Path
from typing import Any

from show_attend_tell.evaluate.members import (
    Runs,
    folders_of,
    load_members,
    open_members,
)
from show_attend_tell.evaluate.saved import Evaluated, Evaluation
from show_attend_tell.evaluate.scores.grounding import attention_scores
from show_attend_tell.evaluate.scores.scoring import Scores, measure
from show_attend_tell.evaluate.scores.wording import in_english_words, wording_figures
from show_attend_tell.evaluate.views.limits import MOST_PHOTOS, check_report
from show_attend_tell.shared.files import StrPath, optional_path
from show_attend_tell.shared.messages import SatError, note, progress
from show_attend_tell.shared.model.model import TrainedModel
from show_attend_tell.shared.model.search.decoding import Caption, cached_batches, decode
from show_attend_tell.shared.options import from_keywords
from show_attend_tell.shared.runtime.device import choose_device
from show_attend_tell.shared.settings import SPLITS, Decoding
from show_attend_tell.shared.store.cache import Cache
from show_attend_tell.shared.store.run import SHIPPED_RUNS, Run, Trusted, newest_run
from show_attend_tell.shared.store.trained_on import TrainedOn, trained_on

_NOT_PUBLISHED = "(does not compare with published scores)"
_FLATTERED = "(training photos flatter these scores)"


def evaluate_run(
    run: Runs | None = None,
    *,
    split: str = "val",
    features: StrPath | None = None,
    boxes: StrPath | None = None,
    report: StrPath | None = None,
    report_photos: int = MOST_PHOTOS,
    decoder: Trusted = None,
    device: str | None = None,
    **decoding: Any,
) -> Scores:
    """Caption and score a split, keep both in the run folder, and return what `--json` prints.

    The arguments are `sat-evaluate`'s flags. Several runs are an ensemble.
    """
    if report is not None:
        check_report(Path(report), report_photos)
    search = from_keywords(Decoding, decoding)
    runs = open_members(folders_of(run) or [newest_run()])
    result = evaluate(
        runs, split, search, optional_path(features), decoder, device, optional_path(boxes)
    )
    if report is not None:
        from show_attend_tell.evaluate.views.report import write_report

        write_report(Path(report), result, most_photos=report_photos)
        note(f"The report is in {report}.")
    return result.evaluation.scores


def evaluate(
    runs: list[Run],
    split: str,
    decoding: Decoding,
    features: Path | None = None,
    decoder: Trusted = None,
    device: str | None = None,
    boxes: Path | None = None,
) -> Evaluated:
    if split not in SPLITS:
        raise SatError(f"split must be one of {', '.join(SPLITS)}, not {split!r}.")
    cache = Cache(features or runs[0].features_path())
    runs[0].require_encoding(cache.encoding, cache.path)
    if features is None and runs[0].training_data(cache) != runs[0].caches[0].training_data:
        note(f"{cache.path} has changed since {runs[0].folder} was trained.")
    rows, weights = cache.rows(split), [run.weights_digest() for run in runs]
    models = load_members(runs, choose_device(device), decoder)
    known = TrainedOn.union([trained_on(run, [cache]) for run in runs])
    # Before the slow part, as the boxes may be refused.
    attention = boxes and attention_scores(models[0], cache, rows, boxes, decoding)

    captions = _decoded(models, cache, rows, decoding)
    if unfinished := sum(not caption.finished for caption in captions):
        note(f"Captions cut off at the limit of {runs[0].max_steps} words: {unfinished:,}.")

    entries, tokenizer = [cache.entries[row] for row in rows], runs[0].settings.tokenizer
    texts = [caption.text for caption in captions]
    statistics = measure(texts, [entry.captions for entry in entries], tokenizer)
    english = in_english_words(reference for entry in entries for reference in entry.captions)

    signed = _signed(runs, cache, split, decoding)
    if seen := _count_trained_on(known, cache, rows):
        signed["trained_on"] = f"{seen} {_FLATTERED}"
    scores = statistics.scores(signed) | {"unfinished": unfinished, "trained_on": seen}
    scores["wording"] = wording_figures(texts, tokenizer, english, known.share_of_captions(texts))
    if attention:
        scores["attention"] = attention
    evaluation = Evaluation(split, decoding, weights, cache.fingerprint(rows), statistics, scores)
    ids = [entry.image_id if entry.coco_id is None else entry.coco_id for entry in entries]
    _keep(
        evaluation,
        runs[0],
        [{"image_id": i, "caption": t} for i, t in zip(ids, texts, strict=True)],
    )
    return Evaluated(runs, cache, rows, captions, evaluation)


def _count_trained_on(known: TrainedOn, cache: Cache, rows: list[int]) -> int | None:
    count = known.count_photos(cache, rows)
    if count is None:
        note(
            "Whether the model was trained on these photos cannot be known: a run that keeps no "
            "record of its photos needs its cache unchanged, and any run that it started from."
        )
    elif count:
        note(
            f"Warning: the model was trained on {'' if known.complete else 'at least '}{count:,} "
            f"of these {len(rows):,} photos, which flatters its scores."
        )
    return count


def _decoded(
    models: list[TrainedModel], cache: Cache, rows: list[int], decoding: Decoding
) -> list[Caption]:
    captions = []
    with progress("Decoding", len(rows), "photos") as bar:
        for caption in decode(models, cached_batches(cache, rows, decoding), decoding):
            captions.append(caption)
            bar.update()
    for row, caption in zip(rows[:3], captions, strict=False):
        note(f"{cache.entries[row].image_id}: {caption.text}")
    return captions


def _signed(runs: list[Run], cache: Cache, split: str, decoding: Decoding) -> dict[str, object]:
    source, encoding = cache.contents.source, cache.encoding
    splits = source.splits + (f",limit={source.limit}" if source.limit else "")
    models = [
        run.settings.model_name
        + ",self-critical" * (run.settings.objective == "self-critical")
        + ",unfinished" * (not run.is_finished(run.history()))
        for run in runs
    ]
    return {
        "data": source.dataset,
        "split": split,
        "splits": splits if splits == "published" else f"{splits} {_NOT_PUBLISHED}",
        "encoder": encoding.encoder + (f"@{encoding.weights[:8]}" if encoding.weights else ""),
        "resize": encoding.resize,
        "grid": "x".join(map(str, encoding.shape)),
        "model": "+".join(models),
        "decoding": decoding.name,
    }


def _keep(evaluation: Evaluation, run: Run, captions: list[dict[str, Any]]) -> None:
    if run.folder in SHIPPED_RUNS:
        return
    try:
        note(f"Captions and scores are in {evaluation.save(run.folder, captions)}.")
    except OSError as error:  # the scores are still worth printing
        note(f"Captions and scores could not be kept in {run.folder}: {error.strerror}.")
