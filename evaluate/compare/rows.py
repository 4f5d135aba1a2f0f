"""A comparison's rows: runs that differ only in their seed, or another system's predictions."""

import hashlib
import json
import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from show_attend_tell.evaluate.members import encoder_name, open_members, require_numbers
from show_attend_tell.shared.messages import SatError, note
from show_attend_tell.shared.store.hub import on_hub
from show_attend_tell.shared.store.run import (
    BEST,
    LAST,
    SHARED_FILES,
    STAGES,
    Run,
    earlier_stages,
    holds_run,
    in_planned_order,
)

_SEED_IN_NAME = re.compile(r",seed=\d+(?=,|$)|(?<![^/])seed=\d+,|/seed=\d+$")


@dataclass
class Row:
    paths: list[str]  # of its runs, or of its file
    runs: list[Run] = field(default_factory=list)  # none for a file
    described: dict[str, Any] = field(default_factory=dict)  # all that sets it apart but the seed
    label: str | None = None

    @property
    def unfinished(self) -> bool:
        return self.described.get("finished") is False

    @property
    def name(self) -> str:
        if self.label is not None or len(self.paths) == 1:
            return self.paths[0] if self.label is None else self.label
        seedless, *others = {_SEED_IN_NAME.sub("", path) for path in self.paths}
        taken = seedless not in self.paths and holds_run(Path(seedless))
        return f"{self.paths[0]} and {len(self.paths) - 1} more" if others or taken else seedless


def short_names(rows: Sequence[Row]) -> list[str]:
    """For a picture or a page: without their folders, if that still tells them apart."""
    short = [row.label or Path(row.name).resolve().name for row in rows]
    return short if len(set(short)) == len(short) else [row.name for row in rows]


def find_rows(paths: Sequence[Path]) -> tuple[list[Row], dict[str, str]]:
    """The rows, and for each run that cannot be scored, why. A folder stands for the runs in it."""
    found: dict[Path, Path] = {}
    for path in paths:
        for each in [path] if on_hub(path) else list(_runs_in(path, set())) or [path]:
            found.setdefault(each.resolve(), each)
    if not found:
        raise SatError("Name at least one run to compare.")
    rows: list[Row] = []
    skipped: dict[str, str] = {}
    for path in found.values():
        if path.is_file() and path.name not in (*SHARED_FILES, LAST):
            rows.append(Row([path.as_posix()]))
            continue
        run, whole = _furthest(path)
        if problem := _problem_of(run):
            skipped[path.as_posix()] = problem
        else:
            assert run is not None
            _place(rows, path.as_posix(), run, whole)
    if not rows:
        raise SatError(
            "\n".join(f"{name} cannot be scored: {why}" for name, why in skipped.items())
        )
    for name, why in skipped.items():
        note(f"Passing over {name}: {why}")
    return rows, skipped


def _runs_in(folder: Path, seen: set[Path]) -> Iterator[Path]:
    """The folder, if it is a training, and those at any depth in it, but for its earlier stages."""
    if not folder.is_dir() or folder.resolve() in seen:
        return
    seen.add(folder.resolve())
    if holds_run(folder) or (folder / STAGES).exists():
        yield folder
    stages = earlier_stages(folder)
    for inner in in_planned_order(folder):
        if inner not in stages and not inner.name.startswith("."):
            yield from _runs_in(inner, seen)


def _furthest(folder: Path) -> tuple[Run | None, bool]:
    """The last stage that has weights, and whether that is the training's last."""
    if (folder / BEST).exists() or not (folder / STAGES).exists():
        return open_members([folder])[0], True
    trained = [stage for stage in earlier_stages(folder) if (stage / BEST).exists()]
    if not trained:
        return None, False
    note(f"{folder} is unfinished: its row is {trained[-1]}. sat-train --resume continues it.")
    return Run.open(trained[-1]), False


def _problem_of(run: Run | None) -> str | None:
    if run is None or not (run.folder / BEST).exists():
        return "it has not finished an epoch. It diverged or was stopped; see what sat-train said."
    weights = run.best_weights()
    try:
        require_numbers(run, weights)
    except SatError as error:
        return f"it diverged. {error}"
    return None


def _place(rows: list[Row], path: str, run: Run, whole: bool) -> None:
    """Among the other seeds of its kind.

    The same settings and seed twice are no replicates: something else changed, such as the code.
    """
    described = _described(run) | ({} if whole else {"finished": False})
    for row in (row for row in rows if row.described == described):
        seeds = [other.settings.seed for other in row.runs]
        if run.settings.seed not in seeds:
            row.paths.append(path)
            row.runs.append(run)
            return
        # A sweep that gained seeds later may hold its first run under both names.
        twin = seeds.index(run.settings.seed)
        one_sweep = _SEED_IN_NAME.sub("", path) == _SEED_IN_NAME.sub("", row.paths[twin])
        if one_sweep and run.weights_digest() == row.runs[twin].weights_digest():
            note(f"{path} is the same run as {row.paths[twin]}, and counts once.")
            return
    rows.append(Row([path], [run], described))


def _described(run: Run) -> dict[str, Any]:
    settings, encoding = run.settings, run.encoding
    described = {name: value for name, value in asdict(settings).items() if settings.applies(name)}
    del described["seed"]
    described |= {
        "init_from": _origin(run),
        "encoder": encoder_name(run),
        "resize": encoding.resize,
        "size": "x".join(map(str, encoding.size)),
        "grid": "x".join(map(str, encoding.shape[:2])),
        "training_data": "+".join(each[:8] for each in run.all_training_data),
        "restarted_at": run.schedule_start,
        "finished": run.is_finished(run.history()),
    }
    return described | ({"decoder_code": run.decoder_code[:8]} if run.decoder_code else {})


def _origin(run: Run) -> str | None:
    """What it started from: weights by their digest, and earlier stages by how they were set."""
    if before := stages_of(run)[:-1]:
        digest = hashlib.sha256(json.dumps(_described(before[-1])).encode()).hexdigest()
        return f"stage-{len(before)}@{digest[:8]}"
    if run.source_weights is not None:
        return f"weights@{run.source_weights[:8]}"
    return run.init_from and posixpath.normpath(run.init_from.replace("\\", "/"))


def stages_of(run: Run) -> list[Run]:
    """The run, after the stages that led up to it."""
    before = earlier_stages(run.folder)
    if run.folder in (beside := earlier_stages(run.folder.parent)):
        before = beside[: beside.index(run.folder)]
    return [*map(Run.open, before), run]


def differences(rows: Sequence[Row], also: Sequence[str] = ()) -> list[dict[str, Any]]:
    """Each row's values of what differs between the rows to which it applies, and of `also`."""
    names = dict.fromkeys(name for row in rows for name in row.described)
    values = {
        name: [row.described[name] for row in rows if name in row.described] for name in names
    }
    differing = [name for name, own in values.items() if any(each != own[0] for each in own)]
    return [{name: _readable(row, name) for name in (*differing, *also)} for row in rows]


def _readable(row: Row, name: str) -> Any:
    value = row.described.get(name)
    if name == "init_from" and str(value).startswith("weights@"):
        return f"{row.runs[0].init_from}{str(value).removeprefix('weights')}"
    return value
