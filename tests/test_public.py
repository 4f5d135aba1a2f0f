"""The public names, flags, arguments and JSON keys, written out."""

import importlib
import inspect
import json
from pathlib import Path

import pytest

import show_attend_tell as sat

NAMES = """
    AdditiveAttention Caption Captioner Decoder FeatureDataset GRUCell LSTMCell LSTMDecoder Metric
    ParallelDecoder RecurrentLinear SatError Settings Step Tokenizer TransformerDecoder compare_runs
    evaluate_run export_run extract_features masked_mean score_captions train_decoder train_recipe
    write_cache
"""
_DECODING = """
    beam length-penalty no-repeat hard-read sample no-sample temperature seed precision
    repeats decoder device
"""
FLAGS = {
    "extract.command": """
        dataset root download images captions splits encoder weights resize grid out limit skip-bad
        overwrite precision device augment size layer image-column caption-column split-column""",
    "train.command": """
        features out config resume init-from seeds jobs tensorboard device no-graphs architecture
        embed-size hidden-size decoder decoder-option attention attention-size gate no-gate
        deep-output no-deep-output penalty reinforce entropy expected-share reward-to-go
        straight-through no-straight-through location-gate no-location-gate
        no-reward-to-go start-temperature end-temperature layers heads residual-dropout tokenizer
        min-count max-words restval no-restval limit captions-per-photo location-share objective
        dropout word-dropout label-smoothing teacher-forcing samples word-temperature
        keep-words no-keep-words repeat-penalty avoid-repeats
        no-avoid-repeats
        epochs patience select val-limit batch-size optimizer learning-rate embedding-boost schedule
        weight-decay clip seed precision positions grid-layer text score-as""",
    "evaluate.commands.evaluate": f"""{_DECODING}
        split run features boxes report report-photos json by limit metric
        score-as meteor no-meteor""",
    "evaluate.commands.score": """tokenizer json by images metric partial score-as meteor no-meteor
        image-column caption-column split-column prediction-column""",
    "evaluate.commands.export": "run out overwrite onnx int8 weights decoder",
    "evaluate.commands.caption": f"""{_DECODING}
        run weights format json overwrite attention-maps maps-format prefix alternatives sentence
        no-sentence given maps together""",
    "evaluate.commands.compare": f"""{_DECODING}
        split features format report report-photos columns curves figure label limit metric
        score-as meteor no-meteor baselines prediction-column""",
    "evaluate.commands.serve": _DECODING + "run host port weights allow-origin",
}
# Those before the star may be given by position, so their order counts.
ARGUMENTS = {
    "extract_features": """dataset * root download images captions splits encoder weights resize
        grid size layer out limit skip_bad overwrite precision device augment image_column
        caption_column split_column""",
    "write_cache": """features image_ids captions * encoder splits out overwrite columns
        channels_first ordered""",
    "train_decoder": """features * out resume init_from seeds jobs device graphs tensorboard
        settings""",
    "train_recipe": "recipe features * out resume init_from seeds jobs device graphs tensorboard "
    "settings",
    "evaluate_run": """run * split features boxes report report_photos decoder device decoding
        limit by metric score_as meteor""",
    "score_captions": """predictions references * tokenizer by metric images score_as meteor
        partial image_column caption_column split_column prediction_column""",
    "export_run": "run * out onnx int8 overwrite weights encoder decoder",
    "compare_runs": """runs * split features report report_photos decoder device decoding
        limit metric label columns curves figure score_as meteor baselines prediction_column""",
    "Captioner": "run * weights encoder decoder device decoding",
    "FeatureDataset": "features split * more_splits",
    "Step": "state output alpha gate location *",
    "Caption": """* text words score finished attention gates cells probabilities alternatives
        unknown trace""",
}
SCORES = """
    bleu1 bleu2 bleu3 bleu4 meteor rouge_l cider exact edit bleu_without_brevity_penalty images
    signature
"""


def test_the_names():
    assert [getattr(sat, name).__name__ for name in sat.__all__] == NAMES.split()


@pytest.mark.parametrize("command", FLAGS)
def test_the_flags(command):
    options = importlib.import_module(f"show_attend_tell.{command}").main.params
    flags = {flag for each in options for flag in each.opts + each.secondary_opts if flag[0] == "-"}
    assert flags == {f"--{flag}" for flag in ["version", "help-all", *FLAGS[command].split()]}


@pytest.mark.parametrize("name", ARGUMENTS)
def test_the_arguments(name):
    parameters = inspect.signature(getattr(sat, name)).parameters
    by_position = [p.name for p in parameters.values() if p.kind == p.POSITIONAL_OR_KEYWORD]
    first, rest = (part.split() for part in ARGUMENTS[name].split("*"))
    assert (by_position, set(parameters)) == (first, {*first, *rest})


def test_the_json_keys(toy_run, without_java):
    scores = sat.evaluate_run(toy_run)
    assert set(scores) == {
        *SCORES.split(),
        "unfinished",
        "trained_on",
        "wording",
        "warnings",
        "left_out",
        "left_out_ids",
    }
    assert set(scores["wording"]) == {
        "mean_length",
        "distinct_words",
        "distinct_captions",
        "copied",
        "repeating",
        "dangling",
    }

    Path("ours.json").write_text('[{"image_id": "a.jpg", "caption": "a dog"}]')
    Path("theirs.csv").write_text("image,caption\na.jpg,a dog")
    assert set(sat.score_captions("ours.json", "theirs.csv")) == set(SCORES.split())

    comparison = sat.compare_runs(toy_run)
    (row,) = comparison["rows"]
    keys = "split images resamples rows left_out left_out_ids skipped columns labels"
    assert set(comparison) == set(keys.split())
    assert set(row) == {
        "runs",
        "seeds",
        "settings",
        "scores",
        "signature",
        "trained_on",
        "name",
        "label",
        "baseline",
        "unfinished",
    }
    assert set(row["scores"]["cider"]) == {"mean", "deviation", "low", "high", "p", "p_photos"}

    record = json.loads((toy_run / "metrics.jsonl").read_text().splitlines()[0])
    metrics = """
        epoch loss val_bleu4 val_cider val_exact val_edit val_loss best captions_per_second seconds
    """
    assert list(record) == metrics.split()

    nothing = dict.fromkeys(["score", "finished", "attention", "gates", "cells"])
    line = sat.Caption(
        text="a", words=["a"], probabilities=[1], alternatives=[("a", 0)], **nothing
    ).as_json("a.jpg")
    assert list(line) == ["image", "caption", "score", "words", "probabilities", "alternatives"]
