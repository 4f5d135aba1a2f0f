"""What a comparison's table says, whatever it is written in."""

from typing import Any, NamedTuple


class ScoreCell(NamedTuple):
    mean: str
    deviation: str = ""
    interval: str = ""
    p: str = ""
    best: bool = False


def score_cell(rows: list[dict[str, Any]], row: dict[str, Any], metric: str) -> ScoreCell:
    score = row["scores"][metric]
    if score["mean"] is None:
        return ScoreCell("-")
    # As printed, so that values which read alike are marked alike. A leak wins nothing.
    fair = [each["scores"][metric]["mean"] for each in rows if not each["trained_on"]]
    best = max((round(mean, 1) for mean in fair if mean is not None), default=None)
    return ScoreCell(
        mean=f"{score['mean']:.1f}",
        deviation="" if score["deviation"] is None else f"± {score['deviation']:.1f}",
        interval=f"({score['low']:.1f}, {score['high']:.1f})",
        p="" if score["p"] is None else f"p={score['p']:.3f}",
        best=len(rows) > 1 and not row["trained_on"] and round(score["mean"], 1) == best,
    )


def label_cells(comparison: dict[str, Any]) -> list[list[str]]:
    """The columns that tell the rows apart, under their heading."""
    rows = comparison["rows"]
    cells = [["run", "seeds", *rows[0]["settings"]]] + [
        [
            row["runs"][0] + (f" and {len(row['runs']) - 1} more" if row["runs"][1:] else ""),
            " ".join(map(str, row["seeds"])),
            *map(_setting, row["settings"].values()),
        ]
        for row in rows
    ]
    if any(row["trained_on"] for row in rows):
        counts = ["?" if row["trained_on"] is None else str(row["trained_on"]) for row in rows]
        for own, cell in zip(cells, ["trained_on", *counts], strict=True):
            own.append(cell)
    return cells


def legend(comparison: dict[str, Any]) -> str:
    text = (
        f"Mean ± deviation over seeds (95% interval from {comparison['resamples']:,} resamples of "
        f"the {comparison['images']:,} {comparison['split']} images); p is the paired bootstrap "
        "test against the first row."
    )
    if any(row["trained_on"] for row in comparison["rows"]):
        text += " trained_on counts the scored photos that a run was trained on: they flatter it."
    return text


def signatures(comparison: dict[str, Any]) -> list[str]:
    return list(dict.fromkeys(row["signature"] for row in comparison["rows"]))


def _setting(value: object) -> str:
    if isinstance(value, dict):
        return " ".join(f"{key}={each}" for key, each in value.items())
    return "" if value is None else str(value)
