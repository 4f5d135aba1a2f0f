"""The commands as a user types them."""

import importlib
import json
import os
import re
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image
from support import COLOURS, COMMANDS, SETUP, run_command

from show_attend_tell.evaluate.scores.scoring import METRICS
from show_attend_tell.shared.store.cache import Cache
from show_attend_tell.train import loop


def invoke(line):
    name, *arguments = line.split()
    main = importlib.import_module(COMMANDS[name]).main
    return CliRunner().invoke(main, arguments, catch_exceptions=False)


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_an_example_and_imports_no_torch(name):
    done = run_command(name, "--help", env={**os.environ, "PYTHONPROFILEIMPORTTIME": "1"})
    imported = {line.rsplit("|", 1)[-1].strip() for line in done.stderr.splitlines()}
    assert f"Example:\n  {name} " in done.stdout
    assert "click" in imported
    assert "torch" not in imported
    assert SETUP["metadata"]["version"] in invoke(f"{name} --version").stdout


@pytest.mark.parametrize("name", COMMANDS)
def test_help_is_short_and_help_all_has_every_flag(name):
    short, whole = (
        set(re.findall(r"^  (?:-h, )?(--[\w-]+)", invoke(f"{name} {flag}").stdout, re.MULTILINE))
        for flag in ("--help", "--help-all")
    )
    main = importlib.import_module(COMMANDS[name]).main
    assert short == {*main.usual, "--help"}
    assert len(short) <= 25
    assert whole == {each.opts[0] for each in main.params if each.opts[0][0] == "-"} | {"--help"}


def test_the_default_vgg_pipeline_learns_colours_exactly_as_typed(hub_cache, without_java):
    """From a folder laid out as Flickr30k, with seeded weights and no flag beyond the README's."""
    root, random = Path("data/flickr30k"), np.random.default_rng(0)
    (root / "flickr30k-images").mkdir(parents=True)
    wanted, lines = {}, []
    for number, split in enumerate(["train"] * 18 + ["val"] * 3 + ["test"] * 3):
        name, caption = f"{number}.jpg", f"a {COLOURS[number % 3]} wall"
        pixels = random.integers(100, size=(8, 8, 3), dtype=np.uint8)
        pixels[..., number % 3] += 150
        Image.fromarray(pixels).resize((64, 64)).save(root / "flickr30k-images" / name)
        lines += [f"{name}#{n}\t{caption}\n" for n in range(5)]
        with (root / f"{split}.txt").open("a") as names:
            print(name, file=names)
        if split == "test":
            wanted[name] = caption
    (root / "results_20130124.token").write_text("".join(lines))

    environment = {**os.environ, "HF_HUB_CACHE": str(hub_cache)}
    for line in (
        "sat-extract --dataset flickr30k",
        "sat-train --features feats.h5",
        "sat-evaluate --split test",
    ):
        done = run_command(*line.split(), env=environment)
        assert done.returncode == 0, done.stderr
        assert "Next: sat-" in done.stderr
    assert done.stdout.splitlines()[0].split() == " ".join(METRICS.values()).split()
    assert "encoder:vgg16" in done.stdout
    assert Cache(Path("feats.h5")).encoding.shape == (14, 14, 512)
    written = json.loads(next(Path("runs").rglob("captions.json")).read_text())
    assert {each["image_id"]: each["caption"] for each in written} == wanted


def test_json_is_one_object_and_all_else_goes_to_standard_error(toy_run, without_java):
    scores = json.loads(invoke("sat-evaluate --json --beam 2").stdout)
    assert scores.keys() >= {*METRICS, "images", "signature"}
    assert (scores["meteor"], scores["images"]) == (None, 9)


def test_flags_reach_the_stored_settings(toy):
    result = invoke(f"sat-train --features {toy} --out run --epochs 1 --hidden-size 8 --no-gate")
    settings = json.loads(Path("run/run.json").read_text())["settings"]
    assert (result.stdout, settings["hidden_size"], settings["gate"]) == ("run\n", 8, False)


def test_ctrl_c_says_how_to_go_on(toy, monkeypatch):
    monkeypatch.setattr(loop, "announce", mock.Mock(side_effect=KeyboardInterrupt))
    result = invoke(f"sat-train --features {toy} --hidden-size 8")
    assert result.exit_code == 1
    assert result.stderr.endswith("Run the same command again to continue.\n")


def test_only_the_first_rank_prints_the_result(toy, monkeypatch):
    monkeypatch.setenv("RANK", "1")
    assert invoke(f"sat-train --features {toy} --out run --epochs 1 --hidden-size 8").stdout == ""
    assert Path("run/best.safetensors").exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("sat-extract", "Give either --dataset"),
        ("sat-extract --dataset coco", "--download"),
        ("sat-extract --images nowhere --captions c.csv", "no folder at nowhere"),
        ("sat-extract --dataset shapes --device tpu", "no device 'tpu'"),
        ("sat-extract --dataset shapes --limit 1 --weights w.pth", "no weights file at w.pth"),
        ("sat-extract --dataset shapes --out file/feats.h5", "Cannot use"),
        ("sat-train", "no cache at feats.h5"),
        ("sat-train --features file", "not a feature cache"),
        ("sat-train --config nothing", "no recipe nothing"),
        ("sat-train --config hard-finetune", "--init-from"),
        ("sat-evaluate", "no run under runs/"),
        ("sat-evaluate --run pretrained --beam 0", "beam should be greater than or equal to 1"),
        ("sat-evaluate --run pretrained", "--features"),
        ("sat-score a.json b.json", "no file at b.json"),
        ("sat-caption .", "no images in"),
        ("sat-caption phot.jpg", "no image at phot.jpg"),
        ("sat-compare file", "needs a cache"),
        ("sat-compare nowhere", "nowhere"),
    ],
)
def test_a_mistake_gets_one_message(line, message):
    Path("file").touch()
    result = invoke(line)
    assert (result.exit_code, result.stdout) == (1, "")
    assert result.stderr.count("Error:") == 1
    assert message in result.stderr


def test_sat_train_reports_mistakes_before_it_imports_torch(toy):
    mistakes = {
        "--features absent.h5": "no cache at absent.h5",
        "--epochs 0": "epochs should be greater",
        "--reinforce 0.5": "reinforce does not apply",
        "--objective self-critical": "--init-from",
        "--init-from absent": "absent is not a run",
        "--config absent": "no recipe absent",
        "--resume --out absent": "no run to resume",
        "--device tpu": "no device 'tpu'",
    }
    script = """
import sys
from click.testing import CliRunner
from show_attend_tell.train.command import main

for line in sys.argv[2:]:
    print(CliRunner().invoke(main, ["--features", sys.argv[1], *line.split()]).output.strip())
print("torch" in sys.modules)
"""
    *errors, has_torch = run_command(
        "python", "-P", "-c", script, toy, *mistakes
    ).stdout.splitlines()
    for message, error in zip(mistakes.values(), errors, strict=True):
        assert message in error
    assert has_torch == "False"
