"""Runs' histories as the data that `web/curves.js` draws."""

import math
from typing import Any

from show_attend_tell.shared.store.run import Metrics, Run

_TITLES = {
    "loss": "Training loss",
    "reward": "Training reward",
    "val_loss": "Validation loss",
    "val_bleu4": "Validation BLEU-4",
    "val_cider": "Validation CIDEr",
}


def curves_of(runs: list[Run], names: list[str]) -> dict[str, Any]:
    """A chart for each measure that some run recorded."""
    histories = [run.history() for run in runs]
    notes = [
        {"name": name, "text": _how_validated(run)} for name, run in zip(names, runs, strict=True)
    ]
    charts = []
    for key, title in _TITLES.items():
        lines = [_line(name, history, key) for name, history in zip(names, histories, strict=True)]
        if any(line["points"] for line in lines):
            charts.append({"title": title, "lines": lines})
    return {"charts": charts, "validation": notes}


def _how_validated(run: Run) -> str:
    settings = run.settings
    score = _TITLES[f"val_{settings.selected_by}"].removeprefix("Validation ")
    text = f"The epoch kept has the best validation {score}."
    if settings.val_limit:
        text += f" Validation used at most {settings.val_limit:,} images (--val-limit)."
    return text


def _line(name: str, history: list[Metrics], key: str) -> dict[str, Any]:
    points = [(record["epoch"], record.get(key)) for record in history]
    return {
        "name": name,
        "best": max((record["epoch"] for record in history if record["best"]), default=None),
        "points": [(x, round(y, 4)) for x, y in points if y is not None and math.isfinite(y)],
    }
