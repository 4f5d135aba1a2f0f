"""The caches that a run trains on, as one list of rows."""

import bisect
import itertools
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from show_attend_tell.shared.messages import SatError, some
from show_attend_tell.shared.settings import Settings
from show_attend_tell.shared.store.cache import Cache
from show_attend_tell.shared.store.run import training_rows
from show_attend_tell.shared.store.trained_on import TrainedOn


class Caches:
    def __init__(self, *paths: Path) -> None:
        self.each = [Cache(path) for path in {path.resolve(): path for path in paths}.values()]
        first = self.each[0]
        for other in self.each[1:]:
            if other.encoding != first.encoding:
                raise SatError(
                    f"{first.path} and {other.path} were encoded in different ways: "
                    f"{first.encoding.difference(other.encoding)}. Extract both alike."
                )
        self.encoding = first.encoding
        self.entries = [entry for cache in self.each for entry in cache.entries]
        self._starts = [0, *itertools.accumulate(len(cache.entries) for cache in self.each[:-1])]

    def training_rows(self, settings: Settings) -> list[int]:
        pairs = zip(self._starts, self.each, strict=True)
        return [start + row for start, cache in pairs for row in training_rows(cache, settings)]

    def validation_rows(self, settings: Settings) -> list[list[int]]:
        """For each cache."""
        most = min(filter(None, [settings.limit, settings.val_limit]), default=None)
        pairs = zip(self._starts, self.each, strict=True)
        return [[start + row for row in cache.rows("val")[:most]] for start, cache in pairs]

    def read(self, rows: Sequence[int]) -> NDArray[np.float16]:
        if len(self.each) == 1 or not rows:
            return self.each[0].read_finite(rows)
        owners = (bisect.bisect(self._starts, row) - 1 for row in rows)
        pairs = zip(owners, rows, strict=True)
        return np.concatenate(
            [self.each[n].read_finite([row - self._starts[n]]) for n, row in pairs]
        )

    def require_separate_splits(self, settings: Settings) -> None:
        """Refuse a photo that trains in one cache and is held out in another."""
        for ours, theirs in itertools.permutations(self.each, 2):
            seen = TrainedOn.of_rows(ours, training_rows(ours, settings))
            held_out = [row for row, e in enumerate(theirs.entries) if e.split in ("val", "test")]
            if both := [theirs.entries[row].image_id for row in seen.known_rows(theirs, held_out)]:
                raise SatError(
                    f"{len(both):,} training photos of {ours.path} are validation or test photos "
                    f"of {theirs.path}: {some(both)}. Give both caches the same splits."
                )
