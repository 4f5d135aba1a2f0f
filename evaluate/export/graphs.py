"""Wraps a captioner as three modules that take and return only tensors, as ONNX requires."""

import copy
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn

from show_attend_tell.extract.encoder import Encoder
from show_attend_tell.shared.model.inputs import Inputs, Layout
from show_attend_tell.shared.model.model import TrainedModel
from show_attend_tell.shared.model.search.decoding import reading_policy
from show_attend_tell.shared.model.search.stepper import ban_special_tokens
from show_attend_tell.shared.settings import Decoding

Named = dict[str, Tensor]  # a graph's inputs or outputs


class EncoderGraph(nn.Module):
    """Maps `photos`, (images, height, width, 3) bytes, to `grids`: (images, cells, channels)."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.grids = encoder.module

    def forward(self, inputs: Named) -> Named:
        # Round to float16, as in the cache that the decoder was trained on.
        return {"grids": self.grids(inputs["photos"]).flatten(1, 2).half().float()}


class StartGraph(nn.Module):
    """Maps `grids` and an optional `mask` to the decoder's `memory_N` and initial `state_N`."""

    def __init__(self, trained: TrainedModel, layout: Layout) -> None:
        super().__init__()
        self.model, self._layout = trained.model, layout
        # The policy for one example broadcasts to a batch of any size.
        self._policy = reading_policy(trained, Inputs(torch.empty(1), None, layout), Decoding())

    def forward(self, inputs: Named) -> Named:
        memory, state = self.start(inputs)
        tensors: list[Tensor] = []
        _map_tensors(memory, tensors.append)
        return _numbered("memory", tensors) | _numbered("state", state)

    def start(self, inputs: Named) -> tuple[Any, Iterable[Tensor]]:
        """Return the memory and the state in the decoder's own types."""
        batch = Inputs(inputs["grids"], inputs.get("mask"), self._layout)
        return self.model.start(batch, 1, self._policy)


class StepGraph(nn.Module):
    """Maps the last `words`, (examples, beams), the memory and the state to the next `log_p`.

    It also returns each `next_state_N` and, if the decoder attends, `attention`.
    """

    def __init__(self, trained: TrainedModel, sample_memory: Any) -> None:
        super().__init__()
        self.decoder, self._special = trained.model.decoder, trained.model.special
        # It is wrapped in a function so that torch does not export its tensors as weights.
        self._sample_memory: Callable[[], Any] = lambda: sample_memory

    def forward(self, inputs: Named) -> Named:
        words, previous = inputs["words"], inputs["words"].flatten()
        tensors, state = iter(_with_prefix("memory", inputs)), _with_prefix("state", inputs)
        memory = _map_tensors(self._sample_memory(), lambda _: next(tensors))
        step = self.decoder.step(memory, state, self.decoder.embed(words), None)
        logits = self.decoder.logits(step.output.flatten(0, 1), previous).float()
        log_p = ban_special_tokens(logits, previous, self._special).log_softmax(-1)
        outputs = {"log_p": log_p.view(*words.shape, logits.shape[-1])}
        if step.alpha is not None:
            outputs["attention"] = step.alpha
        return outputs | _numbered("next_state", step.state)


def _numbered(prefix: str, tensors: Iterable[Tensor]) -> Named:
    """Name copies of the tensors. ONNX would merge two outputs that are the same tensor."""
    return {f"{prefix}_{number}": tensor.clone() for number, tensor in enumerate(tensors)}


def _with_prefix(prefix: str, inputs: Named) -> tuple[Tensor, ...]:
    return tuple(tensor for name, tensor in inputs.items() if name.startswith(prefix))


def _map_tensors(value: Any, change: Callable[[Tensor], Any]) -> Any:
    """Apply `change` to each tensor in a decoder's memory, which may be any object."""
    if isinstance(value, Tensor):
        return change(value)
    if isinstance(value, dict):
        return {key: _map_tensors(each, change) for key, each in value.items()}
    if isinstance(value, list | tuple):
        parts = [_map_tensors(each, change) for each in value]
        return type(value)(*parts) if hasattr(value, "_fields") else type(value)(parts)
    if hasattr(value, "__dict__") and not callable(value):
        changed = copy.copy(value)
        vars(changed).update(_map_tensors(vars(value), change))
        return changed
    return value
