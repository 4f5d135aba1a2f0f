"""The optimiser and its learning-rate schedule."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.adamw import adamw
from torch.optim.rmsprop import rmsprop

from show_attend_tell.shared.settings import Settings

# The fraction of training that each learning-rate schedule spends warming up.
_WARM_UP = {"one-cycle": 0.1, "linear": 0.05}


class Optimizer:
    """AdamW or RMSprop, with decoupled weight decay and a higher rate for embeddings.

    It calls torch's functional optimisers, because a `torch.optim.Optimizer` imports torch's
    compiler, which takes seconds. It has the attributes that `torch.amp.GradScaler` needs.
    """

    grad_scale: Tensor | None = None  # GradScaler sets `grad_scale` and `found_inf` during a step
    found_inf: Tensor | None = None

    def __init__(self, model: nn.Module, settings: Settings, device: torch.device) -> None:
        self._adam, self._on_gpu = settings.optimizer == "adam", device.type == "cuda"
        # Tells GradScaler that fused AdamW itself skips a step whose gradients overflowed.
        self._step_supports_amp_scaling = self._adam
        weights = [weight for weight in model.parameters() if weight.requires_grad]
        embeddings = {layer.weight for layer in model.modules() if isinstance(layer, nn.Embedding)}
        decay, boost = settings.weight_decay, settings.embedding_boost
        groups = [  # the weights, their decay, and their multiple of the learning rate
            ([w for w in weights if w in embeddings], decay / boost, boost),
            ([w for w in weights if w.ndim > 1 and w not in embeddings], decay, 1.0),
            ([w for w in weights if w.ndim <= 1], 0.0, 1.0),
        ]
        # On a GPU each learning rate is a tensor, so that a recorded CUDA graph sees it change.
        self.param_groups: list[dict[str, Any]] = [
            {"params": params, "decay": decay, "boost": boost}
            | {"lr": torch.zeros((), device=device) if self._on_gpu else 0.0}
            for params, decay, boost in groups
            if params
        ]
        averages = ("exp_avg", "exp_avg_sq") if self._adam else ("square_avg",)
        self.state = {
            weight: {"step": torch.zeros((), device=device)}
            | {name: torch.zeros_like(weight) for name in averages}
            for weight in weights
        }

    def set_rate(self, rate: float) -> None:
        for group in self.param_groups:
            if isinstance(group["lr"], Tensor):
                group["lr"].fill_(rate * group["boost"])
            else:
                group["lr"] = rate * group["boost"]

    @torch.no_grad()
    def step(self) -> None:
        """Update the weights. Every weight must have a gradient."""
        for group in self.param_groups:
            weights, rate, decay = group["params"], group["lr"], group["decay"]
            gradients = [weight.grad for weight in weights]
            states = [self.state[weight] for weight in weights]
            state = {name: [each[name] for each in states] for name in states[0]}
            if self._adam:
                adamw(
                    weights, gradients, state["exp_avg"], state["exp_avg_sq"], [], state["step"],
                    fused=True, capturable=self._on_gpu,
                    grad_scale=self.grad_scale, found_inf=self.found_inf,
                    lr=rate, weight_decay=decay, beta1=0.9, beta2=0.999, eps=1e-8,
                    amsgrad=False, maximize=False,
                )  # fmt: skip
                continue
            if decay:
                # Decay the weights directly, as AdamW does. torch's RMSprop would add the decay to
                # the gradient.
                torch._foreach_mul_(weights, 1 - rate * decay)
            rmsprop(
                weights, gradients, state["square_avg"], [], [], state["step"],
                capturable=self._on_gpu,
                lr=rate, weight_decay=0, alpha=0.95, eps=1e-8, momentum=0, centered=False,
            )  # fmt: skip


def learning_rate(settings: Settings, progress: float) -> float:
    """Return the learning rate at `progress`, the fraction of the schedule that is done."""
    if settings.schedule == "constant":
        return settings.learning_rate
    warm_up = _WARM_UP[settings.schedule]
    if progress < warm_up:
        return settings.learning_rate * progress / warm_up
    decayed = (progress - warm_up) / (1 - warm_up)
    left = 1 - decayed if settings.schedule == "linear" else (1 + math.cos(math.pi * decayed)) / 2
    return settings.learning_rate * left
