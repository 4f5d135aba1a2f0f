import json
import math
import shutil
import statistics
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from click.testing import CliRunner
from support import QUICK, ROOT, random_model, toy_cache

from show_attend_tell import (
    SatError,
    compare_runs,
    evaluate_run,
    train_decoder,
    train_recipe,
    write_cache,
)
from show_attend_tell.evaluate import evaluation
from show_attend_tell.evaluate.commands.compare import main
from show_attend_tell.evaluate.compare.costs import flops
from show_attend_tell.shared.store.cache import Cache
from show_attend_tell.shared.store.run import Run

pytestmark = pytest.mark.usefixtures("without_java")

# Other splits of the toy cache: 5 of these 14 validation images are toy_run's training images.
MIXED = ["val"] * 5 + ["train"] * 37 + ["val"] * 9 + ["test"] * 9


def ciders(comparison):
    return [row["scores"]["cider"]["mean"] for row in comparison["rows"]]


def copy_of(run, folder, cache=None, **settings):
    """Copy a run, as if its weights had been trained with other settings or on another cache."""
    copy = Run.open(Path(shutil.copytree(run, folder)))
    caches = [replace(copy.caches[0], features=[str(Path(cache).resolve())])] if cache else None
    replace(copy, settings=replace(copy.settings, **settings), caches=caches or copy.caches).save()
    return copy.folder


def test_seeds_become_one_row_and_p_needs_two_on_each_side(toy, toy_run):
    weak = [train_decoder(toy, out=f"weak/seed={s}", epochs=2, seed=s, **QUICK) for s in range(3)]
    scores = [evaluate_run(run)["cider"] for run in weak]
    first, second = compare_runs([toy_run, "weak"])["rows"]
    assert (first["settings"]["epochs"], second["seeds"]) == (25, [0, 1, 2])
    cider = second["scores"]["cider"]
    assert (second["name"], cider["mean"]) == ("weak", pytest.approx(statistics.mean(scores)))
    assert cider["deviation"] == pytest.approx(statistics.stdev(scores))
    assert cider["low"] < cider["mean"] < cider["high"]
    assert (cider["p"], cider["p_photos"] < 0.01) == (None, True)
    assert first["scores"]["cider"]["p_photos"] is second["scores"]["meteor"]["mean"] is None

    rows = compare_runs([toy_run, copy_of(toy_run, "again", seed=1), "weak"])["rows"]
    assert cider["p_photos"] <= rows[1]["scores"]["cider"]["p"] < 0.05


def test_runs_are_decoded_as_the_flags_say_whatever_is_cached(toy_run, capsys):
    evaluate_run(toy_run, beam=2)
    assert "decoding:beam3-lp0.7|" in compare_runs(toy_run)["rows"][0]["signature"]
    assert "so few images" in capsys.readouterr().err
    assert "beam2" in compare_runs(toy_run, beam=2, hard_read="location")["rows"][0]["signature"]
    assert "Evaluating" not in capsys.readouterr().err


def test_runs_of_different_images_are_refused_until_one_cache_is_named(toy_run):
    other = train_decoder(toy_cache(Path("other.h5"), seed=1), epochs=1, **QUICK)
    with pytest.raises(SatError, match="scored on different images"):
        compare_runs([toy_run, other])
    assert len(compare_runs([toy_run, other], features="other.h5")["rows"]) == 2


def test_arrays_of_two_encoders_are_compared_by_their_names(toy, toy_run):
    other = train_decoder(toy_cache(Path("b.h5"), seed=1, encoder="b"), epochs=1, **QUICK)
    alone = [evaluate_run(run)["cider"] for run in (toy_run, other)]
    comparison = compare_runs([toy_run, other])
    assert ciders(comparison) == alone
    assert [row["settings"]["encoder"] for row in comparison["rows"]] == ["arrays:toy", "arrays:b"]
    with pytest.raises(SatError, match="different features"):
        compare_runs([toy_run, other], features=toy)


