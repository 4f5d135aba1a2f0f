"""The public layers: plain when called alone, and the same but faster inside a pass."""

import multiprocessing
import subprocess
import sys
from collections import Counter

import numba
import pytest
import torch
from counting import kernel_names
from model_inputs import as_inputs
from support import as_targets, random_model
from textbook import END, START
from torch import nn
from torch.testing import assert_close

import show_attend_tell as sat
from show_attend_tell.shared.model import model as model_module
from show_attend_tell.shared.model.fast import cpu as kernels
from show_attend_tell.shared.model.fast import linear, rows
from show_attend_tell.shared.model.fast.cpu import launch
from show_attend_tell.shared.model.fast.recurrence import Recurrence
from show_attend_tell.shared.model.search.stepper import Stepper
from show_attend_tell.shared.model.teacher_forcing import teacher_forced
from show_attend_tell.shared.runtime.device import cpu_has

TARGETS = as_targets([[[4, 5, 6, END], [7, END]], [[8, 9, END]]])


def subclassed(model):
    """Give the model a decoder of a custom class, as `--decoder` would."""
    model.decoder.__class__ = type("Custom", (sat.LSTMDecoder,), {})
    return model


def loss_of(model):
    grids = torch.randn(2, 7, 6, generator=torch.Generator().manual_seed(0))
    return -teacher_forced(model, as_inputs(grids), TARGETS).log_p()[0].sum()


@pytest.fixture
def calls(monkeypatch):
    """How often each piece of fast code runs."""
    counts = Counter()

    def count(owner, name):
        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a: counts.update([name]) or original(*a))

    for name in kernel_names(kernels):
        count(kernels, name)
    count(linear._Linear, "shared_gradients")
    count(linear, "_packed_product_with")
    count(model_module, "once_per_word")
    return counts


def test_training_and_search_take_the_fast_path(calls):
    model, packs = random_model()[0], int(cpu_has("avx2"))
    linear._packs(torch.float32)  # which makes a product of its own, once
    calls.clear()
    loss_of(model).backward()
    each_step = dict.fromkeys(
        ["scores", "scores_backward", "cell", "cell_backward", "context", "to_alpha"], len(TARGETS)
    )
    once = {"once_per_word": 1, "shared_gradients": 3}
    once |= {"log_p": 1, "to_logits": 1, "exp_of_double": 1 + len(TARGETS)}
    assert calls == Counter(
        each_step | once | {"_packed_product_with": 6 * packs, "transpose": 3 * packs}
    )

    calls.clear()
    with torch.no_grad():
        step = Stepper(model, as_inputs(torch.randn(2, 7, 6)), 3, None)
        for _ in range(2):
            step(step.start, torch.full((2, 3), START))
    each_step = dict.fromkeys(["scores", "context", "cell", "once_per_word"], 2)
    assert calls == Counter(each_step | {"exp_of_double": 3, "_packed_product_with": 3 * packs})


def test_ended_captions_are_neither_multiplied_nor_scored(monkeypatch):
    multiplied, scored = [], []
    take, scores = linear.take, kernels.scores
    monkeypatch.setattr(linear, "take", lambda *a: multiplied.append(len(take(*a))) or take(*a))
    monkeypatch.setattr(kernels, "scores", lambda *a: scored.append(int(a[2].sum())) or scores(*a))
    targets = as_targets([[[4, 5, END], [6, END], [END], [END]]] * 8)
    teacher_forced(random_model()[0], as_inputs(torch.randn(8, 7, 6)), targets)
    assert scored == [8, 16, 8]  # the first step is taken once for each image
    assert multiplied == [8] * 3 + [16] * 3 + [8] * 3


