"""Which images of a split are scored: none that the model was trained on."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from show_attend_tell.evaluate.scores.images import ScoredImages
from show_attend_tell.shared.examples import Example
from show_attend_tell.shared.messages import SatError, first_few, note
from show_attend_tell.shared.settings import SPLITS
from show_attend_tell.shared.store.cache import Cache
from show_attend_tell.shared.store.run import Run
from show_attend_tell.shared.store.trained_on import TrainedOn, scored_rows, trained_on

_NOT_PUBLISHED = "(does not compare with published scores)"


@dataclass(frozen=True)
class Selection:
    cache: Cache
    split: str
    rows: list[int]
    left_out: list[int]
    known: TrainedOn | None = None  # what the model was trained on; None for another system's
    trained_on: int | None = None  # how many of `rows` it was, if that can be known
    limit: int = 0  # the size of the sample, if they are one

    @cached_property
    def images(self) -> ScoredImages:
        return ScoredImages.in_cache(self.cache, self.rows)

    @cached_property
    def examples(self) -> list[Example]:
        return [self.cache.examples[row] for row in self.rows]

    @property
    def references(self) -> list[Sequence[str]]:
        return [example.captions for example in self.examples]

    @property
    def left_out_ids(self) -> list[str]:
        return [self.cache.examples[row].id for row in self.left_out]

    def narrowed(self, sample: Sequence[int], leaked: Collection[int]) -> "Selection":
        """To a sample of the split, in its order, and without its `leaked` rows."""
        out = {*leaked, *self.left_out}
        if not (rows := [row for row in sample if row not in out]):
            raise SatError(
                f"None of these {len(sample):,} {self.split} images is left to score: each is a "
                "training image, or a copy of one. Name a cache of other images with --features."
            )
        count = self.trained_on
        if count and self.known and len(rows) < len(self.rows):
            count = self.known.count_images(self.cache, rows)
        limit = len(sample) if len(sample) < len(self.rows) + len(self.left_out) else 0
        left_out = [row for row in sample if row in out]
        return replace(self, rows=rows, left_out=left_out, trained_on=count, limit=limit)

    def note_left_out(self) -> None:
        if names := self.left_out_ids:
            note(
                f"{len(names):,} of {len(names) + len(self.rows):,} images are not scored, because "
                f"a model was trained on them or on copies of them ({first_few(names)}). "
                "The JSON output lists them under left_out_ids."
            )

    def signed(self) -> dict[str, object]:
        source = self.cache.contents.source
        splits = source.splits + (f",limit={source.limit}" if source.limit else "")
        signed: dict[str, object] = {
            "data": source.dataset,
            "split": self.split,
            "splits": splits if splits == "published" else f"{splits} {_NOT_PUBLISHED}",
        }
        for name, count in ("limit", self.limit), ("left_out", len(self.left_out)):
            if count:
                signed[name] = f"{count} {_NOT_PUBLISHED}" if splits == "published" else count
        if self.trained_on and self.split == "train":
            signed["trained_on"] = f"{self.trained_on} (training images flatter these scores)"
        elif self.trained_on:
            signed["trained_on"] = f"{self.trained_on} (copies within the published splits)"
        return signed


def select_images(runs: Sequence[Run], cache: Cache, split: str, limit: int = 0) -> Selection:
    """For one run or an ensemble."""
    known = TrainedOn.union([trained_on(run, [cache]) for run in runs])
    rows, left_out, count = scored_rows(known, cache, split)
    if count is None:
        note(
            f"Whether {runs[0].name} was trained on these images cannot be known: a run that "
            "keeps no record of its images needs its cache unchanged, and any run that it started "
            "from."
        )
    elif count and split == "train":
        at_least = "" if known.complete else "at least "
        note(f"The model was trained on {at_least}{count:,} of these {len(rows):,} images.")
    elif count:
        note(
            f"The published test split holds copies of {count:,} of its set's training images. "
            "They are scored, as they are in every published score."
        )
    # The sample is drawn before any image is left out, so that it is the same for every run.
    sample = cache.sample(cache.rows(split), limit)
    return Selection(cache, split, rows, left_out, known, count).narrowed(sample, ())


def check_split(split: str, limit: int) -> None:
    if split not in SPLITS:
        raise SatError(f"split must be one of {', '.join(SPLITS)}, not {split!r}.")
    if limit < 0:
        raise SatError(f"limit must be 0, for all the images, or more, not {limit}.")
