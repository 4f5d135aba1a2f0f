import json
import shutil
from dataclasses import asdict, replace
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from huggingface_hub import try_to_load_from_cache

from show_attend_tell import Captioner, evaluate_run, train_decoder, write_cache
from show_attend_tell.evaluate.captioning import captioner
from show_attend_tell.extract.catalog import ENCODERS
from show_attend_tell.shared.model.inputs import Inputs, Layout
from show_attend_tell.shared.model.model import load_trained
from show_attend_tell.shared.model.search.decoding import decode
from show_attend_tell.shared.settings import Decoding
from show_attend_tell.shared.store.run import Run
from show_attend_tell.shared.store.run_files import GENERAL


@pytest.mark.parametrize("weights", [None, "siglip.safetensors"])
def test_it_is_the_default(monkeypatch, weights):
    runs = []
    monkeypatch.setattr(captioner, "encoder_of", lambda run, *_: runs.append(run.folder))
    Captioner(weights=weights)
    assert runs == [GENERAL]


def test_it_is_small_and_names_no_place_on_a_disk():
    assert sum(path.stat().st_size for path in GENERAL.iterdir()) < 16e6
    run = Run.open(Path("general"))
    assert [cache.features for cache in run.caches] == [[], []]
    assert run.encoding.weights_file is None


def cache_for_it(grids, splits):
    ids, captions = [str(row) for row in range(len(grids))], [["a quokka"]] * len(grids)
    cache = write_cache(grids, ids, captions, splits=splits, encoder="x")
    with h5py.File(cache, "r+") as file:
        file.attrs["encoding"] = json.dumps(asdict(Run.open(GENERAL).encoding))
    return cache


def test_a_few_images_add_to_its_words():
    general = Run.open(GENERAL)
    grids = np.random.default_rng(0).normal(size=(4, 196, 768))
    cache = cache_for_it(grids, ["train", "train", "val", "test"])
    run = Run.open(train_decoder(cache, init_from="general", epochs=1, text="normalized"))
    assert run.vocabulary.words == [*general.vocabulary.words, "quokka"]
    assert run.max_steps == general.max_steps


def test_its_weights_say_fluent_english():
    """SigLIP is too large to download for a test, so the grid is the mean of its features."""
    general = load_trained(Run.open(GENERAL), torch.device("cpu"))
    inputs = Inputs(general.model.feature_mean.expand(1, 196, -1), None, Layout(14, 14))
    fluent, shuffled = (
        next(decode([general], [inputs], Decoding(), given=text)).score
        for text in ("a dog is running in the grass", "grass the in running is dog a")
    )
    assert fluent > shuffled + 5


def test_it_names_fewer_things_twice_by_default_and_its_signature_says_so(without_java):
    """Noise, about its features' mean, leaves it unsure enough to stutter."""
    weights, twice = Run.open(GENERAL).best_weights(), {}
    noise = torch.randn(24, 1, 768, generator=torch.Generator().manual_seed(0))
    grids = weights["feature_mean"] + noise * weights["feature_deviation"]
    cache = cache_for_it(grids.expand(-1, 196, -1), ["val"] * 24)
    for repeats in ("auto", "allow"):
        run = Path(shutil.copytree(GENERAL, repeats))
        replace(Run.open(run), exported=False).save()  # so that it keeps its captions
        signature = evaluate_run(run, features=cache, repeats=repeats)["signature"]
        assert ("-fewrepeats" in signature) == (repeats == "auto")
        saved = json.loads(next(run.glob("evaluations/*/captions.json")).read_text())
        words_of = [[word for word in each["caption"].split() if len(word) > 4] for each in saved]
        twice[repeats] = sum(len(set(words)) < len(words) for words in words_of)
    assert twice["auto"] < twice["allow"]


def test_it_sees_dogs(real_data):
    siglip = ENCODERS["siglip"]
    if not try_to_load_from_cache(siglip.repository, "model.safetensors", revision=siglip.revision):
        pytest.skip("needs SigLIP, which is too large to download for a test")
    images = real_data / "flickr8k/Flicker8k_Dataset"
    names = ["1032122270_ea6f0beedb.jpg", "1000268201_693b08cb0e.jpg"]
    dogs, girl = Captioner().caption_all(images / name for name in names)
    assert {"dogs", "girl"} & {*dogs.words} == {"dogs"}
    assert {"dogs", "girl"} & {*girl.words} == {"girl"}
