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

Named = dict[str, Tensor]  # an ONNX graph's input or output tensors, by name


class EncoderGraph(nn.Module):
    """The image encoder, as a module for ONNX export.

    The input `photos` is uint8 with shape (images, height, width, 3). The output `grids` holds the
    features, with shape (images, cells, channels).
    """

    def __init__(self, encoder: Encoder) -> None:
        super().__init__()
        self.grids = encoder.module

    def forward(self, inputs: Named) -> Named:
        # Round to float16, because the decoder was trained on features cached in float16.
        return {"grids": self.grids(inputs["photos"]).flatten(1, 2).half().float()}


class StartGraph(nn.Module):
    """The decoder's initialization, as a module for ONNX export.

    The inputs are the image features `grids` and an optional padding `mask`. The outputs are the
    tensors that every step reads (`memory_0`, ...) and the initial state (`state_0`, ...).
    """

    def __init__(self, trained: TrainedModel, layout: Layout) -> None:
        super().__init__()
        self.model, self._layout = trained.model, layout
        # The policy says which image locations hard attention reads. It is built for one example,
        # and broadcasts to a batch of any size.
        self._policy = reading_policy(trained, Inputs(torch.empty(1), None, layout), Decoding())

    def forward(self, inputs: Named) -> Named:
        memory, state = self.start(inputs)
        tensors: list[Tensor] = []
        _map_tensors(memory, tensors.append)
        return _numbered("memory", tensors) | _numbered("state", state)

    def start(self, inputs: Named) -> tuple[Any, Iterable[Tensor]]:
        """Return the decoder's memory and initial state, before they are flattened to tensors."""
        batch = Inputs(inputs["grids"], inputs.get("mask"), self._layout)
        return self.model.start(batch, 1, self._policy)


class StepGraph(nn.Module):
    """One decoding step, as a module for ONNX export.

    The inputs are the previous `words`, with shape (examples, beams), and the decoder's memory and
    state tensors. The outputs are the next word's log-probabilities `log_p`, the new state
    (`next_state_0`, ...) and, if the decoder has attention, the `attention` weights.
    """

    def __init__(self, trained: TrainedModel, sample_memory: Any) -> None:
        super().__init__()
        self.decoder, self._special = trained.model.decoder, trained.model.special
        # Hide the sample memory in a lambda, so that torch does not export its tensors as weights.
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
    """Return copies of the tensors, named prefix_0, prefix_1 and so on.

    The tensors are copied because ONNX would merge two outputs that are the same tensor.
    """
    return {f"{prefix}_{number}": tensor.clone() for number, tensor in enumerate(tensors)}


def _with_prefix(prefix: str, inputs: Named) -> tuple[Tensor, ...]:
    return tuple(tensor for name, tensor in inputs.items() if name.startswith(prefix))


def _map_tensors(value: Any, change: Callable[[Tensor], Any]) -> Any:
    """Apply `change` to every tensor nested in `value`, which may be a container or any object."""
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
