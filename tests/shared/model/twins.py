"""The Triton kernels against float64, on a GPU or in the interpreter.

The interpreter is chosen as Triton is imported, so `test_gpu_kernels.py` runs this file in a
process of its own. `make gpu-check` runs it too.
"""

import importlib

import numpy as np
import pytest
import torch
from counting import kernel_names
from model_inputs import as_inputs
from support import as_targets, random_model
from test_decoder import check_against_reference, random_batch
from torch.testing import assert_close

import show_attend_tell as sat
from show_attend_tell.shared.model.fast import attention, kernels, operators
from show_attend_tell.shared.model.fast.recurrence import Recurrence
from show_attend_tell.shared.runtime.ranks import Ranks
from show_attend_tell.train.inputs.batches import Batch
from show_attend_tell.train.objectives.likelihood import Likelihood
from show_attend_tell.train.steps.update import Update

pytest.importorskip("triton", reason="Triton comes with torch only on Linux")
gpu = importlib.import_module("show_attend_tell.shared.model.fast.gpu")
KERNELS = kernel_names(gpu)
pytestmark = [] if kernels.interpreted() else [pytest.mark.gpu]

DEVICE = torch.device("cpu" if kernels.interpreted() else "cuda:0")
# The interpreter truncates to bfloat16, where a GPU rounds.
TOLERANCES = {torch.float32: 2e-5, torch.float16: 1.5e-3, torch.bfloat16: 1.5e-2}
each_dtype = pytest.mark.parametrize("dtype", TOLERANCES, ids=str)


@pytest.fixture(autouse=True)
def launched(monkeypatch):
    """The kernels that ran. The check before their first use is off, so that it hides no fault."""
    names = set()
    for name in KERNELS:

        def recorded(*arguments, name=name, original=getattr(gpu, name)):  # noqa: B008
            names.add(name)
            return original(*arguments)

        monkeypatch.setattr(gpu, name, recorded)
    monkeypatch.setattr(kernels, "_compare", lambda *_: None)
    monkeypatch.setattr(kernels, "_passed", set())
    monkeypatch.setattr(kernels, "_failed", set())
    torch.manual_seed(0)
    return names


@pytest.fixture(autouse=True)
def types_of_this_gpu(request):
    wants_bfloat16 = DEVICE.type == "cuda" and "bfloat16" in request.node.name
    if wants_bfloat16 and not torch.cuda.is_bf16_supported(including_emulation=False):
        pytest.skip("this GPU has no bfloat16")


@pytest.fixture
def checked(monkeypatch, compare=kernels._compare):
    monkeypatch.setattr(kernels, "_compare", compare)


@pytest.fixture(autouse=True)
def watched_memory(monkeypatch):
    """Fail on an address outside the tensors, and on one that two programs share and one writes.

    The interpreter notices neither: it runs one program at a time, on the process's own memory.
    """
    if not kernels.interpreted():
        return
    from triton.runtime import interpreter

    builder, spans, readers, writers = interpreter.InterpreterBuilder, [], {}, {}
    run = interpreter.GridExecutor.__call__
    load, store = builder.create_masked_load, builder.create_masked_store

    def watched_run(self, *arguments):
        tensors = [x for x in arguments if isinstance(x, torch.Tensor)]
        assert all(x.is_contiguous() for x in tensors)
        spans[:] = [(x.data_ptr(), x.data_ptr() + x.nbytes) for x in tensors]
        readers.clear()
        writers.clear()
        run(self, *arguments)
        for program, written in writers.items():
            for other, touched in (*readers.items(), *writers.items()):
                assert other == program or written.isdisjoint(touched), "a race"

    def watch(pointers, mask, program, record):
        used = pointers.data[np.broadcast_to(mask.data, pointers.data.shape).astype(bool)]
        if used.size:
            assert any(a <= used.min() and used.max() < b for a, b in spans), "out of bounds"
        record.setdefault(program, set()).update(used.tolist())

    def watched_load(self, pointers, mask, *rest):
        watch(pointers, mask, self.grid_idx, readers)
        return load(self, pointers, mask, *rest)

    def watched_store(self, pointers, value, mask, *rest):
        watch(pointers, mask, self.grid_idx, writers)
        return store(self, pointers, value, mask, *rest)

    monkeypatch.setattr(interpreter.GridExecutor, "__call__", watched_run)
    monkeypatch.setattr(builder, "create_masked_load", watched_load)
    monkeypatch.setattr(builder, "create_masked_store", watched_store)


