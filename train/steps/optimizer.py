"""The optimiser and its learning rate."""

import math
import warnings
from typing import Any

import torch
from torch import nn

from show_attend_tell.shared.settings import Settings

_WARM_UP = {"one-cycle": 0.1, "linear": 0.05}  # shares of the schedule


def make_optimizer(
    model: nn.Module, settings: Settings, device: torch.device
) -> torch.optim.Optimizer:
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    embeddings = {layer.weight for layer in model.modules() if isinstance(layer, nn.Embedding)}
    decay, boost = settings.weight_decay, settings.embedding_boost
    kinds = [  # the weights, their decay, and the multiple of the learning rate
        ([p for p in parameters if p in embeddings], decay / boost, boost),
        ([p for p in parameters if p.ndim > 1 and p not in embeddings], decay, 1.0),
        ([p for p in parameters if p.ndim <= 1], 0.0, 1.0),
    ]
    # On a GPU each rate is a tensor, so that a captured graph sees it change.
    on_gpu = device.type == "cuda"
    groups: list[dict[str, Any]] = [
        {"params": own, "decay": decay, "boost": boost}
        | {"lr": torch.zeros((), device=device) if on_gpu else 0.0}
        for own, decay, boost in kinds
        if own
    ]
    if on_gpu:  # the first step of each shape is run eagerly on purpose
        warnings.filterwarnings("ignore", "This instance was constructed with capturable=True")
    if settings.optimizer == "rmsprop":
        return _RMSprop(groups, alpha=0.95, capturable=on_gpu)
    for group in groups:
        group["weight_decay"] = group.pop("decay")
    return torch.optim.AdamW(groups, fused=True, capturable=on_gpu)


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
    warm_up = _WARM_UP[settings.schedule]
    if progress < warm_up:
        return settings.learning_rate * progress / warm_up
    fallen = (progress - warm_up) / (1 - warm_up)
    left = 1 - fallen if settings.schedule == "linear" else (1 + math.cos(math.pi * fallen)) / 2
    return settings.learning_rate * left


def set_rate(optimizer: torch.optim.Optimizer, rate: float) -> None:
    for group in optimizer.param_groups:
        if isinstance(group["lr"], torch.Tensor):
            group["lr"].fill_(rate * group["boost"])
        else:
            group["lr"] = rate * group["boost"]
