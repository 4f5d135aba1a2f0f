"""`sat-caption`'s flags and formats, on a quick run."""

import csv
import errno
import functools
import io
import json
import os
import re
from pathlib import Path

import pytest
from click.testing import CliRunner
from support import Patches
from tqdm import tqdm

from show_attend_tell import Captioner, score_captions
from show_attend_tell.data.sets.shapes import paint, scene
from show_attend_tell.evaluate.captioning import files
from show_attend_tell.evaluate.commands.caption import main
from show_attend_tell.shared.model.search.decoding import Caption


@pytest.fixture
def caption(shapes_run, monkeypatch):
    """Draws the images that are named first, and runs the command."""
    quick = functools.partial(Captioner, encoder=Patches(), precision="float32")
    monkeypatch.setattr("show_attend_tell.evaluate.captioning.captioner.Captioner", quick)

    def run(names, *arguments, exit_code=0):
        for name in names:
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            paint(scene(name)).save(name, "PNG")
        result = CliRunner().invoke(main, ["--run", str(shapes_run), *arguments])
        assert result.exit_code == exit_code, result.output
        return result

    return run


def test_json_and_a_images_own_caption_given_back(caption):
    found = json.loads(caption(["a.png"], "a.png", "--json", "--alternatives", "3").stdout)
    assert list(found) == ["image", "caption", "score", "words", "probabilities", "alternatives"]
    assert found["alternatives"][0] == {"caption": found["caption"], "score": found["score"]}
    assert len(found["probabilities"]) == len(found["words"])

    again = json.loads(caption([], "a.png", "--format", "json", "--given", found["caption"]).stdout)
    assert again["score"] == pytest.approx(found["score"], abs=1e-4)
    assert again["probabilities"] == pytest.approx(found["probabilities"], abs=1e-4)
    assert "alternatives" not in again

    assert caption([], "a.png").stdout == f"a.png\t{found['caption']}\n"
    assert caption([], "a.png", "--alternatives", "3").stdout.splitlines() == [
        f"a.png\t{each['caption']}\t{each['score']:.3f}" for each in found["alternatives"]
    ]


def test_an_unknown_word_is_named_and_kept(caption):
    result = caption(["a.png"], "a.png", "--given", "a Zebra")
    assert result.stdout.startswith("a.png\ta Zebra\t-")
    assert "the model lacks: Zebra." in result.stderr
    assert "beam" not in result.stderr
    assert "beam3" in caption([], "a.png").stderr

    refused = caption([], "a.png", "--format", "csv", "--prefix", "a " * 200, exit_code=1)
    assert refused.stdout == ""


@pytest.mark.parametrize(
    "flags",
    [
        "--json --format csv",
        "--overwrite",
        "--maps-format pdf",
        "--maps attention",
        "--given a --alternatives 2",
    ],
)
def test_flags_that_would_be_ignored_are_refused(caption, flags):
    assert flags.split()[0] in caption([], "a.png", *flags.split(), exit_code=2).stderr


def test_csv_is_a_caption_file_that_a_spreadsheet_does_not_run(caption, without_java):
    names = ["=1+1.png", "a, b.png", "é.png"]
    table = caption(names, ".", "--format", "csv", "--sentence").stdout
    rows = list(csv.DictReader(io.StringIO(table)))
    assert [row["image"] for row in rows] == ["./=1+1.png", *names[1:]]
    assert all(row["caption"][0].isupper() and float(row["score"]) < 0 for row in rows)

    Path("captions.csv").write_text(table, encoding="utf-8")
    said = [{"image_id": n, "caption": r["caption"]} for n, r in zip(names, rows, strict=True)]
    Path("said.json").write_text(json.dumps(said))
    assert score_captions("said.json", "captions.csv")["bleu1"] == pytest.approx(100)


def test_a_caption_is_no_formula_either(capsys):
    nothing = dict.fromkeys(["attention", "gates", "cells", "probabilities", "alternatives"])
    found = Caption(text="@ home", words=["@", "home"], score=-1, finished=True, **nothing)
    files.printer("csv", scored=False)(Path("a.png"), found)
    assert capsys.readouterr().out == "image,caption,score\na.png,'@ home,-1.0000\n"


