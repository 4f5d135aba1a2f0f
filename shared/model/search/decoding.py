"""Grids into captions, with where the model looked for each word."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from show_attend_tell.shared.cache import Cache
from show_attend_tell.shared.decoding_settings import Decoding
from show_attend_tell.shared.device import autocast, product_dtype
from show_attend_tell.shared.model.attention import LocationPolicy, draw
from show_attend_tell.shared.model.loading import TrainedModel
from show_attend_tell.shared.model.search.beam import (
    BestCaptions,
    StepFunction,
    beam_search,
    roll_out,
)
from show_attend_tell.shared.model.search.stepper import Ensemble, Stepper
from show_attend_tell.shared.prefetch import prefetch
from show_attend_tell.shared.text.tokenizer import detokenize
from show_attend_tell.shared.text.vocabulary import END

_MOST_IMAGES, _MOST_HYPOTHESES = 192, 576  # in a batch


@dataclass(frozen=True, kw_only=True, eq=False)
class Caption:
    """One photo's caption. An ensemble's attention, gates and cells are its first member's."""

    text: str
    words: list[str]
    score: float  # log-probability, over length to the power of the length penalty
    finished: bool  # False if it reached the length limit before the end token
    attention: NDArray[np.float32] | None = field(repr=False)  # (words, rows, columns)
    gates: list[float] | None  # beta, for each word
    cells: list[tuple[int, int]] | None  # the (row, column) that hard attention read for each word


def batch_size(decoding: Decoding) -> int:
    width = 1 if decoding.sample else decoding.beam
    return max(1, min(_MOST_IMAGES, _MOST_HYPOTHESES // width))


def cached_batches(cache: Cache, rows: Sequence[int], decoding: Decoding) -> Iterator[Tensor]:
    size = batch_size(decoding)
    batches = (rows[start : start + size] for start in range(0, len(rows), size))
    return map(torch.from_numpy, prefetch(cache.read, batches))


def decode(
    models: Sequence[TrainedModel],
    batches: Iterable[Tensor],
    decoding: Decoding,
    generator: torch.Generator | None = None,
) -> Iterator[Caption]:
    """A caption for each grid of each batch. Several models are an ensemble."""
    device = models[0].model.feature_mean.device
    generator = generator or torch.Generator(device).manual_seed(decoding.seed)
    for trained in models:
        trained.model.eval()
    for grids in batches:
        with torch.no_grad(), autocast(device, product_dtype(device, decoding.precision)):
            found, stepper = _search(models, grids.to(device), decoding, generator)
        yield from _captions(models[0], found, stepper)


def _search(
    models: Sequence[TrainedModel], grids: Tensor, decoding: Decoding, generator: torch.Generator
) -> tuple[BestCaptions, Stepper]:
    sample = functools.partial(draw, generator=generator)
    members = [
        Stepper(
            trained.model,
            grids,
            width=1 if decoding.sample else decoding.beam,
            policy=LocationPolicy(sample)
            if decoding.sample and trained.settings.attention == "hard"
            else None,
        )
        for trained in models
    ]
    start = Ensemble(members).start
    step: StepFunction = members[0] if len(members) == 1 else Ensemble(members)
    max_steps = models[0].max_steps
    if not decoding.sample:
        return beam_search(step, start, max_steps, decoding.length_penalty), members[0]
    words, log_p = roll_out(
        step, start, max_steps, lambda log_p: sample((log_p / decoding.temperature).softmax(-1))
    )
    words = words.squeeze(2)
    score = log_p.squeeze(1) / words.count_nonzero(0) ** decoding.length_penalty
    return BestCaptions(words, torch.zeros_like(words), score), members[0]


def _captions(trained: TrainedModel, found: BestCaptions, stepper: Stepper) -> Iterator[Caption]:
    image = torch.arange(len(found.score), device=found.score.device)

    def along_best_path(name: str) -> Tensor | None:
        """(images, steps, ...)."""
        if getattr(stepper.looked[0], name) is None:
            return None
        pairs = zip(stepper.looked, found.beams, strict=True)
        return torch.stack([getattr(step, name)[image, beam] for step, beam in pairs], 1).cpu()

    alpha, gate, location = map(along_best_path, ("alpha", "gate", "location"))
    for i, (ids, score) in enumerate(
        zip(found.words.T.tolist(), found.score.tolist(), strict=True)
    ):
        words = trained.vocabulary.decode(ids)
        own = (i, slice(len(words)))
        maps = None if alpha is None else alpha[own].unflatten(1, (-1, trained.columns))
        places = None if location is None else location[own].tolist()
        yield Caption(
            text=detokenize(words, trained.settings.tokenizer),
            words=words,
            score=score,
            finished=END in ids,
            attention=None if maps is None else maps.float().numpy().copy(),
            gates=None if gate is None else gate[own].tolist(),
            cells=None if places is None else [divmod(place, trained.columns) for place in places],
        )
