"""Writing a captioner as ONNX, and checking the files against torch. See `docs/sharing.md`."""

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
from show_attend_tell.extract.encoder import Encoder
from show_attend_tell.shared.files import write_json
from show_attend_tell.shared.messages import SatError, note
from show_attend_tell.shared.model.model import TrainedModel
from show_attend_tell.shared.settings import Decoding
from show_attend_tell.shared.text.tokenizer import Tokenizer

FORMAT_VERSION = 1
# The largest difference from torch, relative to the size of a result. Grids are float16.
_TOLERANCE, _TOLERANCE_IN_8_BITS = 2e-3, 0.15
_FEWEST_QUANTISED = 4096  # numbers in a weight


class Sizes(NamedTuple):
    images: int
    beams: int
    steps: int


# An axis that differs between the first two may have any size. torch would take a 1 as fixed.
_TRACED, _VARIED, _SMALLEST = Sizes(2, 3, 5), Sizes(3, 4, 6), Sizes(1, 1, 2)
_AXES = {(_TRACED.images, _VARIED.images): "images", (_TRACED.beams, _VARIED.beams): "beams"}


@torch.no_grad()
def write_onnx(
    folder: Path, trained: TrainedModel, encoder: Encoder, usual: Decoding, int8: bool
) -> None:
    """`usual` is how `sat-caption` decodes this run with no flag."""
    folder.mkdir()
    trained.model.eval()
    encode, start = EncoderGraph(encoder), StartGraph(trained)
    photos = _photos(_VARIED.images, encoder.encoding.pixels)
    grids = encode({"photos": photos})["grids"]
    step = StepGraph(trained, start.memory(grids))

    def steps(sizes: Sizes) -> list[Named]:
        return list(_step_inputs(start, step, grids, sizes, trained.model.special.start))

    all_sizes = (_TRACED, _VARIED, _SMALLEST)
    inputs: dict[str, tuple[nn.Module, list[list[Named]]]] = {
        "start": (start, [[{"grids": grids[: sizes.images]}] for sizes in all_sizes]),
        "step": (step, [steps(sizes) for sizes in all_sizes]),
        "encoder": (encode, [[{"photos": photos[: sizes.images]}] for sizes in all_sizes]),
    }
    for name, (graph, (traced, varied, smallest)) in inputs.items():
        note(f"Writing {name}.onnx, and checking it against torch.")
        file, model = folder / f"{name}.onnx", _traced(name, graph.eval(), traced[-1], varied[-1])
        _save(model, file)
        _check(file, graph, [*varied, *smallest], _TOLERANCE)
        if int8:
            _quantise(model)
            _save(model, file)
            _check(file, graph, smallest, _TOLERANCE_IN_8_BITS)
    write_json(folder / "captioner.json", _description(trained, encoder, usual))


def _description(trained: TrainedModel, encoder: Encoder, usual: Decoding) -> dict[str, Any]:
    encoding, tokenizer = encoder.encoding, trained.model.tokenizer
    costs = (
        torch.tensor(trained.repeat_costs)
        if usual.repeats == "avoid"
        else torch.zeros(len(tokenizer))
    )
    return {
        "format_version": FORMAT_VERSION,
        "resize": encoding.resize,
        "pixels": encoding.pixels,
        "interpolation": encoding.interpolation,
        "grid": encoding.shape[:2],
        "start": trained.model.special.start,
        "end": trained.model.special.end,
        "max_steps": trained.max_steps,
        "beam": usual.beam,
        "length_penalty": usual.length_penalty,
        "vocabulary": _pieces(tokenizer),
        "repeat_costs": costs.tolist(),  # for saying each token again
    }


def _pieces(tokenizer: Tokenizer) -> list[str]:
    """What each id adds to a caption, with its space, so that a reader only has to join them."""
    said = [index for index in range(len(tokenizer)) if index not in tokenizer.special]
    # Each is spelled between two ordinary words, since the ends of a caption are trimmed.
    word = next((index for index in said if tokenizer.decode([index]).strip().isalpha()), said[0])
    before = len(tokenizer.decode([word]))
    after = len(tokenizer.decode([word, word])) - before
    pieces = [""] * len(tokenizer)
    for index in said:
        pieces[index] = tokenizer.decode([word, index, word])[before:-after]
    if partial := sum("\N{REPLACEMENT CHARACTER}" in piece for piece in pieces):
        note(f"{partial:,} tokens are parts of a character, which only your tokenizer can join.")
    return pieces


def _photos(count: int, pixels: int) -> Tensor:
    """Smooth patches of colour, as (count, pixels, pixels, 3) bytes."""
    coarse = torch.rand(count, 3, 7, 7, generator=torch.Generator().manual_seed(0))
    smooth = F.interpolate(coarse, (pixels, pixels), mode="bilinear")
    return (255 * smooth).byte().permute(0, 2, 3, 1).contiguous()


