"""Does a model look at what it names? Attention correctness (Liu, Mao, Sha and Yuille, 2017).

A map could look good and say nothing of the model, so its top tenth is also hidden from it.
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
from numpy.typing import NDArray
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
from show_attend_tell.shared.store.cache import Cache, Encoding

Array = NDArray[np.floating]

_BATCH = 32  # images
_HIDDEN_SHARE = 0.1


class Grounding(NamedTuple):
    """The figures of one phrase, each from 0 to 1."""

    correctness: float  # the attention inside its boxes, at the best of its words
    uniform: float  # the boxes' share of the area
    pointing: bool  # whether the peak cell's centre is inside, at its last word
    centre: bool  # whether the image's middle is


class Named(NamedTuple):
    """A phrase with boxes."""

    photo: int  # its place in the batch
    caption: int  # among that image's
    steps: list[int]  # at which its words begin
    corners: Array  # (boxes, 2, 2), as shares of the grid's sides
    cover: Array  # the share of each cell that is in a box


def box_scores(
    trained: TrainedModel, cache: Cache, rows: Sequence[int], boxes: Path, decoding: Decoding
) -> dict[str, dict[str, float]]:
    """For attention, and evidence if the model has it: the means of `Grounding`, and the falls."""
    if cache.encoding.encoder.startswith("arrays:") and cache.encoding.shape[0] == 1:
        raise SatError(f"The locations in {cache.path} make no grid, so --boxes cannot place them.")
    annotated = read_boxes(boxes, [cache.examples[row] for row in rows])
    photos = [(row, own) for row, own in zip(rows, annotated, strict=True) if own]
    found: dict[str, list[Grounding]] = defaultdict(list)
    falls: dict[str, list[float]] = defaultdict(list)
    device, random = trained.model.feature_mean.device, np.random.default_rng(0)
    with progress("Maps against boxes", len(photos), "photos") as bar:
        for start in range(0, len(photos), _BATCH):
            batch, captions = zip(*photos[start : start + _BATCH], strict=True)
            phrases = list(_phrases(trained, cache, batch, captions))
            inputs = Inputs.read(cache, batch).to(device)
            targets = _targets(trained, captions).to(device)
            maps = _maps(trained, inputs, targets, decoding)
            for kind, own in maps.items():
                found[kind] += [_of_phrase(own[p.steps, p.photo, p.caption], p) for p in phrases]
            for kind, fall in _falls(trained, inputs, targets, decoding, phrases, maps, random):
                falls[kind] += fall
            bar.update(len(batch))
    if not found["attention"]:
        raise SatError(
            f"{boxes} has no boxes for these images' captions. Images are matched by their Flickr "
            "numbers, and captions by their text."
        )
    if len(photos) < len(rows):
        note(f"{boxes} has captions of {len(photos):,} of the {len(rows):,} images.")
    return {
        kind: dict(zip(Grounding._fields, np.mean(own, 0).tolist(), strict=True))
        | {"phrases": len(own), "fall": fmean(falls[kind]), "random_fall": fmean(falls["random"])}
        for kind, own in found.items()
    }


def _targets(trained: TrainedModel, captions: Sequence[list[BoxedCaption]]) -> Tensor:
    """(steps, images, captions)."""
    tokenizer, pad = trained.model.tokenizer, trained.model.special.pad
    most = max(map(len, captions))
    ids = [
        tokenizer.target(own[i].text) if i < len(own) else [pad]
        for own in captions
        for i in range(most)
    ]
    targets = pad_sequence([torch.tensor(each) for each in ids], padding_value=pad)
    return targets.view(-1, len(captions), most)


def _said(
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
    """Each is (steps, images, captions, rows, columns)."""
    policy = reading_policy(trained, inputs, Decoding(hard_read=decoding.hard_read))
    if both := word_maps(trained, inputs, targets, policy):
        return {"attention": both[0].cpu().numpy(), "evidence": both[1].cpu().numpy()}
    if (alpha := _said(trained, inputs, targets, decoding).alpha) is None:
        raise SatError("This model has no attention to hold against boxes. Drop --boxes.")
    return {
        "attention": torch.unflatten(alpha, 3, (-1, inputs.layout.columns)).float().cpu().numpy()
    }


def _falls(
    trained: TrainedModel,
    inputs: Inputs,
    targets: Tensor,
    decoding: Decoding,
    phrases: list[Named],
    maps: dict[str, Array],
    random: np.random.Generator,
) -> Iterator[tuple[str, list[float]]]:
    """How far the probability of a phrase's last word falls when a map's top tenth is hidden.

    A hidden cell holds the training images' mean, from the caption's first word on. That takes a
    pass of its own for each phrase, so only each image's first caption with a phrase counts.
    """
    first = {phrase.photo: phrase.caption for phrase in reversed(phrases)}
    places = [(p.steps[-1], p.photo, p.caption) for p in phrases if p.caption == first[p.photo]]
    if not places:
        return
    step, photo, caption = map(list, zip(*places, strict=True))
    inputs = Inputs.concatenate([inputs.example(index) for index in photo])
    features, targets = inputs.features, targets[: max(step) + 1, photo, caption, None]

    def probability(seen: Tensor) -> Tensor:
        log_p, _ = _said(trained, replace(inputs, features=seen), targets, decoding).log_p()
        return log_p[step, range(len(step)), 0].exp()

    whole, mean = probability(features), trained.model.feature_mean.to(features)
    weights = {kind: own[step, photo, caption] for kind, own in maps.items()}
    weights["random"] = random.random(weights["attention"].shape)
    for kind, own in weights.items():
        top = torch.from_numpy(own).flatten(1).topk(math.ceil(_HIDDEN_SHARE * features.shape[1]))
        hidden = features.clone()
        hidden[torch.arange(len(inputs))[:, None], top.indices] = mean
        yield kind, (whole - probability(hidden)).tolist()


def _seen(example: Example, encoding: Encoding) -> Array:
    """The corners of what the grid covers, as shares of the image's sides: (2, 2)."""
    image = example.images[0]
    size = image.width or 1, image.height or 1  # arrays made elsewhere have no size
    box = seen_box(size, encoding)
    corners: Array = np.reshape(box, (2, 2)) / size
    return corners