def random(*shape, dtype=torch.float32, scale=1):
    return (scale * torch.randn(shape)).to(DEVICE, dtype).requires_grad_()


def compare(fast, plain, inputs, dtype):
    results = []
    for function, given in ((fast, inputs), (plain, [x.double() for x in inputs])):
        outputs = function(*given)
        total = sum((x * torch.arange(x.numel()).view(x.shape).sin().to(x)).sum() for x in outputs)
        results.append([*outputs, *torch.autograd.grad(total, inputs)])
    for ours, wanted in zip(*results, strict=True):
        assert (ours.double() - wanted).norm() <= TOLERANCES[dtype] * wanted.double().norm()


ACTIVE = torch.tensor([[[1, 1, 0], [1, 0, 1]], [[0, 1, 0], [0, 0, 0]]]).bool()
# Past one stride each way, with a rest; and the least that there can be.
SIZES = [(35, 131, dtype) for dtype in TOLERANCES] + [(1, 1, torch.float32)]


@pytest.mark.parametrize(("locations", "size", "dtype"), SIZES, ids=str)
def test_scores(locations, size, dtype, launched):
    masks = ACTIVE.to(DEVICE)

    def fast(keys, v, queries):
        scores = attention.Scores(keys, v)
        return [scores(query, active) for query, active in zip(queries, masks, strict=True)]

    def plain(keys, v, queries):
        return ((keys[:, None] + queries[..., None, :]).tanh() @ v * masks[..., None]).unbind()

    keys, queries = random(2, locations, size, dtype=dtype), random(2, 2, 3, size, dtype=dtype)
    compare(fast, plain, [keys, random(size), queries], dtype)
    assert launched == {"scores", "to_query", "to_keys"}


@pytest.mark.parametrize(("locations", "size", "dtype"), SIZES, ids=str)
def test_context(locations, size, dtype, launched):
    grids, active = random(2, locations, size, dtype=dtype).detach(), ACTIVE[0].to(DEVICE)
    compare(
        lambda alpha: [attention.Context(grids)(alpha, active)],
        lambda alpha: [torch.where(active[..., None], alpha @ grids.double(), grids[:, :1])],
        [random(2, 3, locations)],
        dtype,
    )
    assert launched == {"context", "to_alpha"}


@each_dtype
def test_context_of_grids_that_need_a_gradient(dtype, launched):
    active = ACTIVE[0].to(DEVICE)
    compare(
        lambda grids, alpha: [attention.Context(grids)(alpha, active) * active[..., None]],
        lambda grids, alpha: [alpha @ grids * active[..., None]],
        [random(2, 5, 7, dtype=dtype), random(2, 3, 5)],
        dtype,
    )
    assert launched == {"context", "to_alpha"}


@each_dtype
def test_gate(dtype, launched):
    inputs = [random(2, 3, dtype=dtype), random(2, 3, 515, dtype=dtype)]
    compare(lambda *x: [attention.gated(*x)], lambda b, z: [b[..., None] * z], inputs, dtype)
    assert launched == {"gated_backward"}


@each_dtype
@pytest.mark.parametrize("scale", [1, 60])
@pytest.mark.filterwarnings("ignore:overflow")
def test_cells(scale, dtype, launched):
    lstm = [random(2, 3, 4 * 47, dtype=dtype, scale=scale), random(2, 3, 47)]
    gru = [*(random(2, 3, 3 * 47, dtype=dtype, scale=scale) for _ in range(2)), random(2, 3, 47)]
    with Recurrence(2, 3).step():
        compare(sat.LSTMCell(), operators.plain_lstm, lstm, dtype)
        compare(lambda *x: [sat.GRUCell()(*x)], lambda *x: [operators.plain_gru(*x)], gru, dtype)
    assert launched == {"cell", "cell_backward", "gru", "gru_backward"}


