import dataclasses
import errno
import json
import math
import re
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import safetensors.torch
from click.testing import CliRunner
from support import QUICK, TINY_TRANSFORMER, Patches, make_images, run_command, toy_cache
from textbook import END

from show_attend_tell import (
    Captioner,
    SatError,
    evaluate_run,
    extract_features,
    score_captions,
    train_decoder,
)
from show_attend_tell.evaluate import saved
from show_attend_tell.evaluate.commands.evaluate import main
from show_attend_tell.evaluate.scores.scoring import METRICS
from show_attend_tell.evaluate.scores.wording import wording_figures
from show_attend_tell.evaluate.signature import model_signature
from show_attend_tell.shared.settings import Decoding
from show_attend_tell.shared.store.run import Run

pytestmark = pytest.mark.usefixtures("without_java")


def test_the_newest_run_is_scored_and_its_signature_says_how(toy_run, capsys):
    scores = evaluate_run(split="test")
    assert "Using the newest run, runs/toy" in capsys.readouterr().err
    for part in ("split:test", "encoder:arrays:toy", "decoding:beam3-lp0.7", "does not compare"):
        assert part in scores["signature"]


def test_captions_and_scores_are_saved_in_the_run(toy_run):
    scores = evaluate_run(split="test")
    (folder,) = (toy_run / "evaluations").iterdir()
    assert json.loads((folder / "scores.json").read_text()) == scores
    captions = json.loads((folder / "captions.json").read_text())
    assert [each["image_id"] for each in captions] == [f"{row}.jpg" for row in range(51, 60)]
    assert not any("<" in each["caption"] for each in captions)
    details = json.loads((folder / "details.json").read_text())
    assert details["image_ids"] == [each["image_id"] for each in captions]
    assert np.mean(details["statistics"]["tables"]["cider"]) == scores["cider"]


def test_only_a_different_evaluation_gets_a_new_folder(toy_run):
    evaluate_run(split="test")
    evaluate_run(split="test")
    evaluate_run(split="test", beam=1)
    evaluate_run(split="test", features=toy_cache(Path("other.h5"), seed=1))
    assert len(list((toy_run / "evaluations").iterdir())) == 3


def test_saved_captions_score_the_same_from_coco_references_with_the_images_gone():
    make_images(Path("photos"), 20)
    images = [{"id": 500 + n, "file_name": f"{n:03}.png"} for n in range(20)]
    notes = [
        {"image_id": 500 + n, "caption": f"It's an image of number {n % 3}."} for n in range(20)
    ]
    Path("coco.json").write_text(json.dumps({"images": images, "annotations": notes}))
    extract_features(images="photos", captions="coco.json", encoder=Patches())
    Path("photos").rename("gone")
    run = train_decoder(epochs=8, **QUICK)
    scores = evaluate_run(run, split="train")
    (captions_file,) = run.glob("evaluations/*/captions.json")
    assert json.loads(captions_file.read_text())[0]["image_id"] >= 500
    again = score_captions(captions_file, "coco.json", partial=True)
    assert [again[name] for name in METRICS] == [scores[name] for name in METRICS]
    assert "splits:seeded (does not compare with published scores)" in scores["signature"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"encoder": Patches(1)}, r"weights \w{12} against"),
        ({"resize": "whole"}, "resize crop against whole"),
    ],
)
def test_features_of_the_same_shape_but_another_kind_are_refused(shapes_run, change, message):
    other = extract_features(
        "shapes", limit=1, **{"encoder": Patches(), "resize": "crop", **change}
    )
    with pytest.raises(SatError, match=message):
        evaluate_run(shapes_run, features=other)


def test_unfinished_captions_are_counted(toy_run, capsys):
    weights = Run.open(toy_run).best_weights()
    weights["decoder.L_o.bias"][END] = -math.inf
    safetensors.torch.save_file(weights, toy_run / "best.safetensors")
    assert evaluate_run(toy_run)["unfinished"] == 9
    limit = Run.open(toy_run).max_steps
    assert f"Captions cut off at the limit of {limit} tokens: 9." in capsys.readouterr().err


def test_a_soft_and_a_hard_run_form_an_ensemble(toy, toy_run):
    hard = train_decoder(toy, init_from=toy_run, attention="hard", epochs=1)
    scores = evaluate_run([toy_run, hard])
    assert "model:soft+hard|decoding:beam3-lp0.7-expected|" in scores["signature"]
    assert scores["bleu2"] > 70


def test_the_signature_says_how_a_hard_model_read(toy, toy_run):
    hard = train_decoder(toy, init_from=toy_run, attention="hard", epochs=1)
    assert "-lp0.7-location|" in evaluate_run(hard, hard_read="location")["signature"]
    assert next(hard.glob("evaluations/*")).name.startswith("val-beam3-lp0.7-location-")


