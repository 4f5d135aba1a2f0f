"""Building examples from Python lists, for features that were computed elsewhere."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from show_attend_tell.data.formats.columns import ColumnRequest
from show_attend_tell.data.formats.other_columns import json_value
from show_attend_tell.data.formats.rows import Row
from show_attend_tell.data.merging import captioned, merge_rows
from show_attend_tell.data.splits import draw_splits, splits_kind, splits_to_draw
from show_attend_tell.shared.examples import Example
from show_attend_tell.shared.messages import SatError


def examples_of(
    out: Path,
    ids: Sequence[str],
    captions: Sequence[Sequence[str]],
    splits: Sequence[str] | None,
    columns: Mapping[str, Sequence[Any]] | None,
    cached_splits: Mapping[str, str],
) -> tuple[list[Example], str]:
    """Return one example for each id, in order, and the origin of the splits.

    The origin is "seeded" if the validation and test splits were chosen here, and else "given".
    """
    splits, columns = [""] * len(ids) if splits is None else splits, columns or {}
    for name, values in ("captions", captions), ("splits", splits), *columns.items():
        if len(values) != len(ids):
            raise SatError(
                f"There are {len(ids)} image ids, but {name!r} has {len(values)} values. "
                "Give as many values as ids."
            )
    rows = (
        Row.from_layout(f"row {row}", str(name), json_value(texts), split=split)
        for row, (name, texts, split) in enumerate(zip(ids, captions, splits, strict=True))
    )
    if len(examples := captioned(merge_rows(out, rows, ColumnRequest()))) != len(ids):
        raise SatError("Each example needs a unique image id and at least one caption.")
    for name, values in columns.items():
        for example, value in zip(examples, values, strict=True):
            example.columns[name] = json_value(value)
    if drawn := splits_to_draw(examples):
        groups = [[example] for example in examples if example.split in ("", "train")]
        draw_splits(groups, drawn, cached_splits)
    return examples, splits_kind(drawn)
