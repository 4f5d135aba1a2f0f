"""A comparison as text. Names and settings stay text in each format."""

import csv
import io
import json
import re
from typing import Any

from show_attend_tell.evaluate.scores.scoring import METRICS

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "±": r"$\pm$"}
_LATEX |= {mark: "\\" + mark for mark in "&%$#_{}"} | {"[": "{[}", "]": "{]}", "*": "{*}"}
_PARTS = ("mean", "deviation", "low", "high", "p")


def format_comparison(comparison: dict[str, Any], form: str) -> str:
    if form == "json":
        return json.dumps(comparison)
    return {"markdown": _markdown, "csv": _csv, "latex": _latex}[form](comparison)


def _markdown(comparison: dict[str, Any]) -> str:
    def text(cell: str) -> str:
        return re.sub(r"[\\`*\[\]<>|&~$]|(?<!\w)_|_(?!\w)", r"\\\g<0>", " ".join(cell.split()))

    labels, scores = _labels(comparison), _score_cells(comparison)
    rows = [[*map(text, own), *numbers] for own, numbers in zip(labels, scores, strict=True)]
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    lines = ["| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows]
    return "\n".join(
        [*lines, "", _legend(comparison), "", *(f"- {text(s)}" for s in _signatures(comparison))]
    )


def _latex(comparison: dict[str, Any]) -> str:
    def text(cell: str) -> str:
        return "".join(_LATEX.get(character, character) for character in " ".join(cell.split()))

    labels, scores = _labels(comparison), _score_cells(comparison)
    head, *body = (
        " & ".join(map(text, own + numbers)) + r" \\"
        for own, numbers in zip(labels, scores, strict=True)
    )
    begin = r"\begin{tabular}{" + "l" * len(labels[0]) + "r" * len(METRICS) + "}"
    notes = [
        "% " + " ".join(line.split()) for line in (_legend(comparison), *_signatures(comparison))
    ]
    return "\n".join(
        [begin, r"\hline", head, r"\hline", *body, r"\hline", r"\end{tabular}", *notes]
    )


def _csv(comparison: dict[str, Any]) -> str:
    def text(cell: str) -> str:
        # A spreadsheet would run a cell that starts like a formula.
        return "'" + cell if cell.lstrip().startswith(("=", "+", "-", "@")) else cell

    head, *labels = _labels(comparison)
    names = [
        metric if part == "mean" else f"{metric}_{part}" for metric in METRICS for part in _PARTS
    ]
    writer = csv.writer(out := io.StringIO(), lineterminator="\n")
    writer.writerow([*head, *names, "signature"])
    for own, row in zip(labels, comparison["rows"], strict=True):
        numbers = [row["scores"][metric][part] for metric in METRICS for part in _PARTS]
        rounded = [None if number is None else round(number, 4) for number in numbers]
        writer.writerow([*map(text, own), *rounded, row["signature"]])
    return out.getvalue().removesuffix("\n")


def _labels(comparison: dict[str, Any]) -> list[list[str]]:
    """The columns that tell the rows apart, under their heading."""
    rows = comparison["rows"]
    return [["run", "seeds", *rows[0]["settings"]]] + [
        [
            row["runs"][0] + (f" and {len(row['runs']) - 1} more" if row["runs"][1:] else ""),
            " ".join(map(str, row["seeds"])),
            *("" if value is None else str(value) for value in row["settings"].values()),
        ]
        for row in rows
    ]


def _score_cells(comparison: dict[str, Any]) -> list[list[str]]:
    def cell(score: dict[str, Any]) -> str:
        if score["mean"] is None:
            return "-"
        deviation = "" if score["deviation"] is None else f" ± {score['deviation']:.1f}"
        p = "" if score["p"] is None else f" p={score['p']:.3f}"
        return f"{score['mean']:.1f}{deviation} ({score['low']:.1f}, {score['high']:.1f}){p}"

    rows = ([cell(row["scores"][metric]) for metric in METRICS] for row in comparison["rows"])
    return [list(METRICS.values()), *rows]


def _legend(comparison: dict[str, Any]) -> str:
    return (
        f"Mean ± deviation over seeds (95% interval from {comparison['resamples']:,} resamples of "
        f"the {comparison['images']:,} {comparison['split']} images); p is the paired bootstrap "
        "test against the first row."
    )


def _signatures(comparison: dict[str, Any]) -> list[str]:
    return list(dict.fromkeys(row["signature"] for row in comparison["rows"]))
