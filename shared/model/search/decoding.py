"""Grids into captions, with where the model looked for each word."""

import functools
import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from show_attend_tell.shared.cache import Cache
from show_attend_tell.shared.decoding_settings import Captioning, Decoding
from show_attend_tell.shared.device import autocast, memory_blamed_on, product_dtype
from show_attend_tell.shared.messages import SatError
from show_attend_tell.shared.model.attention import LocationPolicy, draw
from show_attend_tell.shared.model.loading import TrainedModel
from show_attend_tell.shared.model.search.beam import (
    BestCaptions,
    StepFunction,
    beam_search,
    roll_out,
)
from show_attend_tell.shared.model.search.constraints import constrained
from show_attend_tell.shared.model.search.stepper import Ensemble, Stepper
from show_attend_tell.shared.model.search.wording import text_of, typed_ids
from show_attend_tell.shared.prefetch import prefetch
from show_attend_tell.shared.text.vocabulary import END

_MOST_IMAGES, _MOST_HYPOTHESES = 192, 576  # in a batch


class Alternative(NamedTuple):
    text: str
    score: float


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
    probabilities: list[float] = field(default_factory=list)  # of each word, after those before it
    alternatives: list[Alternative] = field(default_factory=list)  # if asked for; this one first

    def as_json(self, image: str) -> dict[str, Any]:
        """The object that `sat-caption --json` prints for the photo named `image`."""
        line = {"image": image, "caption": self.text, "score": self.score}
        line |= {"words": self.words, "probabilities": self.probabilities}
        if self.alternatives:
            line["alternatives"] = [{"caption": t, "score": s} for t, s in self.alternatives]
        return line


def batch_size(decoding: Decoding) -> int:
    return max(1, min(_MOST_IMAGES, _MOST_HYPOTHESES // decoding.width))


def cached_batches(cache: Cache, rows: Sequence[int], decoding: Decoding) -> Iterator[Tensor]:
    size = batch_size(decoding)
    batches = (rows[start : start + size] for start in range(0, len(rows), size))
    return map(torch.from_numpy, prefetch(cache.read_finite, batches))


def decode(
    models: Sequence[TrainedModel],
    batches: Iterable[Tensor],
    decoding: Decoding,
    generator: torch.Generator | None = None,
    given: str | None = None,
) -> Iterator[Caption]:
    """A caption for each grid of each batch. Several models are an ensemble.

    If a caption is `given` there is no search: the models are made to say it.
    """
    wanted = Captioning(**vars(decoding))
    if given is None:
        forced = typed_ids(models[0], wanted.prefix, "prefix")
    else:
        forced = [*typed_ids(models[0], given, "given caption"), END]
        if forced == [END]:
            raise SatError("The given caption holds no words.")
        wanted = replace(wanted, beam=1, sample=False, alternatives=min(wanted.alternatives, 1))
    device = models[0].model.feature_mean.device
    dtype = product_dtype(device, wanted.precision)
    generator = generator or torch.Generator(device).manual_seed(wanted.seed)
    for trained in models:
        trained.model.eval()
    for grids in batches:
        with torch.no_grad(), autocast(device, dtype), _memory_of_beams(wanted):
            found, stepper = _search(models, grids.to(device), wanted, forced, generator)
        yield from _captions(models[0], found, stepper, wanted)


def _memory_of_beams(wanted: Captioning) -> AbstractContextManager[None]:
    if wanted.width == 1:
        return nullcontext()
    return memory_blamed_on("--beam" if wanted.beam == wanted.width else "--alternatives")


def reading_policy(
    trained: TrainedModel,
    grids: Tensor,
    decoding: Decoding,
    generator: torch.Generator | None = None,
) -> LocationPolicy | None:
    """How a hard model reads these grids; None for its most probable location."""
    if trained.settings.attention != "hard":
        return None
    if decoding.hard_read == "expected":
        return LocationPolicy(expected=grids.new_ones(len(grids), dtype=torch.bool))
    return LocationPolicy(functools.partial(draw, generator=generator)) if decoding.sample else None


def _search(
    models: Sequence[TrainedModel],
    grids: Tensor,
    wanted: Captioning,
    forced: list[int],
    generator: torch.Generator,
) -> tuple[BestCaptions, Stepper]:
    members = [
        Stepper(each.model, grids, wanted.width, reading_policy(each, grids, wanted, generator))
        for each in models
    ]
    start = Ensemble(members).start
    step: StepFunction = members[0] if len(members) == 1 else Ensemble(members)
    if forced or wanted.no_repeat:
        step, start = constrained(step, start, forced, wanted.no_repeat)
    max_steps, penalty = models[0].max_steps, wanted.length_penalty
    if not wanted.sample:
        count = wanted.width if wanted.alternatives else 1
        return beam_search(step, start, max_steps, penalty, count), members[0]

    def sample(log_p: Tensor) -> Tensor:
        return draw((log_p / wanted.temperature).softmax(-1), generator)

    words, log_p = roll_out(step, start, max_steps, sample)
    score = log_p.sum(0) / words.count_nonzero(0) ** penalty
    return BestCaptions(words, torch.zeros_like(words), log_p, score), members[0]


def _captions(
    trained: TrainedModel, found: BestCaptions, stepper: Stepper, wanted: Captioning
) -> Iterator[Caption]:
    image = torch.arange(len(found.score), device=found.score.device)

    def along_best_path(name: str) -> Tensor | None:
        """(images, steps, ...)."""
        if getattr(stepper.looked[0], name) is None:
            return None
        pairs = zip(stepper.looked, found.beams[..., 0], strict=True)
        return torch.stack([getattr(step, name)[image, beam] for step, beam in pairs], 1).cpu()

    alpha, gate = along_best_path("alpha"), along_best_path("gate")
    location = along_best_path("location") if wanted.hard_read == "location" else None
    probabilities = found.log_p[..., 0].T.exp().tolist()
    for i, (ids, scores) in enumerate(
        zip(found.words.permute(1, 2, 0).tolist(), found.score.tolist(), strict=True)
    ):
        words = trained.vocabulary.decode(ids[0])
        own = (i, slice(len(words)))
        maps = None if alpha is None else alpha[own].unflatten(1, (-1, trained.columns))
        places = None if location is None else location[own].tolist()
        yield Caption(
            text=text_of(trained, words, wanted.sentence),
            words=words,
            score=scores[0],
            finished=END in ids[0],
            attention=None if maps is None else maps.float().numpy().copy(),
            gates=None if gate is None else gate[own].tolist(),
            cells=None if places is None else [divmod(place, trained.columns) for place in places],
            probabilities=probabilities[i][: len(words)],
            alternatives=_alternatives(trained, ids, scores, wanted) if wanted.alternatives else [],
        )


def _alternatives(
    trained: TrainedModel, captions: list[list[int]], scores: list[float], wanted: Captioning
) -> list[Alternative]:
    distinct: dict[str, float] = {}  # characters that differ only by an outer space read the same
    for ids, score in zip(captions, scores, strict=True):
        if score > -math.inf:
            text = text_of(trained, trained.vocabulary.decode(ids), wanted.sentence)
            distinct.setdefault(text, score)
    return [Alternative(*each) for each in distinct.items()][: wanted.alternatives]
