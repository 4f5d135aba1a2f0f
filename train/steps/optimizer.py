"""The optimiser and its learning rate."""

import math
import warnings

import torch
from torch import nn

from show_attend_tell.shared.settings import Settings

_WARM_UP = 0.1


def make_optimizer(
    model: nn.Module, settings: Settings, device: torch.device
) -> torch.optim.Optimizer:
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    groups = [
        {"params": [p for p in parameters if p.ndim > 1], "decay": settings.weight_decay},
        {"params": [p for p in parameters if p.ndim <= 1], "decay": 0.0},
    ]
    # On a GPU the rate is a tensor, so that a captured graph sees it change.
    on_gpu = device.type == "cuda"
    rate = torch.tensor(0.0, device=device) if on_gpu else 0.0
    if on_gpu:  # the first step of each shape is run eagerly on purpose
        warnings.filterwarnings("ignore", "This instance was constructed with capturable=True")
    if settings.optimizer == "rmsprop":
        return _RMSprop(groups, rate, alpha=0.95, capturable=on_gpu)
    for group in groups:
        group["weight_decay"] = group.pop("decay")
    return torch.optim.AdamW(groups, rate, fused=True, capturable=on_gpu)


class _RMSprop(torch.optim.RMSprop):
    """With weight decay that means what it does in AdamW; torch's own adds it to the gradient."""

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            if group["decay"]:
                torch._foreach_mul_(group["params"], 1 - group["lr"] * group["decay"])
        super().step()


def learning_rate(settings: Settings, progress: float) -> float:
    if settings.schedule == "constant":
        return settings.learning_rate
    if progress < _WARM_UP:
        return settings.learning_rate * progress / _WARM_UP
    fallen = (progress - _WARM_UP) / (1 - _WARM_UP)
    return settings.learning_rate * (1 + math.cos(math.pi * fallen)) / 2


def set_rate(optimizer: torch.optim.Optimizer, rate: float) -> None:
    for group in optimizer.param_groups:
        if isinstance(group["lr"], torch.Tensor):
            group["lr"].fill_(rate)
        else:
            group["lr"] = rate
