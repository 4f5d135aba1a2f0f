"""Runs side by side: what differs, how they score, and whether the gaps are more than chance."""

from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

from show_attend_tell.evaluate.compare.cells import COSTS, Comparison
from show_attend_tell.evaluate.compare.costs import costs
from show_attend_tell.evaluate.compare.entries import Evaluator
from show_attend_tell.evaluate.compare.rows import Row, differences, find_rows, short_names
from show_attend_tell.evaluate.compare.same_images import same_images
from show_attend_tell.evaluate.compare.significance import RESAMPLES, samples_of, summary
from show_attend_tell.evaluate.members import Runs, folders_of
from show_attend_tell.evaluate.result import Evaluation
from show_attend_tell.evaluate.scores.metrics import Metrics, load_metrics
from show_attend_tell.evaluate.scores.scoring import FEW_IMAGES, METRICS
from show_attend_tell.evaluate.selection import check_split
from show_attend_tell.evaluate.views.limits import DEFAULT_REPORT_IMAGES, check_report
from show_attend_tell.shared.files import StrPath, optional_path
from show_attend_tell.shared.messages import SatError, note, progress, without_repeated_notes
from show_attend_tell.shared.options import from_keywords
from show_attend_tell.shared.settings import Decoding, Settings
from show_attend_tell.shared.store.run import Trusted


@without_repeated_notes()
def compare_runs(
    runs: Runs,
    *,
    split: str = "val",
    features: StrPath | None = None,
    limit: int = 0,
    metric: Metrics = (),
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
    """What `sat-compare --format json` prints. The arguments are its flags.

    A folder stands for all the runs in it, and a file of predictions is a row of its own.
    """
    check_split(split, limit)
    search, further = from_keywords(Decoding, decoding), load_metrics(metric, device)
    rows, skipped = find_rows(folders_of(runs))
    _label(rows, [label] if isinstance(label, str) else label)
    shown = _columns(columns, rows, [*METRICS, *(each.name for each in further)])
    _check_outputs(rows, curves, figure, report, report_photos)

    all_runs = [run for row in rows for run in row.runs]
    selected = same_images(all_runs, split, optional_path(features), limit)
    evaluator = Evaluator(*selected, search, further, decoder, device)
    evaluator.common.note_left_out()
    entries = evaluator.evaluate_rows(rows, with_maps=report is not None)
    left_out = evaluator.common.left_out_ids
    if len({each.statistics.protocol for seeds in entries for each in seeds}) > 1:
        raise SatError("The runs were tokenized differently. Run sat-evaluate on each, with Java.")

    first = entries[0][0].statistics
    if len(first) < FEW_IMAGES:
        note("Intervals and p-values from so few images cannot be trusted.")
    comparison: Comparison = {
        "split": split,
        "images": len(first),
        "left_out": len(left_out),
        "left_out_ids": left_out,
        "resamples": RESAMPLES,
        "labels": first.labels,
        "columns": shown,
        "skipped": skipped,
        "rows": _results(rows, entries, shown or []),
    }
    for row, own, result in zip(rows, entries, comparison["rows"], strict=True):
        result |= costs(shown or (), row.runs, own[0].texts, search.width, decoder)

    if curves or figure:
        from show_attend_tell.evaluate.compare import figures  # matplotlib is slow to import
    if curves:
        figures.write_curves(Path(curves), rows)
    if figure:
        figures.write_figure(Path(figure), rows, entries, evaluator)
    if report is not None:
        from show_attend_tell.evaluate.compare.report import write_comparison

        firsts = [each[0] if each[0].runs else None for each in entries]
        write_comparison(Path(report), comparison, short_names(rows), firsts, report_photos)
        note(f"The report is in {report}.")
    return comparison


def _label(rows: list[Row], labels: Sequence[str]) -> None:
    if labels and len(labels) != len(rows):
        raise SatError(
            f"Give one --label for each row, not {len(labels)} for {len(rows)}. The rows are, in "
            f"order: {'; '.join(row.name for row in rows)}."
        )
    for row, text in zip(rows, labels, strict=False):
        row.label = text


def _columns(
    wanted: str | Sequence[str] | None, rows: list[Row], scores: list[str]
) -> list[str] | None:
    """With `settings` replaced by those that differ. Any setting may be asked for by its name."""
    if wanted is None:
        return None
    described = [name for row in rows for name in row.described]
    settings = {*described, *(each.name for each in fields(Settings))} - {"seed"}
    columns: list[str] = []
    for written in wanted.split(",") if isinstance(wanted, str) else wanted:
        name = written.strip()
        name = name if name in scores else name.lower().replace("-", "_")
        if name not in (*scores, *COSTS, "seeds", "settings", *settings):
            raise SatError(
                f"There is no column {written!r}. Choose from {', '.join([*scores, *COSTS])}, "
                "seeds, settings (all that differ) or a setting's name. --metric adds scores."
            )
        columns += differences(rows)[0] if name == "settings" else [name]
    return list(dict.fromkeys(columns))


def _check_outputs(
    rows: list[Row],
    curves: StrPath | None,
    figure: StrPath | None,
    report: StrPath | None,
    report_photos: int,
) -> None:
    if report is not None:
        check_report(Path(report), report_photos)
    for path in filter(None, (curves, figure)):
        if Path(path).suffix.lower() not in (".pdf", ".svg", ".png"):
            raise SatError(f"A figure is a PDF, SVG or PNG file. Name it so, not {path}.")
    if curves and figure and Path(curves).resolve() == Path(figure).resolve():
        raise SatError("--curves and --figure are two pictures. Give each a name of its own.")
    if (curves or report) and not any(row.runs for row in rows):
        raise SatError("--curves and --report show runs, and only predictions were named.")


def _results(
    rows: list[Row], entries: list[list[Evaluation]], columns: list[str]
) -> list[dict[str, Any]]:
    with progress("Resampling", sum(map(len, entries)), "runs") as bar:
        samples = [samples_of([entry.statistics for entry in own], bar.update) for own in entries]
    results = []
    asked = [name for name in columns if name not in (*samples[0], *COSTS, "seeds")]
    for row, own, settings, ours in zip(
        rows, entries, differences(rows, asked), samples, strict=True
    ):
        baseline = {} if row is rows[0] else samples[0]
        # One seed that was trained on the scored images flatters the whole row.
        worst = max(own, key=lambda entry: entry.scores.get("trained_on") or 0)
        results.append(
            {
                "name": row.name,
                "label": row.label,
                "runs": row.paths,
                "seeds": [run.settings.seed for run in row.runs],
                "unfinished": row.unfinished,
                "settings": settings,
                "scores": {name: summary(name, ours[name], baseline.get(name)) for name in ours},
                "signature": worst.scores["signature"],
                "trained_on": worst.scores.get("trained_on"),
            }
        )
    return results
