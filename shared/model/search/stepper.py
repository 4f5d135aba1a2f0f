"""Wraps a model, or an ensemble of models, as the step function that search calls."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from show_attend_tell.shared.model.contract import State
from show_attend_tell.shared.model.fast.recurrence import Recurrence
from show_attend_tell.shared.model.fast.rows import ROUND, live_rows, put, take
from show_attend_tell.shared.model.inputs import Inputs
from show_attend_tell.shared.model.lstm import LocationPolicy
from show_attend_tell.shared.model.model import Model
from show_attend_tell.shared.text.tokenizer import Special


def ban_special_tokens(logits: Tensor, previous: Tensor, special: Special) -> Tensor:
    """Set the logits of the padding, start and unknown tokens to minus infinity, in place.

    The end token is forbidden too at the first step, so that no caption is empty.
    """
    logits[..., special.pad] = logits[..., special.start] = logits[..., special.unknown] = -math.inf
    logits[..., special.end].masked_fill_(previous == special.start, -math.inf)
    return logits


class Stepper:
    """Wraps a model and a batch as a function that returns the next word's log-probabilities."""

    def __init__(
        self,
        model: Model,
        inputs: Inputs,
        width: int,
        policy: LocationPolicy | None,
        typed: Sequence[int] = (),
    ) -> None:
        """Start decoding a batch. `typed` holds the ids of a prefix that the user supplied.

        The unknown token is allowed only at the positions where that prefix contains it.
        """
        self._unknown_at = {t for t, index in enumerate(typed) if index == model.special.unknown}
        self._model, self._decoder = model, model.decoder
        self._recurrence = Recurrence(len(inputs), width)
        self._memory, self.start = model.start(inputs, width, policy)
        # Each step's attention weights, context gate and hard-attention location.
        self.attended: list[dict[str, Any]] = []

    def __call__(self, state: State, words: Tensor) -> tuple[Tensor, State]:
        active = (words != self._model.special.pad).contiguous()
        live = live_rows(active, ROUND)
        embedded = self._model.embed(words)
        with self._recurrence.step(live, active):
            step = self._decoder.step(self._memory, state, embedded, live)
        previous = take(words.flatten(), live)
        logits = self._decoder.logits(take(step.output.flatten(0, 1), live), previous).float()
        if len(self.attended) not in self._unknown_at:
            ban_special_tokens(logits, previous, self._model.special)
        self.attended.append({name: getattr(step, name) for name in ("alpha", "gate", "location")})
        return put(logits.log_softmax(-1), live, words.shape), tuple(step.state)


class Ensemble:
    """A decoding step that averages the next-word probabilities of several models."""

    def __init__(self, members: Sequence[Stepper]) -> None:
        self._members = members
        self.start = tuple(x for member in members for x in member.start)

    def __call__(self, state: State, words: Tensor) -> tuple[Tensor, State]:
        parts = iter(state)
        results = [each(tuple(next(parts) for _ in each.start), words) for each in self._members]
        log_p = torch.stack([log_p for log_p, _ in results]).logsumexp(0) - math.log(len(results))
        return log_p, tuple(x for _, state in results for x in state)
