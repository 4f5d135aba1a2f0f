"""Each fast operator against its plain form, in values and gradients."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch.testing import assert_close

from show_attend_tell.shared.model.fast.attention import KEY_LIMIT, QUERY_LIMIT, Context, Scores
from show_attend_tell.shared.model.fast.linear import recurrent_linear
from show_attend_tell.shared.model.fast.operators import dropout, target_and_mean
from show_attend_tell.shared.model.fast.rows import live_rows
from show_attend_tell.shared.model.lstm import draw

ALL = torch.ones(2, 3, dtype=torch.bool)


def plain_scores(keys, v):
    return lambda query: torch.tanh(keys[:, None] + query[:, :, None]) @ v


def plain_linear(weight):
    return lambda x: x @ weight.T


def check(fast, plain, shared, inputs):
    """Uses the operator once for each input, on a random set of live rows."""
    masks = [torch.rand(x.shape[:2]) < 0.7 for x in inputs]
    results = []
    for dtype in (torch.float32, torch.float64):
        leaves = [x.detach().to(dtype).requires_grad_() for x in (*shared, *inputs)]
        steps = list(zip(leaves[len(shared) :], masks, strict=True))
        if dtype == torch.float32:
            bound = fast(*leaves[: len(shared)])
            rows = live_rows if fast is recurrent_linear else lambda mask: mask
            outputs = torch.stack([bound(x, rows(mask)) * mask[..., None] for x, mask in steps])
        else:
            bound = plain(*leaves[: len(shared)])
            outputs = torch.stack([bound(x) * mask[..., None] for x, mask in steps])
        upstream = torch.arange(outputs.numel()).view_as(outputs).sin()
        results.append([outputs, *torch.autograd.grad((outputs * upstream).sum(), leaves)])
    assert_close(*results, rtol=1e-4, atol=1e-4, check_dtype=False)


@pytest.mark.parametrize("seed", range(6))
def test_operators_equal_their_plain_forms(seed):
    torch.manual_seed(seed)
    images, captions, locations, size = torch.randint(1, 40, (4,)).tolist()
    queries = list(torch.randn(3, images % 5 + 1, captions % 6 + 1, size))
    keys, v = torch.randn(images % 5 + 1, locations, size), torch.randn(size)
    check(Scores, plain_scores, [keys, v], queries)
    weights = list(torch.rand(*queries[0].shape[:2], locations).expand(3, -1, -1, -1))
    check(Context, lambda grids: lambda alpha: alpha @ grids, [keys], weights)
    check(recurrent_linear, plain_linear, [torch.randn(locations, size)], queries)


def test_grids_that_need_a_gradient_still_use_the_context_kernel():
    z = Context(torch.randn(2, 5, 4, requires_grad=True))(torch.rand(2, 3, 5), ALL)
    assert z.grad_fn.name() == "_UseBackward"


@pytest.mark.parametrize("key", [QUERY_LIMIT - 1, KEY_LIMIT - 1, KEY_LIMIT + 1, 60, 200])
@pytest.mark.parametrize("sign", [1, -1])
def test_the_guard_on_exponents_changes_no_result(key, sign):
    """Large keys and queries that cancel would be wrong under a clamp; added up, they overflow."""
    torch.manual_seed(0)
    keys = sign * key + torch.rand(2, 5, 8)
    queries = [offset + torch.rand(2, 3, 8) for offset in (-sign * key, sign * key, 0)]
    check(Scores, plain_scores, [keys, torch.randn(8)], queries)


def test_keys_of_any_size_use_the_kernel():
    """Real features have outliers, so most batches of a trained model hold a key above 40."""
    torch.manual_seed(0)
    keys, v = 40 * torch.randn(2, 50, 8), torch.randn(8)
    queries = list(QUERY_LIMIT * (2 * torch.rand(3, 2, 3, 8) - 1))
    assert Scores(keys.requires_grad_(), v)(queries[0], ALL).grad_fn.name() == "_UseBackward"
    check(Scores, plain_scores, [keys, v], queries)


def test_a_key_that_is_not_a_number_shows_in_its_score():
    keys = torch.randn(2, 5, 8)
    keys[0, 1, 2] = torch.nan
    scores = Scores(keys, torch.randn(8))(torch.randn(2, 3, 8), ALL)
    assert scores.isnan().any(1).nonzero().tolist() == [[0, 1]]


def test_one_step_past_the_guard_adds_up_with_the_others():
    torch.manual_seed(0)
    queries = list(torch.randn(3, 2, 3, 8))
    queries[1][0, 0, 0] = 100
    check(Scores, plain_scores, [torch.randn(2, 5, 8), torch.randn(8)], queries)


def test_keys_in_bfloat16_lose_no_more_than_their_own_rounding():
    torch.manual_seed(0)
    exact = torch.randn(2, 9, 64).bfloat16().float(), torch.randn(64) / 8, torch.randn(2, 3, 64)
    results = []
    for fast in (True, False):
        keys, v, queries = leaves = [x.clone().requires_grad_() for x in exact]
        if fast:
            scores = Scores(keys.bfloat16(), v)(queries, ALL)
        else:
            scores = plain_scores(keys, v)(queries)
        results.append([scores, *torch.autograd.grad(scores.sin().sum(), leaves)])
    for ours, plain in zip(*results, strict=True):
        assert (ours - plain).norm() < 0.01 * plain.norm()


@pytest.mark.parametrize("locations", [3, 8, 14])
def test_the_context_of_grids_in_bfloat16_is_summed_in_float32(locations):
    """A product in bfloat16 would be wrong by a thousand times the tolerance."""
    torch.manual_seed(0)
    grids = torch.randn(2, locations, 37).bfloat16()
    alpha = torch.rand(2, 3, locations, requires_grad=True)
    ours, plain = (
        [z, *torch.autograd.grad(z.sin().sum(), alpha)]
        for z in (Context(grids)(alpha, ALL), alpha @ grids.float())
    )
    assert_close(ours, plain)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("scale", [1, 5, 100])
@pytest.mark.parametrize("shape", [(1, 5), (7, 11), (131, 2600)])
def test_the_loss_equals_log_softmax(shape, scale, dtype):
    torch.manual_seed(0)
    logits = (scale * torch.randn(shape)).to(dtype).requires_grad_()
    targets, upstream = torch.randint(shape[1], shape[:1]), torch.randn(2, shape[0])
    log_p = logits.double().log_softmax(1)
    ours = torch.stack(target_and_mean(logits, targets))
    plain = torch.stack([log_p[range(shape[0]), targets], log_p.mean(1)])
    assert_close(ours, plain.float(), rtol=2e-6, atol=2e-6)
    gradients = (torch.autograd.grad((x * upstream).sum(), logits) for x in (ours, plain))
    assert_close(*gradients, rtol=torch.finfo(dtype).eps, atol=1e-6 * scale)


def test_the_loss_ignores_banned_words_and_keeps_nan():
    logits = torch.tensor([[0, -torch.inf, 0], [0, torch.nan, 0]], requires_grad=True)
    at_target, _ = target_and_mean(logits, torch.tensor([0, 0]))
    at_target.sum().backward()
    assert_close(at_target, torch.tensor([0.5, torch.nan]).log(), equal_nan=True)
    assert_close(logits.grad, torch.tensor([[0.5, 0, -0.5], [torch.nan] * 3]), equal_nan=True)


GRADIENTS = """
import torch
from show_attend_tell import Settings
from show_attend_tell.shared.model.inputs import Inputs, Layout
from show_attend_tell.shared.model.model import Model
from show_attend_tell.shared.model.teacher_forcing import teacher_forced

