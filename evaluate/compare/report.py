"""A comparison as a page: the runs' captions and attention on the same photos."""

from pathlib import Path
from typing import Any

import numpy as np

from show_attend_tell.evaluate.compare.cells import label_cells, legend, score_cell, signatures
from show_attend_tell.evaluate.saved import Evaluated
from show_attend_tell.evaluate.scores.scoring import METRICS
from show_attend_tell.evaluate.views.curves import curves_of
from show_attend_tell.evaluate.views.gallery import gallery_of
from show_attend_tell.evaluate.views.page import write_page


def write_comparison(
    path: Path, comparison: dict[str, Any], results: list[Evaluated], most_photos: int
) -> None:
    """`results` hold one run for each row of the comparison."""
    cider = np.array([result.evaluation.statistics.cider for result in results])
    largest_first = (-np.ptp(cider, axis=0)).argsort(kind="stable").tolist()
    runs = [result.runs[0] for result in results]
    names = [run.folder.resolve().name for run in runs]
    if len(set(names)) < len(names):
        names = [run.folder.as_posix() for run in runs]
    rows, (head, *labels) = comparison["rows"], label_cells(comparison)
    table = [
        {
            "name": name + (f" and {len(row['runs']) - 1} more" if row["runs"][1:] else ""),
            "settings": list(zip(head[1:], own[1:], strict=True)),
            "cells": [score_cell(rows, row, metric) for metric in METRICS],
        }
        for name, own, row in zip(names, labels, rows, strict=True)
    ]
    write_page(
        path,
        "comparison.html",
        gallery_of(results, names, largest_first[:most_photos]) | curves_of(runs, names),
        title=" against ".join(names) if len(names) <= 3 else f"{len(names)} runs",
        split=comparison["split"],
        images=comparison["images"],
        signatures=signatures(comparison),
        table=table,
        legend=legend(comparison),
        leaks={n: r["trained_on"] for n, r in zip(names, rows, strict=True) if r["trained_on"]},
        seeds=any(row["runs"][1:] for row in rows),
    )
