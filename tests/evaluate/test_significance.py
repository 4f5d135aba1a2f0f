import runpy

import numpy as np
import pytest
from scipy import stats
from scored import measure
from support import ROOT

from show_attend_tell.evaluate.compare.significance import samples_of, summary
from show_attend_tell.evaluate.scores.scoring import Statistics

rates = runpy.run_path(str(ROOT / "benchmarks/significance.py"))["rates"]


def cider(*seeds):
    return samples_of([Statistics("any", {"cider": values}) for values in seeds])["cider"]


def test_one_seed_has_the_images_interval_and_test_and_no_p():
    random = np.random.default_rng(0)
    base, noise = random.normal(100, 50, 400), random.normal(0, 10, 400)
    noise -= noise.mean()
    gap = 1.96 * noise.std() / 20  # just significant in pairs, and far inside the interval
    found = summary("cider", cider(base + noise + gap), cider(base))
    assert found["high"] - found["low"] == pytest.approx(2 * 1.96 * base.std() / 20, rel=0.1)
    assert (found["p"], found["p_photos"]) == (None, pytest.approx(0.05, abs=0.02))
    assert summary("cider", cider(base), cider(base))["p_photos"] == 1
    assert summary("cider", cider(base + 9, base + 10), cider(base))["p"] is None


def test_where_only_the_seeds_vary_it_is_students_test_and_interval():
    ours, theirs = np.array([60.0, 62, 64]), np.array([57.0, 59, 61])
    found = summary("cider", *(cider(*np.outer(row, np.ones(50))) for row in (ours, theirs)))
    assert found["p_photos"] < 0.001
    assert found["p"] == pytest.approx(stats.ttest_ind(ours, theirs).pvalue)
    assert (found["low"], found["high"]) == pytest.approx(
        stats.t.interval(0.95, 2, 62, 2 / 3**0.5), abs=1e-3
    )


def test_when_seeds_agree_p_is_the_paired_test_over_images():
    base, noise = np.random.default_rng(0).normal(100, 50, (2, 100))
    for wobble in (0, 1e-3):
        found = summary("cider", cider(noise, noise + wobble), cider(base, base + wobble))
        assert found["p"] == pytest.approx(stats.ttest_rel(noise, base).pvalue, abs=0.03)


@pytest.mark.parametrize("seeds", [2, 3, 5])
def test_one_method_seldom_differs_from_itself(seeds):
    assert rates(seeds, noise=0, errors=0, trials=300)[0] <= 0.07
    wrong, by_images_alone, _ = rates(seeds, noise=3, errors=0, trials=300)
    assert wrong <= 0.07 < 0.4 < by_images_alone


@pytest.mark.parametrize(("noise", "suits"), [(0, 0), (3, 0.5)])
def test_three_seeds_find_a_gap_of_four_standard_errors(noise, suits):
    assert rates(3, noise, errors=4, trials=200, suits=suits)[0] >= 0.7


@pytest.mark.usefixtures("without_java")
def test_two_runs_that_score_nothing_do_not_differ():
    references = [["a dog runs on the grass"]] * 9
    wrong, longer = (
        samples_of([measure([text] * 9, references)])["bleu1"]
        for text in ("v w x y z", "r s t u v w x y z")
    )
    assert 0 < longer.seeds[0] < wrong.seeds[0] < 1e-6
    assert summary("bleu1", longer, wrong)["p_photos"] == 1
