"""The columns, cells and notes of a comparison's table, shared by all output formats."""

from typing import Any, NamedTuple

from show_attend_tell.evaluate.scores.scoring import METRICS, format_score

Comparison = dict[str, Any]  # the result of a comparison, as `sat-compare --format json` prints it

COSTS = {"parameters": "Parameters", "flops": "FLOPs", "training_time": "Training time"}

_DEFAULT_SCORES = ("bleu4", "meteor", "cider", "exact", "edit")
_MAX_DEFAULT_SETTINGS = 3
_SETTINGS_SHOWN_FIRST = ("architecture", "decoder", "attention", "objective", "encoder", "augment")
_SETTING_LABELS = {
    "augment": "Augmentation",
    "captions_per_photo": "Captions per image",
    "clip": "Gradient clipping",
    "decoder_code": "Decoder code (hash)",
    "embed_size": "Embedding size",
    "init_from": "Initialized from",
    "penalty": "Attention penalty",
    "restarted_at": "Schedule restarted at epoch",
    "size": "Image size",
    "trained_on": "Training images scored",
    "training_data": "Training data (hash)",
}


class ScoreCell(NamedTuple):
    """One metric's cell in a row of the comparison table, with each part formatted as text."""

    mean: str
    deviation: str = ""
    interval: str = ""
    p: str = ""
    best: bool = False


def every_column(comparison: Comparison) -> list[str]:
    return ["seeds", *comparison["rows"][0]["settings"], *comparison["labels"]]


def columns_of(comparison: Comparison) -> list[str]:
    """Return the table's columns: those in `--columns`, or else a short default list."""
    if comparison["columns"] is not None:
        return list(comparison["columns"])
    rows = comparison["rows"]
    seeds = ["seeds"] if len({tuple(row["seeds"]) for row in rows} - {()}) > 1 else []
    scores = [
        name
        for name in comparison["labels"]
        if (name in _DEFAULT_SCORES or name not in METRICS)
        and any(row["scores"][name]["mean"] is not None for row in rows)
    ]
    return [*seeds, *_unnamed_differences(comparison)[:_MAX_DEFAULT_SETTINGS], *scores]


def _unnamed_differences(comparison: Comparison) -> list[str]:
    """Return the settings that differ between runs and are not already part of the runs' names."""
    rows = [row for row in comparison["rows"] if row["seeds"]]
    if not rows or rows[0]["label"] is not None:
        return []
    names = [name for name in rows[0]["settings"] if name != "finished"]
    names.sort(key=lambda name: name not in _SETTINGS_SHOWN_FIRST)
    return [name for name in names if not all(f"{name}=" in row["name"] for row in rows)]


def heading(comparison: Comparison, column: str) -> str:
    return str(comparison["labels"].get(column) or setting_label(column))


def setting_label(column: str) -> str:
    """Return the heading of any column but a score, such as "Learning rate" for learning_rate."""
    return (COSTS | _SETTING_LABELS).get(column, column.replace("_", " ").capitalize())


def row_name(row: dict[str, Any]) -> str:
    return f"{row['name']} (unfinished)" if row["unfinished"] else str(row["name"])


def with_leaks(comparison: Comparison, columns: list[str]) -> list[str]:
    """Add the `trained_on` column, which counts scored training images, if any row has some."""
    leaks = any(row["trained_on"] for row in comparison["rows"])
    return ["trained_on", *columns] if leaks else columns


def score_cell(comparison: Comparison, row: dict[str, Any], metric: str) -> ScoreCell:
    score, rows = row["scores"][metric], comparison["rows"]
    if score["mean"] is None:
        return ScoreCell("-")
    mean, deviation, low, high = (
        format_score(metric, score[part]) for part in ("mean", "deviation", "low", "high")
    )
    # A model that is scored on its own training images is never marked as the best.
    fair = [each for each in rows if comparison["split"] != "train" or not each["trained_on"]]
    means = [each["scores"][metric]["mean"] for each in fair]
    best = format_score(metric, max((each for each in means if each is not None), default=None))
    return ScoreCell(
        mean=mean,
        deviation="" if score["deviation"] is None else f"± {deviation}",
        interval=f"({low}, {high})",
        p=_p_text(score["p"]),
        # Compare the rounded scores, so that all rows that show the top score are marked.
        best=len(rows) > 1 and row in fair and mean == best,
    )


