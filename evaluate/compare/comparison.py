"""Runs side by side: what differs, how they score, and whether the gaps are more than chance."""

import json
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from show_attend_tell.evaluate.evaluation import evaluate
from show_attend_tell.evaluate.members import Runs, folders_of, open_members, weights_digest
from show_attend_tell.evaluate.saved import Evaluation, saved_evaluations
from show_attend_tell.evaluate.scores.bootstrap import RESAMPLES, as_row, paired_p, resampled
from show_attend_tell.evaluate.scores.scoring import FEW_IMAGES, METRICS
from show_attend_tell.shared.decoding_settings import Decoding
from show_attend_tell.shared.files import StrPath, optional_path
from show_attend_tell.shared.messages import SatError, note
from show_attend_tell.shared.options import from_keywords
from show_attend_tell.shared.run import DESCRIPTION, Run
from show_attend_tell.shared.trust import Trusted

Comparison = dict[str, Any]  # what --format json prints
Scored = list[tuple[Run, Evaluation]]


def compare_runs(
    runs: Runs,
    *,
    split: str = "val",
    features: StrPath | None = None,
    decoder: Trusted = None,
    device: str | None = None,
    **decoding: Any,
) -> Comparison:
    """What `sat-compare --format json` prints. A folder of runs stands for all of them.

    A run's kept evaluation is used if it has one that fits; else it is evaluated now. Given
    `features`, every run is evaluated on that cache.
    """
    found = [
        each
        for folder in folders_of(runs)
        for each in sorted(path.parent for path in folder.glob(f"*/{DESCRIPTION}")) or [folder]
    ]
    opened = [open_members([folder])[0] for folder in {f.resolve(): f for f in found}.values()]
    if not opened:
        raise SatError("Name at least one run to compare.")
    scored = _evaluations(opened, split, decoding, optional_path(features), decoder, device)
    _require_same_test(scored)

    # The same settings and seed twice are no replicates: something else changed, such as the code.
    groups: dict[tuple[str, int], Scored] = {}
    repeats: Counter[tuple[str, int]] = Counter()
    for run, evaluation in scored:
        kind = json.dumps(_described(run))
        repeats[kind, run.settings.seed] += 1
        groups.setdefault((kind, repeats[kind, run.settings.seed]), []).append((run, evaluation))
    described = [_described(group[0][0]) for group in groups.values()]
    differing = [
        name for name, first in described[0].items() if any(d[name] != first for d in described)
    ]
    rows = [
        {
            "runs": [run.folder.as_posix() for run, _ in group],
            "seeds": [run.settings.seed for run, _ in group],
            "settings": {name: description[name] for name in differing},
            "scores": scores,
            "signature": group[0][1].scores["signature"],
        }
        for group, description, scores in zip(
            groups.values(), described, _scores(list(groups.values())), strict=True
        )
    ]
    images = scored[0][1].scores["images"]
    if images < FEW_IMAGES:
        note("Intervals and p-values from so few images cannot be trusted.")
    return {"split": split, "images": images, "resamples": RESAMPLES, "rows": rows}


def _evaluations(
    runs: list[Run],
    split: str,
    given: dict[str, Any],
    features: Path | None,
    decoder: Trusted,
    device: str | None,
) -> Scored:
    """All under one decoding: the one asked for, else that of the newest kept search."""
    kept = []
    for run in runs:
        alone = [weights_digest(run)]
        kept.append(
            [each for each in saved_evaluations(run.folder, split) if each.weights == alone]
        )
    known = [evaluation.decoding for own in kept for evaluation in own]
    known = [decoding for decoding in known if not decoding.sample]
    common = [d for d in known if all(any(e.decoding == d for e in own) for own in kept)]
    decoding = from_keywords(Decoding, given) if given else [*common, *known, Decoding()][0]
    scored = []
    for run, own in zip(runs, kept, strict=True):
        evaluation = next((each for each in own if each.decoding == decoding), None)
        if evaluation is None or features is not None:
            note(f"Evaluating {run.folder} on the {split} split, {decoding.name}.")
            evaluation = evaluate([run], split, decoding, features, decoder, device).evaluation
        scored.append((run, evaluation))
    return scored


def _require_same_test(scored: Scored) -> None:
    (first, ours), *others = scored
    for run, theirs in others:
        if theirs.data != ours.data:
            raise SatError(
                f"{first.folder} and {run.folder} were scored on different images or references. "
                "Run sat-evaluate on both with caches of the same photos, captions and splits."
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
        "init_from": run.init_from,
        "encoder": f"{encoding.encoder}@{encoding.weights[:8]}",
        "resize": encoding.resize,
        "pixels": encoding.pixels,
        "grid": "x".join(map(str, encoding.shape[:2])),
        "training_data": run.training_data[:8],
        "restarted_at": run.schedule_start,
        "finished": run.is_finished(run.history()),
    }


def _scores(groups: Sequence[Scored]) -> list[dict[str, dict[str, float | None]]]:
    seeds = [[evaluation.statistics for _, evaluation in group] for group in groups]
    values = [np.array([as_row(each) for each in group]) for group in seeds]
    samples = [resampled(group) for group in seeds]
    absent = np.full(len(METRICS), np.nan)
    rows: list[dict[str, dict[str, float | None]]] = []
    for own, sample in zip(values, samples, strict=True):
        gap = own.mean(0) - values[0].mean(0)
        columns = {
            "mean": own.mean(0),
            "deviation": own.std(0, ddof=1) if len(own) > 1 else absent,
            "low": np.quantile(sample, 0.025, axis=0),
            "high": np.quantile(sample, 0.975, axis=0),
            "p": paired_p(gap, sample - samples[0]) if rows else absent,
        }
        rows.append(
            {
                metric: {k: None if np.isnan(v[i]) else float(v[i]) for k, v in columns.items()}
                for i, metric in enumerate(METRICS)
            }
        )
    return rows
