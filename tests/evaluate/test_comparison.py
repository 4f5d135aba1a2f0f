import csv
import json
import shutil
import statistics
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from support import QUICK, toy_cache

from show_attend_tell import SatError, compare_runs, evaluate_run, train_decoder
from show_attend_tell.evaluate.commands.compare import main
from show_attend_tell.evaluate.compare.tables import format_comparison
from show_attend_tell.evaluate.scores.bootstrap import as_row, gap_between, paired_p, resampled
from show_attend_tell.evaluate.scores.scoring import METRICS, Statistics, measure

pytestmark = pytest.mark.usefixtures("without_java")


def with_cider(values):
    return Statistics("any", {"cider": 100 * values})


def test_seeds_become_one_row_tested_against_the_first(toy, toy_run):
    weak = [train_decoder(toy, out=f"weak/{s}", epochs=7, seed=s, **QUICK) for s in range(3)]
    ciders = [evaluate_run(run, beam=2)["cider"] for run in weak]
    first, second = compare_runs([toy_run, "weak"])["rows"]
    assert (first["settings"], second["seeds"]) == (
        {"dropout": 0, "epochs": 25, "patience": 25},
        [0, 1, 2],
    )
    assert "beam2" in first["signature"]
    cider = second["scores"]["cider"]
    assert cider["mean"] == pytest.approx(statistics.mean(ciders))
    assert cider["deviation"] == pytest.approx(statistics.stdev(ciders))
    assert cider["low"] < cider["mean"] < cider["high"]
    assert cider["p"] < 0.01
    assert first["scores"]["cider"]["p"] is second["scores"]["meteor"]["mean"] is None


def test_sampling_is_compared_only_when_asked_for(toy_run, capsys):
    evaluate_run(toy_run, beam=2)
    evaluate_run(toy_run, sample=True)
    assert "beam2" in compare_runs(toy_run)["rows"][0]["signature"]
    assert "decoding:sample" in compare_runs(toy_run, sample=True)["rows"][0]["signature"]
    assert "so few images" in capsys.readouterr().err


def test_runs_scored_on_different_images_are_refused(toy_run):
    other = train_decoder(toy_cache(Path("other.h5"), seed=1), epochs=1, **QUICK)
    with pytest.raises(SatError, match="scored on different images"):
        compare_runs([toy_run, other])


def test_an_evaluation_of_older_weights_is_not_used(toy):
    run = train_decoder(toy, epochs=1, **QUICK)
    old = evaluate_run(run)["cider"]
    train_decoder(out=run, resume=True, epochs=8)
    assert (
        old != compare_runs(run)["rows"][0]["scores"]["cider"]["mean"] == evaluate_run(run)["cider"]
    )


def test_intervals_and_p_agree_with_normal_theory():
    random = np.random.default_rng(0)
    base, noise = random.normal(1, 0.5, 400), random.normal(0, 0.1, 400)
    noise -= noise.mean()
    gap = 1.96 * noise.std() / 20  # just significant in pairs, and far inside the interval
    a, b = with_cider(base), with_cider(base + noise + gap)
    assert resampled([a])[:, -1].std() == pytest.approx(100 * base.std() / 20, rel=0.1)
    assert paired_p(as_row(b) - as_row(a), resampled([b]) - resampled([a]))[-1] == pytest.approx(
        0.05, abs=0.02
    )
    assert paired_p(as_row(a) - as_row(a), resampled([a]) - resampled([a]))[-1] == 1


def test_names_stay_text_in_each_format(toy_run):
    name = "=1+1,[a]_50%&b"
    shutil.move(toy_run, name)

    def printed(form):
        return CliRunner().invoke(main, [name, "--format", form], catch_exceptions=False).stdout

    assert json.loads(printed("json"))["rows"][0]["runs"] == [name]
    (row,) = csv.DictReader(printed("csv").splitlines())
    assert (row["run"], row["meteor"], float(row["bleu1"]) > 80) == ("'" + name, "", True)
    assert r"| =1+1,\[a\]\_50%\&b |" in printed("markdown")
    assert r"=1+1,{[}a{]}\_50\%\&b & 0 &" in printed("latex")


def test_runs_of_one_seed_keep_a_row_each(toy_run):
    rows = compare_runs([toy_run, shutil.copytree(toy_run, "again")])["rows"]
    assert [(row["seeds"], row["scores"]["cider"]["p"]) for row in rows] == [([0], None), ([0], 1)]


def test_a_named_cache_overrides_kept_evaluations(toy_run):
    other = train_decoder(toy_cache(Path("other.h5"), seed=1), epochs=1, **QUICK)
    for run in (toy_run, other):
        evaluate_run(run)
    assert len(compare_runs([toy_run, other], features="other.h5")["rows"]) == 2