def test_an_ensemble_needs_one_vocabulary(toy, toy_run):
    with pytest.raises(SatError, match="different vocabularies"):
        evaluate_run([toy_run, train_decoder(toy, max_words=8, epochs=1, **QUICK)])


def test_training_images_are_left_out_and_named(toy_run, capsys):
    clean = evaluate_run(toy_run)
    assert (clean["left_out"], "left_out" in clean["signature"]) == (0, False)
    mixed = toy_cache(
        Path("mixed.h5"), splits=["val"] * 5 + ["train"] * 37 + ["val"] * 9 + ["test"] * 9
    )
    scores = evaluate_run(toy_run, features=mixed)
    assert [scores[key] for key in ("images", "left_out", "trained_on")] == [9, 5, 0]
    assert (scores["cider"], "|left_out:5|" in scores["signature"]) == (clean["cider"], True)
    assert "5 of 14 images are not scored" in capsys.readouterr().err
    assert scores["left_out_ids"] == [f"{n}.jpg" for n in range(5)]


def test_the_training_split_is_scored_when_asked_for(toy_run):
    as_asked = evaluate_run(toy_run, split="train", limit=7)
    assert [as_asked[key] for key in ("images", "left_out", "trained_on")] == [7, 0, 7]


def test_a_split_of_only_training_images_is_refused(toy_run):
    leaked = toy_cache(Path("leaked.h5"), splits=["val"] * 9 + ["train"] * 42 + ["test"] * 9)
    with pytest.raises(SatError, match="trained on all 9 val images"):
        evaluate_run(toy_run, features=leaked)


def test_a_limit_is_a_fixed_sample_of_the_whole_split(toy_run):
    splits = ["train"] * 19 + ["val"] * 40 + ["test"]
    others = toy_cache(Path("others.h5"), seed=1, animals=("cow", "pig", "hen"), splits=splits)
    for beam in (1, 2):
        scores = evaluate_run(toy_run, features=others, limit=10, beam=beam)
    assert (scores["images"], "|limit:10|" in scores["signature"]) == (10, True)
    first, second = (json.loads(p.read_text())["image_ids"] for p in toy_run.rglob("details.json"))
    assert first == second
    assert {int(name.removesuffix(".jpg")) < 39 for name in first} == {True, False}
    assert "limit" not in evaluate_run(toy_run, limit=9)["signature"]


def test_a_signature_names_the_transformer(toy):
    run = train_decoder(toy, epochs=1, **TINY_TRANSFORMER)
    assert "|model:transformer|" in evaluate_run(run)["signature"]


@pytest.mark.parametrize("precision", ["float32", "bfloat16"])
def test_a_signature_names_the_precision(toy_run, precision):
    assert f"|precision:{precision}|" in evaluate_run(toy_run, precision=precision)["signature"]


def test_a_signature_names_the_precision_that_auto_chose(toy_run):
    assert re.search(r"\|precision:b?float\d\d\|", evaluate_run(toy_run)["signature"])


@pytest.mark.parametrize(
    ("changes", "fields"),
    [
        ({}, "|resize:crop|grid:"),
        ({"size": (64, 320), "resize": "pad", "layer": 2}, "|resize:pad|size:64x320|layer:2|grid:"),
        ({"encoder": "timm:any"}, "|resize:crop|size:224x224|grid:"),
    ],
)
def test_a_signature_names_an_unusual_size_layer_or_padding(shapes_run, changes, fields):
    run = Run.open(shapes_run)
    encoding = dataclasses.replace(run.encoding, **{"encoder": "resnet18", **changes})
    found = model_signature([dataclasses.replace(run, encoding=encoding)], Decoding(), "", [None])
    assert fields in "|".join(f"{name}:{value}" for name, value in found.items())


def test_wrong_arguments_are_reported_before_torch_is_imported(toy_run):
    script = """
import sys
from click.testing import CliRunner
from show_attend_tell.evaluate.commands import compare, evaluate
for command, line in [
    (evaluate, "--run absent"), (evaluate, "--features absent.h5"), (evaluate, "--beam 0"),
    (evaluate, "--boxes absent.zip"), (evaluate, "--metric absent"), (evaluate, "--by absent"),
    (compare, "runs absent"), (compare, "runs --features absent.h5"),
    (compare, "runs --curves curves.jpg"),
]:
    result = CliRunner().invoke(command.main, line, catch_exceptions=False)
    assert result.exit_code and "torch" not in sys.modules, line
"""
    done = run_command("python", "-c", script)
    assert done.returncode == 0, done.stderr


