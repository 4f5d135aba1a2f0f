"""One step of training: forward, backward, and the optimiser."""

from collections.abc import Callable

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
from show_attend_tell.train.steps.graphs import GraphedStep
from show_attend_tell.train.steps.optimizer import learning_rate, make_optimizer, set_rate

_KERNELS = {"cpu": "CPU kernels", "gpu": "Triton kernels", "plain": "plain torch kernels"}


class Update:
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
        self._optimizer = make_optimizer(model, settings, device)
        self._scaler = torch.amp.GradScaler(device.type, enabled=self._dtype == torch.float16)
        self._progress = torch.zeros((), device=device)
        self.reported = torch.zeros(2, device=device)  # `Loss.reported`, summed until zeroed
        self._weights = [weight for weight in model.parameters() if weight.requires_grad]
        # A graph can hold no message between ranks, and no look at float16's overflows, which only
        # Adam does on the card. It then ends at the gradients, and leaves them in `_message`.
        looks = self._dtype == torch.float16 and settings.optimizer != "adam"
        self._in_one_piece = ranks.count == 1 and not looks
        self._sizes = [len(self.reported), *(weight.numel() for weight in self._weights)]
        self._message = torch.empty(0 if self._in_one_piece else sum(self._sizes), device=device)
        capturable = objective.capturable and model.capturable and not interpreted()
        self._graphed = GraphedStep() if graphs and capturable and device.type == "cuda" else None

    def prepare(self, inputs: Inputs) -> str:
        """Try the GPU's kernels on these inputs, and say how steps will be run."""
        device = self._device
        if kernel_kind(device) == "gpu":
            self._try_kernels(inputs.to(device))
        where = str(device)
        if device.type == "cuda":
            where += f" ({torch.cuda.get_device_name(device)})"
        kernels = _KERNELS[kernel_kind(device)]
        if kernel_kind(device) == "gpu" and interpreted():
            kernels += " in the interpreter"
        graphs = "CUDA graphs" if self._graphed else "no graphs"
        return f"{where}, {str(self._dtype).removeprefix('torch.')}, {kernels}, {graphs}"

    def __call__(self, batch: Batch, progress: float) -> None:
        """`progress` runs from 0 to 1 over the schedule."""
        self._progress.fill_(progress)
        set_rate(self._optimizer, learning_rate(self._settings, progress))
        if self._in_one_piece:
            self._run(self._whole_step, batch)
        else:
            self._descend(self.gradients(batch))

    def gradients(self, batch: Batch) -> Tensor:
        """Leave on each weight the gradient of all ranks' loss per word. Returns `reported`."""
        if self._in_one_piece:
            return self._backward(batch)
        self._run(self._backward_into_message, batch)
        self._ranks.add_up(self._message)
        reported, *gradients = self._message.split(self._sizes)
        for weight, gradient in zip(self._weights, gradients, strict=True):
            # A fused optimiser takes for granted that a gradient is laid out as its weight is.
            summed = gradient.view_as(weight)
            alike = weight.is_contiguous() and weight.dtype == summed.dtype
            weight.grad = summed if alike else torch.empty_like(weight).copy_(summed)
        return torch.clone(reported)

    def _run(self, work: Callable[[Batch], None], batch: Batch) -> None:
        """`work` takes only tensors and never waits for the device, so that it can be captured."""
        if self._graphed is None:
            work(batch)
        else:
            self._graphed(work, batch)

    def _whole_step(self, batch: Batch) -> None:
        self._descend(self._backward(batch))

    def _backward_into_message(self, batch: Batch) -> None:
        reported = self._backward(batch)
        gradients = [weight.grad.flatten() for weight in self._weights if weight.grad is not None]
        torch.cat([reported, *gradients], out=self._message)

    def _backward(self, batch: Batch) -> Tensor:
        self.model.train()
        self._optimizer.zero_grad()
        reported = torch.zeros_like(self.reported)
        if len(batch.rows):  # a short batch may leave a rank with nothing
            batch = batch.with_some_locations(self._settings.location_share)
            with autocast(self._device, self._dtype):
                total, reported = self._objective(self.model, batch, self._progress)
            self._scaler.scale(total / batch.all_words).backward()
        for weight in self._weights:
            if weight.grad is None:
                weight.grad = torch.zeros_like(weight)
        return reported

    def _descend(self, reported: Tensor) -> None:
        # Sets the scale to itself. That readies the scaler on a rank that has had no batch yet, and
        # clears the half of a step that a failed capture leaves in it.
        self._scaler.update(self._scaler.scale(torch.ones_like(self._progress)))
        if self._settings.clip:
            self._scaler.unscale_(self._optimizer)
            _clip(self._weights, self._settings.clip)
        self._scaler.step(self._optimizer)
        self._scaler.update()
        self._objective.observe(reported)
        self.reported += reported

    def _try_kernels(self, inputs: Inputs) -> None:
        """Run one pass, in which each kernel that the decoder uses is checked."""
        model, device = self.model.eval(), self._device
        targets = torch.full((2, len(inputs), 2), model.special.end, device=device)
        cards = [device] if device.type == "cuda" else []
        with torch.random.fork_rng(cards), autocast(device, self._dtype):
            teacher_forced(model, inputs, targets).log_p()

    def state(self) -> dict[str, Tensor]:
        """What resuming needs beside the weights, named after the weights."""
        state = {f"objective/{k}": v for k, v in self._objective.state_dict().items()}
        for name, parameter in self.model.named_parameters():
            for key, value in self._optimizer.state.get(parameter, {}).items():
                state[f"optimizer/{name}/{key}"] = value
        for key, value in self._scaler.state_dict().items():
            state[f"scaler/{key}"] = torch.tensor(value)
        return state

    def restore(self, state: dict[str, Tensor]) -> None:
        def under(prefix: str) -> dict[str, Tensor]:
            return {k.removeprefix(prefix): v for k, v in state.items() if k.startswith(prefix)}

        self._objective.load_state_dict(under("objective/"))
        for name, parameter in self.model.named_parameters():
            if own := under(f"optimizer/{name}/"):
                self._optimizer.state[parameter] = {k: v.to(self._device) for k, v in own.items()}
        if scaler := under("scaler/"):
            self._scaler.load_state_dict({key: value.item() for key, value in scaler.items()})


def _clip(parameters: list[nn.Parameter], limit: float) -> None:
    norm = nn.utils.get_total_norm([p.grad for p in parameters if p.grad is not None])
    if not norm.is_cpu or norm > limit:  # a CPU can look first, and mostly has nothing to do
        nn.utils.clip_grads_with_norm_(parameters, limit, norm)
