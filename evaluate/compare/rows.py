"""Finds a comparison's rows. Runs that differ only in their seed share one row."""

import hashlib
import json
import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from show_attend_tell.evaluate.members import open_members, require_finite_weights
from show_attend_tell.evaluate.signature import dimensions, encoder_name
from show_attend_tell.shared.messages import SatError, note
from show_attend_tell.shared.store.hub import on_hub
from show_attend_tell.shared.store.run import Run
from show_attend_tell.shared.store.run_files import (
    BEST,
    LAST,
    SHARED_FILES,
    STAGES,
    earlier_stages,
    holds_run,
    in_planned_order,
)

_SEED_IN_NAME = re.compile(r",seed=\d+(?=,|$)|(?<![^/])seed=\d+,|/seed=\d+$")


@dataclass
class Row:
    """One row of a comparison: runs that differ only in seed, a predictions file, or a baseline."""

    paths: list[str]  # the folders of the row's runs, or the path of its predictions file
    runs: list[Run] = field(default_factory=list)
    # The settings that the row's runs share. The seed is not among them.
    settings: dict[str, Any] = field(default_factory=dict)
    baseline: str | None = None  # "constant" or "nearest"
    # For a row made from a predictions file: the file's caption for each scored image.
    predictions: list[str] = field(default_factory=list)
    label: str | None = None

    @property
    def unfinished(self) -> bool:
        return self.settings.get("finished") is False

    @property
    def name(self) -> str:
        if self.label is not None:
            return self.label
        if len(self.paths) < 2:
            return self.baseline or self.paths[0]
        seedless, *others = {_SEED_IN_NAME.sub("", path) for path in self.paths}
        taken = seedless not in self.paths and holds_run(Path(seedless))
        return f"{self.paths[0]} and {len(self.paths) - 1} more" if others or taken else seedless


def run_label(path: str | Path) -> str:
    """Return a run's name without its parent folders, such as "soft (seed 0)" for soft/seed=0."""
    path = Path(path).resolve()
    seed = re.fullmatch(r"seed=(\d+)", path.name)
    return f"{path.parent.name} (seed {seed[1]})" if seed else path.name


def short_names(rows: Sequence[Row]) -> list[str]:
    """Return the rows' names without parent folders, or in full if the short names clash."""
    short = [row.label or run_label(row.name) for row in rows]
    return short if len(set(short)) == len(short) else [row.name for row in rows]


def find_rows(paths: Sequence[Path]) -> tuple[list[Row], dict[str, str]]:
    """Group the runs and prediction files at these paths into the rows of a comparison.

    A folder stands for all the runs in it. Also return the reason why each skipped run was skipped.
    """
    found: dict[Path, Path] = {}
    for path in paths:
        for each in [path] if on_hub(path) else list(_runs_in(path, set())) or [path]:
            found.setdefault(each.resolve(), each)
    # Open all the runs first, so that a wrong path is reported before any weights are loaded.
    opened = {
        path: _last_trained_stage(path)
        for path in found.values()
        if not path.is_file() or path.name in (*SHARED_FILES, LAST)
    }
    rows: list[Row] = []
    skipped: dict[str, str] = {}
    for path in found.values():
        if path not in opened:
            rows.append(Row([path.as_posix()]))
            continue
        run, is_last_stage = opened[path]
        if problem := _why_unusable(run):
            skipped[path.as_posix()] = problem
        else:
            assert run is not None
            _add_run(rows, path.as_posix(), run, is_last_stage)
    if skipped and not rows:
        raise SatError("\n".join(f"{run} cannot be scored: {why}" for run, why in skipped.items()))
    for name, why in skipped.items():
        note(f"Skipping {name}: {why}")
    return rows, skipped


def _runs_in(folder: Path, visited: set[Path]) -> Iterator[Path]:
    """Yield the run folders in and below a folder. A multi-stage training counts as one run."""
    if not folder.is_dir() or folder.resolve() in visited:
        return
    visited.add(folder.resolve())
    if holds_run(folder) or (folder / STAGES).exists():
        yield folder
    stages = earlier_stages(folder)
    for inner in in_planned_order(folder):
        if inner not in stages and not inner.name.startswith("."):
            yield from _runs_in(inner, visited)


def _last_trained_stage(folder: Path) -> tuple[Run | None, bool]:
    """Return a training's latest stage with saved weights, and whether it is the final stage."""
    if (folder / BEST).exists() or not (folder / STAGES).exists():
        return open_members([folder])[0], True
    trained = [stage for stage in earlier_stages(folder) if (stage / BEST).exists()]
    if not trained:
        return None, False
    note(
        f"{folder} is unfinished, so its earlier stage {trained[-1]} is scored. To continue "
        "training, run sat-train --resume."
    )
    return Run.open(trained[-1]), False


