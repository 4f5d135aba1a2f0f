"""Saving a run after each epoch, so that a kill at any moment loses at most that epoch."""

import json
from pathlib import Path
from typing import NamedTuple

import safetensors.torch
import torch
from torch import Tensor, nn

from show_attend_tell.shared.files import FileInUseError, write_bytes
from show_attend_tell.shared.messages import note
from show_attend_tell.shared.store.run import Metrics, read_tensors
from show_attend_tell.shared.store.run_files import BEST, LAST, METRICS

_RESUME = "resume/"
_HISTORY = _RESUME + "history"


class Checkpoint(NamedTuple):
    """Everything that training needs to continue: the contents of `last.safetensors`."""

    weights: dict[str, Tensor]
    # The optimiser's and the objective's state; empty before the first epoch and after the last.
    state: dict[str, Tensor]
    history: list[Metrics]

    @classmethod
    def read(cls, folder: Path) -> "Checkpoint":
        tensors = read_tensors(folder / LAST)
        history = json.loads(tensors.pop(_HISTORY).numpy().tobytes())
        state = {k.removeprefix(_RESUME): v for k, v in tensors.items() if k.startswith(_RESUME)}
        return cls({k: v for k, v in tensors.items() if not k.startswith(_RESUME)}, state, history)

    def with_weights_of(self, model: nn.Module) -> "Checkpoint":
        """Return a copy of the checkpoint with the model's current weights.

        Frozen weights that the checkpoint does not store are still left out.
        """
        current = model.state_dict()
        return self._replace(
            weights={name: current.get(name, x) for name, x in self.weights.items()}
        )

    def write(self, folder: Path) -> None:
        """Write the best weights, the last weights and the metrics, in that order.

        An epoch counts as finished once the last weights are written. If the process dies before
        that, the epoch is repeated. If it dies after, resuming writes the metrics again.
        """
        if self.history and self.history[-1]["best"]:
            _write_tensors(folder / BEST, self.weights)
        history = torch.frombuffer(bytearray(json.dumps(self.history).encode()), dtype=torch.uint8)
        state = {_RESUME + name: tensor for name, tensor in self.state.items()}
        _write_tensors(folder / LAST, {**self.weights, **state, _HISTORY: history})
        if self.history:
            self.write_metrics(folder)

    def write_metrics(self, folder: Path) -> None:
        """Update `metrics.jsonl`. If another program has the file open, warn and continue."""
        lines = "".join(json.dumps(record) + "\n" for record in self.history).encode()
        path = folder / METRICS
        try:
            if not path.exists() or path.read_bytes() != lines:
                write_bytes(path, lines)
        except (FileInUseError, PermissionError):
            note(
                f"{path} was not updated, because another program has it open. Close the file in "
                "that program. Then "
                "the next epoch, or the same command run again, writes the missing lines."
            )


def _write_tensors(path: Path, tensors: dict[str, Tensor]) -> None:
    # safetensors refuses tensors that share memory, such as tied embeddings, so those are copied.
    separate, storages = {}, set()
    for name, tensor in tensors.items():
        storage = tensor.untyped_storage().data_ptr()
        separate[name] = tensor.detach().to("cpu", copy=storage in storages).contiguous()
        storages.add(storage)
    write_bytes(path, safetensors.torch.save(separate))
