"""A captioner as three modules from tensors to tensors, which is all that ONNX can hold."""

import copy
from collections.abc import Callable, Iterator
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
    """`photos`, (images, pixels, pixels, 3) bytes, to `grids`, (images, locations, channels)."""

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.grids = encoder.module

    def forward(self, inputs: Named) -> Named:
        # Rounded as in a cache, from which the decoder learned.
        return {"grids": self.grids(inputs["photos"]).flatten(1, 2).half().float()}


class StartGraph(nn.Module):
    """`grids` to each `memory_N`, and each `state_N` as (images, 1, ...)."""

    def __init__(self, trained: TrainedModel) -> None:
        super().__init__()
        self.model = trained.model
        self._policy = reading_policy(
            trained, _inputs(torch.empty(1)), Decoding()
        )  # for all images

    def forward(self, inputs: Named) -> Named:
        memory, state = self.model.start(_inputs(inputs["grids"]), 1, self._policy)
        found: list[Tensor] = []
        _with_tensors(memory, found.append)
        return _numbered("memory", found) | _numbered("state", state)

    def memory(self, grids: Tensor) -> Any:
        """In the form that the decoder gives it."""
        return self.model.start(_inputs(grids), 1, self._policy)[0]


class StepGraph(nn.Module):
    """The last `words`, (images, beams), with the memory and the state, to the next words' `log_p`.

    Also gives each `next_state_N` and, if the decoder attends, `attention` over the locations.
    """

    def __init__(self, trained: TrainedModel, memory: Any) -> None:
        """`memory` is any example of the decoder's."""
        super().__init__()
        self.decoder, self._special = trained.model.decoder, trained.model.special
        # In a function, so that torch does not take its tensors for weights.
        self._memory: Callable[[], Any] = lambda: memory

    def forward(self, inputs: Named) -> Named:
        words, previous = inputs["words"], inputs["words"].flatten()
        given, state = _each("memory", inputs), tuple(_each("state", inputs))
        memory = _with_tensors(self._memory(), lambda _: next(given))
        step = self.decoder.step(memory, state, self.decoder.embed(words), None)
        logits = self.decoder.logits(step.output.flatten(0, 1), previous).float()
        log_p = ban_special_tokens(logits, previous, self._special).log_softmax(-1)
        outputs = {"log_p": log_p.view(*words.shape, logits.shape[-1])}
        if step.alpha is not None:
            outputs["attention"] = step.alpha
        return outputs | _numbered("next_state", step.state)


def _inputs(grids: Tensor) -> Inputs:
    return Inputs(grids, None, Layout(1, 1))


def _numbered(name: str, tensors: Any) -> Named:
    """Copies, since two outputs that are one tensor would have one name."""
    return {f"{name}_{number}": tensor.clone() for number, tensor in enumerate(tensors)}


def _each(name: str, inputs: Named) -> Iterator[Tensor]:
    return iter([tensor for key, tensor in inputs.items() if key.startswith(name)])


def _with_tensors(value: Any, change: Callable[[Tensor], Any]) -> Any:
    """A decoder's memory, which may be any object, with each tensor in it changed."""
    if isinstance(value, Tensor):
        return change(value)
    if isinstance(value, dict):
        return {key: _with_tensors(each, change) for key, each in value.items()}
    if isinstance(value, list | tuple):
        parts = [_with_tensors(each, change) for each in value]
        return type(value)(*parts) if hasattr(value, "_fields") else type(value)(parts)
    if hasattr(value, "__dict__") and not callable(value):
        changed = copy.copy(value)
        vars(changed).update(_with_tensors(vars(value), change))
        return changed
    return value