def _why_unusable(run: Run | None) -> str | None:
    if run is None or not (run.folder / BEST).exists():
        return "it diverged or was stopped before the end of its first epoch."
    weights = run.best_weights()
    try:
        require_finite_weights(run, weights)
    except SatError as error:
        return f"it diverged. {error}"
    return None


def _add_run(rows: list[Row], path: str, run: Run, is_last_stage: bool) -> None:
    """Add the run to the row whose runs differ from it only in seed, or else start a new row.

    Two runs with the same settings and the same seed get separate rows: something that is not
    recorded, such as the code, must have changed between them.
    """
    settings = _settings_of(run) | ({} if is_last_stage else {"finished": False})
    for row in rows:
        if row.settings != settings or _differ_otherwise(row.runs[0], run):
            continue
        seeds = [other.settings.seed for other in row.runs]
        if run.settings.seed not in seeds:
            row.paths.append(path)
            row.runs.append(run)
            return
        # When seeds are added to an existing hyperparameter sweep, the original run also appears
        # under a second name that includes its seed. Count that run only once.
        twin = seeds.index(run.settings.seed)
        same_sweep = _SEED_IN_NAME.sub("", path) == _SEED_IN_NAME.sub("", row.paths[twin])
        if same_sweep and run.weights_digest() == row.runs[twin].weights_digest():
            note(f"{path} is the same run as {row.paths[twin]}, so it is counted once.")
            return
    rows.append(Row([path], [run], settings))


def _settings_of(run: Run) -> dict[str, Any]:
    """Return a run's training and encoder settings, except its seed, formatted for a table."""
    encoding, applies = run.encoding, run.settings.applies
    settings = {name: value for name, value in asdict(run.settings).items() if applies(name)}
    del settings["seed"]
    settings |= {
        "init_from": _origin(run),
        "encoder": encoder_name(encoding),
        "resize": encoding.resize,
        "size": dimensions(encoding.size),
        "layer": encoding.layer,
        "grid": dimensions(encoding.shape[:2]),
        "training_data": "+".join(each[:8] for each in run.all_training_data),
        "augment": "+".join(",".join(each.views) or "none" for each in run.caches),
        "restarted_at": run.schedule_start,
        "finished": run.is_finished(run.history()),
    }
    return settings | ({"decoder_code": run.decoder_code[:8]} if run.decoder_code else {})


def _differ_otherwise(first: Run, second: Run) -> bool:
    """Return whether two runs differ in any recorded detail that `_settings_of` leaves out."""

    def recorded(run: Run) -> dict[str, Any]:
        skipped = ("folder", "settings", "caches", "init_from", "source_weights", "exported")
        values = {name: value for name, value in vars(run).items() if name not in skipped}
        costs = run.repeat_costs if run.settings.avoid_repeats else None
        return values | {"vocabulary": run.vocabulary.words, "repeat_costs": costs}

    return recorded(first) != recorded(second) or bool(first.encoding.difference(second.encoding))


def _origin(run: Run) -> str | None:
    """Return a string that identifies what a run was initialized from, or None if from scratch.

    An earlier training stage is identified by a hash of its settings, and other weights by their
    own hash, or else by their path.
    """
    if earlier := stages_of(run)[:-1]:
        digest = hashlib.sha256(json.dumps(_settings_of(earlier[-1])).encode()).hexdigest()
        return f"stage-{len(earlier)}@{digest[:8]}"
    if run.source_weights is not None:
        return f"weights@{run.source_weights[:8]}"
    return run.init_from and posixpath.normpath(run.init_from.replace("\\", "/"))


def stages_of(run: Run) -> list[Run]:
    """Return the earlier stages of a multi-stage training, followed by the run itself."""
    earlier = earlier_stages(run.folder)
    if run.folder in (siblings := earlier_stages(run.folder.parent)):
        earlier = siblings[: siblings.index(run.folder)]
    return [*map(Run.open, earlier), run]


def differences(rows: Sequence[Row], also: Sequence[str] = ()) -> list[dict[str, Any]]:
    """Return each row's values of the settings that differ between rows, and of those in `also`."""
    differing = []
    for name in dict.fromkeys(name for row in rows for name in row.settings):
        first, *others = (row.settings[name] for row in rows if name in row.settings)
        if any(value != first for value in others):
            differing.append(name)
    return [{name: _shown_value(row, name) for name in (*differing, *also)} for row in rows]


def _shown_value(row: Row, name: str) -> Any:
    value = row.settings.get(name)
    if name == "init_from" and str(value).startswith("weights@"):
        return f"{row.runs[0].init_from}{str(value).removeprefix('weights')}"
    return value
