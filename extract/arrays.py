"""A cache from grids that were computed elsewhere."""

from collections.abc import Mapping, Sequence
from contextlib import closing
from hashlib import sha256
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from show_attend_tell.data.formats.other_columns import json_value
from show_attend_tell.data.records import RecordBook, Row
from show_attend_tell.data.splits import settle_splits, splits_kind
from show_attend_tell.extract import writer
from show_attend_tell.shared.examples import Example, ExampleImage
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
    given_splits = [None] * shape[0] if splits is None else splits
    if not shape[0] == len(image_ids) == len(captions) == len(given_splits):
        raise SatError(f"There are {shape[0]} grids: give as many ids, caption lists and splits.")
    values = {name: list(map(json_value, own)) for name, own in (columns or {}).items()}
    if uneven := [name for name, own in values.items() if len(own) != shape[0]]:
        raise SatError(f"There are {shape[0]} grids: give the column {uneven[0]!r} as many values.")
    given = (
        Row(f"row {row}", str(name), [own] if isinstance(own, str) else list(own), split)
        for row, (name, own, split) in enumerate(
            zip(image_ids, captions, given_splits, strict=True)
        )
    )
    if len(records := RecordBook(Path(out), given).records()) != shape[0]:
        raise SatError("Each grid needs an image id of its own and at least one caption.")
    old = None if overwrite else writer.stored_contents(target)
    kept = {example.id: example.split for example in old.examples} if old else {}
    source = Source("own", None, splits_kind(settle_splits(records, kept)))
    if channels_first is None and len(shape) == 4:
        _, first, middle, last = shape
        channels_first = first > middle == last
        if not (channels_first or first == middle < last):
            raise SatError(
                f"The channels of {shape} could be first or last. Set channels_first."
            )
    if channels_first:
        shape = (shape[0], *shape[2:], shape[1])

    def grid(row: int) -> NDArray[np.float16]:
        values = features[row]
        values = values if isinstance(values, torch.Tensor) else torch.tensor(np.asarray(values))
        half = (values.movedim(0, -1) if channels_first else values).detach().half().cpu()
        if not half.isfinite().all():
            raise SatError(f"Row {row} holds values that are NaN or too large for float16.")
        return half.numpy()

    examples = [
        Example(
            record.image,
            (ExampleImage(record.image, sha256(grid(row).tobytes()).hexdigest()),),
            tuple(record.captions),
            str(record.split),
            columns={name: own[row] for name, own in values.items()},
        )
        for row, record in enumerate(records)
    ]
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
