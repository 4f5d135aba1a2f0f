"""Choosing words. Search takes a step function and knows no model."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from show_attend_tell.shared.text.vocabulary import END, PAD, START

State = tuple[Tensor, ...]  # each (images, hypotheses, ...)
# From a state and the last words, to the next words' log-probabilities and the next state.
# Where the last word is PAD, the result is not used.
StepFunction = Callable[[State, Tensor], tuple[Tensor, State]]


class BestCaptions(NamedTuple):
    """Each image's best caption. An unfinished one has no END."""

    words: Tensor  # (steps, images), padded
    beams: Tensor  # (steps, images): the hypothesis whose step proposed each word
    score: Tensor  # (images,): log-probability over length to the power of the penalty


def beam_search(
    step: StepFunction, state: State, max_steps: int, length_penalty: float
) -> BestCaptions:
    """As many beams as `state` has hypotheses. An image's beam narrows by one as each finishes."""
    images, width = state[0].shape[:2]
    device = state[0].device
    image, rank = torch.arange(images, device=device), torch.arange(width, device=device)
    scores = torch.where(rank == 0, 0.0, -math.inf).expand(images, width)
    room = torch.full((images, 1), width, device=device)
    words = torch.full((images, width), START, device=device)
    # Each hypothesis's words and beams so far: (images, width, steps, 2).
    paths = torch.full((images, width, max_steps, 2), PAD, device=device)
    best_path, best_score = paths[:, 0], torch.full((images,), -math.inf, device=device)

    for t in range(max_steps):
        log_p, state = step(state, words.masked_fill(scores == -math.inf, PAD))
        scores, chosen = (scores.unsqueeze(-1) + log_p).flatten(1).topk(width)
        scores = scores.masked_fill(rank >= room, -math.inf)
        beams, words = chosen // log_p.shape[-1], chosen % log_p.shape[-1]
        state = tuple(x[image[:, None], beams] for x in state)
        paths = paths[image[:, None], beams]
        paths[:, :, t] = torch.stack([words, beams], -1)

        ended = (words == END) & (scores > -math.inf)
        # Out of steps, an image that has finished nothing takes its best unfinished beam.
        last_chance = (room == width) & ~ended.any(1, keepdim=True) & (t == max_steps - 1)
        score, which = scores.masked_fill(~(ended | last_chance), -math.inf).max(1)
        score = score / (t + 1) ** length_penalty
        best_path = torch.where((score > best_score)[:, None, None], paths[image, which], best_path)
        best_score = torch.maximum(score, best_score)

        room = room - ended.sum(1, keepdim=True)
        scores = scores.masked_fill(ended, -math.inf)
        if (scores == -math.inf).all():
            break
    best_words, best_beams = best_path[:, : t + 1].permute(2, 1, 0)
    return BestCaptions(best_words, best_beams, best_score)


def roll_out(
    step: StepFunction, state: State, max_steps: int, choose: Callable[[Tensor], Tensor]
) -> tuple[Tensor, Tensor]:
    """Follow `choose`, from log-probabilities to words, in every hypothesis independently.

    Returns the padded words, (steps, images, hypotheses), and each caption's log-probability.
    """
    fed = torch.full(state[0].shape[:2], START, device=state[0].device)
    chosen, total = [], torch.zeros(fed.shape, device=fed.device)
    for _ in range(max_steps):
        log_p, state = step(state, fed)
        words = choose(log_p).masked_fill(fed == PAD, PAD)
        total += log_p.gather(-1, words.unsqueeze(-1)).squeeze(-1).masked_fill(fed == PAD, 0)
        chosen.append(words)
        fed = words.masked_fill(words == END, PAD)
        if (fed == PAD).all():
            break
    return torch.stack(chosen), total
