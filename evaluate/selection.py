"""Selects the images of a split that are scored, leaving out those that a model was trained on."""

from collections.abc import Collection, Sequence
from contextlib import suppress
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
    """The examples of a feature cache to score, and those left out because of use in training."""

    cache: Cache
    split: str
    rows: list[int]
    left_out: list[int]
    # Which images the model was trained on. None for a baseline or a predictions file.
    training_record: TrainedOn | None = None
    trained_on: int | None = None  # how many of `rows` are training images; None if unknown
    limit: int = 0  # the number of images sampled by --limit, or 0 for the whole split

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

    def restricted(self, sample: Sequence[int], leaked: Collection[int] = ()) -> "Selection":
        """Return a selection of the `sample` rows, in order, without `leaked` training images."""
        excluded = {*leaked, *self.left_out}
        if not (rows := [row for row in sample if row not in excluded]):
            raise SatError(
                f"None of these {len(sample):,} {self.split} images is left to score: each is a "
                "training image, or a copy of one. Name a cache of other images with --features."
            )
        count = self.trained_on
        if count and self.training_record and len(rows) < len(self.rows):
            count = self.training_record.count_images(self.cache, rows)
        limit = len(sample) if len(sample) < len(self.rows) + len(self.left_out) else 0
        left_out = [row for row in sample if row in excluded]
        return replace(self, rows=rows, left_out=left_out, trained_on=count, limit=limit)

    def note_left_out(self) -> None:
        if names := self.left_out_ids:
            note(
                f"{len(names):,} of {len(names) + len(self.rows):,} images are not scored, because "
                f"a model was trained on them or on copies of them ({first_few(names)}). "
                "The JSON output lists them under left_out_ids."
            )

    def signature(self) -> dict[str, object]:
        """Return the fields that record which data were scored, for printing beside the scores."""
        source = self.cache.contents.source
        splits = source.splits + (f",limit={source.limit}" if source.limit else "")
        fields: dict[str, object] = {
            "data": source.dataset,
            "split": self.split,
            "splits": splits if splits == "published" else f"{splits} {_NOT_PUBLISHED}",
        }
        for name, count in ("limit", self.limit), ("left_out", len(self.left_out)):
            if count:
                fields[name] = f"{count} {_NOT_PUBLISHED}" if splits == "published" else count
        if self.trained_on and self.split == "train":
            fields["trained_on"] = f"{self.trained_on} (training images inflate these scores)"
        elif self.trained_on:
            fields["trained_on"] = f"{self.trained_on} (copies within the published splits)"
        return fields


def select_images(runs: Sequence[Run], cache: Cache, split: str, limit: int = 0) -> Selection:
    """Select the images of a split to score, leaving out any that leaked into training."""
    record = TrainedOn.union([trained_on(run, [cache]) for run in runs])
    rows, left_out, count = scored_rows(record, cache, split)
    if count is None:
        note(
            f"These scores may include training images. {runs[0].name} has no record of the images "
            "that it was trained on, and its cache or the run that it started from is gone or has "
            "changed."
        )
    elif count and split == "train":
        at_least = "" if record.complete else "at least "
        note(
            f"The model was trained on {at_least}{count:,} of these {len(rows):,} images, "
            "so the scores overstate how well it does on new images."
        )
    elif count:
        note(
            f"The published test split holds copies of {count:,} training images. They are scored "
            "anyway, so that the result can be compared with published scores."
        )
    # Draw the --limit sample before removing training images, so every run gets the same sample.
    sample = cache.sample(cache.rows(split), limit)
    return Selection(cache, split, rows, left_out, record, count).restricted(sample)


def score_as_for(runs: Sequence[Run]) -> str:
    """Return the runs' `--score-as` setting, or "auto" if none of them has an explicit one."""
    named = {run.settings.score_as for run in runs} - {"auto"}
    if len(named) > 1:
        raise SatError(
            "These runs are set to be scored in different ways. Add --score-as coco to ignore case "
            "and punctuation for all of them, or --score-as written to count both."
        )
    return min(named, default="auto")


def note_changed_cache(run: Run, cache: Cache) -> None:
    """Warn if the feature cache's training or validation data have changed since training."""
    with suppress(SatError):  # raised if the cache no longer has the splits used in training
        if run.training_data(cache) == run.caches[0].training_data:
            return
    note(
        f"The feature cache {cache.path} has changed since {run.name} was trained, so these "
        "scores may not be comparable with earlier ones."
    )


def check_split(split: str, limit: int) -> None:
    if split not in SPLITS:
        raise SatError(f"split must be one of {', '.join(SPLITS)}, not {split!r}.")
    if limit < 0:
        raise SatError(f"limit must be a number of images, or 0 for all of them, not {limit}.")
