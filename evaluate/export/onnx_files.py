"""Writes a captioner as ONNX files, and checks them against torch."""

import logging
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import onnx_ir as ir
import onnxruntime
import torch
import torch.nn.functional as F
from onnx_ir.passes.common import ClearMetadataAndDocStringPass
from torch import Tensor, nn

from show_attend_tell.evaluate.export.graphs import EncoderGraph, Named, StartGraph, StepGraph
from show_attend_tell.evaluate.export.onnx_settings import onnx_settings
from show_attend_tell.evaluate.members import load_members
from show_attend_tell.extract.encoder import encoder_of
from show_attend_tell.shared.files import write_json
from show_attend_tell.shared.messages import SatError, note
from show_attend_tell.shared.model.inputs import Layout
from show_attend_tell.shared.model.mask_check import require_mask_support
from show_attend_tell.shared.model.model import TrainedModel
from show_attend_tell.shared.store.run import Run, Trusted

# The largest relative error allowed between an ONNX output and torch's, for float32 and int8.
_TOLERANCE, _INT8_TOLERANCE = 2e-3, 0.15
_MIN_QUANTISED_SIZE = 4096  # weight tensors with fewer elements stay in float32


class Sizes(NamedTuple):
    """The dimensions of one set of sample inputs, used to trace or check an ONNX graph."""

    examples: int
    beams: int
    steps: int
    parts: int  # the number of images or feature vectors in each example


# The first set of sizes is traced, and axes whose size differs in the second are exported as
# dynamic. The third is only for checks, because torch treats a traced size of 1 as a constant.
_SAMPLE_SIZES = _TRACED, _VARIED, _ = Sizes(2, 3, 5, 2), Sizes(3, 4, 6, 4), Sizes(1, 1, 2, 1)
_AXIS_NAMES = {
    (_TRACED.examples, _VARIED.examples): "images",
    (_TRACED.beams, _VARIED.beams): "beams",
}


@torch.no_grad()
def write_onnx(
    folder: Path,
    run: Run,
    module: nn.Module | None,
    weights: Path | None,
    decoder: Trusted,
    int8: bool,
) -> None:
    """Write the ONNX graphs and their settings file, `captioner.json`, in a new folder.

    No encoder is written for a run that was trained on imported feature arrays. `module` is a
    custom encoder, and `weights` is a local weights file for an encoder that is loaded by name.
    """
    cpu, encoder = torch.device("cpu"), None
    [trained] = load_members([run], cpu, decoder)
    if not run.encoding.from_arrays:
        encoder = encoder_of(run, module, weights, cpu, "float32")
    folder.mkdir()
    trained.model.eval()
    if run.encoding.resize == "pad":
        require_mask_support(trained.model, run.settings)
    start = StartGraph(trained, Layout(*run.encoding.shape[:2]))
    starts = [_start_inputs(run, trained, sizes) for sizes in _SAMPLE_SIZES]
    step = StepGraph(trained, start.start(starts[0])[0])
    steps = [
        list(_step_inputs(step, start(inputs), sizes, trained.model.special.start))
        for inputs, sizes in zip(starts, _SAMPLE_SIZES, strict=True)
    ]
    _write_graph(folder / "start.onnx", start, [[inputs] for inputs in starts], int8)
    _write_graph(folder / "step.onnx", step, steps, int8)
    if encoder is not None:
        images = [[{"photos": _images(each.examples, run.encoding.size)}] for each in _SAMPLE_SIZES]
        _write_graph(folder / "encoder.onnx", EncoderGraph(encoder), images, int8)
    write_json(folder / "captioner.json", onnx_settings(run, trained.model.tokenizer))


