"""`evaluate_run`, the function behind `sat-evaluate`."""

from pathlib import Path
from typing import Any

from show_attend_tell.evaluate.members import Runs, folders_of, open_members
from show_attend_tell.evaluate.scores.metrics import Metrics, load_metrics
from show_attend_tell.evaluate.scores.scoring import Scorer, Scores
from show_attend_tell.evaluate.selection import (
    check_split,
    note_changed_cache,
    score_as_for,
    select_images,
)
from show_attend_tell.evaluate.views.limits import DEFAULT_REPORT_IMAGES, check_report
from show_attend_tell.shared.files import StrPath, optional_path
from show_attend_tell.shared.messages import SatError, note, without_repeated_notes
from show_attend_tell.shared.options import from_keywords
from show_attend_tell.shared.settings import Decoding
from show_attend_tell.shared.store.cache import Cache
from show_attend_tell.shared.store.run import Trusted, require_trusted
from show_attend_tell.shared.store.run_files import locate_run


@without_repeated_notes()
def evaluate_run(
    run: Runs | None = None,
    *,
    split: str = "val",
    features: StrPath | None = None,
    limit: int = 0,
    by: str | None = None,
    metric: Metrics = (),
    score_as: str | None = None,
    meteor: bool = True,
    boxes: StrPath | None = None,
    report: StrPath | None = None,
    report_photos: int = DEFAULT_REPORT_IMAGES,
    decoder: Trusted = None,
    device: str | None = None,
    **decoding: Any,
) -> Scores:
    """Caption a split, score the captions, and save the captions and scores in the run folder.

    Return the dictionary that `sat-evaluate --json` prints. The arguments are the flags of
    `sat-evaluate`. Several runs form an ensemble.
    """
    check_split(split, limit)
    if report is not None:
        check_report(Path(report), report_photos)
    if boxes is not None and str(boxes) != "shapes" and not Path(boxes).exists():
        raise SatError(f"There is no folder or zip file at {boxes}. Check --boxes.")
    search = from_keywords(Decoding, decoding)
    runs = open_members(folders_of(run) or [locate_run(None)])
    for each in runs:
        require_trusted(each.name, each.settings.decoder, decoder)
    cache = Cache(optional_path(features) or runs[0].features_path())
    runs[0].require_encoding(cache.encoding, cache.path)
    metrics = load_metrics(metric, device)
    if features is None:
        note_changed_cache(runs[0], cache)
    selection = select_images(runs, cache, split, limit)
    selection.note_left_out()
    groups = None if by is None else selection.images.groups(by)
    scorer = Scorer(
        selection.references,
        runs[0].settings.tokenizer,
        selection.images,
        metrics,
        score_as=score_as or score_as_for(runs),
        meteor=meteor,
    )
    scorer.start()

    # Import torch only now: the arguments have been checked, and Java loads in the meantime.
    from show_attend_tell.evaluate.evaluation import evaluate

    result = evaluate(
        runs, selection, search, scorer, decoder, device, optional_path(boxes), groups
    )
    for example, text in zip(result.examples[:3], result.texts, strict=False):
        note(f"{example.id}: {text}")
    if report is not None:
        from show_attend_tell.evaluate.views.report import write_report

        write_report(Path(report), result, max_images=report_photos)
        note(f"The report is in {report}.")
    for warning in result.scores["warnings"]:
        note(warning)
    return result.scores
