"""Runs' histories as the data that `web/curves.js` draws."""

import math
from typing import Any

from show_attend_tell.shared.store.run import Metrics, Run

_TITLES = {
    "loss": "Training loss",
    "val_loss": "Validation loss",
    "val_bleu4": "Validation BLEU-4",
    "val_cider": "Validation CIDEr",
}


def curves_of(runs: list[Run], names: list[str]) -> dict[str, Any]:
    """A chart for each measure that some run recorded."""
    histories = [run.history() for run in runs]
    charts = []
    for key, title in _TITLES.items():
        lines = [_line(name, history, key) for name, history in zip(names, histories, strict=True)]
        if any(line["points"] for line in lines):
            charts.append({"title": title, "lines": lines})
    return {"charts": charts}


def _line(name: str, history: list[Metrics], key: str) -> dict[str, Any]:
    points = [(record["epoch"], record.get(key)) for record in history]
    return {
        "name": name,
        "best": max((record["epoch"] for record in history if record["best"]), default=None),
        "points": [(x, round(y, 4)) for x, y in points if y is not None and math.isfinite(y)],
    }