def cider_of(run):
    return compare_runs(run)["rows"][0]["scores"]["cider"]["mean"]


def test_kept_scores_stand_only_for_the_data_that_they_came_from(toy, toy_run, capsys):
    description = json.loads((toy_run / "run.json").read_bytes())
    description["caches"][0]["features"] = [str(Path(shutil.copy(toy, "own.h5")).resolve())]
    (toy_run / "run.json").write_text(json.dumps(description))
    own = evaluate_run(toy_run)["cider"]
    Path("own.h5").rename("away.h5")
    assert cider_of(toy_run) == own
    assert "cannot be checked" in capsys.readouterr().err

    other = toy_cache(Path("other.h5"), animals=("cow", "pig", "hen"))
    theirs = evaluate_run(toy_run, features=other)["cider"]
    with pytest.raises(SatError, match="several sets of photos"):
        compare_runs(toy_run)
    Path("away.h5").rename("own.h5")
    assert cider_of(toy_run) == own != theirs
    assert "Evaluating" not in capsys.readouterr().err

    Path("own.h5").unlink()
    toy_cache(Path("own.h5"), animals=("dog", "pig", "hen"))
    assert theirs < cider_of(toy_run) < own


def test_two_runs_that_score_nothing_do_not_differ():
    references = [["a dog runs on the grass"]] * 9
    wrong, longer = (measure([text] * 9, references) for text in ("v w x y z", "r s t u v w x y z"))
    assert 0 < as_row(longer)[0] < as_row(wrong)[0] < 1e-6
    gap = gap_between(as_row(longer), as_row(wrong))
    p = paired_p(gap, resampled([longer]) - resampled([wrong]))
    np.testing.assert_array_equal(p, [1, 1, 1, 1, np.nan, 1, 1])


def test_a_run_and_the_runs_inside_it_all_count_and_notes_come_once(toy_run, capsys):
    inner = shutil.copytree(toy_run, "stage")
    shutil.move(inner, toy_run)
    for folder in toy_run, toy_run.parent:
        rows = compare_runs(folder)["rows"]
        assert [Path(row["runs"][0]).name for row in rows] == ["toy", "stage"]
    said = capsys.readouterr().err
    assert (said.count("Evaluating"), said.count("CIDEr weighs words")) == (2, 1)


def table_of(*rows):
    """Each row is a name, its value of every score, and how many photos it was trained on."""

    def row(name, mean, trained_on):
        score = {"mean": mean, "deviation": None, "low": 0, "high": 99, "p": None}
        scores = dict.fromkeys(METRICS, score) | {"meteor": dict.fromkeys(score)}
        labels = {"runs": [name], "seeds": [0], "settings": {"options": {"layers": 2}}}
        return labels | {"scores": scores, "signature": name, "trained_on": trained_on}

    return {"split": "val", "images": 9, "resamples": 1000, "rows": [row(*each) for each in rows]}


def test_latex_is_booktabs_with_the_best_fair_value_bold():
    table = table_of(("é狗--", 10, 0), ("b", 20.01, None), ("c", 20.04, 0), ("leaky", 30, 5))
    lines = format_comparison(table, "latex").splitlines()
    assert [line for line in lines if "rule" in line] == [r"\toprule", r"\midrule", r"\bottomrule"]
    assert [line[0] for line in lines if line.count(r"\textbf{20.0}") == 6] == ["b", "c"]
    assert sum(r"\textbf" in line for line in lines) == 2
    assert any(
        line.startswith(r"\'e{[}U+72D7{]}{-}- & 0 & layers=2 & 0 & 10.0 &") for line in lines
    )


@pytest.mark.parametrize("form", ["markdown", "csv", "latex"])
def test_a_leak_gets_a_column(form):
    assert "trained" not in format_comparison(table_of(("a", 1, 0), ("b", 1, None)), form)
    leaky = format_comparison(table_of(("a", 1, 0), ("b", 1, 567)), form)
    assert "trained" in leaky
    assert "567" in leaky


def test_an_earlier_tokenisers_scores_are_not_kept_beyond_ascii(without_java, capsys):
    run = train_decoder(toy_cache(Path("f.h5"), animals=("ม้า", "หมู", "นก")), epochs=1, **QUICK)
    compare_runs(run)
    (details,) = run.rglob("details.json")
    for stored, evaluates in (
        (details.read_text(), False),
        (details.read_text().replace('"tokenizer_version": 2', '"tokenizer_version": 1'), True),
    ):
        details.write_text(stored)
        capsys.readouterr()
        compare_runs(run)
        assert ("Evaluating" in capsys.readouterr().err) == evaluates
