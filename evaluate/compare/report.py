"""The report of a comparison: the rows' scores, and their captions of the same images."""

from pathlib import Path
from typing import Any

import numpy as np

from show_attend_tell.evaluate.compare.cells import (
    COSTS,
    Comparison,
    legend,
    row_name,
    score_cell,
    setting_label,
    text_cell,
)
from show_attend_tell.evaluate.result import Evaluation
from show_attend_tell.evaluate.scores.scoring import FEW_IMAGES
from show_attend_tell.evaluate.views.curves import curves_data
from show_attend_tell.evaluate.views.gallery import gallery_data
from show_attend_tell.evaluate.views.report import write_report_page
from show_attend_tell.shared.settings import Settings

_SIGNIFICANCE = 0.05
# These settings' values are hashes, so the report shows "training set 1", "training set 2" and so
# on instead.
_NUMBERED = {"training_data": "training set", "decoder_code": "decoder code version"}

Row = dict[str, Any]


def write_comparison(
    path: Path, comparison: Comparison, names: list[str], results: list[Evaluation], max_images: int
) -> None:
    """Write a comparison as an HTML report.

    `results` has one evaluation for each table row. For a row of several seeds, it is the
    evaluation of the first seed.
    """
    rows = [row | {"name": name} for row, name in zip(comparison["rows"], names, strict=True)]
    cider = np.array([result.statistics.cider for result in results])
    most_different = (-np.ptp(cider, axis=0)).argsort(kind="stable")[:max_images].tolist()
    runs = {name: each.runs[0] for name, each in zip(names, results, strict=True) if each.runs}
    table = [
        {
            "name": row_name(row),
            "details": _details(row, rows),
            "cells": [score_cell(comparison, original, metric) for metric in comparison["labels"]],
            "warnings": result.scores.get("warnings", []) if result.runs else [],
        }
        for row, original, result in zip(rows, comparison["rows"], results, strict=True)
    ]
    write_report_page(
        path,
        "comparison.html",
        gallery_data(results, names, most_different) | curves_data([*runs.values()], [*runs]),
        {row["name"]: row["signature"] for row in rows},
        title=" against ".join(names) if len(names) <= 3 else f"A comparison of {len(names)} rows",
        split=comparison["split"],
        images=comparison["images"],
        metrics=comparison["labels"],
        table=table,
        verdicts=[_verdict(row, rows[0], comparison["images"]) for row in rows[1:]],
        legend=legend(comparison, list(rows[0]["settings"])),
        leaks={row["name"]: row["trained_on"] for row in rows if row["trained_on"]},
        several_seeds=any(row["seeds"][1:] for row in rows),
    )


def _details(row: Row, rows: list[Row]) -> list[str]:
    """Return phrases that describe a table row: its seeds, non-default settings and costs."""
    if not (seeds := row["seeds"]):
        return []
    details = [f"{len(seeds)} seeds" if seeds[1:] else f"seed {seeds[0]}"]
    defaults = vars(Settings()) | {"finished": row["settings"].get("finished"), "restarted_at": 0}
    for name, value in row["settings"].items():
        if value is None or value == defaults.get(name):
            continue
        if name in _NUMBERED:
            values = list(dict.fromkeys(filter(None, (each["settings"][name] for each in rows))))
            details.append(f"{_NUMBERED[name]} {values.index(value) + 1}")
        else:
            details.append(f"{setting_label(name).lower()} {text_cell(row, name)}")
    return details + [
        f"{setting_label(name)} {text_cell(row, name)}" for name in COSTS if name in row
    ]


def _verdict(row: Row, first: Row, images: int) -> str:
    """Return a sentence on whether a row's CIDEr differs significantly from the first row's."""
    score = row["scores"]["cider"]
    if score["mean"] is None:
        return f"“{row['name']}” has no CIDEr, which needs images with different references."
    gap = score["mean"] - first["scores"]["cider"]["mean"]
    name, first_name = f"“{row['name']}”", f"“{first['name']}”"
    if round(gap, 1) == 0:
        return f"{name} has the same CIDEr as {first_name}."
    claim = f"{name} scores {abs(gap):.1f} CIDEr {'above' if gap > 0 else 'below'} {first_name}"
    if images < FEW_IMAGES:
        return f"{claim}, but {images} images are too few to tell whether that is chance."
    if (score["p_photos"] if score["p"] is None else score["p"]) >= _SIGNIFICANCE:
        return f"{claim}, which could be chance."
    if score["p"] is not None:
        return f"{claim}, which is unlikely to be chance, counting both the images and the seeds."
    if not (row["seeds"] and first["seeds"]):
        return f"{claim}, which the choice of images is unlikely to explain."
    return (
        f"{claim}. The choice of images is unlikely to explain that, but the random seed could: "
        "train each with --seeds 3 to find out."
    )
