"""What a run was trained on is known, so that scores can leave it out."""

import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
from support import QUICK, ROOT, toy_cache

from show_attend_tell import evaluate_run, train_decoder
from show_attend_tell.shared.examples import Example, ExampleImage
from show_attend_tell.shared.store.cache import Source
from show_attend_tell.shared.store.run import Run
from show_attend_tell.shared.store.run_files import PRETRAINED
from show_attend_tell.shared.store.trained_on import (
    TRAINED_ON,
    TrainedOn,
    record_trained_on,
    trained_on,
)

pytestmark = pytest.mark.usefixtures("without_java")

# The toy cache's images, so that 5 of the 14 in val are among its training images.
MIXED = ["val"] * 5 + ["train"] * 37 + ["val"] * 9 + ["test"] * 9


def listing(dataset, root, *images):
    """All of a cache that digests are made of. An image is (name, content, captions...)."""
    examples = [
        Example(name, (ExampleImage(name, sha),), tuple(captions), "train")
        for name, sha, *captions in images
    ]
    contents = SimpleNamespace(source=Source(dataset, root, "given"))
    return SimpleNamespace(contents=contents, examples=examples), range(len(examples))


def test_other_images_of_the_same_names_are_scored(toy_run):
    others = toy_cache(Path("others.h5"), seed=1, splits=MIXED)
    scores = evaluate_run(toy_run, features=others)
    assert (scores["images"], scores["left_out"], scores["trained_on"]) == (14, 0, 0)


def test_it_is_inherited_and_an_ensemble_has_its_members(toy_run):
    mixed = toy_cache(Path("mixed.h5"), splits=MIXED)
    others = toy_cache(Path("others.h5"), seed=1)
    child = train_decoder(others, out="child", init_from=toy_run, epochs=1)
    unrelated = train_decoder(others, out="unrelated", epochs=1, **QUICK)
    assert evaluate_run(unrelated, features=mixed)["left_out"] == 0
    assert evaluate_run([unrelated, toy_run], features=mixed)["left_out"] == 5

    toy_run.rename("gone")
    assert evaluate_run(child, features=mixed)["left_out"] == 5

    # As the same two runs would be without records.
    for run in (child, Path("gone")):
        (run / TRAINED_ON).unlink()
    assert evaluate_run(child, features=mixed)["trained_on"] is None
    Path("gone").rename(toy_run)
    assert evaluate_run(child, features=mixed)["left_out"] == 5


def test_every_cache_of_a_run_counts(toy):
    run = train_decoder([toy_cache(Path("others.h5"), seed=1), toy], epochs=1, **QUICK)
    mixed = toy_cache(Path("mixed.h5"), splits=MIXED)
    assert evaluate_run(run, features=mixed)["left_out"] == 5
    (run / TRAINED_ON).unlink()
    assert evaluate_run(run, features=mixed)["left_out"] == 5


def test_a_run_without_a_record_gives_what_can_be_known(toy_run, capsys):
    shutil.copytree(ROOT / "tests/fixtures/v1", "old")
    assert evaluate_run("old/finished")["trained_on"] == 0
    Path("old/feats.h5").rename("moved.h5")
    scores = evaluate_run("old/finished", features="moved.h5", split="train")
    assert scores["trained_on"] == scores["images"]

    first = train_decoder(toy_cache(Path("own.h5"), seed=1), epochs=1, **QUICK)
    (first / TRAINED_ON).unlink()
    scores = evaluate_run(first, features=toy_cache(Path("own.h5")))
    assert (scores["trained_on"], scores["wording"]["copied"]) == (None, None)
    assert "may include training images" in capsys.readouterr().err

    second = train_decoder("own.h5", init_from=first, epochs=1)
    assert evaluate_run(second)["trained_on"] is None
    assert evaluate_run(second, split="train")["trained_on"] == 42
    assert "trained on at least 42 of these 42" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("trained", "scored", "same"),
    [
        (("own", "/a", "1.jpg", "x"), ("own", "/b", "2.jpg", "x"), True),
        (("own", "/a", "1.jpg", "x"), ("own", "/a", "1.jpg", "y"), False),
        (("flickr8k", "/a", "12_ab.jpg", "x"), ("flickr8k", "/b", "in/12_ab.jpg", "y"), True),
        (("flickr8k", "/a", "12_ab.jpg", "x"), ("flickr30k", "/b", "12.jpg", "y"), True),
        (("flickr30k", "/a", "12.jpg", "x"), ("coco", "/a", "12.jpg", "y"), False),
        (("coco", "/a", "v/COCO_val2014_012.jpg", "x"), ("coco", "/b", "t/012.jpg", "y"), True),
        (("coco", "/a", "COCO_val2014_012.jpg", "x"), ("coco", "/a", "COCO_val2014_2", "y"), False),
    ],
)
def test_an_image_is_known_by_content_or_by_its_name_in_a_published_data_set(trained, scored, same):
    known = TrainedOn.of_rows(*listing(*trained[:2], (*trained[2:], "one caption")))
    assert known.count_images(*listing(*scored[:2], (*scored[2:], "another"))) == same


def test_recomputed_arrays_are_known_by_their_names_and_captions():
    cats = [("2.jpg", "b", "a cat"), ("3.jpg", "c", "a cat")]
    known = TrainedOn.of_rows(*listing("own", "/a", ("1.jpg", "a", "A dog .", "It's red"), *cats))
    copy = ("1.png", "d", "it 's red.", "a dog")
    assert known.count_images(*listing("own", "/b", copy)) == 1
    assert known.count_images(*listing("own", "/b", ("2.jpg", "e", "a cat"))) == 0


def test_a_record_holds_every_caches_training_rows_and_captions():
    first, _ = listing("own", "/a", ("1.jpg", "a", "<start> A dog's ball. <end>"), ("2", "b", "No"))
    second, rows = listing("own", "/b", ("1.jpg", "c", "一只狗。"))
    record_trained_on(Path("run"), [(first, [0]), (second, rows)], None)
    known = trained_on(SimpleNamespace(folder=Path("run")), [])
    assert [known.count_images(first, [row]) for row in (0, 1)] == [1, 0]
    assert known.count_images(second, rows) == 1
    assert known.share_of_captions(["a dog's ball", "一只狗", "no", "a dog"]) == 0.5


def test_the_pretrained_decoder_knows_its_flickr8k_images_in_any_copy(real_data):
    known, captions = trained_on(Run.open(PRETRAINED), []), {}
    for line in next(real_data.glob("flickr8k/**/Flickr8k.token.txt")).read_text().splitlines():
        name, caption = line.split("\t")
        captions.setdefault(name.split("#")[0], []).append(caption)
    for part, count in (("train", 300), ("dev", 0)):
        names = next(real_data.glob(f"flickr8k/**/Flickr_8k.{part}Images.txt")).read_text().split()
        images = [(name, "saved again", *captions[name]) for name in names[:300]]
        for dataset in ("flickr8k", "own"):
            assert known.count_images(*listing(dataset, "/elsewhere", *images)) == count