def _step_inputs(
    start: StartGraph, step: StepGraph, grids: Tensor, sizes: Sizes, first_word: int
) -> Iterator[Named]:
    """What each step of a search is given, when words are drawn by their probability."""
    generator, shape = torch.Generator().manual_seed(0), (sizes.images, sizes.beams)
    inputs = {"words": torch.full(shape, first_word)}
    for name, tensor in start({"grids": grids[: sizes.images]}).items():
        widened = tensor.repeat_interleave(sizes.beams, 1) if name.startswith("state") else tensor
        inputs[name] = widened.contiguous()
    for _ in range(sizes.steps):
        yield inputs
        outputs = step(inputs)
        words = outputs["log_p"].exp().flatten(0, 1).multinomial(1, generator=generator)
        state = {k.removeprefix("next_"): x for k, x in outputs.items() if k.startswith("next_")}
        inputs = inputs | {k: x.contiguous() for k, x in state.items()}
        inputs["words"] = words.view(shape)


def _traced(name: str, graph: nn.Module, inputs: Named, varied: Named) -> ir.Model:
    free = {
        key: {
            axis: _AXES.get(sizes, f"{key}_axis_{axis}")
            for axis, sizes in enumerate(zip(tensor.shape, varied[key].shape, strict=True))
            if sizes[0] != sizes[1]
        }
        for key, tensor in inputs.items()
    }
    outputs = list(graph(inputs))
    try:
        with _quietly(), _lengths_left_free(graph):
            program = torch.onnx.export(
                graph,
                (),
                kwargs={"inputs": inputs},
                dynamic_shapes={"inputs": free},
                input_names=list(inputs),
                output_names=outputs,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = next(iter(str(error.__cause__ or error).strip().splitlines()), "")
        raise SatError(
            f"torch cannot write {name}.onnx: {cause} The code must not branch on a tensor's "
            "values, or on the number of images, beams or steps. Or export without --onnx."
        ) from error
    assert program is not None
    # torch notes the file and line that each node came from, which are paths of the owner's.
    ClearMetadataAndDocStringPass()(program.model)
    return program.model


@contextmanager
def _lengths_left_free(graph: nn.Module) -> Iterator[None]:
    """Python's `len` must give a plain number, which would fix that axis at its traced size."""

    def length(value: Any) -> Any:
        return value.shape[0] if isinstance(value, Tensor) else len(value)

    modules = {kind.__module__ for layer in graph.modules() for kind in type(layer).__mro__}
    with ExitStack() as patches:
        for name in modules & sys.modules.keys():
            if name.partition(".")[0] not in ("torch", "builtins"):
                patches.enter_context(mock.patch.dict(vars(sys.modules[name]), len=length))
        yield


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter warns of its own internals."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)


def _save(model: ir.Model, file: Path) -> None:
    """Weights beside the graph are mapped by onnxruntime, and those inside it are copied twice."""
    ir.save(model, file, external_data=f"{file.name}.data")


def _quantise(model: ir.Model) -> None:
    """Store each large weight as bytes, with a scale for each output. Sums stay in float32."""
    graph, tape = model.graph, ir.tape.Tape(model.graph)
    for name, value in list(graph.initializers.items()):
        assert value.const_value is not None
        weight = value.const_value.numpy()
        if weight.dtype != np.float32 or weight.ndim < 2 or weight.size < _FEWEST_QUANTISED:
            continue
        if not np.isfinite(weight).all():  # a mask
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


def _check(file: Path, graph: Callable[[Named], Named], cases: list[Named], most: float) -> None:
    try:
        session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])
        results = [session.run(None, {k: x.numpy() for k, x in each.items()}) for each in cases]
    except Exception as error:  # onnxruntime's errors share no base
        raise SatError(
            f"onnxruntime cannot run {file.name}, so nothing was written: {error}"
        ) from None
    for inputs, found in zip(cases, results, strict=True):
        for (name, wanted), array in zip(graph(inputs).items(), found, strict=True):
            if not _close(torch.from_numpy(array), wanted, most):
                remedy = (
                    "Export without --int8."
                    if most == _TOLERANCE_IN_8_BITS
                    else "All that changes between images or steps must be a tensor in the "
                    "decoder's memory or state."
                )
                raise SatError(
                    f"{file.name} and torch differ in {name}, so nothing was written. {remedy}"
                )


def _close(found: Tensor, wanted: Tensor, most: float) -> bool:
    if found.shape != wanted.shape or not torch.equal(found.isfinite(), wanted.isfinite()):
        return False
    found, wanted = (x[x.isfinite()].double() for x in (found, wanted))
    return bool((found - wanted).norm() <= most * wanted.norm() + 1e-6)
