"""The cost columns of a comparison: parameters, FLOPs per caption, and training time."""

import math
from collections.abc import Collection, Sequence
from statistics import fmean
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

from show_attend_tell.evaluate.compare.cells import COSTS
from show_attend_tell.evaluate.compare.rows import stages_of
from show_attend_tell.evaluate.result import Evaluation
from show_attend_tell.shared.model.inputs import Inputs, Layout
from show_attend_tell.shared.model.model import Model, load_trained
from show_attend_tell.shared.store.run import Run, Trusted


def costs(
    wanted: Collection[str], runs: Sequence[Run], first: Evaluation, width: int, decoder: Trusted
) -> dict[str, float | None]:
    """Return a table row's parameter count, FLOPs and training time, if `wanted` lists them.

    `first` is the evaluation of the row's first run, and `width` is the beam width.
    """
    found: dict[str, float] = {}
    if runs and {"parameters", "flops"} & {*wanted}:
        model = load_trained(runs[0], torch.device("cpu"), decoder).model.eval()
        found["parameters"] = sum(each.numel() for each in model.parameters())
        if "flops" in wanted:
            steps = round(fmean(len(model.tokenizer.target(text)) for text in first.texts))
            parts = round(fmean(first.cache.parts[row] for row in first.rows))
            found["flops"] = flops(model, runs[0].encoding.shape, steps, width, parts)
    if runs and "training_time" in wanted:
        found["training_time"] = fmean(map(_training_seconds, runs))
    return {name: found.get(name) for name in wanted if name in COSTS}


def flops(model: Model, shape: Sequence[int], steps: int, width: int, parts: int = 1) -> int:
    """Count the FLOPs of the decoder's matrix products for one caption.

    `parts` is the number of images or feature vectors in the example. A multiply-add counts as two
    FLOPs. Fused kernels are turned off, because torch cannot count the operations inside them.
    """
    rows, columns, channels = shape
    inputs = Inputs(torch.zeros(1, parts * rows * columns, channels), None, Layout(rows, columns))
    words = torch.full((1, width), model.special.start)
    matrix_vector_flops: dict[Any, Any] = {
        torch.ops.aten.mv: lambda matrix, *_, **__: 2 * math.prod(matrix),
        torch.ops.aten.addmv: lambda _bias, matrix, *_, **__: 2 * math.prod(matrix),
    }
    counter = FlopCounterMode(display=False, custom_mapping=matrix_vector_flops)
    onednn: Any = torch.backends.mkldnn
    with (
        torch.enable_grad(),
        sdpa_kernel(SDPBackend.MATH),
        onednn.flags(False, None, None),
        counter,
    ):
        memory, state = model.start(inputs, width)
        for _ in range(steps):
            step = model.decoder.step(memory, state, model.decoder.embed(words), None)
            model.decoder.logits(step.output.flatten(0, 1), words.flatten())
            state = tuple(step.state)
    return counter.get_total_flops()


def _training_seconds(run: Run) -> float:
    return sum(record["seconds"] for stage in stages_of(run) for record in stage.history())
