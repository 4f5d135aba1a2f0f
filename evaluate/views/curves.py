"""The training histories of runs, as the data that `web/curves.js` draws."""

import math
from typing import Any

from show_attend_tell.shared.store.run import Metrics, Run

# The title of each chart, and what its vertical axis shows.
_CHARTS = {
    "loss": ("Training loss", "What training minimises. Lower is better."),
    "reward": ("Training reward", "CIDEr ÷ 100 of the sampled captions. Higher is better."),
    "val_loss": ("Validation loss", "Cross-entropy per word of the references. Lower is better."),
    "val_bleu4": ("Validation BLEU-4", "Higher is better."),
    "val_cider": ("Validation CIDEr", "Higher is better."),
    "val_exact": ("Validation exact match", "Percent of captions that equal a reference."),
    "val_edit": ("Validation edit similarity", "From 0 to 100. Higher is better."),
}


def curves_data(runs: list[Run], names: list[str]) -> dict[str, Any]:
    """Return the report's learning curves, and a note on how each run was validated."""
    histories = [_history(run) for run in runs]
    charts = []
    for key, (title, explanation) in _CHARTS.items():
        lines = [_line(name, history, key) for name, history in zip(names, histories, strict=True)]
        if key.startswith("val_") and any(len(run.caches) > 1 for run in runs):
            explanation = f"The mean over the run's data sets. {explanation}"
        if any(line["points"] for line in lines):
            charts.append({"title": title, "explanation": explanation, "lines": lines})
    notes = [{"name": name, "text": _notes(run)} for name, run in zip(names, runs, strict=True)]
    return {"charts": charts, "validation": notes}


def _history(run: Run) -> list[Metrics]:
    if run.settings.objective != "self-critical":
        return run.history()
    # Self-critical training records its negated reward as the loss.
    return [record | {"loss": None, "reward": -record["loss"]} for record in run.history()]


def _notes(run: Run) -> str:
    settings = run.settings
    score = _CHARTS[f"val_{settings.selected_by}"][0].removeprefix("Validation ")
    text = f"The best epoch is chosen by validation {score}."
    if len(run.caches) > 1:
        text += f" The run was trained and validated on {len(run.caches)} data sets."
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