@each_dtype
@pytest.mark.parametrize(("words", "scale"), [(5, 1), (1031, 40)])
def test_loss(words, scale, dtype, launched):
    targets = torch.tensor([0, words - 1, 3], device=DEVICE)
    compare(
        lambda logits: operators.target_and_mean(logits, targets),
        lambda logits: (logits.log_softmax(1)[range(3), targets], logits.log_softmax(1).mean(1)),
        [random(3, words, dtype=dtype, scale=scale)],
        dtype,
    )
    assert launched == {"log_p", "to_logits"}


@pytest.mark.filterwarnings("ignore:invalid value")
def test_the_loss_ignores_banned_words_and_keeps_nan():
    logits = torch.tensor([[0, -torch.inf, 0], [0, torch.nan, 0]], requires_grad=True)
    at_target, _ = operators.target_and_mean(logits.to(DEVICE), torch.tensor([0, 0]).to(DEVICE))
    at_target.sum().backward()
    assert_close(at_target.cpu(), torch.tensor([0.5, torch.nan]).log(), equal_nan=True)
    assert_close(logits.grad, torch.tensor([[0.5, 0, -0.5], [torch.nan] * 3]), equal_nan=True)


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-4), (torch.float16, 0.02)])
def test_the_decoder_equals_the_equations(dtype, tolerance, launched):
    model, settings = random_model(penalty=0.7)
    check_against_reference(model.to(DEVICE), settings, 0, tolerance, dtype)
    assert launched == {*KERNELS} - {"gru", "gru_backward"}


@pytest.mark.skipif(not kernels.interpreted(), reason="watches the interpreter")
@pytest.mark.parametrize("fault", ["out of bounds", "a race"])
def test_a_stray_address_would_be_caught(fault):
    rows = torch.zeros(2, 5)
    targets = torch.tensor([0, 10**6 if fault == "out of bounds" else 4])
    log_z = rows.view(-1)[:2] if fault == "a race" else torch.empty(2)
    with pytest.raises(Exception, match=fault):
        gpu.log_p(rows, targets, log_z, torch.empty(2), torch.empty(2))


def update_of(**settings):
    model, settings = random_model(**{"precision": "float32"} | settings)
    return Update(model.to(DEVICE), Likelihood(settings), settings, Ranks(), graphs=False)


def gradients_of(update):
    grids, captions = random_batch(0)
    tensors = as_inputs(grids), as_targets(captions)[:2], torch.arange(3), torch.ones(())
    torch.manual_seed(0)
    update.gradients(Batch(*tensors).map(lambda x: x.to(DEVICE)))
    return [weight.grad for weight in update.model.parameters()]


def test_hard_attention_equals_the_plain_path(launched):
    found = gradients_of(update_of(attention="hard", location_gate=True))
    assert {"to_keys", "context"} < launched
    with kernels.plain_kernels():
        wanted = gradients_of(update_of(attention="hard", location_gate=True))
    assert_close(found, wanted, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_the_first_run_passes_sound_kernels_and_draws_no_number(precision, checked, launched):
    update, before = update_of(precision=precision), torch.get_rng_state()
    assert f", {precision}, Triton kernels" in update.prepare(as_inputs(torch.zeros(2, 7, 6)))
    assert launched == {*KERNELS} - {"gru", "gru_backward"}
    assert torch.equal(torch.get_rng_state(), before)


@pytest.mark.parametrize("fault", ["error", "value", "gradient", "nan"])
def test_a_faulty_kernel_gives_way_to_the_plain_path(fault, checked, monkeypatch, capsys):
    name = "to_keys" if fault == "gradient" else "context"
    original = getattr(gpu, name)

    def faulty(*arguments):
        if fault == "error":
            raise RuntimeError("Failed to find C compiler.")
        result = original(*arguments)
        arguments[-1].mul_(torch.nan if fault == "nan" else 1.001)
        return result

    monkeypatch.setattr(gpu, name, faulty)
    update = update_of()
    assert "plain torch kernels" in update.prepare(as_inputs(torch.zeros(2, 7, 6)))
    found = gradients_of(update)
    said = capsys.readouterr().err
    assert said.count("kernels failed") == 1
    assert ("C compiler" if fault == "error" else "away from plain_") in said
    with kernels.plain_kernels():
        assert_close(found, gradients_of(update_of()))
