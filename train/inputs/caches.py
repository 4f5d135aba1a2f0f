"""The caches that a run trains on, as one list of rows."""

import bisect
import itertools
from collections.abc import Sequence
from pathlib import Path

from show_attend_tell.shared.messages import SatError, first_few, note
from show_attend_tell.shared.model.inputs import Inputs
from show_attend_tell.shared.settings import Settings
from show_attend_tell.shared.store.cache import Cache
from show_attend_tell.shared.store.run import Run, training_rows
from show_attend_tell.shared.store.trained_on import TrainedOn, scored_rows
from show_attend_tell.shared.text.scoring import suitable_score_as


class Caches:
    """One or more feature caches, made with the same encoder settings, with consecutive rows."""

    def __init__(self, *paths: Path) -> None:
        self.each = [Cache(path) for path in {path.resolve(): path for path in paths}.values()]
        # Prefer the encoding of a cache that has a rule for scaling images of more than 8 bits per
        # channel, because the run must record that rule.
        first = next((cache for cache in self.each if cache.encoding.scaling), self.each[0])
        for other in self.each:
            if difference := first.encoding.difference(other.encoding):
                raise SatError(
                    f"{first.path} and {other.path} were encoded in different ways: "
                    f"{difference}. Run sat-extract with the same flags for both."
                )
        self.encoding = first.encoding
        self.examples = [example for cache in self.each for example in cache.examples]
        # The number of images or vectors in each example.
        self.parts = [int(count) for cache in self.each for count in cache.parts]
        self.needs_mask = len(set(self.parts)) > 1 or any(cache.needs_mask for cache in self.each)
        self._starts = [0, *itertools.accumulate(len(cache.examples) for cache in self.each[:-1])]

    @property
    def positions(self) -> str:
        """The value of `--positions` with which a model can see the order in these examples."""
        if not self.encoding.from_arrays:
            return "order" if max(self.parts) > 1 else "none"
        if not self.encoding.ordered:
            return "none"
        # Sequences that all have the same length are stored as one row of a grid, and need "grid"
        # positions. Sequences of different lengths are stored as lists of vectors, and need
        # "order".
        return "order" if tuple(self.encoding.shape[:2]) == (1, 1) else "grid"

    def training_rows(self, settings: Settings, first_rows: bool = False) -> list[int]:
        pairs = zip(self._starts, self.each, strict=True)
        return [
            start + row
            for start, cache in pairs
            for row in training_rows(cache, settings, first_rows)
        ]

    def training_captions(self, settings: Settings) -> list[str]:
        return [
            text for row in self.training_rows(settings) for text in self.examples[row].captions
        ]

    def score_as(self, settings: Settings) -> str:
        """Return how captions are tokenised for validation and rewards: "coco" or "written"."""
        captions = self.training_captions(settings)
        return suitable_score_as(settings.score_as, captions, settings.tokenizer)

    def validation_rows(self, run: Run, known: TrainedOn) -> list[list[int]]:
        """Return each cache's validation rows, without any training images or copies of them."""
        most = min(filter(None, [run.settings.limit, run.settings.val_limit]), default=0)
        by_cache = []
        for start, cache in zip(self._starts, self.each, strict=True):
            rows, left_out, _ = scored_rows(known, cache, "val")
            if names := [cache.examples[row].id for row in left_out]:
                note(
                    f"Validation skips {len(names):,} training images: {first_few(names)}. "
                    "They are also in the validation split, and would inflate its scores."
                )
            rows = rows[: most or None] if run.first_rows else cache.sample(rows, most)
            by_cache.append([start + row for row in rows])
        return by_cache

    def views_of(self, row: int) -> list[int]:
        """Return the indices of this image's augmented versions for training. 0 is the original."""
        return self._locate(row)[0].training_views

    def read(self, rows: Sequence[int], views: Sequence[int] | None = None) -> Inputs:
        if len(self.each) == 1 or not rows:
            return Inputs.read(self.each[0], rows, views)
        pairs = zip(map(self._locate, rows), views or [0] * len(rows), strict=True)
        return Inputs.concatenate(
            [Inputs.read(cache, [row], [view]) for (cache, row), view in pairs]
        )

    def require_separate_splits(self, settings: Settings) -> None:
        """Raise an error if one cache's training image is another's validation or test image."""
        for training, other in itertools.permutations(self.each, 2):
            seen = TrainedOn.of_rows(training, training_rows(training, settings))
            held_out = [row for row, e in enumerate(other.examples) if e.split in ("val", "test")]
            if both := [other.examples[r].id for r in seen.identical_rows(other, held_out)]:
                raise SatError(
                    f"{len(both):,} training images of {training.path} are validation or test "
                    f"images of {other.path}: {first_few(both)}. Give both caches the same splits."
                )

    def _locate(self, row: int) -> tuple[Cache, int]:
        """Return the cache that has this row, and the row's number in that cache."""
        index = bisect.bisect(self._starts, row) - 1
        return self.each[index], row - self._starts[index]
