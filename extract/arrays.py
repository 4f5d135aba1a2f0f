"""A cache from grids that were computed elsewhere."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from show_attend_tell.data.arrays import examples_of
from show_attend_tell.extract import writer
from show_attend_tell.shared.examples import ExampleImage
from show_attend_tell.shared.files import StrPath, sole_writer
from show_attend_tell.shared.messages import SatError
from show_attend_tell.shared.store.cache import Contents, Encoding, Source, partial_path

_ROWS_AT_ONCE = 64


def write_cache(
    features: Any,
    image_ids: Sequence[str],
    captions: Sequence[Sequence[str]],
    *,
    encoder: str,
    splits: Sequence[str] | None = None,
    columns: Mapping[str, Sequence[Any]] | None = None,
    channels_first: bool | None = None,
    out: StrPath = "feats.h5",
    overwrite: bool = False,
) -> Path:
    """Store (N, locations, channels) or (N, rows, columns, channels) features, and return the path.

    `features` is an array, a tensor or an h5py dataset; it is read a row at a time. `encoder` is
    your name for what made it: a run refuses a cache of another name. Without `splits` they are
    seeded. `columns` holds further values by name, one for each image. `channels_first` says
    where the channels are, which a grid needs unless it is square and has more channels than rows.
    """
    target, shape = Path(out).resolve(), tuple(features.shape)
    if len(shape) not in (3, 4) or 0 in shape:
        raise SatError(f"features must be (N, L, D) or (N, rows, columns, D), not {shape}.")
    if shape[0] != len(image_ids):
        raise SatError(f"There are {shape[0]} grids: give as many ids, caption lists and splits.")
    old = None if overwrite else writer.stored_contents(target)
    kept = {example.id: example.split for example in old.examples} if old else {}
    examples, kind = examples_of(Path(out), image_ids, captions, splits, columns, kept)
    source = Source("own", None, kind)
    if channels_first is None and len(shape) == 4:
        _, first, middle, last = shape
        channels_first = first > middle == last
        if not (channels_first or first == middle < last):
            raise SatError(f"The channels of {shape} could be first or last. Set channels_first.")
    if channels_first:
        shape = (shape[0], *shape[2:], shape[1])

    def grid(row: int) -> NDArray[np.float16]:
        values = features[row]
        values = values if isinstance(values, torch.Tensor) else torch.tensor(np.asarray(values))
        half = (values.movedim(0, -1) if channels_first else values).detach().half().cpu()
        if not half.isfinite().all():
            raise SatError(f"Row {row} holds values that are NaN or too large for float16.")
        return half.numpy()

    for row, example in enumerate(examples):
        example.images = (ExampleImage(example.id, sha256(grid(row).tobytes()).hexdigest()),)
    sides = (1, shape[1]) if len(shape) == 3 else shape[1:3]
    encoding = Encoding(f"arrays:{encoder}", "", "whole", 0, (), (), (*sides, shape[-1]))
    with sole_writer(target):
        caches = writer.reusable_caches(target, encoding, overwrite)
        contents = Contents(encoding, source, examples)
        for cache in [] if overwrite else caches:
            writer.require_an_update(cache, contents)
        if (missing := writer.plan(target, contents, caches)) is not None:
            with closing(writer.GridWriter(partial_path(target))) as grids_out:
                for start in range(0, len(missing), _ROWS_AT_ONCE):
                    some = missing[start : start + _ROWS_AT_ONCE]
                    grids_out.write(some, np.stack([grid(row) for row, _ in some]))
            writer.publish(target)
    return Path(out)
