import itertools

import pytest
import textbook
import torch
from model_inputs import as_inputs
from support import as_targets, in_float64, random_model
from textbook import END
from torch.testing import assert_close

from show_attend_tell.shared.model.lstm import LocationPolicy, draw
from show_attend_tell.shared.model.teacher_forcing import teacher_forced
from show_attend_tell.train.inputs.batches import Batch
from show_attend_tell.train.objectives.likelihood import Likelihood

CAPTION = [4, 7, END]
PLAIN = {"attention": "hard", "label_smoothing": 0, "reinforce": 1, "entropy": 0}


def gradients(loss, model):
    names, parameters = zip(*model.named_parameters(), strict=True)
    return dict(zip(names, torch.autograd.grad(loss, parameters), strict=True))


def visiting(locations, **policy):
    remaining = iter(locations)
    return LocationPolicy(lambda alpha: torch.full(alpha.shape[:2], next(remaining)), **policy)


@pytest.mark.parametrize("baseline", [0.0, -2.5])
@pytest.mark.parametrize("reward_to_go", [False, True])
def test_the_estimators_mean_is_the_gradient_of_the_lower_bound(baseline, reward_to_go):
    model, settings = random_model(**PLAIN, reward_to_go=reward_to_go)
    objective, grid, weights = Likelihood(settings), torch.randn(3, 6), in_float64(model)
    objective.baseline.fill_(baseline)

    bound = mean_estimate = 0
    for locations in itertools.product(range(len(grid)), repeat=len(CAPTION)):
        log_p_s, log_p_y = textbook.hard_log_probabilities(weights, grid, CAPTION, locations)
        bound = bound + log_p_s.exp() * log_p_y
        policy = visiting(locations)
        forced = teacher_forced(
            model, as_inputs(grid[None]), as_targets([[CAPTION]]), policy=policy
        )
        mean_estimate = (
            mean_estimate + log_p_s.exp().item() * objective.of_pass(forced, policy).total
        )

    (-bound).backward()
    assert weights["decoder.f_att.v"].grad.norm() > 1e-3
    for name, gradient in gradients(mean_estimate, model).items():
        assert_close(gradient, weights[name].grad.float(), atol=2e-5, rtol=1e-3, msg=name)


def test_an_image_given_the_expected_context_trains_as_under_soft_attention():
    hard, settings = random_model(**PLAIN)
    soft, soft_settings = random_model(label_smoothing=0, penalty=0)
    grids, targets = torch.randn(1, 5, 6), as_targets([[CAPTION]])
    policy = LocationPolicy(draw, expected=torch.tensor([True]))
    ours = Likelihood(settings).of_pass(
        teacher_forced(hard, as_inputs(grids), targets, policy=policy), policy
    )
    theirs = Likelihood(soft_settings).of_pass(teacher_forced(soft, as_inputs(grids), targets))
    assert_close(gradients(ours.total, hard), gradients(theirs.total, soft))


def test_the_bonus_is_the_entropy_of_the_tempered_map():
    model, settings = random_model(**PLAIN | {"reinforce": 0, "entropy": 0.5})
    grid, policy = torch.randn(5, 6), visiting([2], temperature=0.5)
    forced = teacher_forced(model, as_inputs(grid[None]), as_targets([[[END]]]), policy=policy)
    loss = Likelihood(settings).of_pass(forced, policy)
    weights = in_float64(model)
    alpha = textbook.step(weights, *textbook.start(weights, grid[None]), torch.tensor([1]))[1]
    entropy = torch.distributions.Categorical(alpha**2).entropy()
    assert (loss.reported[0] - loss.total).item() == pytest.approx(0.5 * entropy.item(), abs=1e-5)


def test_the_baseline_is_a_moving_average():
    objective = Likelihood(random_model(**PLAIN)[1])
    objective.observe(torch.tensor([30.0, 10.0]))
    objective.observe(torch.tensor([10.0, 10.0]))
    assert objective.baseline.item() == pytest.approx(0.9 * -0.3 + 0.1 * -1)


def test_straight_through_reads_one_location_and_gives_alpha_the_soft_gradient():
    grid, alpha = torch.randn(4, 6), torch.rand(1, 1, 4, requires_grad=True)
    z = LocationPolicy(straight_through=True).weights(torch.tensor([[2]]), alpha) @ grid
    z.square().sum().backward()
    assert torch.equal(z[0, 0], grid[2])
    assert_close(alpha.grad[0, 0], grid @ (2 * grid[2]))


@pytest.mark.parametrize("straight_through", [False, True])
def test_without_reinforce_only_straight_through_teaches_where_to_look(straight_through):
    alone = {"reinforce": 0, "expected_share": 0, "straight_through": straight_through}
    model, settings = random_model(**PLAIN | alone)
    batch = Batch(as_inputs(torch.randn(1, 5, 6)), as_targets([[CAPTION]]), None, None)
    loss = Likelihood(settings)(model, batch, torch.tensor(0.0)).total
    assert gradients(loss, model)["decoder.f_att.v"].any() == straight_through


def test_each_way_of_reading_has_its_own_gate():
    two_gates, _ = random_model(attention="hard", location_gate=True)
    one_gate, _ = random_model(attention="hard")
    one_gate.load_state_dict(two_gates.state_dict(), strict=False)
    grids, targets = torch.randn(2, 5, 6), as_targets([[CAPTION]] * 2)
    mixed = LocationPolicy(expected=torch.tensor([True, False]))

    def log_p(model, policy):
        return teacher_forced(model, as_inputs(grids), targets, policy=policy).log_p()[0]

    ours, by_first_gate = log_p(two_gates, mixed), log_p(one_gate, mixed)
    one_gate.decoder.f_beta = two_gates.decoder.f_beta_s
    by_second_gate = log_p(one_gate, None)
    assert_close(ours[:, 0], by_first_gate[:, 0])
    assert_close(ours[:, 1], by_second_gate[:, 1])
    assert_close(log_p(two_gates, None), by_second_gate)
    assert not torch.allclose(ours[:, 1], by_first_gate[:, 1])
