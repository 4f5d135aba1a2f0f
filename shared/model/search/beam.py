"""Beam search and sampling. Both take a step function, and know nothing about the model."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from show_attend_tell.shared.model.contract import State
from show_attend_tell.shared.text.tokenizer import FIRST_FOUR, Special

# Takes a state of (images, hypotheses, ...) tensors and the last words. Returns the next words'
# log-probabilities and the next state. Where the last word is padding, the result is not used.
StepFunction = Callable[[State, Tensor], tuple[Tensor, State]]
# Adjusts the next words' log-probabilities, given the (images, hypotheses, steps) words so far.
Rule = Callable[[Tensor, Tensor], Tensor]


class BestCaptions(NamedTuple):
    """Each image's best captions, the best first. An unfinished one has no end token."""

    words: Tensor  # (steps, images, captions), padded
    beams: Tensor  # same shape as `words`: the index of the beam that each word extended
    log_p: Tensor  # same shape as `words`: each word's log-probability
    # (images, captions): log-probability divided by length to the power of the penalty.
    # It is minus infinity where search found fewer captions.
    score: Tensor


def beam_search(
    step: StepFunction,
    state: State,
    max_steps: int,
    length_penalty: float,
    captions: int = 1,
    special: Special = FIRST_FOUR,
) -> BestCaptions:
    """Return each image's best captions.

    The beam is as wide as `state` has hypotheses, and narrows by one for each finished caption.
    """
    images, width = state[0].shape[:2]
    device = state[0].device
    image, rank = torch.arange(images, device=device)[:, None], torch.arange(width, device=device)
    scores = torch.where(rank == 0, 0.0, -math.inf).expand(images, width)
    open_beams = torch.full((images, 1), width, device=device)
    words = torch.full((images, width), special.start, device=device)
    history, endings = [], []

    for t in range(max_steps):
        log_p, state = step(state, words.masked_fill(scores == -math.inf, special.pad))
        scores, best_pairs = (scores.unsqueeze(-1) + log_p).flatten(1).topk(width)
        scores = scores.masked_fill(rank >= open_beams, -math.inf)
        beams, words = best_pairs // log_p.shape[-1], best_pairs % log_p.shape[-1]
        state = tuple(x[image, beams] for x in state)
        history.append((words, beams, log_p[image, beams, words]))

        ended = (words == special.end) & (scores > -math.inf)
        endings.append(scores.masked_fill(~ended, -math.inf) / (t + 1) ** length_penalty)
        open_beams = open_beams - ended.sum(1, keepdim=True)
        scores = scores.masked_fill(ended, -math.inf)
        if (scores == -math.inf).all():
            break

    # Captions that were cut off at the length limit are candidates too. Drop those that would
    # outrank the best finished caption, so that a finished caption always comes first.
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
    """Return the words, beams and log-probabilities that led to each `beam` at its `last_step`."""
    path = []
    for t in reversed(range(len(history))):
        ended = t > last_step
        word, parent, log_p = (x.gather(1, beam).masked_fill(ended, 0) for x in history[t])
        path.append((word.masked_fill(ended, pad), parent, log_p))
        beam = torch.where(ended, beam, parent)
    return [torch.stack(each) for each in zip(*reversed(path), strict=True)]


def roll_out(
    step: StepFunction,
    state: State,
    max_steps: int,
    choose: Callable[[Tensor], Tensor],
    special: Special = FIRST_FOUR,
    stop_early: bool = True,
) -> tuple[Tensor, Tensor]:
    """Extend each hypothesis independently, with the word that `choose` picks from log p.

    Returns the padded words, (steps, images, hypotheses), and the log-probability of each.
    """
    fed = torch.full(state[0].shape[:2], special.start, device=state[0].device)
    all_words, all_log_p = [], []
    for _ in range(max_steps):
        log_p, state = step(state, fed)
        ended = fed == special.pad
        words = choose(log_p).masked_fill(ended, special.pad)
        all_log_p.append(log_p.gather(-1, words.unsqueeze(-1)).squeeze(-1).masked_fill(ended, 0))
        all_words.append(words)
        fed = words.masked_fill(words == special.end, special.pad)
        if stop_early and (fed == special.pad).all():
            break
    return torch.stack(all_words), torch.stack(all_log_p)


def with_rules(
    step: StepFunction, start: State, rules: Sequence[Rule]
) -> tuple[StepFunction, State]:
    """Return a step function that applies the rules, and its initial state.

    The words so far are appended to the state. Probabilities are not renormalised after a rule, so
    a caption's score does not depend on which other words the rules forbade.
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
    """Return a rule that starts captions with `forced`, and forbids repeating an n-gram."""

    def rule(log_p: Tensor, fed: Tensor) -> Tensor:
        words = fed[..., 1:]  # without the start token
        if (t := words.shape[-1]) < len(forced):
            others = torch.arange(log_p.shape[-1], device=log_p.device) != forced[t]
            return log_p.masked_fill(others, -math.inf)
        if 0 < no_repeat <= t:
            return log_p.scatter(-1, _would_repeat(words, no_repeat, special.pad), -math.inf)
        return log_p

    return rule


def _would_repeat(words: Tensor, n: int, pad: int) -> Tensor:
    """For each earlier n-gram, return the word that would repeat it now, or `pad` if none would."""
    grams = words.unfold(-1, n, 1)  # (images, hypotheses, n-grams, n)
    begun_again = (grams[..., :-1] == grams[..., -1:, 1:]).all(-1)
    return grams[..., -1].masked_fill(~begun_again, pad)
