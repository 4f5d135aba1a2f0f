"""Generates captions from features, together with each word's attention map."""

import functools
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from show_attend_tell.shared.model.inputs import Inputs
from show_attend_tell.shared.model.lstm import LocationPolicy, draw
from show_attend_tell.shared.model.mask_check import require_mask_support
from show_attend_tell.shared.model.model import TrainedModel
from show_attend_tell.shared.model.search.beam import (
    BestCaptions,
    StepFunction,
    beam_search,
    constraint,
    roll_out,
    with_rules,
)
from show_attend_tell.shared.model.search.evidence import Maps, Trace, as_maps
from show_attend_tell.shared.model.search.repeats import charged, charging
from show_attend_tell.shared.model.search.stepper import Ensemble, Stepper
from show_attend_tell.shared.model.search.typed import Typed
from show_attend_tell.shared.runtime.device import autocast, memory_blamed_on, product_dtype
from show_attend_tell.shared.runtime.prefetch import prefetch
from show_attend_tell.shared.settings import Captioning, Decoding
from show_attend_tell.shared.store.cache import Cache
from show_attend_tell.shared.text.words import as_sentence

_MAX_IMAGES, _MAX_HYPOTHESES = 192, 576  # the most images and beams that are decoded in one batch


class Alternative(NamedTuple):
    text: str
    score: float


@dataclass(frozen=True, kw_only=True, eq=False)
class Caption:
    """One example's caption, with a probability and an attention map for each word.

    Maps are (words, rows, columns) for one image, (words, images, rows, columns) for several, and
    (words, 1, length) for a list of vectors. An ensemble's maps, gates and cells are those of its
    first member.
    """

    text: str
    words: list[str]
    score: float  # log-probability, divided by length to the power of the length penalty
    finished: bool  # False if it reached the length limit before the end token
    attention: Maps | None = field(repr=False)
    gates: list[float] | None  # for each word, the gate beta that scaled the context vector
    cells: list[tuple[int, ...]] | None  # for each word, the grid cell that hard attention read
    probabilities: list[float]  # the probability of each word, given the words before it
    alternatives: list[Alternative]  # the best captions, starting with this one, if requested
    unknown: list[str] = field(default_factory=list)  # typed words outside the vocabulary
    # The data needed to compute the evidence maps on demand.
    trace: Trace | None = field(default=None, repr=False)

    @property
    def evidence(self) -> Maps | None:
        """Maps of the image regions that support each word: attention weighted by its gradient.

        None if the decoder's attention weights have no gradient.
        """
        return None if self.trace is None else self.trace.read()

    def as_json(self, image: str) -> dict[str, Any]:
        """Return the object that `sat-caption --json` prints for the image named `image`."""
        line = {"image": image, "caption": self.text, "score": self.score}
        line |= {"words": self.words, "probabilities": self.probabilities}
        if self.unknown:
            line["unknown"] = self.unknown
        if self.alternatives:
            line["alternatives"] = [{"caption": t, "score": s} for t, s in self.alternatives]
        return line


