"""`--score-as`, and the scores `exact` and `edit`."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner
from scored import measure
from support import QUICK

from show_attend_tell import SatError, compare_runs, evaluate_run, train_decoder, write_cache
from show_attend_tell.evaluate.commands import compare, evaluate
from show_attend_tell.shared.store.run import Run

pytestmark = pytest.mark.usefixtures("without_java")

FORMULA, DAMAGED = r"\frac { 3 } { y } - A + b", r"\frac 3 y a + b"


def trained_with(folder, score_as):
    run = Run.open(folder)
    replace(run, settings=replace(run.settings, score_as=score_as)).save()
    return folder


def test_written_counts_the_case_and_punctuation_that_coco_drops():
    coco, written = (
        measure([DAMAGED], [[FORMULA]], score_as=name).metrics() for name in ("coco", "written")
    )
    assert (coco["bleu4"], written["bleu4"] < 1) == (pytest.approx(100), True)


@pytest.mark.parametrize("score_as", ["coco", "written"])
def test_exact_and_edit_always_read_the_text_as_written(score_as):
    captions, references = [DAMAGED, "A  dog."], [[FORMULA], ["a dog", "A dog."]]
    scores = measure(captions, references, score_as=score_as).metrics()
    assert (scores["exact"], scores["edit"]) == (50, pytest.approx((100 * 5 / 11 + 100) / 2))


def test_edit_counts_characters_where_the_other_scores_do():
    assert measure(["一只狗跑"], [["一只猫跑"]], "chars").metrics()["edit"] == 75


def test_references_that_are_mostly_punctuation_need_the_flag(toy_run):
    features = write_cache(
        np.random.default_rng(1).normal(size=(3, 3, 3, 8)),
        ["a", "b", "c"],
        [[FORMULA]] * 3,
        splits=["train", "val", "test"],
        encoder="toy",
        out="formulas.h5",
        channels_first=False,
    )
    for command in evaluate_run, compare_runs:
        with pytest.raises(SatError, match="--score-as written"):
            command(toy_run, features=features)
    assert evaluate_run(toy_run, features=features, score_as="coco")["images"] == 1


def test_a_run_passes_its_score_as_on_unless_the_flag_overrides_it(toy_run):
    assert "|score_as:coco|" in evaluate_run(toy_run)["signature"]
    trained_with(toy_run, "written")
    assert "|score_as:written|" in evaluate_run(toy_run)["signature"]
    assert "|score_as:written|" in compare_runs(toy_run)["rows"][0]["signature"]
    assert "|score_as:coco|" in evaluate_run(toy_run, score_as="coco")["signature"]


def test_runs_that_disagree_on_score_as_need_the_flag(toy, toy_run):
    runs = [
        trained_with(toy_run, "coco"),
        train_decoder(toy, score_as="written", epochs=1, **QUICK),
    ]
    with pytest.raises(SatError, match="Add --score-as coco"):
        compare_runs(runs)
    assert len(compare_runs(runs, score_as="written")["rows"]) == 2


def test_cached_scores_are_not_used_for_the_other_score_as(toy_run):
    evaluate_run(toy_run, score_as="coco")
    (row,) = compare_runs(toy_run, score_as="written")["rows"]
    assert row["scores"]["cider"]["mean"] == evaluate_run(toy_run, score_as="written")["cider"]
    assert len(list((toy_run / "evaluations").iterdir())) == 2


def test_exact_and_edit_get_intervals_and_tests(toy_run):
    Path("other.json").write_text(json.dumps({f"{row}.jpg": "is here" for row in range(60)}))
    other = compare_runs([toy_run, "other.json"])["rows"][1]["scores"]
    assert (other["exact"]["high"], other["exact"]["p_photos"] < 0.05) == (0, True)
    assert other["edit"]["low"] < other["edit"]["mean"] < other["edit"]["high"]


@pytest.mark.parametrize(("command", "arguments"), [(evaluate, []), (compare, ["runs"])])
def test_exact_and_edit_are_printed_by_default(toy_run, command, arguments):
    printed = CliRunner().invoke(command.main, arguments, catch_exceptions=False).stdout
    assert printed.splitlines()[0].replace("|", "").split()[-2:] == ["Exact", "Edit"]
