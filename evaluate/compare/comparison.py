"""`compare_runs`, the function behind `sat-compare`."""

from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from show_attend_tell.data.predictions import read_predictions
from show_attend_tell.evaluate.compare.cells import COSTS, Comparison
from show_attend_tell.evaluate.compare.rows import Row, differences, find_rows, short_names
from show_attend_tell.evaluate.compare.same_images import same_images
from show_attend_tell.evaluate.compare.significance import RESAMPLES, samples_of, summary
from show_attend_tell.evaluate.members import Runs, folders_of
from show_attend_tell.evaluate.result import Evaluation
from show_attend_tell.evaluate.scores.metrics import Metrics, load_metrics
from show_attend_tell.evaluate.scores.scoring import FEW_IMAGES, METRICS, Scorer
from show_attend_tell.evaluate.selection import Selection, check_split, score_as_for
from show_attend_tell.evaluate.signature import merged_signature
from show_attend_tell.evaluate.views.limits import DEFAULT_REPORT_IMAGES, check_report
from show_attend_tell.shared.files import StrPath
from show_attend_tell.shared.messages import SatError, note, progress, without_repeated_notes
from show_attend_tell.shared.options import from_keywords
from show_attend_tell.shared.settings import Decoding, Settings
from show_attend_tell.shared.store.cache import Cache
from show_attend_tell.shared.store.run import Run, Trusted
from show_attend_tell.shared.text.words import choose_tokenizer


@without_repeated_notes()
def compare_runs(
    runs: Runs = (),
    *,
    split: str = "val",
    features: StrPath | None = None,
    limit: int = 0,
    baselines: bool = False,
    metric: Metrics = (),
    score_as: str | None = None,
    meteor: bool = True,
    prediction_column: str | None = None,
    label: str | Sequence[str] = (),
    columns: str | Sequence[str] | None = None,
    curves: StrPath | None = None,
    figure: StrPath | None = None,
    report: StrPath | None = None,
    report_photos: int = DEFAULT_REPORT_IMAGES,
    decoder: Trusted = None,
    device: str | None = None,
    **decoding: Any,
) -> Comparison:
    """Compare runs, and return what `sat-compare --format json` prints.

    The arguments are the flags of `sat-compare`. A folder stands for all the runs in it, and a file
    of predictions becomes a row.
    """
    check_split(split, limit)
    _check_outputs(curves, figure, report, report_photos)
    search, metrics = from_keywords(Decoding, decoding), load_metrics(metric, device)
    cache = None if features is None else Cache(Path(features))
    rows, skipped = find_rows(folders_of(runs))
    if baselines:
        rows += [Row([], baseline="constant"), Row([], baseline="nearest")]
    if not rows:
        raise SatError("There is nothing to compare. Name at least one run, or add --baselines.")
    all_runs = [run for row in rows for run in row.runs]
    if (curves or report) and not all_runs:
        raise SatError("--curves and --report need at least one run. Name one, or drop that flag.")
    _set_labels(rows, [label] if isinstance(label, str) else label)
    shown = _resolve_columns(columns, rows, [*METRICS, *(each.name for each in metrics)])
    score_as = score_as or score_as_for(all_runs)

    common, selections = same_images(all_runs, split, cache, limit)
    common.note_left_out()
    _read_prediction_files(rows, common, prediction_column)
    # Prefer a cache of SigLIP features, which saves the SigLIP metric from encoding the images.
    siglip = (each for each in selections.values() if each.cache.encoding.encoder == "siglip")
    images, unit = next(siglip, common).images, _common_unit(all_runs, common)
    scorer = Scorer(common.references, unit, images, metrics, score_as=score_as, meteor=meteor)

    # These modules import torch, which is slow, so import them after the arguments are checked.
    from show_attend_tell.evaluate.compare.costs import costs
    from show_attend_tell.evaluate.compare.evaluator import Evaluator

    evaluator = Evaluator(common, selections, scorer, search, decoder, device)
    results = [evaluator.evaluate_row(row, with_maps=report is not None) for row in rows]
    comparison: Comparison = {
        "split": split,
        "images": len(common.rows),
        "left_out": len(common.left_out),
        "left_out_ids": common.left_out_ids,
        "resamples": RESAMPLES,
        "labels": results[0][0].statistics.labels,
        "columns": shown,
        "skipped": skipped,
        "rows": _summarize(rows, results, shown or []),
    }
    for row, seeds, summarized in zip(rows, results, comparison["rows"], strict=True):
        summarized |= costs(shown or (), row.runs, seeds[0], search.width, decoder)

    if curves or figure:
        from show_attend_tell.evaluate.compare import figures  # matplotlib is slow to import
    if curves:
        figures.write_curves(Path(curves), rows)
    if figure:
        figures.write_figure(Path(figure), rows, results, evaluator)
    if report is not None:
        from show_attend_tell.evaluate.compare.report import write_comparison

        firsts = [each[0] for each in results]
        write_comparison(Path(report), comparison, short_names(rows), firsts, report_photos)
        note(f"The report is in {report}.")
    return comparison