def test_runs_are_compared_on_the_images_that_none_was_trained_on(toy_run, capsys):
    mixed = toy_cache(Path("mixed.h5"), splits=MIXED)
    clean = train_decoder(mixed, epochs=2, **QUICK)
    assert evaluate_run(clean)["images"] == 14
    comparison = compare_runs([clean, toy_run], features=mixed)
    assert (comparison["images"], comparison["left_out"]) == (9, 5)
    assert comparison["left_out_ids"] == [f"{row}.jpg" for row in range(5)]
    assert "5 of 14 images" in capsys.readouterr().err
    unmixed = Run.open(toy_run).features_path()
    assert ciders(comparison) == [
        evaluate_run(r, features=unmixed)["cider"] for r in (clean, toy_run)
    ]
    assert [row["trained_on"] for row in comparison["rows"]] == [0, 0]


def test_an_evaluation_of_older_weights_is_not_used(toy):
    run = train_decoder(toy, epochs=1, **QUICK)
    old = evaluate_run(run)["cider"]
    train_decoder(out=run, resume=True, epochs=8)
    assert [old] != ciders(compare_runs(run)) == [evaluate_run(run)["cider"]]


def test_cached_scores_are_reused_only_for_the_same_images_and_references(toy, toy_run, capsys):
    run = copy_of(toy_run, "run", cache=shutil.copy(toy, "expected.h5"))
    expected = evaluate_run(run)["cider"]
    other = toy_cache(Path("other.h5"), animals=("cow", "pig", "hen"))
    other_result = evaluate_run(run, features=other)["cider"]
    assert ciders(compare_runs(run)) == [expected] != [other_result]
    assert "Evaluating" not in capsys.readouterr().err

    Path("expected.h5").unlink()
    with pytest.raises(SatError, match="Name a cache to use with --features"):
        compare_runs(run)
    toy_cache(Path("expected.h5"), animals=("dog", "pig", "hen"))
    assert other_result < ciders(compare_runs(run))[0] < expected


@pytest.fixture
def released():
    shutil.copytree(ROOT / "tests/fixtures/v2-kinds", Path(), dirs_exist_ok=True)
    shutil.copy(ROOT / "tests/fixtures/v2/feats.h5", "feats.h5")
    stored = json.loads(Path("hard/run.json").read_bytes())
    # Drop the absolute path, because this machine may have some other cache there.
    Path("hard/run.json").write_text(json.dumps(stored | {"features": ["../feats.h5"]}))
    return json.loads(Path("expected.json").read_bytes())


def test_an_old_hard_runs_cached_scores_say_how_it_read(released, capsys):
    for flags, read in ({}, "expected"), ({"hard_read": "location"}, "location"):
        comparison = compare_runs("hard", split="test", **flags)
        assert ciders(comparison) == [pytest.approx(released["hard"][read])]
        assert f"decoding:beam3-lp0.7-{read}|" in comparison["rows"][0]["signature"]
    assert "Evaluating" not in capsys.readouterr().err


@pytest.mark.parametrize(
    "change", [('"trained_on": 0', '"trained_on": 5'), ('r": "python-words', 'r": "ptb-java')]
)
def test_old_scores_of_leaked_images_or_other_tokens_are_not_reused(released, capsys, change):
    for details in Path("hard").rglob("details.json"):
        details.write_text(details.read_text().replace(*change))
    compare_runs("hard", split="test")
    assert "Evaluating" in capsys.readouterr().err


def test_the_scores_in_a_shared_folder_are_not_trusted(toy_run, monkeypatch, capsys):
    evaluate_run(toy_run)
    monkeypatch.setattr(Run, "read_only", True)
    compare_runs(toy_run)
    assert "Evaluating" in capsys.readouterr().err


def test_changed_code_is_noticed_and_scored_again(toy, monkeypatch, capsys):
    source = (ROOT / "tests/decoders/released_gru.py").read_text()
    Path("changing.py").write_text(source)
    monkeypatch.syspath_prepend(Path.cwd())
    trusted = {"decoder": "changing:GRUDecoder"}
    run = train_decoder(toy, epochs=1, **trusted, **QUICK)
    evaluate_run(run, **trusted)
    assert "code-changed" not in compare_runs(run, **trusted)["rows"][0]["signature"]
    assert not any(map(capsys.readouterr().err.__contains__, ("has changed", "Evaluating")))

    Path("changing.py").write_text(source + "CHANGED = True\n")
    compare_runs(run)
    assert "add --decoder changing:GRUDecoder" in capsys.readouterr().err
    assert ",code-changed|" in compare_runs(run, **trusted)["rows"][0]["signature"]
    assert all(map(capsys.readouterr().err.__contains__, ("has changed since", "Evaluating")))
    assert ",code-changed|" in evaluate_run(run, **trusted)["signature"]
    assert "code of changing:GRUDecoder has changed" in capsys.readouterr().err


