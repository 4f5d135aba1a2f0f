"""Batches of images whose captions are of like length."""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from show_attend_tell.shared.runtime.prefetch import prefetch
from show_attend_tell.shared.runtime.ranks import Ranks
from show_attend_tell.train.inputs.caches import Caches
from show_attend_tell.train.inputs.corpus import Corpus

# Lengths are sorted within this many batches only, so that a batch's members change each epoch.
_SORTED_TOGETHER = 64


class Batch(NamedTuple):
    """One rank's share of a step."""

    grids: Tensor  # (images, locations, channels), as the cache holds them
    targets: Tensor  # (steps, images, captions)
    rows: Tensor  # (images,), in the cache
    all_words: Tensor  # the step's words over all ranks, by which the loss is divided

    def with_some_locations(self, share: float) -> "Batch":
        """Each grid cut down to a random share of its locations."""
        if share == 1:
            return self
        (images, locations, _), device = self.grids.shape, self.grids.device
        chances = torch.rand(images, locations, device=device)
        kept = chances.topk(math.ceil(share * locations)).indices
        kept += locations * torch.arange(images, device=device)[:, None]
        grids = self.grids.flatten(0, 1).index_select(0, kept.flatten())
        return self._replace(grids=grids.view(*kept.shape, -1))


class Batches:
    def __init__(
        self, caches: Caches, corpus: Corpus, batch_size: int, device: torch.device, ranks: Ranks
    ) -> None:
        self._caches, self._corpus, self._device, self._ranks = caches, corpus, device, ranks
        self._images = max(1, round(batch_size / corpus.sizes.mean()))
        self._resident = resident_grids(caches, device) if _fits(caches, device) else None

    def __len__(self) -> int:
        return math.ceil(len(self._corpus.rows) / self._images)

    def epoch(self, seed: int) -> Iterator[Batch]:
        pinned = self._device.type == "cuda"  # other memory may be freed before it is copied
        corpus = self._corpus.for_epoch(seed)
        for batch in prefetch(functools.partial(self._read, corpus), self._plan(corpus, seed)):
            batch = Batch(*(tensor.to(self._device, non_blocking=pinned) for tensor in batch))
            if self._resident is not None:
                batch = batch._replace(grids=self._resident[batch.rows])
            yield batch

    def _plan(self, corpus: Corpus, seed: int) -> list[NDArray[np.int64]]:
        """The groups of each step, the same on every rank."""
        random = np.random.default_rng(seed)
        shuffled = random.permutation(len(corpus.rows))
        steps = [
            step
            for pool in _chunks(shuffled, self._images * _SORTED_TOGETHER)
            for step in _chunks(pool[corpus.longest[pool].argsort(kind="stable")], self._images)
        ]
        return [steps[index] for index in random.permutation(len(steps))]

    def _read(self, corpus: Corpus, step: NDArray[np.int64]) -> Batch:
        groups = step[self._ranks.rank :: self._ranks.count]
        rows = corpus.rows[groups]
        on_gpu = self._device.type == "cuda"
        arrays = (
            self._caches.read(rows.tolist() if self._resident is None else []),
            corpus.targets(groups, multiple=4 if on_gpu else 1),  # few shapes, few graphs
            rows,
            np.array(corpus.word_counts[step].sum(), np.float32),
        )
        tensors = map(torch.from_numpy, arrays)
        return Batch(*(tensor.pin_memory() if on_gpu else tensor for tensor in tensors))


def resident_grids(caches: Caches, device: torch.device) -> Tensor:
    """The whole cache on the device, read in pieces."""
    rows = np.arange(len(caches.entries))
    grids = torch.empty(len(rows), *caches.read([]).shape[1:], dtype=torch.float16, device=device)
    for piece in _chunks(rows, 256):
        grids[piece[0] : piece[-1] + 1] = torch.from_numpy(caches.read(piece.tolist()))
    return grids


def _fits(caches: Caches, device: torch.device) -> bool:
    if device.type != "cuda":
        return False
    torch.cuda.empty_cache()  # or an earlier run's grids would count as memory in use
    needed = len(caches.entries) * caches.each[0].contents.row_bytes
    return needed < 0.6 * torch.cuda.mem_get_info(device)[0]


def _chunks(items: NDArray[np.int64], size: int) -> list[NDArray[np.int64]]:
    return [items[start : start + size] for start in range(0, len(items), size)]