def _phrases(
    trained: TrainedModel, cache: Cache, rows: Sequence[int], captions: Sequence[list[BoxedCaption]]
) -> Iterator[Named]:
    for photo, (row, own) in enumerate(zip(rows, captions, strict=True)):
        seen = _seen(cache.examples[row], cache.encoding)
        for caption, (text, phrases) in enumerate(own):
            for phrase in phrases:
                corners = (np.reshape(phrase.boxes, (-1, 2, 2)) - seen[0]) / (seen[1] - seen[0])
                cover = _coverage(corners, *cache.encoding.shape[:2])
                steps = _positions(trained, text, phrase)
                # Boxes that the crop leaves out, or that fill it, score alike wherever one looks.
                if steps and 1e-9 < cover.mean() < 1 - 1e-9:
                    yield Named(photo, caption, steps, corners, cover)


def _positions(trained: TrainedModel, text: str, phrase: Phrase) -> list[int]:
    tokenizer = trained.model.tokenizer
    before, through = (tokenizer.encode(text[:end].rstrip()) for end in (phrase.start, phrase.end))
    words = tokenizer.words_in(through)
    return [w.tokens.start for w in words if w.tokens.start >= len(before) and w.text != " "]


def _of_phrase(maps: Array, phrase: Named) -> Grounding:
    corners, cover = phrase.corners, phrase.cover
    row, column = np.unravel_index(maps[-1].argmax(), cover.shape)
    peak = ((column + 0.5) / cover.shape[1], (row + 0.5) / cover.shape[0])
    return Grounding(
        correctness=min(1.0, float((maps * cover).sum((1, 2)).max())),
        uniform=float(cover.mean()),
        pointing=bool(_inside(corners, np.array(peak))),
        centre=bool(_inside(corners, np.array([0.5, 0.5]))),
    )


def _coverage(corners: Array, rows: int, columns: int) -> Array:
    """The share of each cell that lies in any of the boxes: (rows, columns).

    The edges of cells and of boxes cut the image into pieces, each wholly inside or outside.
    """

    def cut(axis: int, cells: int) -> tuple[Array, Array]:
        """The pieces' middles, and the share of each cell that each piece is."""
        edges = np.union1d(np.linspace(0, 1, cells + 1), corners[..., axis].clip(0, 1))
        middles = (edges[:-1] + edges[1:]) / 2
        in_cell = np.arange(cells)[:, None] == np.floor(middles * cells)
        return middles, in_cell * np.diff(edges) * cells

    (x, across), (y, down) = cut(0, columns), cut(1, rows)
    return down @ _inside(corners, np.stack(np.meshgrid(x, y), -1)) @ across.T


def _inside(corners: Array, points: Array) -> NDArray[np.bool_]:
    """Whether each (x, y) lies in any of the (boxes, 2, 2)."""
    points = points[..., None, :]
    return np.asarray(((corners[:, 0] <= points) & (points <= corners[:, 1])).all(-1).any(-1))