def test_a_read_only_run_still_gets_its_scores(toy_run, monkeypatch, capsys):
    def refuse(*_):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(saved, "write_json", refuse)
    assert evaluate_run(toy_run)["images"] == 9
    assert "could not be saved" in capsys.readouterr().err


def test_damaged_runs_are_explained(toy_run):
    with pytest.raises(SatError, match="is not a run"):
        evaluate_run("runs")
    run = Run.open(toy_run)
    dataclasses.replace(run, settings=dataclasses.replace(run.settings, gate=False)).save()
    with pytest.raises(SatError, match="do not fit the decoder.*f_beta"):
        evaluate_run(toy_run)
    for name in ("best.safetensors", "metrics.jsonl", "run.json"):
        (toy_run / name).write_bytes((toy_run / name).read_bytes()[:30])
        with pytest.raises(SatError, match=f"{name} is damaged"):
            evaluate_run(toy_run)


@pytest.mark.parametrize("value", [math.nan, math.inf])
def test_nan_or_infinite_weights_are_named(shapes_run, value):
    run = Run.open(Path(shutil.copytree(shapes_run, "run")))
    weights = run.best_weights()
    weights["decoder.E.weight"][-1, 0] = value
    safetensors.torch.save_file(weights, "run/best.safetensors")
    with pytest.raises(SatError, match="run.best.safetensors holds NaN or infinity in decoder.E"):
        evaluate_run([shapes_run, "run"])
    with pytest.raises(SatError, match="run.best.safetensors holds NaN"):
        Captioner("run", encoder=Patches())


@pytest.mark.parametrize("value", [math.nan, math.inf, -math.inf])
def test_nan_or_infinite_features_are_named(toy, toy_run, value):
    with h5py.File(shutil.copy(toy, "spoilt.h5"), "r+") as file:
        file["features"][45, 1, 2, 3] = value
    with pytest.raises(SatError, match="spoilt.h5 is damaged: the features of 45.jpg hold NaN"):
        evaluate_run(toy_run, features="spoilt.h5")


def test_wording_figures_on_a_worked_example():
    captions = ["A dog and a dog and a", "a man looks on.", "a dog's ball", "on and on and on"]
    assert wording_figures(captions, "words", english=True, copied=0.25) == {
        "mean_length": (7 + 4 + 4 + 5) / 4,
        "distinct_words": len(["a", "dog", "and", "man", "looks", "on", "'s", "ball"]),
        "distinct_captions": 1,
        "copied": 0.25,
        "repeating": 2 / 4,
        "dangling": 1 / 4,
    }
    assert wording_figures(["一只狗一只狗", "一只猫"], "chars", english=False, copied=None) == {
        "mean_length": 4.5,
        "distinct_words": 4,
        "distinct_captions": 1,
        "copied": None,
        "repeating": 0.5,
        "dangling": None,
    }


def test_the_command_prints_the_wording_and_caps_the_report(toy_run):
    scores = json.loads(CliRunner().invoke(main, ["--json", "--no-repeat", "2"]).stdout)
    assert "decoding:beam3-lp0.7-norepeat2|" in scores["signature"]
    flags = ["--no-repeat", "2", "--report", "page.html", "--report-photos", "4"]
    result = CliRunner().invoke(main, flags)
    assert "add --report-photos 9" in result.stderr
    assert result.stderr.endswith("page.html.\nNext: sat-compare runs/toy OTHER_RUN\n")
    wording, printed = scores["wording"], result.stdout
    assert f"mean length {wording['mean_length']:.1f}, {wording['distinct_words']} dis" in printed
    assert f"{wording['copied']:.1%} equal a caption that the model was trained on" in printed
    assert wording["copied"] > 0.5


def test_a_cache_that_changed_since_training_is_noticed(capsys):
    run = train_decoder(toy_cache(Path("own.h5")), epochs=1, **QUICK)
    evaluate_run(run)
    assert "has changed since" not in capsys.readouterr().err
    toy_cache(Path("own.h5"), seed=1)
    evaluate_run(run)
    assert "has changed since" in capsys.readouterr().err


def test_start_and_end_tokens_are_neither_learned_nor_scored():
    photos, scores = make_images(Path("photos"), 20), []
    plain = photos["captions"].read_text()
    marked = re.sub(r"image number \d+", r"<start> startseq \g<0> endseq <END>", plain)
    for text in (plain, marked):
        photos["captions"].write_text(text)
        run = train_decoder(extract_features(**photos, encoder=Patches()), epochs=8, **QUICK)
        scores.append(evaluate_run(run))
    assert marked != plain
    assert scores[0] == scores[1]
    assert scores[0]["bleu1"] > 0