def _p_text(p: float | None) -> str:
    if p is None:
        return ""
    return "p<0.001" if p < 0.001 else f"p={p:.3f}"


def text_cell(row: dict[str, Any], column: str, rounded: bool = True) -> str:
    """Return the text of a table cell that holds a setting, a cost, the seeds or `trained_on`."""
    if column == "seeds":
        return " ".join(map(str, row["seeds"]))
    if column == "trained_on":
        return "?" if row["trained_on"] is None else str(row["trained_on"])
    if column in COSTS:
        if row[column] is None:
            return "-"
        return _duration(row[column]) if column == "training_time" else _amount(row[column])
    value, text_of = row["settings"][column], _readable if rounded else str
    if isinstance(value, dict):
        return " ".join(f"{key}={text_of(each)}" for key, each in value.items())
    return "" if value is None else text_of(value)


def _readable(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        # A value with at most six significant digits was probably typed by the user, so show it in
        # full. Round other values to three digits.
        return f"{value:g}" if float(f"{value:g}") == value else f"{value:.3g}"
    return str(value)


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
    """Return the sentences under the table, which say how to read it."""
    rows = comparison["rows"]
    images = f"{comparison['images']:,} {comparison['split']} images"
    if counts := sorted({len(row["seeds"]) for row in rows if row["seeds"][1:]}):
        sentences = [
            f"Scores on {images} are the mean ± standard deviation of "
            f"{' or '.join(map(str, counts))} seeds. The 95% intervals in brackets allow for the "
            "chance in both the seeds and the images."
        ]
    else:
        sentences = [f"Scores are on {images}, with 95% intervals in brackets."]
    tested = [len(row["seeds"]) > 1 and len(rows[0]["seeds"]) > 1 for row in rows[1:]]
    if any(tested):
        sentences.append("A p under 0.05 is good evidence that a row differs from the first.")
    if any(row["seeds"] and not has_p for row, has_p in zip(rows[1:], tested, strict=True)):
        sentences.append(
            "A p value needs two seeds or more in its row and in the first: sat-train --seeds 3."
        )
    if any(row.get("baseline") for row in rows):
        sentences.append(
            "The constant baseline gives every image the same training caption, and the nearest "
            "baseline takes a caption from the most similar training images."
        )
    if count := comparison["left_out"]:
        sentences.append(f"Images left out because a run was trained on them: {count:,}.")
    if "trained_on" in columns:
        sentences.append("Some scored images are training images, or copies of them.")
    if "flops" in columns:
        sentences.append("FLOPs are the decoder's, for one caption of mean length.")
    hidden = [name for name in _unnamed_differences(comparison) if name not in columns]
    if hidden and comparison["columns"] is None:
        sentences.append(f"The rows also differ in {', '.join(hidden)}: --columns adds them.")
    if skipped := "; ".join(comparison["skipped"]):
        sentences.append(f"Skipped because they diverged or are untrained: {skipped}.")
    return " ".join(sentences)


def signatures(comparison: Comparison) -> list[str]:
    """Return the lines that record how the scores were computed (their signatures).

    The first line has the fields that all rows share. Each further line has one row's other fields.
    """
    fields = [row["signature"].split("|") for row in comparison["rows"]]
    shared = [field for field in fields[0] if all(field in each for each in fields)]
    lines = [f"All rows: {'|'.join(shared)}"]
    for row, each in zip(comparison["rows"], fields, strict=True):
        if others := [field for field in each if field not in shared]:
            lines.append(f"{row['name']}: {'|'.join(others)}")
    return lines
