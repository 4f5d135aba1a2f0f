"""Fine-tuning learns the user's words and habits, and keeps what the source knew."""

import json
from pathlib import Path

import numpy as np
import pytest
from support import QUICK

from show_attend_tell import evaluate_run, train_decoder, write_cache
from show_attend_tell.shared.store.run import Run

pytestmark = pytest.mark.usefixtures("without_java")

THINGS = ("dog", "cat", "bird", "horse", "boat", "train")
LOOKS = np.random.default_rng(0).normal(size=(len(THINGS), 48))


def cache_of(folder, name, things, caption, images):
    """Images of these things in turn. The last 24 are for validation and test."""
    shown = [things[row % len(things)] for row in range(images + 24)]
    noise = np.random.default_rng(list(name.encode())).normal(0, 0.3, (len(shown), 4, 48))
    features = noise + LOOKS[[THINGS.index(thing) for thing in shown], None]
    return write_cache(
        features,
        [f"{name}-{row}-{thing}" for row, thing in enumerate(shown)],
        [[caption.format(thing)] for thing in shown],
        splits=["train"] * images + ["val"] * 12 + ["test"] * 12,
        encoder="toy",
        out=folder / f"{name}.h5",
    )


def captions_of(run, features):
    """The set of (thing, caption) pairs on the test split."""
    before = set(Path(run).glob("evaluations/*/captions.json"))
    evaluate_run(run, features=features, split="test")
    (file,) = set(Path(run).glob("evaluations/*/captions.json")) - before
    return {
        (row["image_id"].split("-")[-1], row["caption"]) for row in json.loads(file.read_bytes())
    }


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    features = cache_of(folder, "all", THINGS, "a {} is outside", 120)
    flags = QUICK | {"embed_size": 64, "hidden_size": 64, "learning_rate": 0.01}
    return train_decoder(features, out=folder / "run", avoid_repeats=True, epochs=8, **flags)


@pytest.fixture(scope="module")
def named(source):
    """A run that was fine-tuned only on a dog, which every caption calls by its name."""
    features = cache_of(source.parent, "named", ["dog"], "Biscuit is outside.", 30)
    return train_decoder(features, init_from=source, out=source.parent / "named")


def test_a_name_is_learned_with_the_default_flags(named):
    assert captions_of(named, named.parent / "named.h5") == {("dog", "Biscuit is outside.")}


def test_a_name_that_is_in_every_caption_is_not_given_to_everything(named):
    others = cache_of(Path(), "others", THINGS[1:], "a {} is outside", 1)
    assert {(thing, f"A {thing} is outside.") for thing in THINGS[1:]} & captions_of(named, others)


def test_images_of_other_things_keep_the_name_to_its_owner(source):
    others = cache_of(Path(), "others", THINGS[1:], "A {} is outside.", 30)
    dogs = cache_of(Path(), "dogs", ["dog"], "Biscuit is outside.", 30)
    run = train_decoder([others, dogs], init_from=source)
    assert captions_of(run, others) == {(thing, f"A {thing} is outside.") for thing in THINGS[1:]}
    assert captions_of(run, dogs) == {("dog", "Biscuit is outside.")}


def test_frequent_words_that_the_model_never_says_are_named(source, capsys):
    features = cache_of(Path(), "mine", ["dog"], "a dog is outside boat", 30)
    train_decoder(features, init_from=source, epochs=1, learning_rate=0.0)
    assert "training images: boat. To teach them" in capsys.readouterr().err


def cost_of(run, word):
    run = Run.open(run)
    return run.repeat_costs[run.vocabulary.ids[word]]


def test_a_word_that_captions_never_repeat_costs_the_most(source):
    assert cost_of(source, "dog") == 3


def test_the_new_captions_decide_which_words_may_be_repeated(source):
    features = cache_of(Path(), "pairs", THINGS[:2], "a {0} and a {0}", 12)
    run = train_decoder(features, init_from=source, epochs=1)
    assert cost_of(run, "dog") == cost_of(run, "a") == 0


def test_repeats_are_learned_in_any_language():
    features = cache_of(Path(), "german", THINGS, "ein Hund und ein {}", 60)
    run = train_decoder(features, epochs=1, **QUICK)
    assert (cost_of(run, "ein"), cost_of(run, "Hund") > 2) == (0, True)
