"""Evidence maps, against their formula and against finite differences."""

import pickle

import numpy as np
import pytest
import torch
from model_inputs import as_inputs
from support import as_targets, random_model

from show_attend_tell.extract.encoder import _whole_float32
from show_attend_tell.shared.model.lstm import LSTMDecoder
from show_attend_tell.shared.model.model import TrainedModel
from show_attend_tell.shared.model.search import evidence as module
from show_attend_tell.shared.model.search.decoding import decode
from show_attend_tell.shared.model.search.evidence import attention_and_gradient, find_evidence
from show_attend_tell.shared.settings import Decoding

KINDS = [{}, {"attention": "hard"}, {"architecture": "transformer"}]


def trained(**settings):
    return TrainedModel(*random_model(**settings), max_steps=6)


def captioned(model, grids, given=None, **decoding):
    captions = list(
        decode([model], [as_inputs(grids)], Decoding(precision="float32", **decoding), given=given)
    )
    find_evidence([caption.trace for caption in captions], as_inputs(grids))
    return captions


@pytest.mark.parametrize("attention", ["soft", "hard"])
def test_the_gradient_is_that_of_one_step(attention, monkeypatch):
    """Read a little more of one location at one step, and see what that word's log p does."""
    model, grid, ids = trained(attention=attention), torch.randn(1, 6, 6), [4, 7, 5]
    model.model.double()
    _, gradient = attention_and_gradient(model, as_inputs(grid), as_targets([[ids]]), None)
    decoder, nudge = model.model.decoder, torch.zeros(6).double()
    monkeypatch.setattr(decoder.f_att, "context", lambda a, alpha: (alpha + nudge) @ a)
    memory, state = model.model.start(as_inputs(grid), 1)
    for t, (fed, word) in enumerate(zip([1, *ids], ids, strict=False)):
        fed, log_p = torch.tensor([[fed]]), []
        for change in [*1e-6 * torch.eye(6).double(), torch.zeros(6)]:
            nudge.copy_(change)
            step = decoder.step(memory, state, decoder.embed(fed))
            log_p.append(decoder.logits(step.output[0], fed[0]).log_softmax(-1)[0, word].item())
        state = step.state
        slopes = (np.array(log_p[:6]) - log_p[6]) / 1e-6
        np.testing.assert_allclose(gradient[t].flatten(), slopes, atol=1e-4)


def test_the_map_is_the_formula():
    random = np.random.default_rng(0)
    alpha, gradient = random.dirichlet(np.ones(12)).reshape(3, 4), random.normal(size=(3, 4))
    weighted = alpha * np.exp(module.SHARPNESS * (gradient - gradient.mean()) / gradient.std())
    smoothed, (rows, columns) = 0, np.indices((3, 4))
    for (row, column), weight in np.ndenumerate(weighted):
        bell = np.exp(-0.5 * (np.hypot(rows - row, columns - column) / module.SMOOTHING) ** 2)
        smoothed += weight * bell
    wanted, mask = smoothed**module.POWER, torch.ones(1, 3, 4, dtype=torch.bool)
    found = module.evidence(torch.tensor(alpha)[None], torch.tensor(gradient)[None], mask)[0]
    np.testing.assert_allclose(found, wanted / wanted.sum(), atol=1e-6)


@pytest.mark.parametrize("settings", KINDS)
def test_evidence_follows_the_word_where_attention_cannot(settings):
    model, grid = trained(**settings), torch.randn(1, 6, 6)
    (one,), (other,) = (captioned(model, grid, given) for given in ("a b", "a c"))
    np.testing.assert_allclose(one.attention, other.attention)
    np.testing.assert_allclose(one.evidence[0], other.evidence[0], atol=1e-6)
    assert np.abs(one.evidence[1] - other.evidence[1]).max() > 0.005
    np.testing.assert_allclose(one.evidence.sum((1, 2)), [1, 1], atol=1e-5)
    assert all(weight.grad is None for weight in model.model.parameters())


@pytest.mark.parametrize("settings", KINDS)
def test_it_is_found_along_the_captions_own_path_alone_or_in_a_batch(settings, monkeypatch):
    model, grids = trained(**settings), torch.randn(4, 6, 6)
    captions = captioned(model, grids, sample=True, hard_read="location")
    in_batch = [caption.evidence for caption in captions]
    model.model.requires_grad_(False)
    for caption, grid, wanted in zip(captions, grids, in_batch, strict=True):
        with torch.inference_mode():
            caption.trace.inputs, caption.trace.maps = as_inputs(grid[None].clone()), None
            np.testing.assert_allclose(pickle.loads(pickle.dumps(caption)).evidence, wanted, 1e-3)

    monkeypatch.setattr(module, "evidence", lambda alpha, *_: alpha)
    find_evidence([caption.trace for caption in captions], as_inputs(grids))
    for caption in captions:
        np.testing.assert_allclose(caption.evidence, caption.attention, atol=1e-5)


@pytest.mark.parametrize("copy", [torch.detach, torch.clone])
def test_a_decoder_that_returns_a_copy_of_alpha_has_none(copy, monkeypatch):
    def step(*arguments, step=LSTMDecoder.step):
        whole = step(*arguments)
        return whole._replace(alpha=copy(whole.alpha))

    monkeypatch.setattr(LSTMDecoder, "step", step)
    (caption,) = captioned(trained(), torch.randn(1, 6, 6))
    assert (caption.evidence, caption.attention.shape[1:]) == (None, (2, 3))


def test_it_is_found_whatever_precision_the_host_gave_cudnn():
    with _whole_float32():
        (caption,) = captioned(trained(), torch.randn(1, 6, 6))
    assert caption.evidence.sum((1, 2)) == pytest.approx(1)
    assert torch.backends.cudnn.enabled
