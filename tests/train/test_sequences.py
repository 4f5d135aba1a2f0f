"""Training on examples of several images, and on lists of vectors that differ in length."""

import json
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from support import QUICK, QUICK_TRANSFORMER, ROOT, Patches, corpus_of

from show_attend_tell import (
    SatError,
    evaluate_run,
    extract_features,
    train_decoder,
    train_recipe,
    write_cache,
)
from show_attend_tell.shared.runtime.ranks import Ranks
from show_attend_tell.shared.store.run import Run
from show_attend_tell.train.inputs import resident
from show_attend_tell.train.inputs.batches import Batches
from show_attend_tell.train.inputs.caches import Caches

pytestmark = pytest.mark.usefixtures("without_java")
THINGS = ("dog", "cat", "bird", "fish")
CPU = torch.device("cpu")


def clips(count=300, lengths=(4, 16), ordered=True, out="clips.h5"):
    """Write clips in which one thing is shown for a while, and then another."""
    random = np.random.default_rng(0)
    looks, arrays, captions = random.normal(size=(len(THINGS), 32)), [], []
    for _ in range(count):
        length = random.integers(lengths[0], lengths[1] + 1)
        first, second = random.choice(len(THINGS), 2, replace=False)
        shown = np.where(np.arange(length) < random.integers(1, max(2, length)), first, second)
        arrays.append(looks[shown] + 0.3 * random.normal(size=(length, 32)))
        captions.append([f"{THINGS[first]} then {THINGS[second]}"])
    features = np.stack(arrays) if lengths[0] == lengths[1] else arrays
    splits = ["train"] * (count - 60) + ["val"] * 20 + ["test"] * 40
    ids = list(map(str, range(count)))
    return write_cache(
        features, ids, captions, splits=splits, encoder="clips", ordered=ordered, out=out
    )


@pytest.mark.parametrize("lengths", [(4, 16), (8, 8)], ids=str)
def test_the_order_of_frames_is_learned_by_default(lengths):
    run = train_decoder(clips(lengths=lengths), epochs=12, **QUICK)
    assert evaluate_run(run, split="test")["exact"] >= 90


def test_the_order_of_two_images_is_learned_by_default():
    random, rows, colours = np.random.default_rng(0), [], ("red", "green", "blue")
    for number in range(150):
        pair, names = random.choice(colours, 2, replace=False), [f"{number}{x}.png" for x in "ab"]
        for colour, name in zip(pair, names, strict=True):
            pixels = random.integers(128, size=(16, 16, 3), dtype=np.uint8)
            pixels[..., colours.index(colour)] += 127
            Image.fromarray(pixels).save(name)
        split = "train" if number < 120 else "val" if number < 130 else "test"
        rows.append({"images": names, "caption": " then ".join(pair), "split": split})
    Path("pairs.json").write_text(json.dumps(rows))
    cache = extract_features(images=".", captions="pairs.json", encoder=Patches(), size=32)
    assert evaluate_run(train_decoder(cache, epochs=12, **QUICK), split="test")["exact"] >= 90


def test_unordered_vectors_get_no_position_codes():
    run = Run.open(train_decoder(clips(70, ordered=False), epochs=1, **QUICK))
    assert run.settings.positions == "none"


@pytest.mark.parametrize(
    "settings",
    [
        QUICK | {"attention": "hard"},
        QUICK | {"attention": "none", "grid_layer": 8},
        QUICK | {"location_share": 0.7, "teacher_forcing": 0.8},
        QUICK_TRANSFORMER,
    ],
    ids=["hard", "none", "sampled", "transformer"],
)
def test_each_kind_of_training_learns_from_padded_batches(settings):
    history = Run.open(train_decoder(clips(140), epochs=5, **settings)).history()
    assert history[-1]["val_loss"] < 0.8 * history[0]["val_loss"]


def test_self_critical_training_keeps_the_sources_layers_and_raises_the_reward():
    cache = clips(140)
    source = train_decoder(cache, epochs=3, positions="grid", grid_layer=8, **QUICK)
    settings = {"objective": "self-critical", "learning_rate": 0.005, "batch_size": 40}
    run = Run.open(train_decoder(cache, init_from=source, epochs=6, patience=6, **settings))
    assert (run.settings.positions, run.settings.grid_layer) == ("grid", 8)
    assert run.history()[-1]["reward"] > run.history()[0]["reward"]


def test_fine_tuning_on_sequences_adds_position_codes():
    source = train_decoder(clips(70, ordered=True), epochs=1, positions="none", **QUICK)
    tuned = Run.open(train_decoder(Path("clips.h5"), init_from=source, epochs=1))
    assert "positions.weight" in tuned.best_weights()


def test_resident_features_give_the_same_batches_apart_from_padding(monkeypatch):
    caches = Caches(clips(90))
    corpus = corpus_of(caches)[0]
    streamed = list(Batches(caches, corpus, 4, CPU, Ranks()).epoch(0))
    monkeypatch.setattr(resident, "_fits", lambda *_: True)
    for found, expected in zip(
        Batches(caches, corpus, 4, CPU, Ranks()).epoch(0), streamed, strict=True
    ):
        expected = expected._replace(inputs=expected.inputs.rounded_up())
        torch.testing.assert_close(found.tensors(), expected.tensors(), rtol=0, atol=0)


def test_the_runs_of_a_sweep_load_the_features_once(monkeypatch):
    loads, load = [], resident.ResidentFeatures
    monkeypatch.setattr(resident, "_fits", lambda *_: True)
    monkeypatch.setattr(resident, "ResidentFeatures", lambda *a: loads.append(a) or load(*a))
    assert len(train_recipe(None, clips(70), seeds=2, epochs=1, **QUICK)) == 2
    assert len(loads) == 1


@pytest.fixture
def decoders(monkeypatch):
    monkeypatch.setattr(
        sys, "path", [*sys.path, str(ROOT / "tests/decoders"), str(ROOT / "examples")]
    )


@pytest.mark.usefixtures("decoders")
@pytest.mark.parametrize(
    "decoder", ["gru:GRUDecoder", "sentinel:AdaptiveDecoder", "released_subclasses:CopiedStep"]
)
def test_a_custom_decoder_that_ignores_padding_trains_on_it(decoder):
    run = Run.open(train_decoder(clips(140), decoder=decoder, epochs=4, **QUICK))
    assert run.history()[-1]["val_loss"] < 0.8 * run.history()[0]["val_loss"]


@pytest.mark.usefixtures("decoders")
@pytest.mark.parametrize(
    ("decoder", "problem"),
    [
        ("released_gru:GRUDecoder", "fails with a mask"),
        ("released_subclasses:ScaledGrids", "fails with a mask"),
        ("released_subclasses:ScaledValues", "fails with a mask"),
        ("released_subclasses:MeanInStep", "gives different results"),
    ],
)
def test_a_decoder_that_sees_padding_works_without_any_and_is_refused_with_it(decoder, problem):
    sizes = QUICK_TRANSFORMER if decoder.endswith("Values") else QUICK
    even, uneven = clips(70, (1, 1)), clips(70, out="uneven.h5")
    with pytest.raises(SatError, match=f"{decoder} {problem}.*mask=None"):
        train_decoder(uneven, decoder=decoder, **sizes)
    assert not Path("runs").exists()

    run = train_decoder(even, decoder=decoder, epochs=1, **sizes)
    with pytest.raises(SatError, match=f"{decoder} {problem}"):
        evaluate_run(run, features=uneven, decoder=decoder)
