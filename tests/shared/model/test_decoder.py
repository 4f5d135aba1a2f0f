"""The product's decoder against the float64 transcription of the equations."""

import gc
import random
import weakref

import pytest
import textbook
import torch
from model_inputs import as_inputs
from support import as_targets, in_float64, random_model
from textbook import END, PAD, START

from show_attend_tell.shared.model import layers, teacher_forcing
from show_attend_tell.shared.model.fast import rows
from show_attend_tell.shared.model.fast.kernels import plain_kernels
from show_attend_tell.shared.model.teacher_forcing import scheduled_words, teacher_forced, words_fed
from show_attend_tell.shared.runtime.device import autocast
from show_attend_tell.train.objectives.likelihood import Likelihood


def random_batch(seed):
    """Images with unequal numbers of captions of unequal lengths."""
    draw = random.Random(seed)
    captions = [
        [[*(draw.randrange(3, 11) for _ in range(draw.randint(0, 6))), END] for _ in range(count)]
        for count in draw.sample(range(1, 5), 3)
    ]
    return torch.randn(3, 7, 6, generator=torch.Generator().manual_seed(seed)), captions


def loss_of(model, settings, grids, targets):
    return Likelihood(settings).of_pass(teacher_forced(model, as_inputs(grids), targets)).total


def check_against_reference(model, settings, seed, tolerance, dtype=torch.float32):
    grids, captions = random_batch(seed)
    device = model.feature_mean.device
    with autocast(device, dtype):
        loss = loss_of(model, settings, grids.to(device), as_targets(captions).to(device))
    loss.backward()

    weights = in_float64(model)
    expected = textbook.soft_loss(
        weights,
        grids.repeat_interleave(torch.tensor([len(own) for own in captions]), 0),
        [caption for own in captions for caption in own],
        settings.penalty * (settings.attention == "soft"),
        settings.label_smoothing,
    )
    expected.backward()
    assert loss.item() == pytest.approx(expected.item(), rel=tolerance)
    for name, parameter in model.named_parameters():
        wanted = weights[name].grad
        assert wanted.norm() > 0, name
        assert (parameter.grad.cpu() - wanted).norm() <= tolerance * wanted.norm(), name


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "switches",
    [{}, {"gate": False}, {"deep_output": False}, {"attention": "none"}, {"label_smoothing": 0}],
    ids=str,
)
def test_loss_and_gradients_equal_the_equations(seed, switches):
    check_against_reference(*random_model(seed, penalty=0.7, **switches), seed, 5e-5)


def test_in_float64_they_are_equal_to_rounding():
    model, settings = random_model(penalty=0.7)
    check_against_reference(model.double(), settings, 0, 1e-11)


def test_bfloat16_products_stay_close():
    check_against_reference(*random_model(penalty=0.7), 0, 0.08, torch.bfloat16)


def test_the_plain_path_with_its_padding_kept_as_on_a_gpu_gives_the_same(monkeypatch):
    for module in (rows, teacher_forcing, layers):
        monkeypatch.setattr(module, "skips_padding", lambda device: False)
    (model, settings), shapes = random_model(penalty=0.7), []
    step = model.decoder.step

    def watched_step(memory, state, word, live):
        shapes.append((word.shape[:2], live))
        return step(memory, state, word, live)

    model.decoder.step = watched_step
    with plain_kernels():
        check_against_reference(model, settings, 1, 5e-5)
    steps, *rectangle = as_targets(random_batch(1)[1]).shape
    assert shapes == [(tuple(rectangle), None)] * steps


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.float32, 2e-4), (torch.float16, 0.02), (torch.bfloat16, 0.08)]
)
def test_the_plain_path_on_a_gpu(dtype, tolerance):
    model, settings = random_model(penalty=0.7)
    with plain_kernels():  # twins.py has the same for Triton's
        check_against_reference(model.cuda(), settings, 0, tolerance, dtype)


def test_padding_and_doubled_rows_change_nothing():
    model, settings = random_model(penalty=1)
    grid, caption = torch.randn(1, 7, 6), [4, 5, 6, 7, END]
    tight = loss_of(model, settings, grid, as_targets([[caption]], 5)).item()
    padded = loss_of(model, settings, grid, as_targets([[caption]], 20)).item()
    doubled = loss_of(model, settings, grid.repeat(2, 1, 1), as_targets([[caption] * 2] * 2)).item()
    assert padded == pytest.approx(tight, rel=1e-6)
    assert doubled / 4 == pytest.approx(tight, rel=1e-6)


@pytest.mark.parametrize("backward", [True, False])
def test_a_pass_is_freed_without_the_garbage_collector(backward):
    model, _ = random_model()
    grids, captions = random_batch(0)
    states, step = [], model.decoder.step

    def watched_step(memory, state, *rest):
        states.append(weakref.ref(state[1]))
        return step(memory, state, *rest)

    model.decoder.step = watched_step
    gc.disable()
    try:
        logits = teacher_forced(model, as_inputs(grids), as_targets(captions)).logits
        if backward:
            logits.sum().backward()
        assert states[-1]() is not None or backward
        del logits
        assert [state() for state in states] == [None] * len(states)
    finally:
        gc.enable()


def test_scheduled_sampling_replaces_the_stated_share_of_real_words():
    model, _ = random_model(words=200)
    grids, targets = torch.randn(50, 7, 6), as_targets([[[4] * 9 + [END], [5, END]]] * 50)
    true = words_fed(targets)
    assert torch.equal(scheduled_words(model, as_inputs(grids), targets, torch.tensor(1.0)), true)
    fed = scheduled_words(model, as_inputs(grids), targets, torch.tensor(0.25))
    assert torch.equal(fed == PAD, true == PAD)
    assert torch.equal(fed == START, true == START)
    assert (fed == true)[true > START].float().mean() == pytest.approx(0.25, abs=0.06)