torch.manual_seed(0)
from show_attend_tell.shared.text.tokenizer import Vocabulary
model = Model(Settings(embed_size=8, hidden_size=64), Vocabulary(list("abcdefg")), 64)
inputs = Inputs(torch.randn(2, 9, 64), None, Layout(3, 3))
forced = teacher_forced(model, inputs, torch.randint(4, 7, (3, 2, 2)))
forced.log_p()[0].sum().backward()
print([weight.grad.double().sum().item() for weight in model.parameters()])
"""


def test_kernels_give_the_same_bits_when_new_and_when_cached():
    """Or the first run after an install would not equal its own resumption."""
    line, env = [sys.executable, "-c", GRADIENTS], os.environ | {"NUMBA_CACHE_DIR": "compiled"}
    first = subprocess.check_output(line, env=env)
    assert list(Path("compiled").rglob("*cell_backward*"))
    assert subprocess.check_output(line, env=env) == first


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("rate", [0.1, 0.5, 0.9])
def test_dropout_keeps_the_mean_and_draws_each_place_apart(rate, dtype):
    torch.manual_seed(0)
    x = torch.ones(401, 499, dtype=dtype, requires_grad=True)
    dropped = dropout(x, rate)
    dropped.sum().backward()
    assert type(dropped.grad_fn).__name__ == "_DropoutBackward"
    assert_close(dropped.unique(), torch.tensor([0, 1 / (1 - rate)], dtype=dtype))
    assert torch.equal(x.grad, dropped)
    gone, again = (dropped == 0).float(), (dropout(x, rate) == 0).float()
    assert gone.mean().item() == pytest.approx(rate, abs=0.005)
    for pairs in (gone[1:] * gone[:-1], gone[:, 1:] * gone[:, :-1], gone * again):
        assert pairs.mean().item() == pytest.approx(rate**2, abs=0.005)


def test_draws_follow_the_weights_and_avoid_zeros():
    torch.manual_seed(0)
    weights = torch.tensor([0, 0.2, 0, 0.5, 0.3, 0])
    shares = torch.bincount(draw(weights.expand(20_000, 6)), minlength=6) / 20_000
    assert_close(shares, weights, atol=0.015, rtol=0)
    assert torch.equal(shares == 0, weights == 0)
