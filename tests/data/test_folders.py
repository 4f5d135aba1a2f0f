"""Folders that hold their own captions, and one caption file for each split."""

import json

import pytest
from data_support import collect, lay_out

from show_attend_tell import SatError

SPLITS = ("train", "validation", "test")
NAMES = ("a.jpg", "b.jpg")
IMAGES = {f"{split}/{name}": "" for split in SPLITS for name in NAMES}
CLEAN = {
    path: ([f"See {path}"], path.split("/")[0].replace("validation", "val")) for path in IMAGES
}


def table(split, prefix=""):
    return "file_name,text\n" + "".join(f"{prefix}{n},See {split}/{n}\n" for n in NAMES)


def lines(split):
    return "\n".join(json.dumps({"file_name": n, "text": f"See {split}/{n}"}) for n in NAMES)


def read(files, captions=(), photos=IMAGES):
    root = lay_out(photos | files)
    found = collect(images=root, captions=[root / name for name in captions])
    return {example.id: (list(example.captions), example.split) for example in found.examples}


FOLDERS = {
    "metadata.csv": {f"{s}/metadata.csv": table(s) for s in SPLITS},
    "metadata.jsonl": {f"{s}/metadata.jsonl": lines(s) for s in SPLITS},
    "paths from the top": {f"{s}/metadata.csv": table(s, f"{s}/") for s in SPLITS},
    "one file at the top": {"metadata.csv": "".join(table(s, f"{s}/") for s in SPLITS)},
    "text files": {path.replace(".jpg", ".txt"): f"See {path}" for path in IMAGES},
    "text files from Windows": {f"{path}.TXT": f"\ufeffSee {path}\r\n\r\n" for path in IMAGES},
}
FILES = {
    "with folders": {f"{s}.csv": table(s, f"{s}/") for s in SPLITS},
    "with bare names": {f"notes/captions_{s}2017.jsonl": lines(s) for s in SPLITS},
    "from their own folder": {f"notes/{s}Set.csv": table(s, f"../{s}/") for s in SPLITS},
    "named by their folders": {f"{s}/captions.csv": table(s) for s in SPLITS},
}


@pytest.mark.parametrize("layout", FOLDERS)
def test_a_folder_alone_gives_its_captions_and_splits(layout):
    assert read(FOLDERS[layout]) == CLEAN


@pytest.mark.parametrize("layout", FILES)
def test_each_file_gives_the_split_that_it_is_named_for(layout):
    assert read(FILES[layout], list(FILES[layout]) * 2) == CLEAN


def test_one_file_leaves_the_splits_to_the_folders_whatever_its_name():
    assert read({"test.csv": FOLDERS["one file at the top"]["metadata.csv"]}, ["test.csv"]) == CLEAN


def test_a_missing_image_is_not_taken_from_another_split():
    photos = {path: "" for path in IMAGES if path != "test/a.jpg"}
    assert read(FOLDERS["metadata.csv"], photos=photos) == CLEAN


def test_each_line_is_a_caption_and_what_is_passed_over_is_counted(capsys):
    more = {
        "train/a.txt": "One\n\nTwo\n",
        "train/c.heic": "",
        "train/d.txt": "No image",
        "0.parquet": "",
    }
    assert read(FOLDERS["text files"] | more) == CLEAN | {"train/a.jpg": (["One", "Two"], "train")}
    notes = capsys.readouterr().err
    assert "1 images that have no caption: train/c.heic" in notes
    assert "1 text files that have no image: train/d.txt" in notes


@pytest.mark.parametrize(
    ("files", "captions", "message"),
    [
        ({}, [], "has no captions.*--captions"),
        (FOLDERS["metadata.csv"] | FOLDERS["metadata.jsonl"], [], "has both .*Choose one"),
        (
            FOLDERS["text files"] | {"test/a.png": ""},
            [],
            "could belong to test/a.jpg or test/a.png",
        ),
        (FOLDERS["text files"] | {"x/a.png": "", "x/a.txt": "A"}, [], "a split, but not x/a.png"),
        (
            dict.fromkeys(["train.csv", "test.csv"], table("train", "train/")),
            ["train.csv", "test.csv"],
            "train/a.jpg is in two splits",
        ),
        (
            {"train.csv": table("train", "train/"), "x.csv": table("test", "test/")},
            ["train.csv", "x.csv"],
            "a split, but not test/a.jpg",
        ),
    ],
)
def test_ambiguous_folders_name_the_cause(files, captions, message):
    with pytest.raises(SatError, match=message):
        read(files, captions)