def test_a_folder_stands_for_its_runs_at_any_depth_and_notes_come_once(toy_run, capsys):
    copy_of(toy_run, "runs/sweep/clip=1", clip=1)
    shutil.move(copy_of(toy_run, "inner"), toy_run)
    rows = compare_runs("runs")["rows"]
    assert [row["name"] for row in rows] == ["runs/sweep/clip=1", "runs/toy", "runs/toy/inner"]
    assert rows[2]["scores"]["cider"]["p_photos"] == 1
    printed = capsys.readouterr().err
    assert (printed.count("Evaluating"), printed.count("CIDEr weighs words")) == (3, 1)


def test_a_sweeps_rows_and_labels_follow_its_recipe(toy):
    Path("sweep.toml").write_text('attention = ["soft", "none"]')
    train_recipe("sweep.toml", features=toy, epochs=1, **QUICK)
    rows = compare_runs("runs/sweep")["rows"]
    assert [row["settings"]["attention"] for row in rows] == ["soft", "none"]
    with pytest.raises(SatError, match="holds some. Name one.*attention=none.*sat-compare"):
        evaluate_run("runs/sweep")
    Path("runs/sweep/plan.json").write_text("{")
    assert len(compare_runs("runs/sweep")["rows"]) == 2


def test_seeds_inside_another_run_do_not_take_its_name(toy_run):
    copy_of(toy_run, "mine")
    for seed in (0, 1):
        copy_of(toy_run, f"mine/seed={seed}", clip=1, seed=seed)
    names = [row["name"] for row in compare_runs("mine")["rows"]]
    assert names == ["mine", "mine/seed=0 and 1 more"]


def test_a_sweep_that_gained_seeds_has_no_extra_row(toy_run):
    for name, seed in {"clip=1": 0, "clip=1,seed=0": 0, "clip=1,seed=1": 1}.items():
        copy_of(toy_run, f"sweep/{name}", clip=1, seed=seed)
    (row,) = compare_runs("sweep")["rows"]
    assert (row["name"], row["seeds"]) == ("sweep/clip=1", [0, 1])


def test_a_run_on_augmented_images_is_not_a_seed_of_the_plain_row(toy_run):
    for name, seed in ("plain/1", 1), ("augmented/0", 0), ("augmented/1", 1), ("augmented/2", 2):
        run = Run.open(copy_of(toy_run, name, seed=seed))
        if "augmented" in name:
            replace(run, caches=[replace(run.caches[0], views=["crop1"])]).save()
    rows = compare_runs([toy_run, "plain", "augmented"])["rows"]
    assert [(row["seeds"], row["settings"]) for row in rows] == [
        ([0, 1], {"augment": "none"}),
        ([0, 1, 2], {"augment": "crop1"}),
    ]


@pytest.mark.parametrize("change", [{"max_steps": 3}, {"first_rows": True}])
def test_any_other_recorded_difference_separates_two_seeds(toy_run, change):
    replace(Run.open(copy_of(toy_run, "other", seed=1)), **change).save()
    assert [row["seeds"] for row in compare_runs([toy_run, "other"])["rows"]] == [[0], [1]]


def test_cached_scores_of_another_precision_are_not_used(toy_run, capsys):
    evaluate_run(toy_run, precision="bfloat16")
    (row,) = compare_runs(toy_run, precision="float32")["rows"]
    assert "|precision:float32|" in row["signature"]
    assert "Evaluating" in capsys.readouterr().err


def test_a_row_whose_seeds_were_scored_in_two_precisions_names_both(toy_run, monkeypatch):
    other = copy_of(toy_run, "other", seed=1)
    evaluate_run(toy_run, precision="float32")
    monkeypatch.setattr(evaluation, "product_dtype", lambda *_: torch.bfloat16)
    (row,) = compare_runs([toy_run, other])["rows"]
    assert "|precision:float32 or bfloat16|" in row["signature"]


def test_old_cached_scores_gain_exact_and_edit(released, capsys):
    scores = compare_runs("hard", split="test")["rows"][0]["scores"]
    assert "Evaluating" not in capsys.readouterr().err
    new = evaluate_run("hard", split="test", precision="float32")
    assert (scores["exact"]["mean"], scores["edit"]["mean"]) == (new["exact"], new["edit"])


