"""One step of training: the forward pass, the backward pass and the optimiser."""

from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from show_attend_tell.shared.model.fast.kernels import interpreted, kernel_kind
from show_attend_tell.shared.model.inputs import Inputs
from show_attend_tell.shared.model.model import Model
from show_attend_tell.shared.model.teacher_forcing import teacher_forced
from show_attend_tell.shared.runtime.device import autocast, product_dtype
from show_attend_tell.shared.runtime.ranks import Ranks
from show_attend_tell.shared.settings import Settings
from show_attend_tell.train.inputs.batches import Batch
from show_attend_tell.train.objectives.objective import Objective
from show_attend_tell.train.objectives.self_critical import SelfCritical
from show_attend_tell.train.steps.graphs import Graphs
from show_attend_tell.train.steps.optimizer import Optimizer, learning_rate

T = TypeVar("T")

_KERNELS = {"cpu": "CPU kernels", "gpu": "Triton kernels", "plain": "plain torch kernels"}


class Update:
    """Trains a model on one batch each time it is called."""

    def __init__(
        self,
        model: Model,
        objective: Objective,
        settings: Settings,
        ranks: Ranks,
        graphs: bool = True,
    ) -> None:
        self.model, self._settings, self._ranks = model, settings, ranks
        self._device = device = model.feature_mean.device
        self._objective = objective.to(device)
        self._dtype = product_dtype(device, settings.precision)
        self._optimizer: Any = Optimizer(model, settings, device)
        self._scaler = torch.amp.GradScaler(device.type, enabled=self._dtype == torch.float16)
        self._progress = torch.zeros((), device=device)
        # The running sum and count whose ratio is the epoch's training loss.
        self.reported = torch.zeros(2, device=device)
        self._weights = [weight for weight in model.parameters() if weight.requires_grad]
        # A CUDA graph cannot contain communication between processes, nor RMSprop's check for
        # float16 overflow, which waits for the GPU. In those cases the graph ends by copying the
        # gradients into `_buffer`, and the optimiser runs outside the graph.
        checks_overflow = self._dtype == torch.float16 and settings.optimizer != "adam"
        self._one_graph = ranks.count == 1 and not checks_overflow
        self._sizes = [len(self.reported), *(weight.numel() for weight in self._weights)]
        self._buffer = torch.empty(0 if self._one_graph else sum(self._sizes), device=device)
        capturable = device.type == "cuda" and model.capturable and not interpreted()
        self._graphs = Graphs() if graphs and capturable else None

    def prepare(self, inputs: Inputs) -> str:
        """Check the GPU kernels, and return text naming the device, precision and kernels."""
        device = self._device
        if kernel_kind(device) == "gpu":
            self._check_kernels(inputs.rounded_up().to(device))
        where = str(device)
        if device.type == "cuda":
            where += f" ({torch.cuda.get_device_name(device)})"
        kernels = _KERNELS[kernel_kind(device)]
        if kernel_kind(device) == "gpu" and interpreted():
            kernels += " in the interpreter"
        graphs = "CUDA graphs" if self._graphs else "no graphs"
        return f"{where}, {str(self._dtype).removeprefix('torch.')}, {kernels}, {graphs}"

    def __call__(self, batch: Batch, progress: float) -> None:
        """Train on one batch. `progress` is the fraction of the schedule that is done, 0 to 1."""
        self._progress.fill_(progress)
        self._optimizer.set_rate(learning_rate(self._settings, progress))
        if self._one_graph:
            self._run(self._whole_step, self._with_samples(batch))
        else:
            self._apply_gradients(self.gradients(batch))

    def gradients(self, batch: Batch) -> Tensor:
        """Compute the gradients of the mean loss per word, and return `Loss.reported` for logging.

        The gradients and the result are summed over all training processes.
        """
        batch = self._with_samples(batch)
        if self._one_graph:
            return self._backward(batch)
        self._run(self._backward_into_buffer, batch)
        self._ranks.add_up(self._buffer)
        reported, *gradients = self._buffer.split(self._sizes)
        for weight, gradient in zip(self._weights, gradients, strict=True):
            # The fused optimiser assumes that a gradient has its weight's dtype and strides.
            summed = gradient.view_as(weight)
            matches = weight.is_contiguous() and weight.dtype == summed.dtype
            weight.grad = summed if matches else torch.empty_like(weight).copy_(summed)
        return torch.clone(reported)

    def _run(self, work: Callable[[Batch], T], batch: Batch) -> T:
        """Call `work`, through a CUDA graph if possible. `work` must not wait for the GPU."""
        return work(batch) if self._graphs is None else self._graphs(work, batch)

    def _with_samples(self, batch: Batch) -> Batch:
        """Sample the image locations for this step and, in self-critical training, the captions."""
        if not len(batch.rows):
            return batch
        inputs = batch.inputs.with_sampled_locations(self._settings.location_share)
        batch = batch._replace(inputs=inputs)
        if not isinstance(self._objective, SelfCritical):
            return batch
        # Sampling captions does not need the targets. Dropping them lets one CUDA graph serve
        # batches of any caption length.
        words = self._run(self._sample_captions, batch._replace(targets=batch.targets[:0, :, :0]))
        return self._objective.with_rewards(batch, words)

    def _sample_captions(self, batch: Batch) -> Tensor:
        assert isinstance(self._objective, SelfCritical)
        with autocast(self._device, self._dtype):
            return self._objective.sample(self.model, batch.inputs)

    def _whole_step(self, batch: Batch) -> None:
        self._apply_gradients(self._backward(batch))

    def _backward_into_buffer(self, batch: Batch) -> None:
        reported = self._backward(batch)
        gradients = [weight.grad.flatten() for weight in self._weights if weight.grad is not None]
        torch.cat([reported, *gradients], out=self._buffer)

    def _backward(self, batch: Batch) -> Tensor:
        self.model.train()
        self.model.zero_grad()
        reported = torch.zeros_like(self.reported)
        if len(batch.rows):
            # In distributed training, a small batch may leave this process with no examples.
            with autocast(self._device, self._dtype):
                total, reported = self._objective(self.model, batch, self._progress)
            self._scaler.scale(total / batch.all_words).backward()
        for weight in self._weights:
            if weight.grad is None:
                weight.grad = torch.zeros_like(weight)
        return reported

    def _apply_gradients(self, reported: Tensor) -> None:
        # Set the loss scale to its current value. That initialises the gradient scaler in a process
        # that has had no batch yet, and clears the unfinished step left by a failed CUDA graph
        # recording.
        self._scaler.update(self._scaler.scale(torch.ones_like(self._progress)))
        if self._settings.clip:
            self._scaler.unscale_(self._optimizer)
            _clip(self._weights, self._settings.clip)
        self._scaler.step(self._optimizer)
        self._scaler.update()
        self._objective.observe(reported)
        self.reported += reported

    def _check_kernels(self, inputs: Inputs) -> None:
        """Run one pass, so that each kernel that the decoder uses is compared with plain torch."""
        model, device = self.model.eval(), self._device
        targets = torch.full((2, len(inputs), 2), model.special.end, device=device)
        gpus = [device] if device.type == "cuda" else []
        with torch.random.fork_rng(gpus), autocast(device, self._dtype):
            teacher_forced(model, inputs, targets).log_p()

    def state(self) -> dict[str, Tensor]:
        """Return the state of the objective, optimiser and gradient scaler, for a checkpoint."""
        state = {f"objective/{k}": v for k, v in self._objective.state_dict().items()}
        for name, weight in self.model.named_parameters():
            for key, value in self._optimizer.state.get(weight, {}).items():
                state[f"optimizer/{name}/{key}"] = value
        for key, value in self._scaler.state_dict().items():
            state[f"scaler/{key}"] = torch.tensor(value)
        return state

    def restore(self, state: dict[str, Tensor]) -> None:
        """Restore the objective, optimiser and gradient scaler from a checkpoint's state."""

        def under(prefix: str) -> dict[str, Tensor]:
            return {k.removeprefix(prefix): v for k, v in state.items() if k.startswith(prefix)}

        self._objective.load_state_dict(under("objective/"))
        for name, weight in self.model.named_parameters():
            for key, value in under(f"optimizer/{name}/").items():
                self._optimizer.state[weight][key].copy_(value)
        if scaler := under("scaler/"):
            self._scaler.load_state_dict({key: value.item() for key, value in scaler.items()})


def _clip(weights: list[nn.Parameter], limit: float) -> None:
    norm = nn.utils.get_total_norm([weight.grad for weight in weights if weight.grad is not None])
    if not norm.is_cpu or norm > limit:
        # On a GPU, always call the clipping function: testing the norm first would make the CPU
        # wait, which costs more.
        nn.utils.clip_grads_with_norm_(weights, limit, norm)
