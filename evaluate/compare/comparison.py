"""Runs side by side: what differs, how they score, and whether the gaps are more than chance."""

import hashlib
import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from show_attend_tell.evaluate.evaluation import evaluate
from show_attend_tell.evaluate.members import Runs, folders_of, open_members
from show_attend_tell.evaluate.saved import (
    Evaluated,
    Evaluation,
    of_own_data,
    of_own_weights,
    usual_decoding,
)
from show_attend_tell.evaluate.scores.bootstrap import (
    RESAMPLES,
    as_row,
    gap_between,
    paired_p,
    resampled,
)
from show_attend_tell.evaluate.scores.scoring import FEW_IMAGES, METRICS
from show_attend_tell.evaluate.views.limits import MOST_PHOTOS, check_report
from show_attend_tell.shared.files import StrPath, optional_path
from show_attend_tell.shared.messages import SatError, note, without_repeated_notes
from show_attend_tell.shared.options import from_keywords
from show_attend_tell.shared.settings import Decoding
from show_attend_tell.shared.store.run import DESCRIPTION, Run, Trusted, earlier_stages

Comparison = dict[str, Any]  # what --format json prints
Scored = list[tuple[Run, Evaluation]]


def compare_runs(
    runs: Runs,
    *,
    split: str = "val",
    features: StrPath | None = None,
    report: StrPath | None = None,
    report_photos: int = MOST_PHOTOS,
    decoder: Trusted = None,
    device: str | None = None,
    **decoding: Any,
) -> Comparison:
    """What `sat-compare --format json` prints. A folder of runs stands for all of them.

    A run's kept evaluation is used if it has one that fits; else it is evaluated now. Given
    `features`, every run is evaluated on that cache. `report` names a page of their captions.
    """
    if report is not None:
        check_report(Path(report), report_photos)
    found = [each for folder in folders_of(runs) for each in _runs_in(folder) or [folder]]
    opened = [open_members([folder])[0] for folder in {f.resolve(): f for f in found}.values()]
    if not opened:
        raise SatError("Name at least one run to compare.")
    groups = _by_settings(opened)
    kept = {run.folder: of_own_weights(run, split) for run in opened}
    search = from_keywords(Decoding, decoding) if decoding else usual_decoding([*kept.values()])
    shown: list[Evaluated] = []

    def evaluation_of(run: Run, show: bool) -> Evaluation:
        # No attention is kept, so the runs that a report shows are decoded again.
        alike = [each for each in kept[run.folder] if each.decoding == search]
        if features is None and not show and (old := of_own_data(run, split, alike)):
            return old
        note(f"Evaluating {run.folder} on the {split} split, {search.name}.")
        result = evaluate([run], split, search, optional_path(features), decoder, device)
        if show:
            shown.append(result)
        return result.evaluation

    with without_repeated_notes():
        scored = [
            [(run, evaluation_of(run, report is not None and run is group[0])) for run in group]
            for group in groups
        ]
    _require_same_test([pair for group in scored for pair in group])
    images = scored[0][0][1].scores["images"]
    if images < FEW_IMAGES:
        note("Intervals and p-values from so few images cannot be trusted.")
    comparison = {"split": split, "images": images, "resamples": RESAMPLES, "rows": _rows(scored)}
    if report is not None:
        from show_attend_tell.evaluate.compare.report import write_comparison

        write_comparison(Path(report), comparison, shown, report_photos)
        note(f"The report is in {report}.")
    return comparison


def _runs_in(folder: Path) -> list[Path]:
    """The folder, if it is a run, and the runs in it, but for its own earlier stages."""
    inner = sorted(
        {path.parent for path in folder.glob(f"*/{DESCRIPTION}")} - {*earlier_stages(folder)}
    )
    own = [folder] if (folder / DESCRIPTION).is_file() else []
    return own + [run for each in inner for run in _runs_in(each)]


