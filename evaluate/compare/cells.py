"""What a comparison's table says, whatever it is written in."""

from typing import Any, NamedTuple

from show_attend_tell.evaluate.scores.scoring import METRICS, as_shown

Comparison = dict[str, Any]  # what --format json prints

COSTS = {"parameters": "Parameters", "flops": "FLOPs", "training_time": "Training time"}

_USUAL_SCORES = ("bleu4", "meteor", "cider")
_MOST_SETTINGS = 3
_TELLING = ("architecture", "decoder", "attention", "objective", "encoder")  # these go first


class ScoreCell(NamedTuple):
    mean: str
    deviation: str = ""
    interval: str = ""
    p: str = ""
    best: bool = False


def every_column(comparison: Comparison) -> list[str]:
    return ["seeds", *comparison["rows"][0]["settings"], *comparison["labels"]]


def columns_of(comparison: Comparison) -> list[str]:
    """Those that were asked for, or the few that a paper's table has."""
    if comparison["columns"] is not None:
        return list(comparison["columns"])
    rows = comparison["rows"]
    seeds = ["seeds"] if len({tuple(row["seeds"]) for row in rows} - {()}) > 1 else []
    scores = [
        name
        for name in comparison["labels"]
        if (name in _USUAL_SCORES or name not in METRICS)
        and any(row["scores"][name]["mean"] is not None for row in rows)
    ]
    return [*seeds, *_untold(comparison)[:_MOST_SETTINGS], *scores]


def _untold(comparison: Comparison) -> list[str]:
    """The settings that differ, where the rows' names do not say so already."""
    rows = [row for row in comparison["rows"] if row["seeds"]]
    if not rows or rows[0]["label"] is not None:
        return []
    names = [name for name in rows[0]["settings"] if name != "finished"]
    names.sort(key=lambda name: name not in _TELLING)
    return [name for name in names if not all(f"{name}=" in row["name"] for row in rows)]


def heading(comparison: Comparison, column: str) -> str:
    return str((comparison["labels"] | COSTS).get(column, column))


def row_name(row: dict[str, Any]) -> str:
    return f"{row['name']} (unfinished)" if row["unfinished"] else str(row["name"])


def with_leaks(comparison: Comparison, columns: list[str]) -> list[str]:
    leaks = any(row["trained_on"] for row in comparison["rows"])
    return ["trained_on", *columns] if leaks else columns


def score_cell(comparison: Comparison, row: dict[str, Any], metric: str) -> ScoreCell:
    score, rows = row["scores"][metric], comparison["rows"]
    if score["mean"] is None:
        return ScoreCell("-")
    mean, deviation, low, high = (
        as_shown(metric, score[part]) for part in ("mean", "deviation", "low", "high")
    )
    # As printed, so that values which read alike are marked alike. A leak wins nothing.
    fair = [each for each in rows if comparison["split"] != "train" or not each["trained_on"]]
    means = [each["scores"][metric]["mean"] for each in fair]
    best = as_shown(metric, max((each for each in means if each is not None), default=None))
    return ScoreCell(
        mean=mean,
        deviation="" if score["deviation"] is None else f"± {deviation}",
        interval=f"({low}, {high})",
        p=_p_text(score["p"]),
        best=len(rows) > 1 and row in fair and mean == best,
    )


def _p_text(p: float | None) -> str:
    if p is None:
        return ""
    return "p<0.001" if p < 0.001 else f"p={p:.3f}"


def text_cell(row: dict[str, Any], column: str) -> str:
    """Of any column but a score."""
    if column == "seeds":
        return " ".join(map(str, row["seeds"]))
    if column == "trained_on":
        return "?" if row["trained_on"] is None else str(row["trained_on"])
    if column in COSTS:
        if row[column] is None:
            return "-"
        return _duration(row[column]) if column == "training_time" else _amount(row[column])
    value = row["settings"][column]
    if isinstance(value, dict):
        return " ".join(f"{key}={each}" for key, each in value.items())
    return "" if value is None else str(value)


def _amount(count: float) -> str:
    for size, unit in (1e9, "G"), (1e6, "M"), (1e3, "k"):
        if count >= size:
            return f"{count / size:.1f}{unit}"
    return str(count)


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def legend(comparison: Comparison, columns: list[str]) -> str:
    rows = comparison["rows"]
    photos = f"the {comparison['images']:,} {comparison['split']} images"
    counts = sorted({len(row["seeds"]) for row in rows if row["seeds"][1:]})
    if counts:
        said = [
            f"Mean ± deviation over {' or '.join(map(str, counts))} seeds (95% interval, which "
            f"counts a row's seeds and {photos})."
        ]
    else:
        said = [f"Scores of one run each (95% interval over {photos})."]
    tested = [len(row["seeds"]) > 1 and len(rows[0]["seeds"]) > 1 for row in rows[1:]]
    if any(tested):
        said.append("p tests against the first row, and counts both the seeds and the images.")
    if not all(tested):
        said.append(
            "A p needs two seeds or more in its row and in the first: sat-train --seeds 3. "
            "p_photos, in --format json or csv, says only whether these captions differ."
        )
    if comparison["left_out"]:
        said.append(f"Images left out, as a run was trained on them: {comparison['left_out']:,}.")
    if "trained_on" in columns:
        said.append("trained_on counts the scored images that are training images or their copies.")
    if "flops" in columns:
        said.append("FLOPs are the decoder's, for one caption of mean length with this search.")
    hidden = [name for name in _untold(comparison) if name not in columns]
    if hidden and comparison["columns"] is None:
        said.append(f"The rows also differ in {', '.join(hidden)}: --columns adds them.")
    if comparison["skipped"]:
        said.append(f"Diverged or untrained, so not here: {'; '.join(comparison['skipped'])}.")
    return " ".join(said)


def signatures(comparison: Comparison) -> list[str]:
    return list(dict.fromkeys(row["signature"] for row in comparison["rows"]))
