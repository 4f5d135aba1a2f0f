"""What the update and the loop know of an objective."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from show_attend_tell.shared.examples import Example
from show_attend_tell.shared.model.model import Model
from show_attend_tell.shared.model.teacher_forcing import TeacherForced
from show_attend_tell.shared.settings import Settings
from show_attend_tell.shared.text.tokenizer import Tokenizer
from show_attend_tell.train.inputs.batches import Batch
from show_attend_tell.train.inputs.caches import Caches
from show_attend_tell.train.inputs.corpus import Corpus


class Loss(NamedTuple):
    total: Tensor  # to be minimised: a sum over the captions, not a mean
    reported: Tensor  # the sum and the count whose ratio is the run's "loss"


class Objective(nn.Module, ABC):
    """Its buffers are saved with the optimiser's state."""

    def __init__(self, settings: Settings, caches: Caches | None) -> None:
        super().__init__()
        self.settings = settings
        self._examples = caches.examples if caches else []
        self._terms: dict[str, list[Tensor]] = {}

    @abstractmethod
    def corpus(self, tokenizer: Tokenizer, caches: Caches, rows: list[int]) -> Corpus:
        """What an epoch goes through."""

    @abstractmethod
    def forward(self, model: Model, batch: Batch, progress: Tensor) -> Loss:
        """`progress` runs from 0 to 1 over the schedule."""

    def with_decoder_losses(
        self, total: Tensor, model: Model, forced: TeacherForced, batch: Batch
    ) -> Tensor:
        """Add the decoder's optional `losses`. Each counts as a loss per word."""
        if not hasattr(type(model.decoder), "losses"):
            return total
        columns = columns_of([self._examples[row] for row in batch.rows.tolist()])
        terms: dict[str, Tensor] = model.decoder.losses(forced.memory, forced.whole, columns)
        for name, term in terms.items():
            self._terms.setdefault(name, []).append(term.detach())
        return total + sum(terms.values()) * forced.real.sum()

    def take_terms(self) -> dict[str, float]:
        """The means of those losses since the last call."""
        terms, self._terms = self._terms, {}
        return {name: torch.stack(steps).float().mean().item() for name, steps in terms.items()}

    def observe(self, reported: Tensor) -> None:
        """Called after each step, with `Loss.reported` summed over the ranks."""


def columns_of(examples: Sequence[Example]) -> dict[str, list[Any]]:
    """For each of the caption file's other columns, these images' values."""
    names = dict.fromkeys(name for example in examples for name in example.columns)
    return {name: [example.columns.get(name) for example in examples] for name in names}