def _write_graph(file: Path, graph: nn.Module, samples: list[list[Named]], int8: bool) -> None:
    """Export one graph to an ONNX file, and check that its outputs match torch's.

    `samples` has a list of inputs for each entry of `_SAMPLE_SIZES`.
    """
    note(f"Writing {file.name}, and checking it against torch.")
    traced, varied, smallest = samples
    model = _trace(file.name, graph.eval(), traced[-1], varied[-1])
    _save(model, file)
    _check(file, graph, [*varied, *smallest], _TOLERANCE)
    if int8:
        _quantise(model)
        _save(model, file)
        _check(file, graph, smallest, _INT8_TOLERANCE)


def _images(count: int, size: tuple[int, int]) -> Tensor:
    """Return smooth random test images, as a uint8 tensor of shape (count, height, width, 3)."""
    coarse = torch.rand(count, 3, 7, 7, generator=torch.Generator().manual_seed(0))
    smooth = F.interpolate(coarse, size, mode="bilinear")
    return (255 * smooth).byte().permute(0, 2, 3, 1).contiguous()


def _start_inputs(run: Run, trained: TrainedModel, sizes: Sizes) -> Named:
    """Return random features with the statistics of the training data, and a mask if needed."""
    rows, columns, channels = run.encoding.shape
    # A custom decoder that was trained on single images may assume a fixed number of image
    # locations, so do not vary that number.
    is_fixed = run.settings.decoder and run.settings.positions == "none" and rows * columns > 1
    shape = (sizes.examples, rows * columns * (1 if is_fixed else sizes.parts))
    generator, model = torch.Generator().manual_seed(0), trained.model
    noise = torch.randn(*shape, channels, generator=generator)
    inputs = {"grids": model.feature_mean + model.feature_deviation * noise}
    if run.encoding.resize == "pad":
        inputs["mask"] = torch.rand(shape, generator=generator) < 0.7
        inputs["mask"][:, 0] = True
    return inputs


def _step_inputs(step: StepGraph, started: Named, sizes: Sizes, first_word: int) -> Iterator[Named]:
    """Yield realistic inputs for `StepGraph`, by decoding a few steps with sampled words."""
    generator, shape = torch.Generator().manual_seed(0), (sizes.examples, sizes.beams)
    inputs = {"words": torch.full(shape, first_word)}
    for name, tensor in started.items():
        widened = tensor.repeat_interleave(sizes.beams, 1) if name.startswith("state") else tensor
        inputs[name] = widened.contiguous()
    for _ in range(sizes.steps):
        yield inputs
        outputs = step(inputs)
        words = outputs["log_p"].exp().flatten(0, 1).multinomial(1, generator=generator)
        state = {k.removeprefix("next_"): x for k, x in outputs.items() if k.startswith("next_")}
        inputs = inputs | {k: x.contiguous() for k, x in state.items()}
        inputs["words"] = words.view(shape)


