"""Batches of images whose captions are of like length."""

import functools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from show_attend_tell.shared.messages import progress
from show_attend_tell.shared.model.inputs import Inputs, Layout
from show_attend_tell.shared.runtime.prefetch import prefetch
from show_attend_tell.shared.runtime.ranks import Ranks
from show_attend_tell.train.inputs.caches import Caches
from show_attend_tell.train.inputs.corpus import Corpus

# Lengths are sorted within this many batches only, so that a batch's members change each epoch.
_SORTED_TOGETHER = 64
_UPLOADED_AT_ONCE, _SHARE_FOR_GRIDS = 256, 0.6


class Batch(NamedTuple):
    """One rank's share of a step."""

    inputs: Inputs
    targets: Tensor  # (steps, images, captions)
    rows: Tensor  # (images,), in the cache
    all_words: Tensor  # the step's words over all ranks, by which the loss is divided

    def tensors(self) -> list[Tensor]:
        every = (self.inputs.features, self.inputs.mask, self.targets, self.rows, self.all_words)
        return [tensor for tensor in every if tensor is not None]

    def map(self, change: Callable[[Tensor], Tensor]) -> "Batch":
        """Return the batch with `change` applied to each of its tensors."""
        inputs, *others = self.inputs, self.targets, self.rows, self.all_words
        mask = None if inputs.mask is None else change(inputs.mask)
        return Batch(Inputs(change(inputs.features), mask, inputs.layout), *map(change, others))

    def with_some_locations(self, share: float) -> "Batch":
        """Each grid cut down to a random share of its locations."""
        if share == 1:
            return self
        (images, locations, _), device = self.inputs.features.shape, self.inputs.features.device
        chances = torch.rand(images, locations, device=device)
        kept = chances.topk(math.ceil(share * locations)).indices
        kept += locations * torch.arange(images, device=device)[:, None]
        grids = self.inputs.features.flatten(0, 1).index_select(0, kept.flatten())
        return self._replace(inputs=replace(self.inputs, features=grids.view(*kept.shape, -1)))


class Batches:
    def __init__(
        self,
        caches: Caches,
        corpus: Corpus,
        batch_size: int,
        device: torch.device,
        ranks: Ranks,
        sharers: int = 1,
    ) -> None:
        """`sharers` is the number of jobs that use the device's memory."""
        self._caches, self._corpus, self._device, self._ranks = caches, corpus, device, ranks
        self._images = max(1, round(batch_size * len(corpus.rows) / corpus.learned))
        self._views = [caches.views_of(row) for row in corpus.rows.tolist()]  # of each group
        rows = corpus.rows.tolist()
        grids = {(row, view) for row, own in zip(rows, self._views, strict=True) for view in own}
        self._places = {grid: place for place, grid in enumerate(sorted(grids))}
        self._resident = None
        if _fits(len(grids) * caches.each[0].contents.row_bytes, device, sharers):
            self._resident = resident_grids(caches, list(self._places), device)

    def __len__(self) -> int:
        return math.ceil(len(self._corpus.rows) / self._images)

    def epoch(self, seed: int) -> Iterator[Batch]:
        pinned = self._device.type == "cuda"  # other memory may be freed before it is copied
        corpus, views = self._corpus.for_epoch(seed), self._drawn_views(seed)
        read = functools.partial(self._read, corpus, views)
        for batch in prefetch(read, self._plan(corpus, seed)):
            batch = batch.map(lambda tensor: tensor.to(self._device, non_blocking=pinned))
            if self._resident is not None:  # only their places were sent
                features = self._resident[batch.inputs.features]
                batch = batch._replace(inputs=replace(batch.inputs, features=features))
            yield batch

    def _drawn_views(self, seed: int) -> NDArray[np.int64]:
        chosen = np.random.default_rng([seed, 2]).integers([len(own) for own in self._views])
        return np.array([own[index] for own, index in zip(self._views, chosen, strict=True)])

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

    def _read(self, corpus: Corpus, views: NDArray[np.int64], step: NDArray[np.int64]) -> Batch:
        groups = step[self._ranks.rank :: self._ranks.count]
        rows = corpus.rows[groups]
        on_gpu = self._device.type == "cuda"
        arrays = (
            corpus.targets(groups, multiple=4 if on_gpu else 1),  # few shapes, few graphs
            rows,
            np.array(corpus.word_counts[step].sum(), np.float32),
        )
        inputs = self._inputs(rows.tolist(), views[groups].tolist())
        batch = Batch(inputs, *map(torch.from_numpy, arrays))
        return batch.map(Tensor.pin_memory) if on_gpu else batch

    def _inputs(self, rows: list[int], views: list[int]) -> Inputs:
        if self._resident is None:
            return self._caches.read(rows, views)
        places = [self._places[grid] for grid in zip(rows, views, strict=True)]
        layout = Layout(*self._caches.encoding.shape[:2])
        return Inputs(torch.tensor(places, dtype=torch.long), None, layout)


def resident_grids(caches: Caches, wanted: list[tuple[int, int]], device: torch.device) -> Tensor:
    """The grids of these rows and views on the device, read in pieces."""
    shape = caches.read([]).features.shape[1:]
    grids = torch.empty(len(wanted), *shape, dtype=torch.float16, device=device)
    with progress("Loading the cache", len(wanted), "photos") as bar:
        for start in range(0, len(wanted), _UPLOADED_AT_ONCE):
            rows, views = zip(*wanted[start : start + _UPLOADED_AT_ONCE], strict=True)
            grids[start : start + len(rows)] = caches.read(rows, views).features
            bar.update(len(rows))
    return grids


def _fits(size: int, device: torch.device, sharers: int) -> bool:
    if device.type != "cuda":
        return False
    torch.cuda.empty_cache()  # or an earlier run's grids would count as memory in use
    free, total = torch.cuda.mem_get_info(device)
    # Jobs that start together all see the same free memory, so each keeps to its share.
    return size < _SHARE_FOR_GRIDS * min(free, total / sharers)


def _chunks(items: NDArray[np.int64], size: int) -> list[NDArray[np.int64]]:
    return [items[start : start + size] for start in range(0, len(items), size)]
