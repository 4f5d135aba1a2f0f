"""Saving a run after each epoch, so that a kill at any moment loses at most that epoch."""

import json
from pathlib import Path
from typing import NamedTuple

import safetensors.torch
import torch
from torch import Tensor, nn

from show_attend_tell.shared.files import write_bytes
from show_attend_tell.shared.store.run import BEST, LAST, METRICS, Metrics, read_tensors

_RESUME = "resume/"
_HISTORY = _RESUME + "history"


class Checkpoint(NamedTuple):
    weights: dict[str, Tensor]
    state: dict[str, Tensor]  # the optimiser's and the objective's; empty between schedules
    history: list[Metrics]

    @classmethod
    def read(cls, folder: Path) -> "Checkpoint":
        tensors = read_tensors(folder / LAST)
        history = json.loads(tensors.pop(_HISTORY).numpy().tobytes())
        state = {k.removeprefix(_RESUME): v for k, v in tensors.items() if k.startswith(_RESUME)}
        return cls({k: v for k, v in tensors.items() if not k.startswith(_RESUME)}, state, history)

    def with_weights_of(self, model: nn.Module) -> "Checkpoint":
        """Under the names that it has: frozen weights stay out, and their hash stays in."""
        own = model.state_dict()
        return self._replace(weights={name: own.get(name, x) for name, x in self.weights.items()})

    def write(self, folder: Path) -> None:
        """An epoch counts once the last weights are in place. The other two files follow from them:
        a repeated epoch writes the same best weights again, and resuming restores the metrics."""
        if self.history and self.history[-1]["best"]:
            _write_tensors(folder / BEST, self.weights)
        history = torch.frombuffer(bytearray(json.dumps(self.history).encode()), dtype=torch.uint8)
        state = {_RESUME + name: tensor for name, tensor in self.state.items()}
        _write_tensors(folder / LAST, {**self.weights, **state, _HISTORY: history})
        if self.history:
            self.write_metrics(folder)

    def write_metrics(self, folder: Path) -> None:
        lines = "".join(json.dumps(record) + "\n" for record in self.history).encode()
        path = folder / METRICS
        if not path.exists() or path.read_bytes() != lines:
            write_bytes(path, lines)


def _write_tensors(path: Path, tensors: dict[str, Tensor]) -> None:
    # Copies, as safetensors refuses tensors that share memory, such as tied embeddings.
    copies = {name: x.detach().to("cpu", copy=True).contiguous() for name, x in tensors.items()}
    write_bytes(path, safetensors.torch.save(copies))
