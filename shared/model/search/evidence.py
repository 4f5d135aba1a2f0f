"""Evidence maps: attention, weighted by how much each location supports the generated word.

Attention is chosen before the word is, so "a cat" and "a bird" get the same. Evidence is

    smoothed(alpha · exp(k g)) ** POWER

where g is d log p(word) / d alpha, standardised over the locations. Smoothing moves the peak from
a single noisy cell to a whole object, and the power sharpens the smoothed map again.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from show_attend_tell.shared.model.inputs import Inputs
from show_attend_tell.shared.model.layers import score_bias
from show_attend_tell.shared.model.lstm import LocationPolicy
from show_attend_tell.shared.model.model import TrainedModel
from show_attend_tell.shared.model.teacher_forcing import words_fed

Maps = NDArray[np.float32]  # one map over the image's grid for each word

# The three constants below were tuned against annotated object boxes on Flickr8k's validation
# images.
SHARPNESS = 1.0  # k in the formula above: how strongly the gradient reweights attention
SMOOTHING = 1.25  # the Gaussian's standard deviation, in grid cells
POWER = 3


def evidence(alpha: Tensor, gradient: Tensor, mask: Tensor) -> Tensor:
    """Return evidence maps: attention reweighted by its gradient, smoothed and normalised.

    The arguments are (..., images of the example, rows, columns). Each map sums to 1.
    """
    axes = (-3, -2, -1)
    count = mask.sum(axes, keepdim=True)
    centred = (gradient - (gradient * mask).sum(axes, keepdim=True) / count) * mask
    deviation = (centred.square().sum(axes, keepdim=True) / count).sqrt()
    scores = alpha.clamp(min=1e-30).log() + SHARPNESS * centred / deviation.clamp(min=1e-12)
    weighted = (scores + score_bias(mask)).flatten(-3).softmax(-1).view_as(alpha)
    down, across = (_gaussian_blur(cells).to(alpha) for cells in alpha.shape[-2:])
    maps: Tensor = (down @ weighted @ across) ** POWER * mask
    return maps / maps.sum(axes, keepdim=True)


def as_maps(weights: Maps, shape: tuple[int, ...]) -> Maps:
    """Reshape one example's (words, locations) weights to (words, *shape), dropping the padding."""
    return weights[:, : math.prod(shape)].reshape(len(weights), *shape)


def _gaussian_blur(cells: int) -> Tensor:
    """Return the matrix that blurs along one axis of a grid.

    Weight that spills over an edge is lost. Renormalising would favour a ViT's noisy corner cells.
    """
    place = torch.arange(cells)
    return (-0.5 * ((place[:, None] - place) / SMOOTHING) ** 2).exp()


@torch.inference_mode(False)
@torch.enable_grad()
def attention_and_gradient(
    trained: TrainedModel, inputs: Inputs, targets: Tensor, policy: LocationPolicy | None
) -> tuple[Tensor, Tensor] | None:
    """Return attention, and the gradient of each target word's log p with respect to it.

    Both are (steps, images, captions, locations). Returns None if the decoder's `alpha` is not the
    tensor from which it computed its context.
    """
    model, decoder, targets = trained.model.eval(), trained.model.decoder, targets.clone()
    if trained.settings.attention == "hard":
        policy = (policy or LocationPolicy())._replace(straight_through=True)
    with torch.no_grad():
        memory, state = model.start(inputs, targets.shape[2], policy)
    alphas, gradients = [], []
    for fed, target in zip(words_fed(targets, model.special), targets, strict=True):
        with _without_cudnn():
            step = decoder.step(
                memory, tuple(map(_new_leaf, state)), _new_leaf(decoder.embed(fed)), None
            )
        if step.alpha is None or not step.alpha.requires_grad:
            return None
        logits = decoder.logits(step.output.flatten(0, 1), fed.flatten())
        log_p = -F.cross_entropy(logits, target.flatten(), reduction="sum")
        (gradient,) = torch.autograd.grad(log_p, step.alpha, allow_unused=True)
        if gradient is None:
            return None
        alphas.append(step.alpha.detach())
        gradients.append(gradient)
        state = step.state
    return torch.stack(alphas).float(), torch.stack(gradients).float()


def word_maps(
    trained: TrainedModel, inputs: Inputs, targets: Tensor, policy: LocationPolicy | None
) -> tuple[Tensor, Tensor] | None:
    """Return attention and evidence, each (steps, examples, captions, parts × rows, columns)."""
    if (found := attention_and_gradient(trained, inputs, targets, policy)) is None:
        return None
    alpha, gradient, mask = (
        torch.unflatten(x, -1, (-1, *inputs.layout)) for x in (*found, inputs.full_mask()[:, None])
    )
    return alpha.flatten(3, 4), evidence(alpha, gradient, mask).flatten(3, 4)


@contextmanager
def _without_cudnn() -> Iterator[None]:
    """Turn cuDNN off, because its RNNs have no backward pass in eval mode.

    `torch.backends.cudnn.flags` would do this, but fails once `fp32_precision` has been set.
    """
    before, torch.backends.cudnn.enabled = torch.backends.cudnn.enabled, False
    try:
        yield
    finally:
        torch.backends.cudnn.enabled = before


def _new_leaf(x: Tensor) -> Tensor:
    """Detach `x` from earlier steps, but track gradients from here even if weights are frozen."""
    # clone, so that the decoder may modify the tensor in place.
    return x.detach().requires_grad_(x.is_floating_point()).clone()


@dataclass(eq=False)
class Trace:
    """What is needed to compute a caption's evidence maps later, when they are asked for."""

    trained: TrainedModel
    ids: list[int]
    starts: list[int]  # the step at which each word began
    locations: list[int] | None  # the location that hard attention read at each step
    inputs: Inputs | None = None  # the image features; set to None once the maps are computed
    maps: Maps | None = None

    def read(self) -> Maps | None:
        if self.inputs is not None:
            find_evidence([self], self.inputs)
        return self.maps

    def __getstate__(self) -> dict[str, Any]:
        """Compute the evidence maps and pickle only those, so that the model is not pickled."""
        return {"maps": self.read(), "inputs": None}


def find_evidence(traces: Sequence[Trace], inputs: Inputs) -> None:
    """Compute the evidence maps of several captions of one model, and store each in its `Trace`."""
    trained = traces[0].trained
    device = trained.model.feature_mean.device

    def by_step(rows: list[list[int]], padding: int) -> Tensor:
        columns = [torch.tensor(row, device=device) for row in rows]
        return pad_sequence(columns, padding_value=padding).unsqueeze(-1)

    targets, policy = by_step([trace.ids for trace in traces], trained.model.special.pad), None
    if trained.settings.attention == "hard":  # read the same locations as the search did
        locations = iter(by_step([t.locations or [0] * len(t.ids) for t in traces], 0))
        with torch.inference_mode(False):
            expected = torch.tensor([t.locations is None for t in traces], device=device)
        policy = LocationPolicy(lambda _: next(locations).clone(), expected=expected)
    found = word_maps(trained, inputs.to(device), targets, policy)
    maps = None if found is None else found[1][:, :, 0].flatten(2).cpu().numpy()
    for image, (trace, parts) in enumerate(zip(traces, inputs.part_counts(), strict=True)):
        shape = inputs.layout.map_shape(parts)
        trace.maps = None if maps is None else as_maps(maps[trace.starts, image], shape)
        trace.inputs = None
