"""Does a model look at what it names? Attention correctness (Liu, Mao, Sha and Yuille, 2017)."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from show_attend_tell.data.sets.boxes import BoxedCaption, Phrase, read_boxes
from show_attend_tell.extract.encoder import seen_box
from show_attend_tell.shared.messages import SatError, note, progress
from show_attend_tell.shared.model.model import TrainedModel
from show_attend_tell.shared.model.search.decoding import reading_policy
from show_attend_tell.shared.model.teacher_forcing import teacher_forced
from show_attend_tell.shared.runtime.device import autocast, product_dtype
from show_attend_tell.shared.settings import Decoding
from show_attend_tell.shared.store.cache import Cache, Encoding, Entry

Array = NDArray[np.floating]

_BATCH = 32  # photos


class Grounding(NamedTuple):
    """The figures of one phrase, each from 0 to 1."""

    correctness: float  # the attention inside its boxes, at the best of its words
    uniform: float  # the boxes' share of the area
    pointing: bool  # whether the peak cell's centre is inside, at its last word
    centre: bool  # whether the photo's middle is


def attention_scores(
    trained: TrainedModel, cache: Cache, rows: Sequence[int], boxes: Path, decoding: Decoding
) -> dict[str, float]:
    """The means of `Grounding` over the phrases of these photos' captions, and their number."""
    if cache.encoding.encoder.startswith("arrays:") and cache.encoding.shape[0] == 1:
        raise SatError(f"The locations in {cache.path} make no grid, so --boxes cannot place them.")
    annotated = read_boxes(boxes, [cache.entries[row] for row in rows])
    photos = [(row, own) for row, own in zip(rows, annotated, strict=True) if own]
    found: list[Grounding] = []
    with progress("Attention against boxes", len(photos), "photos") as bar:
        for start in range(0, len(photos), _BATCH):
            batch, captions = zip(*photos[start : start + _BATCH], strict=True)
            alpha = _attention(
                trained, torch.from_numpy(cache.read_finite(batch)), captions, decoding
            )
            for row, own, maps in zip(batch, captions, alpha, strict=True):
                found += _of_photo(trained, own, maps, _seen(cache.entries[row], cache.encoding))
            bar.update(len(batch))
    if not found:
        raise SatError(
            f"{boxes} has no boxes for these photos' captions. Photos are matched by their Flickr "
            "numbers, and captions by their text."
        )
    if len(photos) < len(rows):
        note(f"{boxes} has captions of {len(photos):,} of the {len(rows):,} photos.")
    means = np.mean(found, 0).tolist()
    return dict(zip(Grounding._fields, means, strict=True)) | {"phrases": len(found)}


def _attention(
    trained: TrainedModel,
    grids: Tensor,
    captions: Sequence[list[BoxedCaption]],
    decoding: Decoding,
) -> Array:
    """Where the model looks before it says each word: (photos, captions, words, rows, columns)."""
    tokenizer, pad = trained.model.tokenizer, trained.model.special.pad
    most = max(map(len, captions))
    ids = [
        tokenizer.target(own[i].text) if i < len(own) else [pad]
        for own in captions
        for i in range(most)
    ]
    device = trained.model.feature_mean.device
    targets = pad_sequence([torch.tensor(each) for each in ids], padding_value=pad)
    targets, grids = targets.view(-1, len(captions), most).to(device), grids.to(device)
    policy = reading_policy(trained, grids, Decoding(hard_read=decoding.hard_read))
    with torch.no_grad(), autocast(device, product_dtype(device, decoding.precision)):
        alpha = teacher_forced(trained.model.eval(), grids, targets, policy=policy).alpha
    if alpha is None:
        raise SatError("This model has no attention to hold against boxes. Drop --boxes.")
    maps = torch.unflatten(alpha.permute(1, 2, 0, 3), 3, (-1, trained.columns))
    return maps.float().cpu().numpy()


def _seen(entry: Entry, encoding: Encoding) -> Array:
    """The corners of what the grid covers, as shares of the photo's sides: (2, 2)."""
    size = (entry.width or 1, entry.height or 1)  # arrays made elsewhere have no size
    box = seen_box(size, encoding.resize, encoding.pixels)
    corners: Array = np.reshape(box, (2, 2)) / size
    return corners


def _of_photo(
    trained: TrainedModel, captions: list[BoxedCaption], alpha: Array, seen: Array
) -> Iterator[Grounding]:
    for (text, phrases), maps in zip(captions, alpha, strict=False):
        for phrase in phrases:
            corners = (np.reshape(phrase.boxes, (-1, 2, 2)) - seen[0]) / (seen[1] - seen[0])
            cover = _coverage(corners, *maps.shape[1:])
            words = _positions(trained, text, phrase)
            # Boxes that the crop leaves out, or that fill it, score the same wherever one looks.
            if words and 1e-9 < cover.mean() < 1 - 1e-9:
                yield _of_phrase(maps[words], corners, cover)


def _positions(trained: TrainedModel, text: str, phrase: Phrase) -> list[int]:
    tokenizer = trained.model.tokenizer
    before, through = (tokenizer.encode(text[:end].rstrip()) for end in (phrase.start, phrase.end))
    words = tokenizer.words_in(through)
    return [w.tokens.start for w in words if w.tokens.start >= len(before) and w.text != " "]


def _of_phrase(maps: Array, corners: Array, cover: Array) -> Grounding:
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

    The edges of cells and of boxes cut the photo into pieces, each wholly inside or outside.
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
