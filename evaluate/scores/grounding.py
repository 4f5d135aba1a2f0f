"""Scores attention maps against bounding boxes (Liu, Mao, Sha and Yuille, 2017).

A map can lie on the right object and still say nothing about what the model used. So the 10% of
locations with the highest map values are also hidden from the model, to measure how far the word's
probability falls.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from show_attend_tell.data.sets.boxes import BoxedCaption, Phrase, read_boxes
from show_attend_tell.extract.resizing import seen_box
from show_attend_tell.shared.examples import Example
from show_attend_tell.shared.messages import SatError, note, progress
from show_attend_tell.shared.model.inputs import Inputs
from show_attend_tell.shared.model.model import TrainedModel
from show_attend_tell.shared.model.search.decoding import reading_policy
from show_attend_tell.shared.model.search.evidence import word_maps
from show_attend_tell.shared.model.teacher_forcing import TeacherForced, teacher_forced
from show_attend_tell.shared.runtime.device import autocast, product_dtype
from show_attend_tell.shared.settings import Decoding
from show_attend_tell.shared.store.cache import Cache
from show_attend_tell.shared.store.encoding import Encoding

Array = NDArray[np.floating]

_BATCH = 32  # images per batch
_HIDDEN_SHARE = 0.1


class PhraseScores(NamedTuple):
    """How well attention matches one phrase's bounding boxes. Each score is from 0 to 1."""

    correctness: float  # the share of attention inside the boxes, maximized over the phrase's words
    uniform: float  # the correctness that uniform attention would get, as a baseline
    pointing: bool  # whether the attention peak for the phrase's last word is inside a box
    centre: bool  # whether the image's centre is inside a box, as a baseline for `pointing`


class BoxedPhrase(NamedTuple):
    """A phrase of a reference caption, with the bounding boxes of the objects that it names.

    Coordinates run from 0 to 1 across the feature grid.
    """

    example: int  # the index of the phrase's example in the batch
    caption: int  # the index of the phrase's caption among that example's captions
    steps: list[int]  # the decoding step at which each word of the phrase begins
    corners: Array  # (boxes, 2, 2): the top-left and bottom-right (x, y) of each box
    coverage: Array  # (rows, columns): the fraction of each grid cell that is inside a box
    image: Array  # (2, 2): the corners of the image within the feature grid, excluding padding
    real_cells: int  # the number of grid cells that are not padding


def box_scores(
    trained: TrainedModel, cache: Cache, rows: Sequence[int], boxes: Path, decoding: Decoding
) -> dict[str, dict[str, float]]:
    """Score the model's maps against bounding boxes, and return the mean scores by kind of map.

    The keys are "attention" and, if the model supports gradient-weighted attention, "evidence".
    """
    if cache.encoding.from_arrays and cache.encoding.shape[0] == 1:
        raise SatError(
            f"--boxes needs a grid of features, but those in {cache.path} have no spatial layout. "
            "Drop --boxes."
        )
    if cache.max_parts > 1:
        raise SatError(
            f"--boxes needs one image for each example, but some examples in {cache.path} "
            "consist of several images. Drop --boxes."
        )
    captions_by_row = zip(rows, read_boxes(boxes, [cache.examples[r] for r in rows]), strict=True)
    annotated = [(row, captions) for row, captions in captions_by_row if captions]
    scores: dict[str, list[PhraseScores]] = defaultdict(list)
    falls: dict[str, list[float]] = defaultdict(list)
    device, random = trained.model.feature_mean.device, np.random.default_rng(0)
    with progress("Scoring maps against boxes", len(annotated), "images") as bar:
        for start in range(0, len(annotated), _BATCH):
            batch, captions = zip(*annotated[start : start + _BATCH], strict=True)
            phrases = list(_phrases(trained, cache, batch, captions))
            inputs = Inputs.read(cache, batch).to(device)
            targets = _targets(trained, captions).to(device)
            maps = _maps(trained, inputs, targets, decoding)
            for kind, values in maps.items():
                scores[kind] += [_score(values[p.steps, p.example, p.caption], p) for p in phrases]
            for kind, fall in _falls(trained, inputs, targets, decoding, phrases, maps, random):
                falls[kind] += fall
            bar.update(len(batch))
    if not scores["attention"]:
        raise SatError(
            f"{boxes} has no boxes for these images' captions. Check that the images are named by "
            "their Flickr numbers, and that their captions are Flickr30k's."
        )
    if len(annotated) < len(rows):
        note(
            f"{boxes} has boxes for only {len(annotated):,} of the {len(rows):,} images. "
            "The attention maps are scored on those images alone."
        )
    return {
        kind: dict(zip(PhraseScores._fields, np.mean(each, 0).tolist(), strict=True))
        | {"phrases": len(each), "fall": fmean(falls[kind]), "random_fall": fmean(falls["random"])}
        for kind, each in scores.items()
    }


