"""The interface between an objective and the training loop."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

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
    reported: Tensor  # a sum and a count, whose ratio is logged as the run's "loss"


class Objective(nn.Module, ABC):
    """A training loss. Its buffers are saved in the checkpoint with the optimiser's state."""

    def __init__(self, settings: Settings, caches: Caches | None) -> None:
        super().__init__()
        self.settings = settings
        self._examples = caches.examples if caches else []
        self._terms: dict[str, list[Tensor]] = {}

    @abstractmethod
    def corpus(self, tokenizer: Tokenizer, caches: Caches, rows: list[int]) -> Corpus:
        """Return the captions that an epoch iterates over."""

    @abstractmethod
    def forward(self, model: Model, batch: Batch, progress: Tensor) -> Loss:
        """Return the batch's loss. `progress` is the fraction of training that is done, 0 to 1."""

    def with_decoder_losses(
        self, total: Tensor, model: Model, forced: TeacherForced, batch: Batch
    ) -> Tensor:
        """Add a custom decoder's extra losses to `total`, each times the number of words."""
        if not hasattr(type(model.decoder), "losses"):
            return total
        columns = columns_of([self._examples[row] for row in batch.rows.tolist()])
        terms: dict[str, Tensor] = model.decoder.losses(forced.memory, forced.whole, columns)
        for name, term in terms.items():
            self._terms.setdefault(name, []).append(term.detach())
        return total + sum(terms.values()) * forced.real.sum()

    def take_terms(self) -> dict[str, float]:
        """Return the mean of each of a custom decoder's extra losses since the last call."""
        terms, self._terms = self._terms, {}
        return {name: torch.stack(steps).float().mean().item() for name, steps in terms.items()}

    def observe(self, reported: Tensor) -> None:
        """Update running statistics after a step, given `Loss.reported` summed over processes."""


def columns_of(examples: Sequence[Example]) -> dict[str, list[Any]]:
    """Return these examples' values for each extra column of the caption file."""
    names = dict.fromkeys(name for example in examples for name in example.columns)
    return {name: [example.columns.get(name) for example in examples] for name in names}