def _by_settings(runs: list[Run]) -> list[list[Run]]:
    # The same settings and seed twice are no replicates: something else changed, such as the code.
    groups: dict[tuple[str, int], list[Run]] = {}
    repeats: Counter[tuple[str, int]] = Counter()
    for run in runs:
        kind = json.dumps(_described(run), sort_keys=True)
        repeats[kind, run.settings.seed] += 1
        groups.setdefault((kind, repeats[kind, run.settings.seed]), []).append(run)
    return list(groups.values())


def _rows(groups: list[Scored]) -> list[dict[str, Any]]:
    described = [_described(group[0][0]) for group in groups]
    differing = [
        name for name, first in described[0].items() if any(d[name] != first for d in described)
    ]
    rows = []
    for group, description, scores in zip(groups, described, _scores(groups), strict=True):
        # One seed that was trained on the scored photos flatters the whole row.
        signed = max((each.scores for _, each in group), key=lambda s: s.get("trained_on") or 0)
        rows.append(
            {
                "runs": [run.folder.as_posix() for run, _ in group],
                "seeds": [run.settings.seed for run, _ in group],
                "settings": {name: description[name] for name in differing},
                "scores": scores,
                "signature": signed["signature"],
                "trained_on": signed.get("trained_on"),
            }
        )
    return rows


def _require_same_test(scored: Scored) -> None:
    (first, ours), *others = scored
    for run, theirs in others:
        if theirs.data != ours.data:
            raise SatError(
                f"{first.folder} and {run.folder} were scored on different images or references. "
                "Name one cache for both with --features, or give them caches of the same photos, "
                "captions and splits."
            )
        if (a := ours.statistics.tokenizer) != (b := theirs.statistics.tokenizer):
            raise SatError(
                f"{first.folder} was scored with the {a} tokeniser and {run.folder} with {b}. "
                "Run sat-evaluate on both on one machine, and compare words with words."
            )


def _described(run: Run) -> dict[str, Any]:
    """All that sets a run apart from another but its seed."""
    encoding = run.encoding
    settings = {name: value for name, value in asdict(run.settings).items() if name != "seed"}
    return settings | {
        "init_from": _origin(run),
        "encoder": f"{encoding.encoder}@{encoding.weights[:8]}",
        "resize": encoding.resize,
        "pixels": encoding.pixels,
        "grid": "x".join(map(str, encoding.shape[:2])),
        "training_data": "+".join(each[:8] for each in run.all_training_data),
        "decoder_code": run.decoder_code and run.decoder_code[:8],
        "restarted_at": run.schedule_start,
        "finished": run.is_finished(run.history()),
    }


def _origin(run: Run) -> str | None:
    """What it started from. Earlier stages count by how they were set, not by their folders."""
    stages = [_described(Run.open(folder)) for folder in earlier_stages(run.folder)]
    if not stages:
        return run.init_from
    for later in stages[1:]:
        del later["init_from"]
    digest = hashlib.sha256(json.dumps(stages, sort_keys=True).encode()).hexdigest()
    return f"stage-{len(stages)}@{digest[:8]}"


def _scores(groups: Sequence[Scored]) -> list[dict[str, dict[str, float | None]]]:
    seeds = [[evaluation.statistics for _, evaluation in group] for group in groups]
    values = [np.array([as_row(each) for each in group]) for group in seeds]
    samples = [resampled(group) for group in seeds]
    absent = np.full(len(METRICS), np.nan)
    rows: list[dict[str, dict[str, float | None]]] = []
    for own, sample in zip(values, samples, strict=True):
        columns = {
            "mean": own.mean(0),
            "deviation": own.std(0, ddof=1) if len(own) > 1 else absent,
            "low": np.quantile(sample, 0.025, axis=0),
            "high": np.quantile(sample, 0.975, axis=0),
            "p": paired_p(gap_between(own.mean(0), values[0].mean(0)), sample - samples[0])
            if rows
            else absent,
        }
        rows.append(
            {
                metric: {k: None if np.isnan(v[i]) else float(v[i]) for k, v in columns.items()}
                for i, metric in enumerate(METRICS)
            }
        )
    return rows
