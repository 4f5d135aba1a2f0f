"""Writes a comparison as Markdown, LaTeX, CSV or JSON, with names and settings escaped."""

import csv
import io
import json
from typing import Any

from show_attend_tell.evaluate.compare.cells import (
    COSTS,
    Comparison,
    columns_of,
    every_column,
    heading,
    legend,
    row_name,
    score_cell,
    signatures,
    text_cell,
    with_leaks,
)
from show_attend_tell.evaluate.compare.rows import run_label
from show_attend_tell.evaluate.compare.significance import SUMMARY_KEYS
from show_attend_tell.evaluate.escaping import for_latex, for_markdown, for_spreadsheet


def format_comparison(comparison: Comparison, form: str) -> str:
    if form == "json":
        return json.dumps(comparison)
    columns = columns_of(comparison)
    if form == "csv" and comparison["columns"] is None:  # CSV has every column by default
        columns = every_column(comparison)
    write = {"markdown": _markdown, "csv": _csv, "latex": _latex}[form]
    return write(comparison, with_leaks(comparison, columns))


def _markdown(comparison: Comparison, columns: list[str]) -> str:
    def cell(row: dict[str, Any], column: str) -> str:
        if column not in row["scores"]:
            return for_markdown(text_cell(row, column))
        score = score_cell(comparison, row, column)
        return " ".join(filter(None, [score.mean, score.deviation, score.interval, score.p]))

    rows = [["run", *(for_markdown(heading(comparison, column)) for column in columns)]]
    for row in comparison["rows"]:
        rows.append([for_markdown(row_name(row)), *(cell(row, column) for column in columns)])
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    lines = ["| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows]
    signature_lines = [f"- {for_markdown(signature)}" for signature in signatures(comparison)]
    return "\n".join([*lines, "", for_markdown(legend(comparison, columns)), "", *signature_lines])


def _latex(comparison: Comparison, columns: list[str]) -> str:
    """Return a LaTeX booktabs table. Intervals and p values go under the scores to save width."""

    def stacked(row: dict[str, Any], column: str) -> tuple[str, str, str]:
        if column not in row["scores"]:
            return for_latex(text_cell(row, column)), "", ""
        cell = score_cell(comparison, row, column)
        mean = rf"\textbf{{{cell.mean}}}" if cell.best else cell.mean
        return mean + _small(cell.deviation), _small(cell.interval), _small(cell.p)

    headings = [heading(comparison, column).removesuffix(" (English)") for column in columns]
    lines = [r"\toprule", _latex_line(["Model", *map(for_latex, headings)]), r"\midrule"]
    rows = comparison["rows"]
    for row, name in zip(rows, _names_for_paper(rows), strict=True):
        if row is not rows[0]:
            lines.append(r"\addlinespace")
        cells = [(for_latex(name), "", ""), *(stacked(row, each) for each in columns)]
        lines += [_latex_line(list(parts)) for parts in zip(*cells, strict=True) if any(parts)]
    numbers = {*comparison["labels"], *COSTS}
    alignment = "l" + "".join("c" if column in numbers else "l" for column in columns)
    notes = [r"Needs \usepackage{booktabs}.", legend(comparison, columns), *signatures(comparison)]
    return "\n".join(
        [
            rf"\begin{{tabular}}{{@{{}}{alignment}@{{}}}}",
            *lines,
            r"\bottomrule",
            r"\end{tabular}",
            *("% " + " ".join(line.split()) for line in notes),
        ]
    )


def _names_for_paper(rows: list[dict[str, Any]]) -> list[str]:
    """Return the rows' names without parent folders, or in full if the short names clash."""
    whole = list(map(row_name, rows))
    short = [
        row_name(row) if row["label"] else row_name(row | {"name": run_label(row["name"])})
        for row in rows
    ]
    return short if len(set(short)) == len(short) else whole


def _latex_line(cells: list[str]) -> str:
    return " & ".join(cells) + r" \\"


def _small(text: str) -> str:
    return rf"{{\scriptsize {for_latex(text)}}}" if text else ""


def _csv(comparison: Comparison, columns: list[str]) -> str:
    def cells(row: dict[str, Any], column: str) -> dict[str, object]:
        if column in COSTS:
            return {column: _rounded(row[column])}
        if column not in row["scores"]:
            return {column: text_cell(row, column, rounded=False)}
        score = row["scores"][column]
        return {
            f"{column}_{key}".removesuffix("_mean"): _rounded(score[key]) for key in SUMMARY_KEYS
        }

    writer = csv.writer(out := io.StringIO(), lineterminator="\n")
    for row in comparison["rows"]:
        line: dict[str, object] = {"run": row_name(row)}
        for column in columns:
            line |= cells(row, column)
        line["signature"] = row["signature"]
        if row is comparison["rows"][0]:
            writer.writerow(map(for_spreadsheet, line))
        writer.writerow(for_spreadsheet(v) if isinstance(v, str) else v for v in line.values())
    return out.getvalue().removesuffix("\n")


def _rounded(number: float | None) -> float | None:
    return None if number is None else round(number, 4)
