"""A comparison as a page: the runs' captions and attention on the same images."""

from pathlib import Path
from typing import Any

import numpy as np

from show_attend_tell.evaluate.compare.cells import (
    COSTS,
    Comparison,
    legend,
    row_name,
    score_cell,
    signatures,
    text_cell,
)
from show_attend_tell.evaluate.result import Evaluation
from show_attend_tell.evaluate.views.curves import curves_of
from show_attend_tell.evaluate.views.gallery import gallery_of
from show_attend_tell.evaluate.views.page import render_page
from show_attend_tell.shared.files import write_bytes
from show_attend_tell.shared.settings import Settings


def write_comparison(
    path: Path,
    comparison: Comparison,
    names: list[str],
    shown: list[Evaluation | None],
    max_images: int,
) -> None:
    """`shown` has the first run of each row, or None for a file of predictions."""
    rows = comparison["rows"]
    results = [result for result in shown if result]
    run_names = [name for name, result in zip(names, shown, strict=True) if result]
    cider = np.array([result.statistics.cider for result in results])
    largest_first = (-np.ptp(cider, axis=0)).argsort(kind="stable").tolist()
    table = [
        {
            "name": row_name(row | {"name": name}),
            "settings": [(column, text_cell(row, column)) for column in _worth_saying(row)],
            "cells": [score_cell(comparison, row, metric) for metric in comparison["labels"]],
        }
        for name, row in zip(names, rows, strict=True)
    ]
    page = render_page(
        "comparison.html",
        gallery_of(results, run_names, largest_first[:max_images])
        | curves_of([result.runs[0] for result in results], run_names),
        title=" against ".join(names) if len(names) <= 3 else f"{len(names)} runs",
        split=comparison["split"],
        images=comparison["images"],
        metrics=comparison["labels"],
        signatures=signatures(comparison),
        table=table,
        legend=legend(comparison, list(rows[0]["settings"])),
        leaks={n: r["trained_on"] for n, r in zip(names, rows, strict=True) if r["trained_on"]},
        seeds=any(row["runs"][1:] for row in rows),
    )
    write_bytes(path, page)


def _worth_saying(row: dict[str, Any]) -> list[str]:
    """Of the settings that differ between the rows, those that are not the defaults."""
    usual = vars(Settings()) | {"finished": row["settings"].get("finished"), "restarted_at": 0}
    unusual = [name for name, value in row["settings"].items() if value != usual.get(name)]
    return ["seeds", *unusual, *(name for name in COSTS if name in row)]