def _targets(trained: TrainedModel, captions: Sequence[list[BoxedCaption]]) -> Tensor:
    """Return the captions as padded token ids: (steps, examples, captions)."""
    tokenizer, pad = trained.model.tokenizer, trained.model.special.pad
    max_captions = max(map(len, captions))
    ids = [
        tokenizer.target(texts[i].text) if i < len(texts) else [pad]
        for texts in captions
        for i in range(max_captions)
    ]
    targets = pad_sequence([torch.tensor(each) for each in ids], padding_value=pad)
    return targets.view(-1, len(captions), max_captions)


def _forward(
    trained: TrainedModel, inputs: Inputs, targets: Tensor, decoding: Decoding
) -> TeacherForced:
    policy = reading_policy(trained, inputs, Decoding(hard_read=decoding.hard_read))
    with (
        torch.no_grad(),
        autocast(targets.device, product_dtype(targets.device, decoding.precision)),
    ):
        return teacher_forced(trained.model.eval(), inputs, targets, policy=policy)


def _maps(
    trained: TrainedModel, inputs: Inputs, targets: Tensor, decoding: Decoding
) -> dict[str, Array]:
    """Return the reference captions' attention maps and, if available, their evidence maps.

    Each array has shape (steps, examples, captions, rows, columns).
    """
    policy = reading_policy(trained, inputs, Decoding(hard_read=decoding.hard_read))
    if both := word_maps(trained, inputs, targets, policy):
        return {"attention": both[0].cpu().numpy(), "evidence": both[1].cpu().numpy()}
    if (alpha := _forward(trained, inputs, targets, decoding).alpha) is None:
        raise SatError("This model has no attention maps to compare with boxes. Drop --boxes.")
    return {
        "attention": torch.unflatten(alpha, 3, (-1, inputs.layout.columns)).float().cpu().numpy()
    }


def _falls(
    trained: TrainedModel,
    inputs: Inputs,
    targets: Tensor,
    decoding: Decoding,
    phrases: list[BoxedPhrase],
    maps: dict[str, Array],
    random: np.random.Generator,
) -> Iterator[tuple[str, list[float]]]:
    """Yield, for each kind of map, how much hiding its top cells lowers each phrase's probability.

    The probability is that of the phrase's last word. The 10% of grid cells with the highest map
    values are replaced by the mean training feature, for the whole caption. Each phrase needs its
    own forward pass, so only the first annotated caption of each image is used.
    """
    first_caption = {phrase.example: phrase.caption for phrase in reversed(phrases)}
    phrases = [phrase for phrase in phrases if phrase.caption == first_caption[phrase.example]]
    if not phrases:
        return
    step = [phrase.steps[-1] for phrase in phrases]
    example, caption = [p.example for p in phrases], [p.caption for p in phrases]
    inputs = Inputs.concatenate([inputs.example(index) for index in example])
    targets = targets[: max(step) + 1, example, caption, None]

    def probability(features: Tensor) -> Tensor:
        log_p, _ = _forward(trained, replace(inputs, features=features), targets, decoding).log_p()
        return log_p[step, range(len(step)), 0].exp()

    before, mean = probability(inputs.features), trained.model.feature_mean.to(inputs.features)
    weights = {kind: values[step, example, caption] for kind, values in maps.items()}
    weights["random"] = random.random(weights["attention"].shape)
    for kind, values in weights.items():
        ranking, hidden = torch.from_numpy(values).flatten(1), inputs.features.clone()
        if inputs.mask is not None:
            ranking = ranking.masked_fill(~inputs.mask.cpu(), -1)
        for index, phrase in enumerate(phrases):
            top = ranking[index].topk(math.ceil(_HIDDEN_SHARE * phrase.real_cells))
            hidden[index, top.indices] = mean
        yield kind, (before - probability(hidden)).tolist()


