from dataclasses import replace

import numpy as np
import pytest
import textbook
import torch
from model_inputs import as_inputs
from support import QUICK, as_targets, in_float64
from textbook import END, START

from show_attend_tell import train_decoder, write_cache
from show_attend_tell.shared.model.model import load_trained
from show_attend_tell.shared.store.run import Run
from show_attend_tell.train.inputs.batches import Batch
from show_attend_tell.train.inputs.caches import Caches
from show_attend_tell.train.objectives.self_critical import SelfCritical


def test_the_reward_counts_the_end_token(toy, toy_run):
    run = Run.open(toy_run)
    ended = run.vocabulary.target("a red dog is here")
    words = as_targets([[ended, ended[:-1], [*ended[:-2], END]]])
    whole, unended, cut_short = (
        SelfCritical(run, run.vocabulary, Caches(toy)).rewards(words, [0])[0].tolist()
    )
    assert whole == pytest.approx(10)
    assert cut_short < unended < whole


def test_only_a_caption_that_repeats_three_words_pays_the_penalty(toy, toy_run):
    run, texts = Run.open(toy_run), ["a red dog a red dog", "a red dog a red cat"]
    strict = replace(run, settings=replace(run.settings, repeat_penalty=0.5))
    words = as_targets([[run.vocabulary.target(text) for text in texts]])
    plain, lowered = (
        SelfCritical(each, run.vocabulary, Caches(toy)).rewards(words, [0])
        for each in (run, strict)
    )
    assert (plain - lowered)[0].tolist() == pytest.approx([0.5, 0], abs=1e-6)


def test_the_gradient_is_the_advantage_times_that_of_log_p(toy, toy_run):
    trained = train_decoder(
        toy,
        init_from=toy_run,
        objective="self-critical",
        samples=2,
        epochs=1,
        learning_rate=0,
    )
    run, cache = Run.open(trained), Caches(toy)
    model, objective = (
        load_trained(run, torch.device("cpu"), None).model,
        SelfCritical(run, run.vocabulary, cache),
    )
    texts = ["a red dog is here", "see the cat"]
    captions = [run.vocabulary.target(text) for text in texts]
    grids = cache.read([0]).features
    batch = Batch(as_inputs(grids), None, torch.tensor([0]), None)
    objective(model, objective.with_rewards(batch, as_targets([captions])), None).total.backward()

    weights, rewards = in_float64(model), objective.rewards(as_targets([captions]), [0])[0]
    expected = 0
    for sample, ids in enumerate(captions):
        advantage = rewards[sample] - rewards[1 - sample]
        a, h, c = textbook.start(weights, grids)
        for previous, word in zip([START, *ids], ids, strict=False):
            log_p, _, h, c = textbook.step(weights, a, h, c, torch.tensor([previous]))
            log_p = log_p / run.settings.word_temperature
            allowed = [*range(4, len(run.vocabulary)), *[END] * (previous != START)]
            expected = expected - advantage * (log_p[0, word] - log_p[0, allowed].logsumexp(0))
    expected.backward()
    for name, parameter in model.named_parameters():
        torch.testing.assert_close(parameter.grad, weights[name].grad.float(), atol=1e-3, rtol=1e-3)


def test_words_are_drawn_from_the_policy_that_is_replayed(toy):
    run, cache = Run.open(train_decoder(toy, epochs=3, **QUICK)), Caches(toy)
    run = replace(run, settings=replace(run.settings, samples=100))
    model, grids = (
        load_trained(run, torch.device("cpu"), None).model.eval(),
        cache.read([0] * 40).features,
    )
    torch.manual_seed(0)
    first = SelfCritical(run, run.vocabulary, cache).sample(model, as_inputs(grids))[0].flatten()

    weights = in_float64(model)
    state = textbook.start(weights, grids[:1])
    log_p = textbook.step(weights, *state, torch.tensor([START]))[0][0, 4:].detach()
    drawn = first.bincount(minlength=len(run.vocabulary))[4:] / len(first)
    cooled = (log_p / run.settings.word_temperature).softmax(0)
    assert (drawn - cooled).abs().max() < 0.03 < (drawn - log_p.softmax(0)).abs().max()


def test_a_step_is_sized_by_its_samples_and_its_line_says_reward(toy, toy_run, monkeypatch, capsys):
    rewards, steps = SelfCritical.rewards, []
    monkeypatch.setattr(SelfCritical, "rewards", lambda *a: steps.append(len(a[2])) or rewards(*a))
    flags = {"objective": "self-critical", "samples": 8, "batch_size": 56, "epochs": 1}
    (record,) = Run.open(train_decoder(toy, init_from=toy_run, **flags)).history()
    assert steps == [7] * 6
    assert f"Epoch 1/1: reward {record['reward']:.3f};" in capsys.readouterr().err


def test_the_reward_rises(toy):
    start = train_decoder(toy, epochs=3, **QUICK)
    settings = QUICK | {"objective": "self-critical", "learning_rate": 0.01}
    history = Run.open(
        train_decoder(toy, init_from=start, epochs=10, patience=10, **settings)
    ).history()
    assert -history[-1]["loss"] > 1.5 * -history[0]["loss"]


def test_it_keeps_the_vocabulary_of_its_start(toy):
    start = train_decoder(toy, epochs=1, max_words=9, **QUICK)
    tuned = train_decoder(toy, init_from=start, objective="self-critical", epochs=1, **QUICK)
    assert Run.open(tuned).vocabulary.words == Run.open(start).vocabulary.words


def test_self_critical_training_in_bfloat16_moves_every_weight(toy):
    start = train_decoder(toy, epochs=1, **QUICK)
    settings = QUICK | {"objective": "self-critical", "precision": "bfloat16", "weight_decay": 0}
    tuned = train_decoder(toy, init_from=start, epochs=1, **settings)
    before, after = (
        dict(load_trained(Run.open(run), torch.device("cpu"), None).model.named_parameters())
        for run in (start, tuned)
    )
    assert [name for name in before if before[name].equal(after[name])] == []


def test_an_image_with_many_captions_is_rewarded_once_an_epoch(monkeypatch):
    captions = [[f"a dog number {n}" for n in range(200)], ["a cat"], ["a dog"], ["a cat"]]
    splits = ["train", "train", "val", "test"]
    cache = write_cache(np.eye(4)[:, None], list("abcd"), captions, splits=splits, encoder="x")
    start, rewarded, rewards = train_decoder(cache, epochs=1, **QUICK), [], SelfCritical.rewards
    monkeypatch.setattr(SelfCritical, "rewards", lambda *a: rewarded.extend(a[2]) or rewards(*a))
    train_decoder(cache, init_from=start, objective="self-critical", epochs=1, **QUICK)
    assert sorted(rewarded) == [0, 1]
