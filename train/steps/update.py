"""One step of training: forward, backward, and the optimiser."""

import torch
from torch import Tensor, nn

from show_attend_tell.shared.model.model import Model
from show_attend_tell.shared.runtime.device import autocast, product_dtype
from show_attend_tell.shared.runtime.ranks import Ranks
from show_attend_tell.shared.settings import Settings
from show_attend_tell.train.inputs.batches import Batch
from show_attend_tell.train.objectives.objective import Objective
from show_attend_tell.train.steps.graphs import GraphedStep
from show_attend_tell.train.steps.optimizer import learning_rate, make_optimizer, set_rate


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
        # A graph can hold no message between ranks, and no look at float16's overflows.
        waits = ranks.count > 1 or (self._dtype == torch.float16 and settings.optimizer != "adam")
        graphs = graphs and objective.capturable and model.capturable and not waits
        self._graphed = GraphedStep() if graphs and device.type == "cuda" else None

    def __call__(self, batch: Batch, progress: float) -> None:
        """`progress` runs from 0 to 1 over the schedule."""
        self._progress.fill_(progress)
        set_rate(self._optimizer, learning_rate(self._settings, progress))
        if self._graphed is None:
            self._step(batch)
        else:
            self._graphed(self._step, batch)

    def gradients(self, batch: Batch) -> Tensor:
        """Leave on each weight the gradient of all ranks' loss per word. Returns `reported`."""
        self.model.train()
        self._optimizer.zero_grad()
        reported = torch.zeros_like(self.reported)
        if len(batch.rows):  # a short batch may leave a rank with nothing
            batch = batch.with_some_locations(self._settings.location_share)
            with autocast(self._device, self._dtype):
                total, reported = self._objective(self.model, batch, self._progress)
            self._scaler.scale(total / batch.all_words).backward()
        parameters = [p for p in self.model.parameters() if p.requires_grad]
        for parameter in parameters:
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
        self._ranks.add_up([reported, *(p.grad for p in parameters if p.grad is not None)])
        return reported

    def _step(self, batch: Batch) -> None:
        """Takes only tensors and never waits for the device, so that it can be captured."""
        # Sets the scale to itself. That readies the scaler on a rank that has had no batch yet, and
        # clears the half of a step that a failed capture leaves in it.
        self._scaler.update(self._scaler.scale(torch.ones_like(self._progress)))
        reported = self.gradients(batch)
        if self._settings.clip:
            self._scaler.unscale_(self._optimizer)
            _clip(list(self.model.parameters()), self._settings.clip)
        self._scaler.step(self._optimizer)
        self._scaler.update()
        self._objective.observe(reported)
        self.reported += reported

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