def _trace(name: str, graph: nn.Module, inputs: Named, varied: Named) -> ir.Model:
    """Trace a module to ONNX. Axes whose size differs in `inputs` and `varied` become dynamic."""
    dynamic_axes = {
        key: {
            axis: _AXIS_NAMES.get(sizes, f"{key}_axis_{axis}")
            for axis, sizes in enumerate(zip(tensor.shape, varied[key].shape, strict=True))
            if sizes[0] != sizes[1]
        }
        for key, tensor in inputs.items()
    }
    outputs = list(graph(inputs))
    try:
        with _without_warnings(), _symbolic_len(graph):
            program = torch.onnx.export(
                graph,
                (),
                kwargs={"inputs": inputs},
                dynamic_shapes={"inputs": dynamic_axes},
                input_names=list(inputs),
                output_names=outputs,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = next(iter(str(error.__cause__ or error).strip().splitlines()), "")
        raise SatError(
            f"torch cannot export {name}: {cause} Change the code so that it does not branch on a "
            "tensor's values or on the number of images, beams or steps, or leave out --onnx."
        ) from error
    assert program is not None
    # torch records each node's source file, which would reveal paths on this machine.
    ClearMetadataAndDocStringPass()(program.model)
    return program.model


@contextmanager
def _symbolic_len(graph: nn.Module) -> Iterator[None]:
    """Replace `len` in the model's Python modules with a version that returns `tensor.shape[0]`.

    The built-in returns a plain int, which would make the traced size a constant in the ONNX graph.
    """

    def length(value: Any) -> Any:
        return value.shape[0] if isinstance(value, Tensor) else len(value)

    modules = {kind.__module__ for layer in graph.modules() for kind in type(layer).__mro__}
    with ExitStack() as patches:
        for name in modules & sys.modules.keys():
            if name.partition(".")[0] not in ("torch", "builtins"):
                patches.enter_context(mock.patch.dict(vars(sys.modules[name]), len=length))
        yield


@contextmanager
def _without_warnings() -> Iterator[None]:
    """Silence the exporter, whose warnings are about its own internals."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)


def _save(model: ir.Model, file: Path) -> None:
    """Save an ONNX model with its weights in a separate file, which onnxruntime can memory-map."""
    ir.save(model, file, external_data=f"{file.name}.data")


def _quantise(model: ir.Model) -> None:
    """Quantise large weights to int8, with a scale per output channel. Arithmetic stays float32."""
    graph, tape = model.graph, ir.tape.Tape(model.graph)
    for name, value in list(graph.initializers.items()):
        assert value.const_value is not None
        weight = value.const_value.numpy()
        if weight.dtype != np.float32 or weight.ndim < 2 or weight.size < _MIN_QUANTISED_SIZE:
            continue
        if not np.isfinite(weight).all():  # values such as -inf in a mask cannot be quantised
            continue
        by_column = any(use.node.op_type == "MatMul" and use.idx == 1 for use in value.uses())
        inner = (-2,) if by_column else tuple(range(1, weight.ndim)) if weight.ndim == 4 else (-1,)
        scale = np.abs(weight).max(inner, keepdims=True).clip(1e-20) / 127
        levels = tape.initializer(
            ir.tensor(np.rint(weight / scale).astype(np.int8)), f"{name}.int8"
        )
        floats = tape.op("Cast", [levels], {"to": ir.DataType.FLOAT})
        restored = tape.op("Mul", [floats, tape.initializer(ir.tensor(scale), f"{name}.scale")])
        floats.name, restored.name = f"{name}.levels", f"{name}.restored"
        value.replace_all_uses_with(restored)
        del graph.initializers[name]
    graph.sort()


def _check(
    file: Path, graph: Callable[[Named], Named], cases: list[Named], tolerance: float
) -> None:
    """Run the ONNX file on test inputs, and raise an error if its outputs differ from torch's."""
    try:
        session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
        results = [session.run(None, {k: x.numpy() for k, x in each.items()}) for each in cases]
    except Exception as error:  # onnxruntime's errors have no common base class
        raise SatError(
            f"onnxruntime cannot run {file.name}, so nothing was written: {error}"
        ) from None
    for inputs, found in zip(cases, results, strict=True):
        for (name, wanted), array in zip(graph(inputs).items(), found, strict=True):
            if not _close(torch.from_numpy(array), wanted, tolerance):
                remedy = (
                    "Export without --int8."
                    if tolerance == _INT8_TOLERANCE
                    else "Keep everything that changes between images or steps as a tensor in the "
                    "decoder's memory or state."
                )
                raise SatError(
                    f"The export failed its check: the outputs of {file.name} and torch differ in "
                    f"{name}, so nothing was written. {remedy}"
                )


def _close(found: Tensor, wanted: Tensor, tolerance: float) -> bool:
    if found.shape != wanted.shape or not torch.equal(found.isfinite(), wanted.isfinite()):
        return False
    found, wanted = (x[x.isfinite()].double() for x in (found, wanted))
    return bool((found - wanted).norm() <= tolerance * wanted.norm() + 1e-6)
