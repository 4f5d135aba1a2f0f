"""The constant and nearest baselines, and the warnings about a model that is no better."""

import random
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
from click.testing import CliRunner
from support import toy_cache

from show_attend_tell import SatError, compare_runs, evaluate_run, write_cache
from show_attend_tell.evaluate import baselines
from show_attend_tell.evaluate.commands import compare
from show_attend_tell.evaluate.scores.wording import collapse_warning
from show_attend_tell.shared.text.ngrams import CiderD

pytestmark = pytest.mark.usefixtures("without_java")


def cache_of(features, **captions_by_split):
    captions = [[text] for texts in captions_by_split.values() for text in texts]
    splits = [split for split, texts in captions_by_split.items() for _ in texts]
    ids = [f"{row}.jpg" for row in range(len(captions))]
    return write_cache(features, ids, captions, splits=splits, encoder="any", out="feats.h5")


def baseline_scores(features, metric, split="test"):
    rows = compare_runs(features=features, baselines=True, split=split)["rows"]
    return {row["name"]: row["scores"][metric]["mean"] for row in rows}


@pytest.mark.parametrize("seed", range(5))
def test_the_matrix_form_of_cider_equals_the_plain_one(seed):
    draw = random.Random(seed)

    def texts(count):
        return [draw.choices("aaabbcdefgh", k=draw.randrange(14)) for _ in range(count)]

    candidates, references = texts(20), [texts(draw.randint(1, 4)) for _ in range(15)]
    cider = CiderD(references)
    wanted = 100 * np.mean([cider(candidates, each) for each in references], 0)
    joined = [list(map(" ".join, each)) for each in (candidates, *references)]
    np.testing.assert_allclose(baselines.constant_ciders(joined[0], joined[1:]), wanted, atol=1e-9)


def test_the_constant_caption_is_chosen_on_validation_and_not_on_test(capsys):
    features = cache_of(
        np.random.default_rng(0).normal(size=(11, 2, 4)),
        train=["one red bus", "one red bus", "a dog runs", "two cats sleep"],
        val=["a dog runs", "a dog runs", "the bird", "two cats sleep"],
        test=["two cats sleep", "two cats sleep", "the fish"],
    )
    assert baseline_scores(features, "exact")["constant"] == 0
    assert "The constant caption is: a dog runs" in capsys.readouterr().err
    assert baseline_scores(features, "exact", "val")["constant"] == 50


def test_the_constant_caption_is_searched_for_only_once(toy, monkeypatch):
    first = baseline_scores(toy, "cider")
    monkeypatch.delattr(baselines, "constant_ciders")
    assert baseline_scores(toy, "cider") == first


def test_nearest_takes_the_most_typical_caption_of_similar_images():
    dogs = ["my odd pet", "a dog runs", "a dog runs", "a dog runs far"]
    kinds = [0] * 4 + [1] * 12 + [0, 1] + [0, 1]
    noise = np.random.default_rng(0).normal(0, 0.01, (20, 3, 2))
    noise[[0, 18]] = 0  # the nearest image of all has the odd caption
    features = cache_of(
        np.eye(2)[kinds, None] + noise,
        train=[*dogs, *["two cats sleep"] * 12],
        val=["a b", "c d"],
        test=["a dog runs", "two cats sleep"],
    )
    assert baseline_scores(features, "exact")["nearest"] == 100


def test_nearest_ignores_padding():
    short, long = np.array([[1.0, 1.0]]), np.array([[1.0, 1.0]] * 9)
    others = [np.array([[0.12, 0.1]] * 9), np.array([[-2.0, -1.0]])]
    features = cache_of(
        [long, *others, others[0], short], train=["a b", "c d", "e f"], val=["g"], test=["a b"]
    )
    assert baseline_scores(features, "exact")["nearest"] == 100


def test_a_training_image_is_not_its_own_nearest():
    features = cache_of(np.eye(5)[:, None], train=["a b", "c d", "e f"], val=["a b"], test=["a b"])
    assert baseline_scores(features, "exact", "train")["nearest"] == 0


def test_baselines_are_rows_with_intervals_and_tests(toy_run):
    ours, constant, nearest = compare_runs(toy_run, baselines=True, label="Ours")["rows"]
    assert [row["name"] for row in (ours, constant, nearest)] == ["Ours", "constant", "nearest"]
    cider = constant["scores"]["cider"]
    assert cider["low"] < cider["mean"] < cider["high"] < ours["scores"]["cider"]["mean"]
    assert cider["p_photos"] < 0.05
    assert "|baseline:constant|" in constant["signature"]


@pytest.mark.parametrize("form", ["markdown", "csv", "latex"])
def test_every_format_and_figure_takes_the_baselines(toy_run, form):
    files = ["--report", "r.html", "--curves", "c.svg", "--figure", "f.svg"]
    flags = ["runs", "--baselines", "--format", form, *(files if form == "latex" else [])]
    printed = CliRunner().invoke(compare.main, flags, catch_exceptions=False).stdout
    assert printed.index("constant") < printed.index("nearest")


def test_baselines_need_a_training_split():
    features = cache_of(np.eye(2)[:, None], val=["a b"], test=["c d"])
    with pytest.raises(SatError, match="no image in the train split"):
        compare_runs(features=features, baselines=True)


def test_a_good_model_gets_no_warning(toy_run):
    scores = evaluate_run(toy_run)
    assert (scores["warnings"], scores["wording"]["distinct_captions"]) == ([], 1)


def test_a_model_that_ignores_the_images_is_called_collapsed_and_no_better(toy_run, capsys):
    weights = safetensors.torch.load((toy_run / "best.safetensors").read_bytes())
    weights["feature_deviation"].fill_(1e9)
    safetensors.torch.save_file(weights, toy_run / "best.safetensors")
    scores = evaluate_run(toy_run)
    collapsed, no_better = scores["warnings"]
    assert scores["wording"]["distinct_captions"] == 1 / 9
    assert "gives the same caption to 9 images" in collapsed
    constant = compare_runs(toy_run, baselines=True)["rows"][1]["scores"]["cider"]["mean"]
    assert f"against {constant:.1f}." in no_better
    assert f"{collapsed}\n{no_better}" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("captions", "references", "collapsed"),
    [(1, 200, True), (1, 3, True), (15, 200, True), (40, 200, False), (3, 3, False), (1, 1, False)],
)
def test_collapse_is_relative_to_the_references(captions, references, collapsed):
    texts = [f"caption {n % captions}" for n in range(200)]
    truths = [[f"reference {n % references}"] for n in range(200)]
    assert bool(collapse_warning(texts, truths)) == collapsed


def test_a_cache_of_only_test_images_is_scored_without_the_constant_caption(toy_run):
    features = toy_cache(Path("test.h5"), seed=1, animals="xyz", splits=["test"] * 60)
    assert evaluate_run(toy_run, features=features, split="test")["images"] == 60