def test_sidecars_replace_nothing_unasked(caption):
    Path("p").mkdir()
    Path("p/mine.txt").write_text("my own words")
    names = ["p/mine.png", "p/twin.jpg", "p/twin.png", "p/deep/v1.2.png"]
    result = caption(names, "p", "p/twin.jpg", "--format", "sidecar")
    said = dict(line.split("\t") for line in result.stdout.splitlines())
    assert list(said) == [str(Path("p/twin.jpg")), str(Path("p/deep/v1.2.png"))]
    written = [Path(name).read_text() for name in ("p/twin.txt", "p/deep/v1.2.txt")]
    assert written == [text + "\n" for text in said.values()]
    assert Path("p/mine.txt").read_text() == "my own words"
    for words in ("without --overwrite: 1 (", "twin.png would share twin.txt with twin.jpg"):
        assert words in result.stderr
    assert "passed over" not in result.stderr

    assert caption([], "p", "--format", "sidecar").stdout == ""
    caption([], "p", "--format", "sidecar", "--overwrite", "--given", "a red cross")
    assert {path.read_text() for path in Path("p").rglob("*.txt")} == {"a red cross\n"}


def test_a_sidecar_counts_under_any_name_that_extraction_reads(caption):
    Path("p").mkdir()
    mine = {"a.jpg.txt": "one", "b.TXT": "two", "C.txt": "three"}
    for name, text in mine.items():
        Path("p", name).write_text(text)

    def texts():
        return {p.name: p.read_text() for p in Path("p").iterdir() if p.suffix != ".jpg"}

    result = caption([f"p/{name}.jpg" for name in "abcd"], "p", "--format=sidecar", "--given=red")
    assert texts() == mine | {"d.txt": "red\n"}
    assert "sat-extract --images p --encoder" in result.stderr.splitlines()[-1]
    caption([], "p", "--format=sidecar", "--given=cross", "--overwrite")
    assert texts() == dict.fromkeys([*mine, "d.txt"], "cross\n")


def test_a_full_disk_leaves_no_sidecar_and_empties_none(caption, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    caption(["p/a.png"], "p", "--format=sidecar", "--given=red")
    monkeypatch.setattr(os, "fsync", full)
    for flags in [], ["--overwrite"]:
        result = caption(["p/b.png"], "p", "--format=sidecar", *flags, exit_code=1)
        assert "The disk is full" in result.stderr
        assert sorted(path.name for path in Path("p").iterdir()) == ["a.png", "a.txt", "b.png"]
        assert Path("p/a.txt").read_text() == "red\n"


@pytest.mark.parametrize("form", ["png", "pdf", "svg"])
def test_a_picture_replaces_only_its_own_earlier_copy(caption, monkeypatch, form):
    def drawn(photo, *flags):
        result = caption([photo], photo, "--attention-maps=m", f"--maps-format={form}", *flags)
        kind, path = re.fullmatch(
            r"Maps of (.*) are in (.*)\.", result.stderr.splitlines()[-2]
        ).groups()
        return kind, Path(path).name.removesuffix(f".attention.{form}")

    assert drawn("x/a.png", "--given=red") == ("evidence", "a")
    assert drawn("y/a.png", "--given=red") == ("evidence", "a-2")
    assert drawn("x/a.png", "--given=red") == ("evidence", "a")
    if form == "svg":
        assert drawn("x/a.png", "--given=red", "--maps=attention") == ("attention", "a-3")
        assert "α" in Path("m/a-3.attention.svg").read_text("utf-8")
        monkeypatch.setattr(Captioner, "weights", ["another model's"])
        assert drawn("x/a.png", "--given=red") == ("evidence", "a-4")


def test_a_folder_has_a_bar_and_a_last_line(caption, monkeypatch):
    monkeypatch.setattr(files, "progress", lambda label, total, _: tqdm(None, label, total))
    Path("p").mkdir()
    Path("p/bad.png").touch()
    said = caption(["p/a.png", "p/b.png"], "p", exit_code=1).stderr
    assert re.search(r"Captioning: 100%.* 3/3", said)
    assert "Images captioned: 2 " in said
    assert "sat-serve --run " in said.splitlines()[-2]


def test_files_passed_over_are_counted(caption):
    result = caption(["p/a.png", "p/b.cr2", "p/deep/c.mov", "p/a.attention.png"], "p")
    assert len(result.stdout.splitlines()) == 1
    assert f"not named like images: 2 ({Path('p/b.cr2')}, " in result.stderr


def test_long_names_are_shortened_for_pictures(caption):
    form, start = "pdf", b"%PDF"
    names = ["p/" + "犬" * 82 + f"{number}.png" for number in (1, 2)]
    flags = ["--attention-maps", "maps", "--maps-format", form, "--format", "sidecar"]
    caption(names, "p", "--given", "cross", *flags)
    drawn = {path.name: path.read_bytes()[: len(start)] for path in Path("maps").iterdir()}
    assert drawn == {"犬" * 66 + f"{number}.attention.{form}": start for number in ("", "-2")}
