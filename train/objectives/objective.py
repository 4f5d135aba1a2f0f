"""What the update and the loop know of an objective."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

from torch import Tensor, nn

from show_attend_tell.shared.model.model import Model
from show_attend_tell.shared.store.run import Run
from show_attend_tell.shared.text.tokenizer import Tokenizer
from show_attend_tell.train.inputs.batches import Batch
from show_attend_tell.train.inputs.caches import Caches
from show_attend_tell.train.inputs.corpus import Corpus


class Loss(NamedTuple):
    total: Tensor  # to be minimised: a sum over the captions, not a mean
    reported: Tensor  # the sum and the count whose ratio is the run's "loss"


class Objective(nn.Module, ABC):
    """Its buffers are saved with the optimiser's state."""

    capturable: ClassVar[bool]  # it never waits for the host, so a CUDA graph can hold it
    select: ClassVar[str]  # what `--select auto` means

    @classmethod
    @abstractmethod
    def of(cls, run: Run, tokenizer: Tokenizer, caches: Caches) -> "Objective": ...

    @abstractmethod
    def corpus(self, tokenizer: Tokenizer, caches: Caches) -> tuple[Corpus, int]:
        """What an epoch goes through, and how many captions it learns from on the way."""

    @abstractmethod
    def forward(self, model: Model, batch: Batch, progress: Tensor) -> Loss:
        """`progress` runs from 0 to 1 over the schedule."""

    def observe(self, reported: Tensor) -> None:
        """Called after each step, with `Loss.reported` summed over the ranks."""
