"""Groups the training examples into batches whose captions have similar lengths."""

import functools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from show_attend_tell.shared.model.inputs import Inputs, Layout, round_up
from show_attend_tell.shared.runtime.prefetch import prefetch
from show_attend_tell.shared.runtime.ranks import Ranks
from show_attend_tell.train.inputs.caches import Caches
from show_attend_tell.train.inputs.corpus import Corpus
from show_attend_tell.train.inputs.resident import resident_features

# Examples are sorted by caption length only within pools of this many batches, so that the batches
# differ from epoch to epoch.
_BATCHES_PER_SORT = 64


class Batch(NamedTuple):
    """The examples that one training process (rank) handles in one step."""

    inputs: Inputs
    targets: Tensor  # (steps, images, captions)
    rows: Tensor  # (images,): each image's row in the feature caches
    # The number of target words in this step over all processes; the loss is divided by it.
    all_words: Tensor
    rewards: Tensor | None = None  # (images, captions), if the targets were sampled

    def tensors(self) -> list[Tensor]:
        inputs, others = self.inputs, self[1:]
        return [x for x in (inputs.features, inputs.mask, inputs.sampled, *others) if x is not None]

    def map(self, change: Callable[[Tensor], Tensor]) -> "Batch":
        """Return the batch with `change` applied to each of its tensors."""
        targets, rows, all_words = map(change, self[1:4])
        rewards = None if self.rewards is None else change(self.rewards)
        return Batch(self.inputs.map(change), targets, rows, all_words, rewards)


class Batches:
    """Yields the batches of each epoch, on the device."""

    def __init__(
        self,
        caches: Caches,
        corpus: Corpus,
        batch_size: int,
        device: torch.device,
        ranks: Ranks,
        jobs: int = 1,
    ) -> None:
        """Prepare the batches. `jobs` is the number of runs that share the GPU's memory."""
        self._caches, self._corpus, self._device, self._ranks = caches, corpus, device, ranks
        self._images = max(1, round(batch_size * len(corpus.rows) / corpus.learned))
        rows = corpus.rows.tolist()
        # The augmented versions of the image that are available for each group of captions.
        self._views = [caches.views_of(row) for row in rows]
        pairs = zip(rows, self._views, strict=True)
        examples = sorted({(row, view) for row, views in pairs for view in views})
        self._resident = resident_features(caches, examples, device, jobs)

    def __len__(self) -> int:
        return math.ceil(len(self._corpus.rows) / self._images)

    def epoch(self, seed: int) -> Iterator[Batch]:
        # Copy asynchronously only on CUDA, where batches are in pinned memory. Unpinned memory may
        # be freed before the copy ends.
        pinned = self._device.type == "cuda"
        corpus, views = self._corpus.for_epoch(seed), self._draw_views(seed)
        read = functools.partial(self._read, corpus, views)
        for batch in prefetch(read, self._plan(corpus, seed)):
            batch = batch.map(lambda tensor: tensor.to(self._device, non_blocking=pinned))
            if self._resident is not None:
                batch = batch._replace(inputs=self._resident.gather(batch.inputs.features))
            yield batch

    def _draw_views(self, seed: int) -> NDArray[np.int64]:
        """Choose at random which augmented version of its image each group of captions uses."""
        drawn = np.random.default_rng([seed, 2]).integers(list(map(len, self._views)))
        return np.array([views[index] for views, index in zip(self._views, drawn, strict=True)])

    def _plan(self, corpus: Corpus, seed: int) -> list[NDArray[np.int64]]:
        """Return the caption groups of each batch. All training processes get the same result."""
        random = np.random.default_rng(seed)
        shuffled = random.permutation(len(corpus.rows))
        steps = [
            step
            for pool in _chunks(shuffled, self._images * _BATCHES_PER_SORT)
            for step in _chunks(pool[corpus.longest[pool].argsort(kind="stable")], self._images)
        ]
        return [steps[index] for index in random.permutation(len(steps))]

    def _read(self, corpus: Corpus, views: NDArray[np.int64], step: NDArray[np.int64]) -> Batch:
        groups = step[self._ranks.rank :: self._ranks.count]
        rows, on_gpu = corpus.rows[groups], self._device.type == "cuda"
        longest = int(corpus.longest[groups].max(initial=1))
        arrays = (
            corpus.targets(groups, multiple=round_up_steps(longest) if on_gpu else 1),
            rows,
            np.array(corpus.word_counts[step].sum(), np.float32),
        )
        targets, *others = map(torch.from_numpy, arrays)
        batch = Batch(self._inputs(rows.tolist(), views[groups].tolist()), targets, *others)
        return batch.map(Tensor.pin_memory) if on_gpu else batch

    def _inputs(self, rows: list[int], views: list[int]) -> Inputs:
        """Read the features. If they are on the GPU already, return their indices instead."""
        if self._resident is not None:
            indices = self._resident.indices(list(zip(rows, views, strict=True)))
            return Inputs(indices, None, Layout(1, 1))
        inputs = self._caches.read(rows, views)
        return inputs.rounded_up() if self._device.type == "cuda" else inputs.cropped()


def round_up_steps(steps: int) -> int:
    """Round a caption length up to one of a few sizes, since each size needs its own CUDA graph."""
    return round_up(4 * math.ceil(steps / 4), sizes_per_doubling=4)


def _chunks(items: NDArray[np.int64], size: int) -> list[NDArray[np.int64]]:
    return [items[start : start + size] for start in range(0, len(items), size)]
