"""Choosing words. Search takes a step function and knows no model."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from show_attend_tell.shared.model.contract import State
from show_attend_tell.shared.text.tokenizer import FIRST_FOUR, Special

# From a state of (images, hypotheses, ...) tensors and the last words, to the next words'
# log-probabilities and the next state. Where the last word is padding, the result is not used.
StepFunction = Callable[[State, Tensor], tuple[Tensor, State]]
# From those log-probabilities and the (images, hypotheses, steps) words fed so far, to better ones.
Rule = Callable[[Tensor, Tensor], Tensor]


class BestCaptions(NamedTuple):
    """Each image's best captions, the best first. An unfinished one has no end token."""

    words: Tensor  # (steps, images, captions), padded
    beams: Tensor  # likewise: the hypothesis whose step proposed each word
    log_p: Tensor  # likewise: each word's log-probability
    # (images, captions): log-probability over length to the power of the penalty, or minus
    # infinity where search found fewer captions.
    score: Tensor


def beam_search(
    step: StepFunction,
    state: State,
    max_steps: int,
    length_penalty: float,
    captions: int = 1,
    special: Special = FIRST_FOUR,
) -> BestCaptions:
    """As many beams as `state` has hypotheses. An image's beam narrows by one as each finishes."""
    images, width = state[0].shape[:2]
    device = state[0].device
    image, rank = torch.arange(images, device=device)[:, None], torch.arange(width, device=device)
    scores = torch.where(rank == 0, 0.0, -math.inf).expand(images, width)
    room = torch.full((images, 1), width, device=device)
    words = torch.full((images, width), special.start, device=device)
    history, endings = [], []

    for t in range(max_steps):
        log_p, state = step(state, words.masked_fill(scores == -math.inf, special.pad))
        scores, chosen = (scores.unsqueeze(-1) + log_p).flatten(1).topk(width)
        scores = scores.masked_fill(rank >= room, -math.inf)
        beams, words = chosen // log_p.shape[-1], chosen % log_p.shape[-1]
        state = tuple(x[image, beams] for x in state)
        history.append((words, beams, log_p[image, beams, words]))

        ended = (words == special.end) & (scores > -math.inf)
        endings.append(scores.masked_fill(~ended, -math.inf) / (t + 1) ** length_penalty)
        room = room - ended.sum(1, keepdim=True)
        scores = scores.masked_fill(ended, -math.inf)
        if (scores == -math.inf).all():
            break

    # Beams that ran out of steps count too, but none may outrank the best finished caption.
    cut_off = scores / max_steps**length_penalty
    best = torch.cat(endings, 1).amax(1, keepdim=True)
    cut_off = cut_off.masked_fill((cut_off >= best) & (best > -math.inf), -math.inf)
    endings[-1] = torch.maximum(endings[-1], cut_off)
    score, place = torch.cat(endings, 1).sort(descending=True, stable=True)
    score, place = score[:, :captions], place[:, :captions]
    words, beams, log_p = _trace_back(history, place // width, place % width, special.pad)
    return BestCaptions(words, beams, log_p, score)


def _trace_back(
    history: list[tuple[Tensor, Tensor, Tensor]], last_step: Tensor, beam: Tensor, pad: int
) -> list[Tensor]:
    """The words, beams and log-probabilities that led to each `beam` at its `last_step`."""
    path = []
    for t in reversed(range(len(history))):
        over = t > last_step
        word, parent, log_p = (x.gather(1, beam).masked_fill(over, 0) for x in history[t])
        path.append((word.masked_fill(over, pad), parent, log_p))
        beam = torch.where(over, beam, parent)
    return [torch.stack(each) for each in zip(*reversed(path), strict=True)]


def roll_out(
    step: StepFunction,
    state: State,
    max_steps: int,
    choose: Callable[[Tensor], Tensor],
    special: Special = FIRST_FOUR,
    stop_early: bool = True,
) -> tuple[Tensor, Tensor]:
    """Follow `choose`, from log-probabilities to words, in every hypothesis independently.

    Returns the padded words, (steps, images, hypotheses), and the log-probability of each.
    """
    fed = torch.full(state[0].shape[:2], special.start, device=state[0].device)
    chosen, chances = [], []
    for _ in range(max_steps):
        log_p, state = step(state, fed)
        over = fed == special.pad
        words = choose(log_p).masked_fill(over, special.pad)
        chances.append(log_p.gather(-1, words.unsqueeze(-1)).squeeze(-1).masked_fill(over, 0))
        chosen.append(words)
        fed = words.masked_fill(words == special.end, special.pad)
        if stop_early and (fed == special.pad).all():
            break
    return torch.stack(chosen), torch.stack(chances)


def with_rules(
    step: StepFunction, start: State, rules: Sequence[Rule]
) -> tuple[StepFunction, State]:
    """A step function that obeys them. The words fed so far travel at the end of the state.

    What is left is not normalised again, so a caption has one score however it was found.
    """

    def ruled_step(state: State, words: Tensor) -> tuple[Tensor, State]:
        log_p, inner = step(state[:-1], words)
        fed = torch.cat([state[-1], words.unsqueeze(-1)], -1)
        for rule in rules:
            log_p = rule(log_p, fed)
        return log_p, (*inner, fed)

    nothing_fed = start[0].new_empty((*start[0].shape[:2], 0), dtype=torch.long)
    return ruled_step, (*start, nothing_fed)


def constraint(forced: Sequence[int], no_repeat: int, special: Special) -> Rule:
    """Captions start with `forced`, and then repeat no `no_repeat`-gram."""

    def rule(log_p: Tensor, fed: Tensor) -> Tensor:
        said = fed[..., 1:]  # without the start token
        if (t := said.shape[-1]) < len(forced):
            others = torch.arange(log_p.shape[-1], device=log_p.device) != forced[t]
            return log_p.masked_fill(others, -math.inf)
        if 0 < no_repeat <= t:
            return log_p.scatter(-1, _would_repeat(said, no_repeat, special.pad), -math.inf)
        return log_p

    return rule


def _would_repeat(said: Tensor, n: int, pad: int) -> Tensor:
    """For each n-gram in `said`: its last word if that would say it again, and else padding."""
    grams = said.unfold(-1, n, 1)  # (images, hypotheses, n-grams, n)
    begun_again = (grams[..., :-1] == grams[..., -1:, 1:]).all(-1)
    return grams[..., -1].masked_fill(~begun_again, pad)
