"""Seeded properties of search, on random models."""

import dataclasses
import functools
import itertools
import math
import random

import numpy as np
import pytest
import textbook
import torch
from model_inputs import as_inputs
from support import as_targets, in_float64, random_model, words_of
from textbook import END, START

from show_attend_tell.shared.messages import SatError
from show_attend_tell.shared.model.model import TrainedModel
from show_attend_tell.shared.model.search.beam import roll_out
from show_attend_tell.shared.model.search.decoding import decode
from show_attend_tell.shared.model.search.repeats import for_run
from show_attend_tell.shared.model.search.stepper import Ensemble, Stepper
from show_attend_tell.shared.model.teacher_forcing import teacher_forced
from show_attend_tell.shared.settings import Captioning, Decoding, Settings
from show_attend_tell.shared.store.migrations.runs import word_splitter
from show_attend_tell.shared.store.run import Run
from show_attend_tell.shared.store.run_files import GENERAL
from show_attend_tell.shared.text.tokenizer import SPECIAL_TOKENS, Vocabulary
from show_attend_tell.shared.text.words import as_sentence

VOCABULARY = Vocabulary([*SPECIAL_TOKENS, *"abcdefg"])


def trained(seed, max_steps=6, **settings):
    model, settings = random_model(seed, **settings)
    if settings.architecture == "lstm":
        model.decoder.L_o.weight.data *= 3
    return TrainedModel(model, settings, max_steps)


def captions(models, grids, given=None, **decoding):
    return list(
        decode(models, [as_inputs(grids)], Captioning(precision="float32", **decoding), given=given)
    )


@functools.cache
def exhaustive(seed):
    """A model of four words and five steps, a grid, and each caption's words' log-probabilities."""
    model, settings = random_model(seed, words=8)
    model.decoder.L_o.weight.data *= 3
    weights, grids, every = in_float64(model), torch.randn(1, 6, 6), {}
    a, h, c = textbook.start(weights, grids)

    @torch.no_grad()
    def extend(ids, so_far, h, c):
        log_p, _, h, c = textbook.step(weights, a, h, c, torch.tensor([[START, *ids][-1]]))
        allowed = [*range(4, 8), *[END] * bool(ids)]
        for word, own in zip(allowed, log_p[0, allowed].log_softmax(0).tolist(), strict=True):
            if word == END or len(ids) == 4:
                every[" ".join(words_of(VOCABULARY, [*ids, word])), word == END] = [*so_far, own]
            else:
                extend([*ids, word], [*so_far, own], h, c)

    extend([], [], h, c)
    return TrainedModel(model, settings, 5), grids, every


def repeats(words, n, after=0):
    """Whether a word past the first `after` completes an n-gram for the second time."""
    grams = [words[end - n : end] for end in range(n, len(words) + 1)] if n else []
    return any(gram in grams[:i] for i, gram in enumerate(grams) if i + n > after)


@pytest.mark.parametrize("seed", range(24))
def test_a_very_wide_beam_is_exhaustive_search(seed):
    (model, grids, every), draw = exhaustive(seed % 3), random.Random(seed)
    penalty, n, count = draw.choice([0, 0.7, 1, 3]), seed % 4, draw.randint(1, 12)
    prefix = draw.choices("abcd", k=draw.randint(0, 3))
    allowed = [
        (sum(log_p) / len(log_p) ** penalty, text, finished)
        for (text, finished), log_p in every.items()
        if text.split()[: len(prefix)] == prefix and not repeats(text.split(), n, len(prefix))
    ]
    best = max(each for each in allowed if each[2])
    wanted = sorted((each for each in allowed if each <= best), reverse=True)[:count]

    search = {"length_penalty": penalty, "no_repeat": n, "prefix": " ".join(prefix)}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Captioning, "width", len(every))  # wider than the flag allows
        (found,) = captions([model], grids, alternatives=count, **search)
    assert found.alternatives == [(text, pytest.approx(s, abs=1e-4)) for s, text, _ in wanted]
    assert found.alternatives[0] == (found.text, found.score)
    assert np.log(found.probabilities) == pytest.approx(every[found.text, True][:-1], abs=1e-4)


