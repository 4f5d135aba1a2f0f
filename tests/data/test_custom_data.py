"""Matching one's own captions to images, and splitting them."""

from collections import Counter
from pathlib import Path

import pytest
from data_support import collect

from show_attend_tell import SatError
from show_attend_tell.data.splits import HELD_OUT, draw_splits, linked_groups
from show_attend_tell.shared.examples import Example, ExampleImage

FILES = ["a.jpg", "trips/B.JPG", "trips/cafe\u0301.jpg", "x/same.jpg", "y/same.jpg"]


def read(*rows, header="image,caption", **arguments):
    for name in FILES:
        Path("photos", name).parent.mkdir(parents=True, exist_ok=True)
        Path("photos", name).touch()
    Path("captions.csv").write_text("\n".join([header, *rows]), encoding="utf-8")
    return collect(images=Path("photos"), captions=Path("captions.csv"), **arguments)


def drawn(count):
    examples = [
        Example(f"{number}.jpg", (ExampleImage(f"{number}.jpg"),)) for number in range(count)
    ]
    draw_splits(linked_groups(examples), HELD_OUT, {})
    return [example.split for example in examples]


@pytest.mark.parametrize(
    "written",
    [
        "trips/B.JPG",
        "trips\\b.jpg",
        "B.jpg",
        "b",
        "photos/trips/B.JPG",
        "C:\\me\\photos\\trips\\B.JPG",
    ],
)
def test_an_image_is_found_however_its_path_is_written(written):
    found = read("a.jpg,A", "café.jpg,C", "trips/B.JPG,one", f"{written},two")
    assert {r.id: list(r.captions) for r in found.examples} == {
        FILES[0]: ["A"],
        FILES[1]: ["one", "two"],
        FILES[2]: ["C"],
    }


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (["same.jpg,A,"], "same.jpg could be x/same.jpg, y/same.jpg"),
        (["../captions.csv,A,"], "is not an image in"),
        (["a.jpg,A,", "b.jpg,B,"], "2 images are too few"),
        (["a.jpg,A,train", "A.JPG,B,test"], "a.jpg is in two splits"),
        (["a.jpg,A,train", "b.jpg,B,test"], "too few: train, val need"),
        (["a.jpg,A,train", "b.jpg,B,"], "Some images have a split, but not trips/B.JPG"),
    ],
)
def test_refusals(rows, message):
    with pytest.raises(SatError, match=message):
        read(*rows, header="image,caption,split")


def test_a_file_of_splits_overrides_and_limit_counts_each_split(capsys):
    Path("splits.tsv").write_text(
        "Split\tImage\nTraining\ta.jpg\ndev\tB.JPG\ntest\tx/same.jpg\ntest\ty/same.jpg"
    )
    rows = [f"{name},A,train" for name in FILES]
    found = read(*rows, header="image,caption,split", splits=Path("splits.tsv"), limit=1)
    assert [(r.id[-8:], r.split) for r in found.examples] == [
        ("a.jpg", "train"),
        ("ps/B.JPG", "val"),
        ("same.jpg", "test"),
    ]
    assert "Left out 1 images" in capsys.readouterr().err


def test_an_image_in_two_lists_is_refused():
    Path("lists").mkdir()
    for split in ("train", "val", "test"):
        Path("lists", f"{split}.txt").write_text("a.jpg")
    with pytest.raises(SatError, match=r"train\.txt line 1: a\.jpg is in two splits"):
        read("a.jpg,A", splits=Path("lists"))


@pytest.mark.parametrize(
    ("given", "counts"),
    [
        ("test", {"train": 3, "val": 1, "test": 1}),
        ("val", {"train": 4, "val": 1}),
        ("train", {"train": 4, "val": 1}),
    ],
)
def test_only_a_missing_validation_split_is_drawn(given, counts, capsys):
    rows = [f"{FILES[0]},A,{given}", *(f"{name},A,train" for name in FILES[1:])]
    found = read(*rows, header="image,caption,split")
    assert (Counter(r.split for r in found.examples), found.source.splits) == (counts, "given")
    assert given == "train" or found.examples[0].split == given
    assert ("No validation split was given" in capsys.readouterr().err) == (given != "val")


def test_every_seeded_set_has_all_three_splits():
    assert all(set(drawn(count)) == {"train", "val", "test"} for count in range(3, 130))


def test_from_100_images_up_adding_more_moves_none():
    many = drawn(3000)
    assert all(drawn(count) == many[:count] for count in (100, 101, 150, 999))
    assert Counter(many)["train"] == pytest.approx(2400, abs=80)


def test_a_listed_image_gives_no_split_to_its_namesake_in_another_folder():
    listed = "image,split\na.jpg,train\ntrips/B.JPG,val\ny/same.jpg,test\ntrips/café,test"
    Path("splits.csv").write_text(listed, "utf-8")
    found = read(*(f"{name},A" for name in FILES[:4]), splits=Path("splits.csv"))
    assert [(r.id, r.split) for r in found.examples] == [
        *zip(FILES[:3], ["train", "val", "test"], strict=True)
    ]
