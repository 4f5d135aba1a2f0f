"""A comparison as text. Names and settings stay text in each format."""

import csv
import io
import json
from typing import Any

from show_attend_tell.evaluate.compare.cells import label_cells, legend, score_cell, signatures
from show_attend_tell.evaluate.escaping import for_latex, for_markdown, for_spreadsheet
from show_attend_tell.evaluate.scores.scoring import METRICS

_PARTS = ("mean", "deviation", "low", "high", "p")


def format_comparison(comparison: dict[str, Any], form: str) -> str:
    if form == "json":
        return json.dumps(comparison)
    return {"markdown": _markdown, "csv": _csv, "latex": _latex}[form](comparison)


def _markdown(comparison: dict[str, Any]) -> str:
    def score(row: dict[str, Any], metric: str) -> str:
        cell = score_cell(comparison["rows"], row, metric)
        return " ".join(filter(None, [cell.mean, cell.deviation, cell.interval, cell.p]))

    scores = [list(METRICS.values())]
    scores += [[score(row, metric) for metric in METRICS] for row in comparison["rows"]]
    pairs = zip(label_cells(comparison), scores, strict=True)
    rows = [[*map(for_markdown, own), *numbers] for own, numbers in pairs]
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    lines = ["| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows]
    return "\n".join(
        [
            *lines,
            "",
            legend(comparison),
            "",
            *(f"- {for_markdown(s)}" for s in signatures(comparison)),
        ]
    )


def _latex(comparison: dict[str, Any]) -> str:
    """A run takes up to three lines, so that the table fits across a page."""
    rows, (head, *labels) = comparison["rows"], label_cells(comparison)
    blank = [""] * len(head)
    names, _, remarks = zip(*(label.partition(" ") for label in METRICS.values()), strict=True)
    lines = [r"\toprule", _latex_line([*map(for_latex, head), *names])]
    lines += [_latex_line([*blank, *map(_small, remarks)]), r"\midrule"]
    for own, row in zip(labels, rows, strict=True):
        cells = [score_cell(rows, row, metric) for metric in METRICS]
        means = [
            (rf"\textbf{{{cell.mean}}}" if cell.best else cell.mean) + _small(cell.deviation)
            for cell in cells
        ]
        if row is not rows[0]:
            lines.append(r"\addlinespace")
        lines.append(_latex_line([*map(for_latex, own), *means]))
        for parts in [cell.interval for cell in cells], [cell.p for cell in cells]:
            if any(parts):
                lines.append(_latex_line([*blank, *map(_small, parts)]))
    columns = "@{}" + r"@{\enspace}".join("l" * len(head) + "c" * len(METRICS)) + "@{}"
    notes = [r"Needs \usepackage{booktabs}.", legend(comparison), *signatures(comparison)]
    return "\n".join(
        [
            rf"\begin{{tabular}}{{{columns}}}",
            *lines,
            r"\bottomrule",
            r"\end{tabular}",
            *("% " + " ".join(line.split()) for line in notes),
        ]
    )


def _latex_line(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"


def _small(text: str) -> str:
    return rf"{{\scriptsize {for_latex(text)}}}" if text else ""


def _csv(comparison: dict[str, Any]) -> str:
    head, *labels = label_cells(comparison)
    names = [
        metric if part == "mean" else f"{metric}_{part}" for metric in METRICS for part in _PARTS
    ]
    writer = csv.writer(out := io.StringIO(), lineterminator="\n")
    writer.writerow([*head, *names, "signature"])
    for own, row in zip(labels, comparison["rows"], strict=True):
        numbers = [row["scores"][metric][part] for metric in METRICS for part in _PARTS]
        rounded = [None if number is None else round(number, 4) for number in numbers]
        writer.writerow([*map(for_spreadsheet, own), *rounded, row["signature"]])
    return out.getvalue().removesuffix("\n")
