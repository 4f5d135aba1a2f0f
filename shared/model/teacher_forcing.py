"""Teacher forcing: runs the decoder on known words. Every objective is computed from this."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from show_attend_tell.shared.model.contract import Decoder, State, Step
from show_attend_tell.shared.model.fast.operators import target_and_mean
from show_attend_tell.shared.model.fast.recurrence import Recurrence
from show_attend_tell.shared.model.fast.rows import (
    ROUND,
    Live,
    live_rows,
    put,
    rows_of_step,
    skips_padding,
    take,
)
from show_attend_tell.shared.model.inputs import Inputs
from show_attend_tell.shared.model.lstm import LocationPolicy, draw
from show_attend_tell.shared.model.model import Model
from show_attend_tell.shared.model.search.stepper import Stepper
from show_attend_tell.shared.text.tokenizer import FIRST_FOUR, Special


class TeacherForced(NamedTuple):
    """The result of running the decoder with teacher forcing.

    Tensors start with the axes (steps, images, captions), except where noted.
    """

    targets: Tensor
    real: Tensor  # True at real target words, False at padding
    fed: Tensor  # the input word at each step
    live: Live
    # (rows, vocabulary size), with one row for each target position that was not skipped as
    # padding.
    logits: Tensor
    memory: Any
    whole: Step  # the results of all decoding steps, stacked along the first axis
    mask: Tensor | None  # (images, locations), False at the padding in `alpha`

    @property
    def alpha(self) -> Tensor | None:
        return self.whole.alpha

    def rows(self, values: Tensor) -> Tensor:
        """Select one value for each row of `logits` from (steps, images, captions) values."""
        return take(values.flatten(), self.live)

    def per_word(self, rows: Tensor) -> Tensor:
        """Reshape one value per row of `logits` to (steps, images, captions), with 0 at padding."""
        return put(rows, self.live, self.targets.shape).masked_fill(~self.real, 0)

    def log_p(self) -> tuple[Tensor, Tensor]:
        """Return log p of each target word, and the mean of log p over the vocabulary."""
        at_target, mean = target_and_mean(self.logits, self.rows(self.targets))
        return self.per_word(at_target), self.per_word(mean)


def words_fed(targets: Tensor, special: Special = FIRST_FOUR) -> Tensor:
    """Return the input word y_{t-1} for each target y_t."""
    shifted = torch.cat([torch.full_like(targets[:1], special.start), targets[:-1]])
    return shifted.masked_fill(targets == special.pad, special.pad)


def teacher_forced(
    model: Model,
    inputs: Inputs,
    targets: Tensor,
    fed: Tensor | None = None,
    policy: LocationPolicy | None = None,
) -> TeacherForced:
    """Run the decoder on the input words `fed`, by default the targets shifted by one step."""
    fed = words_fed(targets, model.special) if fed is None else fed
    real = targets != model.special.pad
    memory, state = model.start(inputs, targets.shape[2], policy)
    words, live = model.embed(fed), live_rows(real, ROUND)
    if hasattr(type(model.decoder), "sequence"):
        whole = model.decoder.sequence(memory, state, words, live)
    else:
        started = skips_padding(fed.device) and bool((fed[0, :, 0] == model.special.start).all())
        share_first = started and model.shares_first_step
        whole = step_by_step(model.decoder, memory, state, words, real, share_first)
    logits = model.decoder.logits(take(whole.output.flatten(0, 2), live), take(fed.flatten(), live))
    return TeacherForced(targets, real, fed, live, logits, memory, whole, inputs.decoder_mask())


def step_by_step(
    decoder: Decoder,
    memory: Any,
    state: State,
    words: Tensor,
    real: Tensor,
    share_first: bool = False,
) -> Step:
    """Call `step` for each word, and stack the results as `ParallelDecoder.sequence` does."""
    steps: list[Step] = []
    recurrence = Recurrence(*real.shape[1:])
    for word, active in zip(words, real.contiguous(), strict=True):
        if share_first and not steps:
            with recurrence.step():
                steps.append(_step_once_per_image(decoder, memory, state, word))
        else:
            with recurrence.step(live := rows_of_step(active), active):
                steps.append(decoder.step(memory, state, word, live))
        state = steps[-1].state

    def over_time(name: str) -> Any:
        values = [getattr(step, name) for step in steps]
        return None if values[0] is None else torch.stack(values)

    return Step(state, *map(over_time, Step._fields[1:]))


def _step_once_per_image(decoder: Decoder, memory: Any, state: State, word: Tensor) -> Step:
    """Compute the first word's step once per image, since it is the same for all its captions."""

    def for_all(x: Any) -> Any:
        return None if x is None else x.expand(*word.shape[:2], *x.shape[2:])

    state, *others = decoder.step(memory, tuple(x[:, :1] for x in state), word[:, :1], None)
    return Step(tuple(map(for_all, state)), *map(for_all, others))


@torch.no_grad()
def scheduled_words(model: Model, inputs: Inputs, targets: Tensor, true_share: Tensor) -> Tensor:
    """Return the decoder's input words for scheduled sampling (Bengio et al., 2015).

    Each is the true word with probability `true_share`, and is otherwise sampled from the model.
    """
    fed = words_fed(targets, model.special)
    step = Stepper(model, inputs, targets.shape[2], None)
    state = step.start
    for t in range(1, len(fed)):
        log_p, state = step(state, fed[t - 1])
        drawn = torch.rand(fed[t].shape, device=fed.device) >= true_share
        replaced = drawn & (fed[t] != model.special.pad)
        fed[t] = torch.where(replaced, draw(log_p.exp()), fed[t])
    return fed
