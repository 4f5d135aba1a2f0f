"""Evaluations as a run folder keeps them."""

import hashlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from show_attend_tell.evaluate.scores.scoring import Scores, Statistics
from show_attend_tell.shared.files import write_bytes, write_json
from show_attend_tell.shared.messages import SatError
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
        statistics = {
            name: value.tolist() if isinstance(value, np.ndarray) else value
            for name, value in vars(self.statistics).items()
        }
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
        arrays: dict[str, Any] = {
            name: np.array(value) if isinstance(value, list) else value
            for name, value in details.pop("statistics").items()
        }
        decoding = Decoding(**details.pop("decoding"))
        return Evaluation(decoding=decoding, statistics=Statistics(**arrays), **details)
    except (ValueError, KeyError, TypeError) as error:
        raise SatError(f"{path} is damaged ({error}). Delete its folder.") from None


class Evaluated(NamedTuple):
    runs: list[Run]
    cache: Cache
    rows: list[int]
    captions: list[Caption]
    evaluation: Evaluation
