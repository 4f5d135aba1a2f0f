"""The cache as a torch `Dataset`, for people who write their own loop."""

from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.data import Dataset

from show_attend_tell.shared.files import StrPath
from show_attend_tell.shared.store.cache import Cache


class Item(NamedTuple):
    grid: Tensor  # (rows, columns, channels), float16
    captions: list[str]  # as written
    image_id: str


class FeatureDataset(Dataset[Item]):
    """The images of one or more splits. It works in worker processes, forked or spawned."""

    def __init__(self, features: StrPath, split: str = "train", *more_splits: str) -> None:
        self._cache = Cache(Path(features))
        self._rows = self._cache.rows(split, *more_splits)

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> Item:
        row = self._rows[index]
        grid = torch.from_numpy(self._cache.read([row])).view(self._cache.encoding.shape)
        example = self._cache.examples[row]
        return Item(grid, list(example.captions), example.id)

    @staticmethod
    def collate(items: list[Item]) -> tuple[Tensor, list[list[str]], list[str]]:
        """A `collate_fn` that allows images to have different numbers of captions."""
        grids, captions, image_ids = zip(*items, strict=True)
        return torch.stack(grids), list(captions), list(image_ids)
