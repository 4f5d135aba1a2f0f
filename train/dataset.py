"""The cache as a torch `Dataset`, for people who write their own training loop."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import Dataset

from show_attend_tell.shared.files import StrPath
from show_attend_tell.shared.store.cache import Cache


class Item(NamedTuple):
    """An example that is one grid without padding."""

    grid: Tensor  # (rows, columns, channels), float16
    captions: list[str]  # the original text, not tokenised
    image_id: str


class MaskedItem(NamedTuple):
    """An example with a padding mask.

    It is used for caches with padded images, several images per example, or arrays that differ in
    length.
    """

    grid: Tensor  # (images or vectors, rows, columns, channels), float16
    captions: list[str]
    image_id: str
    mask: Tensor  # (images or vectors, rows, columns), False at padding


class FeatureDataset(Dataset[Item | MaskedItem]):
    """A dataset of one or more splits of a feature cache. It works in DataLoader workers.

    Every item of a cache is of the same type, `Item` or `MaskedItem`.
    """

    def __init__(self, features: StrPath, split: str = "train", *more_splits: str) -> None:
        self._cache = Cache(Path(features))
        self._rows = self._cache.rows(split, *more_splits)

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> Item | MaskedItem:
        cache, row = self._cache, self._rows[index]
        grids = torch.from_numpy(cache.read([row])).view(-1, *cache.encoding.shape)
        captions, image_id = list(cache.examples[row].captions), cache.examples[row].id
        if cache.max_parts == 1 and not cache.needs_mask:
            return Item(grids[0], captions, image_id)
        mask = torch.ones(grids.shape[:-1], dtype=torch.bool)
        if (stored := cache.mask([row])) is not None:
            mask = torch.from_numpy(stored).view_as(mask)
        return MaskedItem(grids, captions, image_id, mask)

    @staticmethod
    def collate(items: Sequence[Item | MaskedItem]) -> tuple[Any, ...]:
        """Batch each field of the items, padding grids and masks to the longest example.

        Captions and ids stay lists, so examples may have different numbers of captions.
        """
        columns: list[list[Any]] = [list(column) for column in zip(*items, strict=True)]
        return tuple(
            pad_sequence(column, batch_first=True) if isinstance(column[0], Tensor) else column
            for column in columns
        )
