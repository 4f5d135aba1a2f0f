"""Evaluations as a run folder keeps them, and which of them may stand for a new one."""

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from show_attend_tell.evaluate.scores.scoring import Scores, Statistics
from show_attend_tell.shared.files import write_bytes, write_json
from show_attend_tell.shared.messages import SatError, note
from show_attend_tell.shared.model.search.decoding import Caption
from show_attend_tell.shared.settings import Decoding
from show_attend_tell.shared.store import migrations
from show_attend_tell.shared.store.cache import Cache
from show_attend_tell.shared.store.run import Run


@dataclass(frozen=True)
class Evaluation:
    split: str
    decoding: Decoding
    weights: list[str]  # each member's hash
    data: str  # the fingerprint of the photos and references
    statistics: Statistics
    scores: Scores

    def save(self, run: Path, captions: list[dict[str, Any]]) -> Path:
        """Into a folder named after the content, so that it replaces no different evaluation."""
        tables = {name: table.tolist() for name, table in self.statistics.tables.items()}
        statistics = vars(self.statistics) | {"tables": tables}
        details = {**vars(self), "decoding": asdict(self.decoding), "statistics": statistics}
        digest = hashlib.sha256(json.dumps([details, captions]).encode()).hexdigest()
        folder = run / "evaluations" / f"{self.split}-{self.decoding.name}-{digest[:8]}"
        write_json(folder / "captions.json", captions)
        write_json(folder / "scores.json", self.scores)
        write_bytes(folder / "details.json", json.dumps(details).encode())  # last: marks it whole
        return folder


def saved_evaluations(run: Path, split: str) -> list[Evaluation]:
    """The newest first."""
    paths = (run / "evaluations").glob(f"{split}-*/details.json")
    return [_read(path) for path in sorted(paths, key=lambda path: -path.stat().st_mtime_ns)]


def _read(path: Path) -> Evaluation:
    try:
        details = migrations.evaluation(json.loads(path.read_bytes()))
        stored, decoding = details.pop("statistics"), Decoding(**details.pop("decoding"))
        stored["tables"] = {name: np.array(rows) for name, rows in stored["tables"].items()}
        return Evaluation(decoding=decoding, statistics=Statistics(**stored), **details)
    except (ValueError, KeyError, TypeError) as error:
        raise SatError(f"{path} is damaged ({error}). Delete its folder.") from None


def of_own_weights(run: Run, split: str) -> list[Evaluation]:
    """Those of the run alone, as it is now. The newest first."""
    alone = [run.weights_digest()]
    return [each for each in saved_evaluations(run.folder, split) if each.weights == alone]


def usual_decoding(kept: list[list[Evaluation]]) -> Decoding:
    """That of the newest search which all runs keep, else which any does."""
    known = [each.decoding for own in kept for each in own if not each.decoding.sample]
    common = [d for d in known if all(any(e.decoding == d for e in own) for own in kept)]
    return [*common, *known, Decoding()][0]


def of_own_data(run: Run, split: str, kept: list[Evaluation]) -> Evaluation | None:
    """The newest that came from the photos and references which the run's cache holds now."""
    if not kept:
        return None
    try:
        path = run.features_path()
    except SatError:
        if len({each.data for each in kept}) > 1:
            raise SatError(
                f"{run.folder} keeps scores on several sets of photos, and its cache is gone. "
                "Name the one to compare on with --features."
            ) from None
        note(f"The cache of {run.folder} is gone, so its kept scores cannot be checked against it.")
        return kept[0]
    cache = Cache(path)
    rows = cache.rows(split)
    references = [text for row in rows for text in cache.entries[row].captions]
    kept = [e for e in kept if migrations.counts_alike(e.statistics.tokenizer_version, references)]
    data = cache.fingerprint(rows)
    return next((each for each in kept if each.data == data), None)


class Evaluated(NamedTuple):
    runs: list[Run]
    cache: Cache
    rows: list[int]
    captions: list[Caption]
    evaluation: Evaluation