def _on_grid(boxes: ArrayLike, example: Example, encoding: Encoding) -> Array:
    """Convert boxes from image coordinates to feature grid coordinates, both from 0 to 1.

    The two differ if the image was cropped or padded. The result has shape (boxes, 2, 2).
    """
    image = example.images[0]
    size = image.width or 1, image.height or 1  # imported feature arrays have no image size
    start, end = np.reshape(seen_box(size, encoding), (2, 2)) / size
    corners: Array = (np.reshape(boxes, (-1, 2, 2)) - start) / (end - start)
    return corners


def _phrases(
    trained: TrainedModel, cache: Cache, rows: Sequence[int], captions: Sequence[list[BoxedCaption]]
) -> Iterator[BoxedPhrase]:
    grid, mask = cache.encoding.shape[:2], cache.mask(rows)
    for index, (row, boxed_captions) in enumerate(zip(rows, captions, strict=True)):
        (image,) = _on_grid((0, 0, 1, 1), cache.examples[row], cache.encoding).clip(0, 1)
        real_cells = math.prod(grid) if mask is None else int(mask[index].sum())
        for caption, (text, phrases) in enumerate(boxed_captions):
            for phrase in phrases:
                corners = _on_grid(phrase.boxes, cache.examples[row], cache.encoding)
                coverage, steps = _coverage(corners, *grid), _word_steps(trained, text, phrase)
                # Skip a phrase whose boxes fill the image or were cropped away, because every
                # attention map would get the same score on it.
                if steps and 1e-9 < coverage.mean() < (image[1] - image[0]).prod() - 1e-9:
                    yield BoxedPhrase(index, caption, steps, corners, coverage, image, real_cells)


def _word_steps(trained: TrainedModel, text: str, phrase: Phrase) -> list[int]:
    """Return the decoding step at which each word of the phrase begins."""
    tokenizer = trained.model.tokenizer
    before, through = (
        tokenizer.encode_prefix(text[:end].rstrip()) for end in (phrase.start, phrase.end)
    )
    words = tokenizer.words_in(through)
    return [w.tokens.start for w in words if w.tokens.start >= len(before) and w.text != " "]


def _score(maps: Array, phrase: BoxedPhrase) -> PhraseScores:
    corners, coverage = phrase.corners, phrase.coverage
    row, column = np.unravel_index(maps[-1].argmax(), coverage.shape)
    peak = ((column + 0.5) / coverage.shape[1], (row + 0.5) / coverage.shape[0])
    return PhraseScores(
        correctness=min(1.0, float((maps * coverage).sum((1, 2)).max())),
        uniform=float(coverage.sum()) / phrase.real_cells,
        pointing=bool(_inside(corners, np.array(peak))),
        centre=bool(_inside(corners, phrase.image.mean(0))),
    )


def _coverage(corners: Array, rows: int, columns: int) -> Array:
    """Return the fraction of each grid cell that lies in any of the boxes: (rows, columns).

    Boxes may overlap, so the image is cut along all cell and box edges into rectangles. Each
    rectangle is then either wholly inside a box or outside all of them.
    """

    def cut(axis: int, cells: int) -> tuple[Array, Array]:
        """Cut one axis at all cell and box edges.

        Return the midpoint of each interval, and the fraction of each cell that it covers.
        """
        edges = np.union1d(np.linspace(0, 1, cells + 1), corners[..., axis].clip(0, 1))
        middles = (edges[:-1] + edges[1:]) / 2
        in_cell = np.arange(cells)[:, None] == np.floor(middles * cells)
        return middles, in_cell * np.diff(edges) * cells

    (x, across), (y, down) = cut(0, columns), cut(1, rows)
    return down @ _inside(corners, np.stack(np.meshgrid(x, y), -1)) @ across.T


def _inside(corners: Array, points: Array) -> NDArray[np.bool_]:
    """Return whether each (x, y) point lies in any of the boxes."""
    points = points[..., None, :]
    return np.asarray(((corners[:, 0] <= points) & (points <= corners[:, 1])).all(-1).any(-1))
