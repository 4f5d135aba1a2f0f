"""Seeded properties of search, on random models."""

import itertools
import math

import numpy as np
import pytest
import textbook
import torch
from support import as_targets, in_float64, random_model

from show_attend_tell.shared.decoding_settings import Decoding
from show_attend_tell.shared.model.loading import TrainedModel
from show_attend_tell.shared.model.search.beam import roll_out
from show_attend_tell.shared.model.search.decoding import decode
from show_attend_tell.shared.model.search.stepper import Ensemble, Stepper
from show_attend_tell.shared.model.teacher_forcing import teacher_forced
from show_attend_tell.shared.text.vocabulary import END, SPECIAL_TOKENS, START, Vocabulary

VOCABULARY = Vocabulary([*SPECIAL_TOKENS, *"abcdefg"])


def trained(seed, max_steps=6, **settings):
    model, settings = random_model(seed, **settings)
    model.decoder.L_o.weight.data *= 3
    return TrainedModel(model, settings, VOCABULARY, max_steps, columns=3)


def captions(models, grids, **decoding):
    return list(decode(models, [grids], Decoding(precision="float32", **decoding)))


def log_probability(weights, grid, ids):
    a, h, c = textbook.start(weights, grid[None])
    total = 0
    for previous, word in zip([START, *ids], ids, strict=False):
        log_p, _, h, c = textbook.step(weights, a, h, c, torch.tensor([previous]))
        allowed = [*range(4, 11), *[END] * (previous != START)]
        total += (log_p[0, word] - log_p[0, allowed].logsumexp(0)).item()
    return total


@pytest.mark.parametrize(("seed", "penalty"), [(0, 0), (1, 0.7), (2, 1), (3, 3)])
def test_a_very_wide_beam_is_exhaustive_search(seed, penalty):
    model, grids = trained(seed, max_steps=4), torch.randn(1, 6, 6)
    weights = in_float64(model.model)
    every = [[*ids, END] for n in (1, 2, 3) for ids in itertools.product(range(4, 11), repeat=n)]
    score, ids = max((log_probability(weights, grids[0], y) / len(y) ** penalty, y) for y in every)
    wide = Decoding(length_penalty=penalty, precision="float32")
    object.__setattr__(wide, "beam", 8**4)  # wider than the flag allows
    (found,) = decode([model], [grids], wide)
    assert found.words == VOCABULARY.decode(ids)
    assert found.score == pytest.approx(score, abs=1e-4)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("attention", ["soft", "hard", "none"])
def test_batched_search_equals_the_textbook_one_image_at_a_time(seed, attention):
    model, grids = trained(seed, attention=attention), torch.randn(5, 6, 6)
    width, weights = 1 + seed % 4, in_float64(model.model)
    for grid, found in zip(grids, captions([model], grids, beam=width), strict=True):
        ids = textbook.beam_search(weights, grid, width, 6, 0.7, hard=attention == "hard")
        assert (found.words, found.finished) == (VOCABULARY.decode(ids), END in ids)


@pytest.mark.parametrize("seed", range(4))
def test_beam_one_is_greedy(seed):
    model, grids = trained(seed), torch.randn(8, 6, 6)
    with torch.no_grad():
        step = Stepper(model.model, grids, 1, None)
        greedy, _ = roll_out(step, step.start, 6, lambda log_p: log_p.argmax(-1))
    found = [caption.words for caption in captions([model], grids, beam=1)]
    assert found == [VOCABULARY.decode(ids) for ids in greedy[..., 0].T.tolist()]


def test_a_decoder_that_never_ends_gives_its_best_unfinished_beam():
    model, grids = trained(0), torch.randn(3, 6, 6)
    model.model.decoder.L_o.bias.data[END] = -math.inf
    weights = in_float64(model.model)
    for grid, found in zip(grids, captions([model], grids), strict=True):
        assert (len(found.words), found.finished) == (6, False)
        assert found.words == VOCABULARY.decode(textbook.beam_search(weights, grid, 3, 6, 0.7))


def test_special_tokens_are_never_said_however_likely():
    model = trained(0)
    model.model.decoder.L_o.bias.data[:4] = 50
    for decoding in ({}, {"sample": True}):
        found = captions([model], torch.randn(4, 6, 6), **decoding)
        assert [(len(each.words), each.finished) for each in found] == [(1, True)] * 4


@pytest.mark.parametrize("attention", ["soft", "hard"])
def test_attention_belongs_to_the_winning_beam(attention):
    model, grids = trained(5, attention=attention), torch.randn(6, 6, 6)
    for grid, found in zip(grids, captions([model], grids, beam=4, length_penalty=2), strict=True):
        ids = VOCABULARY.encode(found.words)
        alpha = teacher_forced(model.model, grid[None], as_targets([[ids]])).alpha[:-1, 0, 0]
        np.testing.assert_allclose(found.attention, alpha.detach().view(-1, 2, 3), atol=1e-5)
        cells = [divmod(place, 3) for place in alpha.argmax(1).tolist()]
        assert found.cells == (cells if attention == "hard" else None)


def test_sampling_is_seeded():
    model, grids = trained(0, attention="hard"), torch.randn(20, 6, 6)
    first, again, other = (captions([model], grids, sample=True, seed=s) for s in (1, 1, 2))
    assert [(c.text, c.cells) for c in first] == [(c.text, c.cells) for c in again]
    assert [c.text for c in first] != [c.text for c in other]


@torch.no_grad()
def test_an_ensemble_averages_probabilities():
    grids, words = torch.randn(2, 6, 6), torch.full((2, 1), START)
    models = [trained(0).model, trained(1, hidden_size=10, attention="hard").model]
    members = [Stepper(model, grids, 1, None) for model in models]
    ensemble = Ensemble(members)
    mean = sum(member(member.start, words)[0].exp() for member in members) / 2
    torch.testing.assert_close(ensemble(ensemble.start, words)[0].exp(), mean)


def test_an_ensemble_of_copies_is_its_member():
    model, grids = trained(3), torch.randn(6, 6, 6)
    assert [c.text for c in captions([model] * 3, grids)] == [
        c.text for c in captions([model], grids)
    ]
