"""Keeps the training features in GPU memory, so that a step only has to send their indices."""

import weakref
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from show_attend_tell.shared.messages import progress
from show_attend_tell.shared.model.inputs import Inputs, Layout, round_up
from show_attend_tell.train.inputs.caches import Caches

RowAndView = tuple[int, int]

_EXAMPLES_PER_UPLOAD = 256
_MEMORY_SHARE = 0.6  # the features may take at most this fraction of the GPU's free memory


class ResidentFeatures:
    """Training features that stay in GPU memory, with one entry per image or vector."""

    def __init__(
        self, caches: Caches, examples: Sequence[RowAndView], device: torch.device
    ) -> None:
        *grid, channels = caches.encoding.shape
        self._layout, self._device = Layout(*grid), device
        self._spans: dict[RowAndView, range] = {}
        total = 1  # entry 0 of the feature tensor stays zero, and serves as padding
        for row, view in examples:
            self._spans[row, view] = range(total, total := total + caches.parts[row])
        shape = (total, self._layout.size)
        self._features = torch.zeros(*shape, channels, dtype=torch.float16, device=device)
        self._mask = None
        if caches.needs_mask:
            self._mask = torch.zeros(shape, dtype=torch.bool, device=device)
        with progress("Loading the cache", len(examples), "examples") as bar:
            for start in range(0, len(examples), _EXAMPLES_PER_UPLOAD):
                self._upload(caches, chunk := examples[start : start + _EXAMPLES_PER_UPLOAD])
                bar.update(len(chunk))

    def holds(self, examples: Sequence[RowAndView], device: torch.device) -> bool:
        return device == self._device and all(example in self._spans for example in examples)

    def indices(self, examples: Sequence[RowAndView]) -> Tensor:
        """Return the storage indices of each example's images or vectors, for `gather`."""
        spans = [self._spans[example] for example in examples]
        longest = max(map(len, spans), default=1)
        indices = np.zeros((len(spans), longest if self._mask is None else round_up(longest)), "i8")
        for row, span in zip(indices, spans, strict=True):
            row[: len(span)] = span
        return torch.from_numpy(indices)

    def gather(self, indices: Tensor) -> Inputs:
        mask = None if self._mask is None else self._mask[indices].flatten(1)
        return Inputs(self._features[indices].flatten(1, 2), mask, self._layout)

    def _upload(self, caches: Caches, examples: Sequence[RowAndView]) -> None:
        inputs = caches.read(*zip(*examples, strict=True))
        place = slice(self._spans[examples[0]].start, self._spans[examples[-1]].stop)
        mask = torch.unflatten(inputs.full_mask(), 1, (inputs.parts, -1))
        features = torch.unflatten(inputs.features, 1, (inputs.parts, -1))
        if self._mask is None:
            self._features[place] = features.flatten(0, 1)
        else:
            is_part = mask.any(2)
            self._features[place], self._mask[place] = features[is_part], mask[is_part]


# The features that are already on the GPU. The runs of a sweep share one `Caches` object, so they
# load the features only once.
_loaded: "weakref.WeakKeyDictionary[Caches, ResidentFeatures]" = weakref.WeakKeyDictionary()


def resident_features(
    caches: Caches, examples: Sequence[RowAndView], device: torch.device, jobs: int
) -> ResidentFeatures | None:
    """Load these examples onto the GPU, unless they are there already. None if they do not fit.

    `jobs` is the number of training processes that share the GPU.
    """
    if caches in _loaded and _loaded[caches].holds(examples, device):
        return _loaded[caches]
    _loaded.pop(caches, None)
    parts = sum(caches.parts[row] for row, _ in examples)
    if not _fits(2 * parts * int(np.prod(caches.encoding.shape)), device, jobs):
        return None
    _loaded[caches] = ResidentFeatures(caches, examples, device)
    return _loaded[caches]


def _fits(size: int, device: torch.device, jobs: int) -> bool:
    if device.type != "cuda":
        return False
    torch.cuda.empty_cache()  # otherwise an earlier run's freed tensors would count as in use
    free, total = torch.cuda.mem_get_info(device)
    # Parallel jobs that start together all see the same free GPU memory, so limit each job to an
    # equal share of the total.
    return size < _MEMORY_SHARE * min(free, total / jobs)