def test_predictions_keyed_by_imgid_are_scored_against_their_own_images():
    names, numbers = [f"{row + 1}.tif" for row in range(60)], list(range(60))
    texts = [f"there is thing number {row} here" for row in numbers]
    features = write_cache(
        np.eye(60)[:, None],
        names,
        [[text] for text in texts],
        splits=["train"] * 40 + ["val"] * 10 + ["test"] * 10,
        columns={"imgid": numbers},
        encoder="any",
        out="feats.h5",
    )
    predictions = [{"image_id": row, "caption": texts[row]} for row in range(40, 50)]
    Path("ours.json").write_text(json.dumps(predictions))
    (row,) = compare_runs("ours.json", features=features)["rows"]
    assert row["scores"]["exact"]["mean"] == 100


def test_the_prediction_column_is_passed_on(toy):
    lines = [f"{e.id},{e.captions[0]},no such thing is here" for e in Cache(toy).examples]
    Path("two.csv").write_text("\n".join(["image,first,second", *lines]))
    for column, exact in ("first", 100), ("second", 0):
        (row,) = compare_runs("two.csv", features=toy, prediction_column=column)["rows"]
        assert row["scores"]["exact"]["mean"] == exact


def test_fine_tuned_runs_share_a_row_only_if_their_source_weights_are_equal(toy_run):
    for seed, (source, weights) in enumerate([("a", "1" * 64), ("./b", "1" * 64), ("a", "2" * 64)]):
        run = Run.open(copy_of(toy_run, f"tuned/{seed}", seed=seed))
        replace(run, init_from=source, source_weights=weights).save()
    rows = compare_runs("tuned")["rows"]
    assert [(row["seeds"], row["settings"]) for row in rows] == [
        ([0, 1], {"init_from": "a@11111111"}),
        ([2], {"init_from": "a@22222222"}),
    ]


def test_a_training_short_of_its_last_stage_is_a_row_marked_unfinished(toy):
    Path("r.toml").write_text("dropout = [0.1, 0.3]\n[[stages]]\n[[stages]]\nclip = 1")
    _, stopped = train_recipe("r.toml", toy, epochs=1, **QUICK)
    for name in ("best.safetensors", "run.json"):  # in its last stage's first epoch, and before it
        (stopped / name).unlink()
        comparison = compare_runs("runs/r")
        assert [row["unfinished"] for row in comparison["rows"]] == [False, True]
    assert ciders(comparison)[1] == evaluate_run(stopped / "stage-1")["cider"]
    assert "runs/r/dropout=0.3 (unfinished)" in CliRunner().invoke(main, ["runs/r"]).stdout


def test_a_diverged_run_is_named_and_blocks_nothing(toy, toy_run):
    Path("r.toml").write_text("learning_rate = [1e30, 1e-3]\nclip = 0")
    settings = {name: value for name, value in QUICK.items() if name != "learning_rate"}
    with pytest.raises(SatError, match="1 of 2 runs failed"):
        train_recipe("r.toml", toy, epochs=1, **settings)
    weights = {name: math.nan * each for name, each in Run.open(toy_run).best_weights().items()}
    safetensors.torch.save_file(weights, toy_run / "best.safetensors")
    result = CliRunner().invoke(main, ["runs"], catch_exceptions=False)
    assert result.stdout.count("\n| runs/") == 1
    assert "untrained: runs/r/learning_rate=1e+30; runs/toy" in result.stdout
    with pytest.raises(SatError, match="toy cannot be scored: it diverged"):
        compare_runs(toy_run)


