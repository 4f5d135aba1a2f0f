"""The result of evaluating one system on one split."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from show_attend_tell.evaluate.scores.scoring import Scores, Statistics
from show_attend_tell.evaluate.selection import Selection
from show_attend_tell.shared.examples import Example
from show_attend_tell.shared.store.cache import Cache
from show_attend_tell.shared.store.run import Run

if TYPE_CHECKING:  # the decoding module imports torch, which is slow
    from show_attend_tell.shared.model.search.decoding import Caption


@dataclass(frozen=True)
class Evaluation:
    """The captions that a model, baseline or file gives the selected examples, and their scores."""

    runs: list[Run]  # several for an ensemble, and none for a predictions file or a baseline
    selection: Selection
    texts: list[str]
    statistics: Statistics
    scores: Scores
    # The decoded captions with their attention maps. Empty unless they were decoded just now.
    captions: "list[Caption]" = field(default_factory=list)

    @property
    def cache(self) -> Cache:
        return self.selection.cache

    @property
    def rows(self) -> list[int]:
        return self.selection.rows

    @property
    def examples(self) -> list[Example]:
        return self.selection.examples

    @property
    def split(self) -> str:
        return self.selection.split