def test_any_given_caption_has_the_textbooks_probabilities():
    model, grids, every = exhaustive(0)
    for (text, finished), log_p in random.Random(0).sample(sorted(every.items()), 30):
        (found,) = captions([model], grids, given=text.upper() + ".", no_repeat=1, prefix="d")
        assert (found.text, found.finished) == (text.upper() + ".", finished)
        assert found.score == pytest.approx(sum(log_p) / len(log_p) ** 0.7, abs=1e-4)
        assert np.log(found.probabilities) == pytest.approx(log_p[: len(found.words)], abs=1e-4)


@pytest.mark.parametrize(
    ("kind", "members", "search"),
    [
        ("soft", 1, {}),
        ("soft", 2, {"alternatives": 5, "no_repeat": 2}),
        ("soft", 1, {"sample": True, "temperature": 2.0, "prefix": "b a", "no_repeat": 1}),
        ("hard", 1, {"beam": 4, "length_penalty": 2, "prefix": "g", "hard_read": "location"}),
        ("hard", 2, {"hard_read": "expected"}),
        ("transformer", 2, {"alternatives": 4, "no_repeat": 2, "prefix": "c"}),
    ],
)
def test_a_found_caption_given_back_has_the_same_score_and_maps(kind, members, search):
    settings = {"architecture" if kind == "transformer" else "attention": kind}
    models, grids = [trained(s, **settings) for s in range(members)], torch.randn(5, 6, 6)
    for grid, found in zip(grids, captions(models, grids, **search), strict=True):
        assert found.text.startswith(search.get("prefix", ""))
        assert not repeats(found.words, search.get("no_repeat", 0))
        (again,) = captions(models, grid[None], given=found.text, **search)
        assert (again.words, again.finished) == (found.words, found.finished)
        assert again.cells == found.cells
        for name in ("score", "probabilities", "attention", "gates"):
            assert getattr(again, name) == pytest.approx(getattr(found, name), abs=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_avoiding_repeats_is_exhaustive_search_with_a_cost_for_each(seed, monkeypatch):
    (model, grids, every), words = exhaustive(seed), ["dog", "stove", "and", "und"]
    monkeypatch.setattr(model.model, "tokenizer", Vocabulary([*SPECIAL_TOKENS, *words]))
    model, wanted = dataclasses.replace(model, repeat_costs=[0.0] * 4 + [3.0, 3.0, 0.0, 0.0]), {}
    for (text, finished), log_p in every.items():
        said = [words["abcd".index(letter)] for letter in text.split()]
        cost = 3 * sum(max(0, said.count(noun) - 1) for noun in ("dog", "stove"))
        if finished:
            wanted[" ".join(said)] = (sum(log_p) - cost) / len(log_p) ** 0.7, log_p[:-1]

    (given,) = captions([model], grids, given="dog and dog dog", repeats="avoid")
    assert given.score == pytest.approx(wanted[given.text][0], abs=1e-4)
    assert np.log(given.probabilities) == pytest.approx(wanted[given.text][1], abs=1e-4)
    monkeypatch.setattr(Captioning, "width", len(every))
    (found,) = captions([model], grids, repeats="avoid", alternatives=1000)
    assert found.text == max(wanted, key=wanted.get)
    finished = {text: score for text, score in found.alternatives if text in wanted}
    assert finished == pytest.approx({text: wanted[text][0] for text in finished}, abs=1e-4)
    assert "dog dog" in finished


def test_repeats_are_avoided_unasked_only_by_runs_that_were_set_to():
    general = Run.open(GENERAL)
    other = dataclasses.replace(general, settings=Settings(avoid_repeats=False))
    assert [for_run(Decoding(), run).repeats for run in (general, other)] == ["avoid", "allow"]
    for flags in ({"sample": True}, {"repeats": "allow"}):
        assert for_run(Decoding(**flags), general).repeats == "allow"


@pytest.mark.parametrize("seed", range(3))
def test_alternatives_widen_a_narrow_beam_and_leave_a_wide_one(seed):
    model, grids = trained(seed, max_steps=8), torch.randn(4, 6, 6)
    for beam, count in ((1, 5), (6, 2)):
        plain = captions([model], grids, beam=max(beam, count), no_repeat=1)  # so all finish
        several = captions([model], grids, beam=beam, no_repeat=1, alternatives=count)
        for alone, found in zip(plain, several, strict=True):
            texts, scores = zip(*found.alternatives, strict=True)
            assert (texts[0], len(set(texts)), alone.alternatives) == (alone.text, count, [])
            assert list(scores) == sorted(scores, reverse=True)


def test_a_hard_model_that_reads_the_expected_context_is_the_soft_model():
    soft, hard, grids = trained(2), trained(2, attention="hard"), torch.randn(6, 6, 6)
    wanted = [(c.text, pytest.approx(c.score), None) for c in captions([soft], grids)]
    for model, read in itertools.product((soft, hard), ("location", "expected")):
        found = [(c.text, c.score, c.cells) for c in captions([model], grids, hard_read=read)]
        assert (found == wanted) == (model is soft or read == "expected")


@pytest.mark.parametrize(
    ("search", "message"),
    [
        ({"given": " ... "}, "has no words"),
        ({"prefix": "a " * 7}, "has 7 words.*stop at 6"),
        ({"sample": True, "alternatives": 2}, "come from beam search"),
    ],
)
def test_what_cannot_be_said_is_refused(search, message):
    with pytest.raises(SatError, match=message):
        captions([trained(0)], torch.randn(1, 6, 6), **search)


@pytest.mark.parametrize("settings", [{}, {"architecture": "transformer"}])
def test_unknown_words_are_read_as_such_and_stay_as_typed(settings):
    model, grid = trained(0, **settings), torch.randn(1, 6, 6)
    (found,) = captions([model], grid, given="A Zebra b yak, Zebra.")
    assert (found.text, found.unknown) == ("A Zebra b yak, Zebra.", ["Zebra", "yak"])
    assert found.words == ["A", "Zebra", "b", "yak", "Zebra"]
    forced = teacher_forced(model.model.eval(), as_inputs(grid), as_targets([[[4, 3, 5, 3, 3]]]))
    np.testing.assert_allclose(found.attention, forced.alpha.detach().view(-1, 2, 3), atol=1e-5)
    assert found.probabilities[1] == pytest.approx(forced.log_p()[0][1].exp().item(), 1e-3)

    (found,) = captions([model] * 2, grid, prefix="yak a", alternatives=3)
    assert found.as_json("x")["unknown"] == ["yak"]
    assert [text[:5] for text, _ in found.alternatives] == ["yak a"] * 3
    assert set(found.words[1:]) <= set("abcdefg")


@pytest.mark.parametrize(("version", "words"), [(1, ["क", "ि", "ल"]), (2, ["कि", "ल"])])
def test_typed_text_is_split_as_the_runs_captions_were(version, words):
    vocabulary = Vocabulary(
        [*SPECIAL_TOKENS, "क", "ि", "कि", "ल", *"abc"], "chars", split=word_splitter(version)
    )
    model = trained(0, tokenizer="chars")
    model.model.tokenizer = vocabulary
    (found,) = captions([model], torch.randn(1, 6, 6), given="किल")
    assert (found.words, found.text) == (words, "किल")


@pytest.mark.parametrize(("text", "sentence"), [("élan 2", "Élan 2."), ("一只狗", "一只狗。")])
def test_a_sentence_ends_in_its_scripts_full_stop(text, sentence):
    assert as_sentence(text) == sentence


@pytest.mark.parametrize("name", ["beam", "alternatives"])
def test_a_beam_too_wide_for_memory_is_named(name, monkeypatch):
    monkeypatch.setattr(Stepper, "__call__", lambda *_: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(SatError, match=f"not enough memory.*--{name}"):
        captions([trained(0)], torch.randn(1, 6, 6), **{name: 9})


def test_names_tell_apart_the_settings_that_change_captions():
    released = [Decoding(), Decoding(beam=1), Decoding(sample=True, temperature=0.5, seed=2)]
    assert [each.name for each in released] == ["beam3-lp0.7", "greedy", "sample-t0.5-seed2"]
    changes = [{}, {"no_repeat": 2}, {"no_repeat": 3}, {"repeats": "avoid"}]
    changes += [{"prefix": "a/b"}, {"prefix": "a b"}]
    searches = [{}, {"beam": 1}, {"sample": True}, {"alternatives": 4}]
    names = {Captioning(**search, **change).name for search in searches for change in changes}
    assert len(names) == len(searches) * len(changes)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize("attention", ["soft", "hard", "none"])
def test_batched_search_equals_the_textbook_one_image_at_a_time(seed, attention):
    model, grids = trained(seed, attention=attention), torch.randn(5, 6, 6)
    width, weights = 1 + seed % 4, in_float64(model.model)
    for grid, found in zip(
        grids, captions([model], grids, beam=width, hard_read="location"), strict=True
    ):
        ids = textbook.beam_search(weights, grid, width, 6, 0.7, hard=attention == "hard")
        assert (found.words, found.finished) == (words_of(VOCABULARY, ids), END in ids)


@pytest.mark.parametrize("seed", range(4))
def test_beam_one_is_greedy(seed):
    model, grids = trained(seed), torch.randn(8, 6, 6)
    with torch.no_grad():
        step = Stepper(model.model, as_inputs(grids), 1, None)
        greedy, _ = roll_out(step, step.start, 6, lambda log_p: log_p.argmax(-1))
    found = [caption.words for caption in captions([model], grids, beam=1)]
    assert found == [words_of(VOCABULARY, ids) for ids in greedy[..., 0].T.tolist()]


def test_a_decoder_that_never_ends_gives_its_best_unfinished_beam():
    model, grids = trained(0), torch.randn(3, 6, 6)
    model.model.decoder.L_o.bias.data[END] = -math.inf
    weights = in_float64(model.model)
    for grid, found in zip(grids, captions([model], grids), strict=True):
        assert (len(found.words), found.finished) == (6, False)
        assert found.words == words_of(VOCABULARY, textbook.beam_search(weights, grid, 3, 6, 0.7))


def test_special_tokens_are_never_said_however_likely():
    model = trained(0)
    model.model.decoder.L_o.bias.data[:4] = 50
    for decoding in ({}, {"sample": True}):
        found = captions([model], torch.randn(4, 6, 6), **decoding)
        assert [(len(each.words), each.finished) for each in found] == [(1, True)] * 4


@pytest.mark.parametrize("attention", ["soft", "hard"])
def test_attention_belongs_to_the_winning_beam(attention):
    model, grids = trained(5, attention=attention), torch.randn(6, 6, 6)
    search = {"beam": 4, "length_penalty": 2, "hard_read": "location"}
    for grid, found in zip(grids, captions([model], grids, **search), strict=True):
        ids = VOCABULARY.target(found.text)
        alpha = teacher_forced(model.model, as_inputs(grid[None]), as_targets([[ids]])).alpha[
            :-1, 0, 0
        ]
        np.testing.assert_allclose(found.attention, alpha.detach().view(-1, 2, 3), atol=1e-5)
        cells = [divmod(place, 3) for place in alpha.argmax(1).tolist()]
        assert found.cells == (cells if attention == "hard" else None)


def test_sampling_is_seeded():
    model, grids = trained(0, attention="hard"), torch.randn(20, 6, 6)
    first, again, other = (
        captions([model], grids, sample=True, seed=s, hard_read="location") for s in (1, 1, 2)
    )
    assert [(c.text, c.cells) for c in first] == [(c.text, c.cells) for c in again]
    assert [c.text for c in first] != [c.text for c in other]


@torch.no_grad()
def test_an_ensemble_averages_probabilities():
    grids, words = torch.randn(2, 6, 6), torch.full((2, 1), START)
    models = [trained(0).model, trained(1, hidden_size=10, attention="hard").model]
    members = [Stepper(model, as_inputs(grids), 1, None) for model in models]
    ensemble = Ensemble(members)
    mean = sum(member(member.start, words)[0].exp() for member in members) / 2
    torch.testing.assert_close(ensemble(ensemble.start, words)[0].exp(), mean)


def test_an_ensemble_of_copies_is_its_member():
    model, grids = trained(3), torch.randn(6, 6, 6)
    assert [c.text for c in captions([model] * 3, grids)] == [
        c.text for c in captions([model], grids)
    ]


def test_a_caption_is_one_line_whatever_the_tokenizer_says(monkeypatch):
    model, grids = trained(0), torch.randn(4, 6, 6)
    wanted = [caption.text for caption in captions([model], grids)]
    decode_ids = Vocabulary.decode
    monkeypatch.setattr(Vocabulary, "decode", lambda *a: f" {decode_ids(*a)}".replace(" ", "\n\t"))
    assert [caption.text for caption in captions([model], grids)] == wanted
