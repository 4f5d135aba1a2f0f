"""Checks that a custom decoder ignores padding, before it is given any."""

import weakref

import torch
from torch import Tensor

from show_attend_tell.shared.messages import SatError
from show_attend_tell.shared.model.fast.kernels import plain_kernels
from show_attend_tell.shared.model.inputs import Inputs, Layout
from show_attend_tell.shared.model.model import Model
from show_attend_tell.shared.model.teacher_forcing import teacher_forced
from show_attend_tell.shared.runtime.device import is_out_of_memory
from show_attend_tell.shared.settings import Settings

_LOCATIONS, _PADDING, _STEPS = 3, 4, 2

_passed: "weakref.WeakSet[Model]" = weakref.WeakSet()


@torch.no_grad()
def require_mask_support(model: Model, settings: Settings) -> None:
    """Refuse a custom decoder whose output changes when its input is padded.

    The decoder is run, because its signature proves nothing: a subclass can inherit a `start` that
    takes a mask, and still ignore the mask in its own `step`. The model must be in eval mode.
    """
    if not settings.decoder or model in _passed:
        return
    generator = torch.Generator().manual_seed(0)
    noise = torch.randn(1, _LOCATIONS + _PADDING, len(model.feature_mean), generator=generator)
    noise[:, _LOCATIONS:] += 5
    features = noise.to(model.feature_mean) * model.feature_deviation + model.feature_mean
    mask = torch.arange(_LOCATIONS + _PADDING, device=features.device)[None] < _LOCATIONS
    try:
        alone = _logits(model, Inputs(features[:, :_LOCATIONS], None, Layout(1, 1)))
        padded = _logits(model, Inputs(features, mask, Layout(1, 1)))
    except Exception as error:  # the user's code may raise anything
        if isinstance(error, RuntimeError | MemoryError) and is_out_of_memory(error):
            raise
        problem = f"fails with a mask ({type(error).__name__}: {str(error).rstrip('.')})"
    else:
        if padded.allclose(alone, rtol=1e-3, atol=1e-3):
            _passed.add(model)
            return
        problem = "gives different results when its input is padded"
    raise SatError(
        f"These examples differ in size, so they are padded, but {settings.decoder} {problem}. "
        "Define start(self, grids, mask=None), and ignore the locations where mask is False, as "
        "examples/gru.py does."
    )


def _logits(model: Model, inputs: Inputs) -> Tensor:
    targets = torch.full((_STEPS, 1, 1), model.special.end, device=inputs.features.device)
    with plain_kernels():
        return teacher_forced(model, inputs, targets).logits