def test_plain_kernels_load_no_compiler():
    script = """
import sys, torch
from show_attend_tell.shared.model.fast.kernels import plain_kernels
from test_decoder import as_inputs, as_targets, random_model, teacher_forced
with plain_kernels():
    model = random_model(dropout=0.5)[0]
    inputs = as_inputs(torch.randn(1, 7, 6))
    teacher_forced(model, inputs, as_targets([[[4, 2]]])).log_p()[0].sum().backward()
assert "numba" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", f"import sys; sys.path = {sys.path}{script}"], check=True)


class Losses(torch.utils.data.Dataset):
    def __getitem__(self, _):
        return loss_of(random_model()[0]).item()


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*multi-threaded")
def test_a_forked_worker_computes_what_its_parent_did(calls):
    wanted = Losses()[0]
    assert calls["scores"]
    workers = {"num_workers": 1, "multiprocessing_context": "fork", "timeout": 120}
    (found,) = torch.utils.data.DataLoader(Losses(), sampler=[0], **workers)
    assert found.item() == pytest.approx(wanted, rel=1e-5)


def test_the_first_compilation_is_announced_and_no_other(monkeypatch, capsys):
    monkeypatch.setattr(launch._ANNOUNCER, "announced", False)
    numba.njit(lambda: 1)()
    assert capsys.readouterr().err == ""
    for _ in range(2):
        numba.njit(kernels.scalars.sigmoid.py_func)(0.5)
    assert capsys.readouterr().err.count("Compiling the CPU's kernels") == 1


def test_a_torch_without_the_private_calls_multiplies_plainly(monkeypatch):
    wanted = loss_of(random_model()[0])
    monkeypatch.setattr(linear, "_packed_product_with", lambda matrix: torch.ops.mkldnn.gone)
    monkeypatch.setattr(linear, "_packs", linear._packs.__wrapped__)
    assert_close(loss_of(random_model()[0]), wanted)


@pytest.mark.parametrize("architecture", ["lstm", "transformer"])
def test_a_hook_on_any_layer_fires(architecture):
    model, fired = random_model(architecture=architecture)[0], set()
    wanted = loss_of(model)
    layers = [x for x in model.decoder.modules() if not isinstance(x, nn.ModuleList)][1:]
    for layer in layers:
        layer.register_forward_hook(lambda layer, *_: fired.add(layer))
    assert_close(loss_of(model), wanted)
    assert fired == set(layers)


def test_a_subclass_hook_sees_every_word_and_can_change_the_result():
    model, shapes = subclassed(random_model()[0]), []
    before = loss_of(model)
    model.decoder.W.register_forward_hook(lambda _, __, out: shapes.append(out.shape[:-1]))
    model.decoder.U.register_forward_hook(lambda _, __, out: 0 * out)
    assert loss_of(model) != before
    assert shapes == [TARGETS.shape]


def test_an_images_captions_share_their_first_step_only_in_the_built_in_lstm(monkeypatch):
    captions, step = [], sat.LSTMDecoder.step

    def recorded(self, memory, state, word, live):
        captions.append(word.shape[1])
        return step(self, memory, state, word, live)

    monkeypatch.setattr(sat.LSTMDecoder, "step", recorded)
    stock, replaced = random_model()[0], subclassed(random_model()[0])
    losses = [loss_of(stock), loss_of(replaced)]
    assert (captions[:4], captions[4:]) == ([1, 2, 2, 2], [2, 2, 2, 2])
    assert_close(*losses)
    assert_close(
        torch.autograd.grad(losses[0], list(stock.parameters())),
        torch.autograd.grad(losses[1], list(replaced.parameters())),
    )


def test_a_parametrised_weight_gets_its_gradient():
    plain, normed = random_model()[0], random_model()[0]
    nn.utils.parametrizations.weight_norm(normed.decoder.U)
    for model in (plain, normed):
        loss_of(model).backward()
    weight = plain.decoder.U.weight
    along = (weight.grad * weight).sum(1, keepdim=True) / weight.norm(dim=1, keepdim=True)
    assert_close(normed.decoder.U.parametrizations.weight.original0.grad, along)


def test_a_subclass_must_opt_in_to_graphs_itself():
    model = random_model()[0]
    assert model.capturable
    subclassed(model)
    assert not model.capturable
    assert isinstance(model.decoder, sat.Decoder)
    assert not isinstance(model.decoder, sat.ParallelDecoder)


@pytest.mark.parametrize("scale", [1, 30])
@pytest.mark.parametrize("seed", range(3))
def test_inside_a_pass_the_layers_equal_their_plain_forms(seed, scale, calls):
    torch.manual_seed(seed)
    attention, cell = sat.AdditiveAttention(6, 19, 5), sat.LSTMCell()
    layers = nn.ModuleList([attention, gates := sat.RecurrentLinear(25, 4 * 19)])
    grids, masks = torch.randn(3, 7, 6), torch.rand(4, 3, 6).cummin(0).values > 0.15
    results = []
    for recurrence in (Recurrence(3, 6), None):
        keys, h, c, total = attention.keys(grids), torch.ones(3, 6, 19), torch.ones(3, 6, 19), 0
        for mask in masks:
            live = rows.live_rows(mask, multiple=4)
            with recurrence.step(live, mask) if recurrence else torch.enable_grad():
                z = attention.context(grids, attention(keys, h).softmax(-1))
                h, c = cell(scale * gates(torch.cat([h, z], -1)), c)
            total = total + ((h + c).sin() * mask[..., None]).sum()
        results.append([total, *torch.autograd.grad(total, list(layers.parameters()))])
        assert calls["cell_backward"] == calls["scores_backward"] == calls["to_alpha"] == len(masks)
    for fast, plain in zip(*results, strict=True):
        assert (fast - plain).norm() <= 1e-5 * scale**2 * plain.norm()


def test_the_fused_cell_is_exact_to_float32_and_keeps_nan():
    gates = torch.linspace(-25, 25, 4000)[torch.randperm(4000)].view(1, 1, -1)
    gates[0, 0, :3] = torch.tensor([torch.nan, torch.inf, -torch.inf])
    c = torch.randn(1, 1, 1000)
    with Recurrence(1, 1).step():
        fused = sat.LSTMCell()(gates, c)
    plain = sat.LSTMCell()(gates.double(), c.double())
    assert_close(fused, plain, atol=2e-6, rtol=0, equal_nan=True, check_dtype=False)


def test_the_gru_cell_is_torchs():
    theirs, x, h = nn.GRUCell(4, 5), torch.randn(3, 4), torch.randn(3, 5)
    from_input = nn.functional.linear(x, theirs.weight_ih, theirs.bias_ih)
    from_h = nn.functional.linear(h, theirs.weight_hh, theirs.bias_hh)
    assert_close(sat.GRUCell()(from_input, from_h, h), theirs(x, h))


def test_gates_in_bfloat16_give_float32s_results_and_its_gradient_rounded(calls):
    torch.manual_seed(0)
    gates, c = (3 * torch.randn(2, 3, 4 * 37)).bfloat16(), torch.randn(2, 3, 37)
    gates[0, 0, 0] = torch.nan
    results = []
    for given in (gates.clone().requires_grad_(), gates.float().requires_grad_()):
        with Recurrence(2, 3).step():
            h, next_c = sat.LSTMCell()(given, c)
        (h.sin() + next_c).sum().backward()
        results.append([h, next_c, given.grad.bfloat16()])
    assert_close(*results, rtol=0, atol=0, equal_nan=True)
    assert calls["cell_backward"] == 2


@pytest.mark.parametrize(("grids", "images"), [((1, 7), 3), ((3, 7), 1), ((3, 0), 3)])
def test_grids_that_are_shared_or_empty_attend_as_in_the_plain_form(grids, images):
    attention, grids = sat.AdditiveAttention(6, 4, 5), torch.randn(*grids, 6)
    keys, h = attention.keys(grids), torch.randn(images, 2, 4)
    plain = attention.context(grids, attention(keys, h).softmax(-1))
    with Recurrence(images, 2).step():
        assert_close(attention.context(grids, attention(keys, h).softmax(-1)), plain)


def test_an_ended_captions_context_can_be_normalised(calls):
    attention, alpha = sat.AdditiveAttention(6, 4, 5), torch.rand(1, 2, 7)
    with Recurrence(1, 2).step(None, torch.tensor([[True, False]])):
        z = attention.context(torch.randn(1, 7, 6), alpha)
    assert calls["context"] == 1
    assert (z / z.norm(dim=-1, keepdim=True)).isfinite().all()