def test_predictions_are_a_row_scored_against_the_runs_references(toy, toy_run):
    expected = evaluate_run(toy_run)["cider"]
    (captions_file,) = toy_run.rglob("captions.json")
    more = [{"image_id": name, "caption": "a cow"} for name in ("0.jpg", "elsewhere.jpg")]
    Path("other.json").write_text(json.dumps(more + json.loads(captions_file.read_text())[::-1]))
    comparison = compare_runs([toy_run, "other.json"], label=["Ours", "Theirs"], report="both.html")
    assert ciders(comparison) == [expected, expected]
    other_result = comparison["rows"][1]
    assert (other_result["name"], other_result["seeds"], other_result["trained_on"]) == (
        "Theirs",
        [],
        None,
    )
    assert (other_result["scores"]["cider"]["p"], other_result["scores"]["cider"]["p_photos"]) == (
        None,
        1,
    )
    assert "Theirs" in Path("both.html").read_text("utf-8")
    assert ciders(compare_runs("other.json", features=toy)) == [expected]
    with pytest.raises(SatError, match="no caption for 9 of the 9 images"):
        compare_runs([toy_run, "other.json"], split="test")
    with pytest.raises(SatError, match="Name a cache to use with --features"):
        compare_runs("other.json")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({"label": ["a", "b"]}, "not 2 for 1. The rows are, in order: .*toy"),
        ({"columns": "cider,blue"}, "no column 'blue'"),
        ({"curves": "curves.jpg"}, "PDF, SVG or PNG"),
        ({"curves": "a.pdf", "figure": "a.pdf"}, "a different name"),
    ],
)
def test_bad_flags_are_refused_before_any_work(toy_run, flags, message):
    with pytest.raises(SatError, match=message):
        compare_runs(toy_run, **flags)
    assert not (toy_run / "evaluations").exists()


def test_costs_and_settings_as_columns(toy_run):
    flags = ["--columns", "cider,parameters,flops,training-time,hidden_size", "--label", "Soft"]
    result = CliRunner().invoke(main, [str(toy_run), *flags], catch_exceptions=False)
    heading, _, line = (
        [c.strip() for c in each.split("|")] for each in result.stdout.split("\n")[:3]
    )
    assert heading[1:-1] == ["run", "CIDEr", "Parameters", "FLOPs", "Training time", "Hidden size"]
    assert (line[1], line[-2]) == ("Soft", "24")
    assert result.stderr.splitlines()[-1].startswith("Next")


def test_parameters_and_training_time_are_the_runs(toy_run):
    run = Run.open(toy_run)
    (row,) = compare_runs(toy_run, columns=["parameters", "training_time"])["rows"]
    weights = [each for name, each in run.best_weights().items() if name.startswith("decoder.")]
    assert row["parameters"] == sum(each.numel() for each in weights)
    assert row["training_time"] == pytest.approx(sum(epoch["seconds"] for epoch in run.history()))


def test_flops_on_a_worked_example():
    words, channels, places, embed, hidden, keys = 11, 6, 9, 16, 24, 12
    once = 2 * (channels * hidden + hidden * hidden) + places * channels * keys
    attention = hidden * keys + places * keys + places * channels + hidden
    gates = (embed + hidden + channels) * 4 * hidden
    output = (hidden + channels) * embed + embed * words
    model, _ = random_model(words=words, channels=channels, gate=True, deep_output=True)
    wanted = 2 * (once + 5 * 3 * (attention + gates + output))
    assert flops(model.eval(), (3, 3, channels), steps=5, width=3) == wanted


def test_a_transformers_flops_grow_with_the_words_before_each_step():
    transformer, _ = random_model(architecture="transformer")
    one, two, three = (flops(transformer.eval(), (3, 3, 6), steps, 1) for steps in (1, 2, 3))
    assert (three - two) - (two - one) == 2 * 2 * 2 * 16  # two layers of width 16


@pytest.mark.parametrize("architecture", ["lstm", "transformer"])
def test_flops_count_every_image_of_an_example(architecture):
    model, _ = random_model(architecture=architecture)
    two_images = flops(model.eval(), (3, 3, 6), steps=2, width=1, parts=2)
    assert two_images == flops(model, (6, 3, 6), steps=2, width=1) > flops(model, (3, 3, 6), 2, 1)


def test_curves_and_captions_are_drawn_with_their_words_as_text(shapes_run):
    runs = [copy_of(shapes_run, name, clip=clip) for clip, name in enumerate("ab")]
    compare_runs(runs, label=["_$x$", "<b>"], curves="out/curves.svg", figure="figure.svg")
    curves, figure = (Path(name).read_text("utf-8") for name in ("out/curves.svg", "figure.svg"))
    assert all(text in curves for text in (">_$x$<", ">&lt;b&gt;<", "Validation CIDEr"))
    assert all(text in figure for text in (">_$x$<", ">&lt;b&gt;<", "Evidence:"))
    printed = json.loads(next(runs[0].rglob("captions.json")).read_text())
    assert any(f">{each['caption']}<" in figure for each in printed)
    assert figure.count("<image") > 3 + 2 * 3
