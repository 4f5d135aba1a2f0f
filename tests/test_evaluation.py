import dataclasses
import errno
import json
import math
import re
from pathlib import Path

import pytest
import safetensors.torch
from support import QUICK, Patches, make_photos, toy_cache

from show_attend_tell import SatError, evaluate_run, extract_features, score_captions, train_decoder
from show_attend_tell.evaluate.saved import Evaluation
from show_attend_tell.evaluate.scores.scoring import METRICS
from show_attend_tell.shared.run import Run
from show_attend_tell.shared.text.vocabulary import END

pytestmark = pytest.mark.usefixtures("without_java")


def test_each_different_evaluation_is_kept(toy_run, capsys):
    scores = evaluate_run(split="test")
    assert "Using the newest run, runs/toy" in capsys.readouterr().err
    for part in ("split:test", "encoder:arrays:toy", "decoding:beam3-lp0.7", "does not compare"):
        assert part in scores["signature"]
    (folder,) = (toy_run / "evaluations").iterdir()
    assert json.loads((folder / "scores.json").read_text()) == scores
    captions = json.loads((folder / "captions.json").read_text())
    assert [each["image_id"] for each in captions] == [f"{row}.jpg" for row in range(51, 60)]
    assert not any("<" in each["caption"] for each in captions)

    evaluate_run(split="test")
    evaluate_run(split="test", beam=1)
    evaluate_run(split="test", features=toy_cache(Path("other.h5"), seed=1))
    assert len(list((toy_run / "evaluations").iterdir())) == 3


def test_kept_captions_score_the_same_from_coco_references_with_the_photos_gone():
    make_photos(Path("photos"), 20)
    images = [{"id": 500 + n, "file_name": f"{n:03}.png"} for n in range(20)]
    notes = [
        {"image_id": 500 + n, "caption": f"It's a photo of number {n % 3}."} for n in range(20)
    ]
    Path("coco.json").write_text(json.dumps({"images": images, "annotations": notes}))
    extract_features(images="photos", captions="coco.json", encoder=Patches())
    Path("photos").rename("gone")
    run = train_decoder(epochs=8, **QUICK)
    scores = evaluate_run(run, split="train")
    (kept,) = run.glob("evaluations/*/captions.json")
    assert json.loads(kept.read_text())[0]["image_id"] >= 500
    again = score_captions(kept, "coco.json")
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
    other = extract_features("shapes", limit=1, **{"encoder": Patches(), **change})
    with pytest.raises(SatError, match=message):
        evaluate_run(shapes_run, features=other)


def test_unfinished_captions_are_counted(toy_run, capsys):
    weights = Run.open(toy_run).best_weights()
    weights["decoder.L_o.bias"][END] = -math.inf
    safetensors.torch.save_file(weights, toy_run / "best.safetensors")
    assert evaluate_run(toy_run)["unfinished"] == 9
    limit = Run.open(toy_run).max_steps
    assert f"Captions cut off at the limit of {limit} words: 9." in capsys.readouterr().err


def test_an_ensemble(toy, toy_run):
    hard = train_decoder(toy, init_from=toy_run, attention="hard", epochs=1)
    scores = evaluate_run([toy_run, hard])
    assert "model:soft+hard" in scores["signature"]
    assert scores["bleu2"] > 70
    with pytest.raises(SatError, match="different vocabularies"):
        evaluate_run([toy_run, train_decoder(toy, max_words=8, epochs=1, **QUICK)])


def test_a_read_only_run_still_gets_its_scores(toy_run, monkeypatch, capsys):
    def refuse(*_):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr(Evaluation, "save", refuse)
    assert evaluate_run(toy_run)["images"] == 9
    assert "could not be kept" in capsys.readouterr().err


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


def test_a_cache_that_changed_since_training_is_noticed(capsys):
    run = train_decoder(toy_cache(Path("own.h5")), epochs=1, **QUICK)
    evaluate_run(run)
    assert "has changed since" not in capsys.readouterr().err
    toy_cache(Path("own.h5"), seed=1)
    evaluate_run(run)
    assert "has changed since" in capsys.readouterr().err


def test_start_and_end_tokens_are_neither_learned_nor_scored():
    photos, scores = make_photos(Path("photos"), 20), []
    plain = photos["captions"].read_text()
    marked = re.sub(r"photo number \d+", r"<start> startseq \g<0> endseq <END>", plain)
    for text in (plain, marked):
        photos["captions"].write_text(text)
        run = train_decoder(extract_features(**photos, encoder=Patches()), epochs=8, **QUICK)
        scores.append(evaluate_run(run))
    assert marked != plain
    assert scores[0] == scores[1]
    assert scores[0]["bleu1"] > 0