def _check_outputs(
    curves: StrPath | None, figure: StrPath | None, report: StrPath | None, report_photos: int
) -> None:
    if report is not None:
        check_report(Path(report), report_photos)
    for path in filter(None, (curves, figure)):
        if Path(path).suffix.lower() not in (".pdf", ".svg", ".png"):
            raise SatError(f"Cannot draw a figure into {path}. Name a PDF, SVG or PNG file.")
    if curves and figure and Path(curves).resolve() == Path(figure).resolve():
        raise SatError("--curves and --figure name the same file. Give each a different name.")


def _set_labels(rows: list[Row], labels: Sequence[str]) -> None:
    """Give each table row its `--label`.

    The baseline rows come last, and their labels are optional.
    """
    if labels and len(labels) not in (len(rows), sum(not row.baseline for row in rows)):
        raise SatError(
            f"Give one --label for each row of the table, not {len(labels)} for {len(rows)}. "
            f"The rows are, in order: {'; '.join(row.name for row in rows)}."
        )
    for row, text in zip(rows, labels, strict=False):
        row.label = text


def _resolve_columns(
    wanted: str | Sequence[str] | None, rows: list[Row], scores: list[str]
) -> list[str] | None:
    """Check the names in `--columns`, and replace "settings" with the settings that differ."""
    if wanted is None:
        return None
    recorded = [name for row in rows for name in row.settings]
    settings = {*recorded, *(each.name for each in fields(Settings))} - {"seed"}
    columns: list[str] = []
    for typed in wanted.split(",") if isinstance(wanted, str) else wanted:
        name = typed.strip()
        name = name if name in scores else name.lower().replace("-", "_")
        if name not in (*scores, *COSTS, "seeds", "settings", *settings):
            raise SatError(
                f"There is no column {typed!r}. Choose from {', '.join([*scores, *COSTS])}, "
                "seeds, settings (all that differ) or a setting's name. --metric adds scores."
            )
        columns += differences(rows)[0] if name == "settings" else [name]
    return list(dict.fromkeys(columns))


def _read_prediction_files(rows: list[Row], selection: Selection, column: str | None) -> None:
    cache, ids = selection.cache, [example.id for example in selection.examples]
    for row in rows:
        if not (row.runs or row.baseline):
            predicted = read_predictions(
                Path(row.paths[0]),
                cache.examples,
                cache.path,
                required=ids,
                prediction_column=column,
            )
            row.predictions = [predicted[each] for each in ids]


def _common_unit(runs: Sequence[Run], selection: Selection) -> str:
    """Return the token unit for scoring, "words" or "chars". Raise an error if the runs differ."""
    if not runs:
        return choose_tokenizer(text for texts in selection.references for text in texts)
    unit = runs[0].settings.tokenizer
    for run in runs:
        if run.settings.tokenizer != unit:
            raise SatError(
                f"These runs use different tokenizers: {runs[0].name} is scored by {unit} and "
                f"{run.name} by {run.settings.tokenizer}. "
                "To score both in the same way, run sat-evaluate on one, and give sat-compare the "
                "captions.json that it saves in place of that run."
            )
    return unit


def _summarize(
    rows: list[Row], results: list[list[Evaluation]], columns: list[str]
) -> list[dict[str, Any]]:
    """Return a summary of each table row: its settings, scores, intervals and p values."""
    if len({each.statistics.protocol for seeds in results for each in seeds}) > 1:
        raise SatError(
            "Java failed partway, so the rows were not all tokenized in the same way. Run the "
            "command again."
        )
    if len(results[0][0].texts) < FEW_IMAGES:
        note("Intervals and p values from so few images are unreliable.")
    with progress("Resampling", sum(map(len, results)), "runs") as bar:
        samples = [samples_of([each.statistics for each in seeds], bar.update) for seeds in results]
    setting_columns = [name for name in columns if name not in (*samples[0], *COSTS, "seeds")]
    summaries = []
    for row, seeds, settings, sample in zip(
        rows, results, differences(rows, setting_columns), samples, strict=True
    ):
        first = {} if row is rows[0] else samples[0]
        # Report the highest count of scored training images among the row's runs, because even one
        # such run inflates the row's mean score.
        leaked = max((each.scores.get("trained_on") for each in seeds), key=lambda n: n or 0)
        summaries.append(
            {
                "name": row.name,
                "label": row.label,
                "runs": row.paths,
                "baseline": row.baseline,
                "seeds": [run.settings.seed for run in row.runs],
                "unfinished": row.unfinished,
                "settings": settings,
                "scores": {name: summary(name, sample[name], first.get(name)) for name in sample},
                "signature": merged_signature([each.scores["signature"] for each in seeds]),
                "trained_on": leaked,
            }
        )
    return summaries