def batch_size(decoding: Decoding) -> int:
    """Return how many examples to search at once."""
    return max(1, min(_MAX_IMAGES, _MAX_HYPOTHESES // decoding.width))


def cached_batches(cache: Cache, rows: Sequence[int], decoding: Decoding) -> Iterator[Inputs]:
    """Yield the features of these cache rows in batches, which are prefetched in the background."""
    size = batch_size(decoding)
    batches = (rows[start : start + size] for start in range(0, len(rows), size))
    return prefetch(functools.partial(Inputs.read, cache), batches)


def decode(
    models: Sequence[TrainedModel],
    batches: Iterable[Inputs],
    decoding: Decoding,
    generator: torch.Generator | None = None,
    given: str | None = None,
) -> Iterator[Caption]:
    """Yield a caption for each example of each batch. Several models form an ensemble.

    If a caption is `given`, there is no search, and the result has that caption's scores and maps.
    """
    options = Captioning(**vars(decoding))
    typed = Typed.of(models[0], options.prefix if given is None else given, given is not None)
    if given is not None:
        options = replace(options, beam=1, sample=False, alternatives=min(options.alternatives, 1))
    device = models[0].model.feature_mean.device
    dtype = product_dtype(device, options.precision)
    generator = generator or torch.Generator(device).manual_seed(options.seed)
    width_flag = "--beam" if options.beam >= options.alternatives else "--alternatives"
    costs = None
    if options.repeats == "avoid":
        costs = torch.tensor(models[0].repeat_costs, device=device)
    for trained in models:
        trained.model.eval()
    for inputs in batches:
        shapes = list(map(inputs.layout.map_shape, inputs.part_counts()))
        if inputs.mask is not None:
            for trained in models:
                require_mask_support(trained.model, trained.settings)
        inputs = inputs.to(device).rounded_up() if device.type == "cuda" else inputs.to(device)
        with torch.no_grad(), autocast(device, dtype), memory_blamed_on(width_flag):
            found, stepper = _search(models, inputs, options, typed.ids, costs, generator)
        if costs is not None:
            # Add the penalties for repeated words back to the per-word log-probabilities. They stay
            # subtracted from the caption's score.
            found.log_p[..., 0] += charged(found.words[..., 0].T, costs).T
        yield from _captions(models[0], shapes, found, stepper, options, typed)


def reading_policy(
    trained: TrainedModel,
    inputs: Inputs,
    decoding: Decoding,
    generator: torch.Generator | None = None,
) -> LocationPolicy | None:
    """Return how hard attention picks locations when decoding. None means the most probable one."""
    if trained.settings.attention != "hard":
        return None
    if decoding.hard_read == "expected":
        device = trained.model.feature_mean.device
        return LocationPolicy(expected=torch.ones(len(inputs), dtype=torch.bool, device=device))
    return LocationPolicy(functools.partial(draw, generator=generator)) if decoding.sample else None


def _search(
    models: Sequence[TrainedModel],
    inputs: Inputs,
    options: Captioning,
    forced: list[int],
    costs: Tensor | None,
    generator: torch.Generator,
) -> tuple[BestCaptions, Stepper]:
    policies = [reading_policy(each, inputs, options, generator) for each in models]
    members = [
        Stepper(each.model, inputs, options.width, policy, forced)
        for each, policy in zip(models, policies, strict=True)
    ]
    start, special = Ensemble(members).start, models[0].model.special
    step: StepFunction = members[0] if len(members) == 1 else Ensemble(members)
    rules = [] if costs is None else [charging(costs)]
    if forced or options.no_repeat:
        rules.append(constraint(forced, options.no_repeat, special))
    if rules:
        step, start = with_rules(step, start, rules)
    max_steps, penalty = models[0].max_steps, options.length_penalty
    if not options.sample:
        count = options.width if options.alternatives else 1
        return beam_search(step, start, max_steps, penalty, count, special), members[0]

    def sample(log_p: Tensor) -> Tensor:
        return draw((log_p / options.temperature).softmax(-1), generator)

    words, log_p = roll_out(step, start, max_steps, sample, special)
    score = log_p.sum(0) / (words != special.pad).sum(0) ** penalty
    return BestCaptions(words, torch.zeros_like(words), log_p, score), members[0]


def _captions(
    trained: TrainedModel,
    shapes: list[tuple[int, ...]],
    found: BestCaptions,
    stepper: Stepper,
    options: Captioning,
    typed: Typed,
) -> Iterator[Caption]:
    tokenizer = trained.model.tokenizer
    image = torch.arange(len(found.score), device=found.score.device)

    def along_best_path(name: str, dtype: torch.dtype = torch.float32) -> NDArray[Any] | None:
        """Return this field of `Step` for each image's best caption, as (images, steps, ...)."""
        if stepper.attended[0][name] is None:
            return None
        pairs = zip(stepper.attended, found.beams[..., 0], strict=True)
        path = torch.stack([step[name][image, beam] for step, beam in pairs], 1)
        return path.to("cpu", dtype).numpy()

    def text_of(ids: list[int]) -> str:
        text = typed.caption(tokenizer, tokenizer.without_special(ids))
        return as_sentence(text) if options.sentence else text

    alpha, gate = along_best_path("alpha"), along_best_path("gate")
    location = along_best_path("location", torch.long) if options.hard_read == "location" else None
    probabilities = found.log_p[..., 0].T.exp().tolist()
    for i, (ids, scores) in enumerate(
        zip(found.words.permute(1, 2, 0).tolist(), found.score.tolist(), strict=True)
    ):
        words = tokenizer.words_in(tokens := tokenizer.without_special(ids[0]))
        # A word of several tokens uses the attention map of its first token.
        starts = [word.tokens.start for word in words]
        read = None if location is None else location[i, : len(tokens)].tolist()
        yield Caption(
            text=text_of(ids[0]),
            words=[*typed.words, *(word.text for word in words[len(typed.words) :])],
            score=scores[0],
            finished=trained.model.special.end in ids[0],
            attention=None if alpha is None else as_maps(alpha[i, starts], shapes[i]),
            gates=None if gate is None else gate[i, starts].tolist(),
            cells=None if read is None else [_cell(read[t], shapes[i]) for t in starts],
            probabilities=[math.prod(probabilities[i][word.tokens]) for word in words],
            alternatives=_alternatives(map(text_of, ids), scores, options.alternatives),
            unknown=typed.unknown,
            trace=Trace(trained, tokens, starts, read) if tokens else None,
        )


def _cell(location: int, shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(location, shape)))


def _alternatives(texts: Iterable[str], scores: list[float], count: int) -> list[Alternative]:
    if not count:
        return []
    distinct: dict[str, float] = {}  # different tokens can decode to the same text
    for text, score in zip(texts, scores, strict=True):
        if score > -math.inf:
            distinct.setdefault(text, score)
    return [Alternative(*each) for each in distinct.items()][:count]
