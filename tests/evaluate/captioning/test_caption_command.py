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
from pages import caption_of
from support import Patches, run_command
from tqdm import tqdm

from show_attend_tell import Captioner, score_captions
from show_attend_tell.data.sets.shapes import paint, scene
from show_attend_tell.evaluate.captioning import batch, printing
from show_attend_tell.evaluate.captioning.finding import ExampleFiles
from show_attend_tell.evaluate.commands.caption import main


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


def test_json_and_a_generated_caption_that_is_given_back(caption):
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
    assert "not in the vocabulary: Zebra." in result.stderr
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
        "--together --format sidecar",
        "--together --format coco",
        "--alternatives 2 --format coco",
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
    printed = [{"image_id": n, "caption": r["caption"]} for n, r in zip(names, rows, strict=True)]
    Path("printed.json").write_text(json.dumps(printed))
    assert score_captions("printed.json", "captions.csv")["bleu1"] == pytest.approx(100)


def test_a_caption_is_no_formula_either(capsys):
    printing.print_csv([(ExampleFiles([Path("a.png")], "a"), caption_of("@ home", score=-1))])
    assert capsys.readouterr().out == "image,caption,score\na.png,'@ home,-1.0000\n"


def test_sidecars_replace_nothing_unasked(caption):
    Path("p").mkdir()
    Path("p/mine.txt").write_text("my own words")
    names = ["p/mine.png", "p/twin.jpg", "p/twin.png", "p/deep/v1.2.png"]
    result = caption(names, "p", "p/twin.jpg", "--format", "sidecar")
    printed = dict(line.split("\t") for line in result.stdout.splitlines())
    assert list(printed) == [str(Path("p/twin.jpg")), str(Path("p/deep/v1.2.png"))]
    written = [Path(name).read_text() for name in ("p/twin.txt", "p/deep/v1.2.txt")]
    assert written == [text + "\n" for text in printed.values()]
    assert Path("p/mine.txt").read_text() == "my own words"
    for words in ("already have a text file: 1 (", "twin.png would share twin.txt with twin.jpg"):
        assert words in result.stderr
    assert "extension" not in result.stderr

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
    def drawn(image, *flags):
        result = caption([image], image, "--attention-maps=m", f"--maps-format={form}", *flags)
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


def test_the_coco_format_has_the_ids_of_the_file_names(caption):
    names = ["test2014/000000000042.jpg", "test2014/COCO_test2014_000000000005.jpg"]
    results = json.loads(caption(names, "test2014", "--format", "coco").stdout)
    texts = [line.split("\t")[1] for line in caption([], "test2014").stdout.splitlines()]
    assert results == [{"image_id": 42, "caption": texts[0]}, {"image_id": 5, "caption": texts[1]}]


@pytest.mark.parametrize(
    ("name", "message"),
    [("dog.jpg", "these have none"), ("COCO_val2014_000000000005.jpg", "have the COCO id 5")],
)
def test_the_coco_format_refuses_a_name_without_an_id_of_its_own(caption, name, message):
    result = caption(["p/000000000005.jpg", f"p/{name}"], "p", "--format=coco", exit_code=1)
    assert (result.stdout, message in result.stderr, name in result.stderr) == ("", True, True)


def test_together_gives_the_named_images_one_caption_in_their_order(caption):
    result = caption(["b.png", "a.png"], "b.png", "a.png", "--together", "--json")
    assert json.loads(result.stdout)["image"] == ["b.png", "a.png"]


def test_together_gives_each_folder_one_caption_and_one_picture(caption):
    names = [str(Path(name)) for name in ("one/f2.png", "one/f10.png", "two/f1.png")]
    flags = ["--together", "--given=red", "--attention-maps=maps", "--maps-format=svg"]
    lines = caption(names, "one", "two", *flags).stdout.splitlines()
    assert [line.split("\t")[0] for line in lines] == [f"{names[0]} + {names[1]}", names[2]]
    assert {path.stem for path in Path("maps").iterdir()} == {"one.attention", "two.attention"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [("p", "subfolders"), ("p/q a.png", "both folders and files"), ("a.png absent.png", "1 of 1")],
)
def test_together_refuses_an_unclear_or_incomplete_example(caption, arguments, message):
    result = caption(["a.png", "p/q/b.png"], "--together", *arguments.split(), exit_code=1)
    assert (result.stdout, message in result.stderr) == ("", True)


def test_wildcards_are_expanded_where_the_shell_does_not(caption):
    lines = caption(["a.png", "b.png", "c.jpg"], "*.png").stdout.splitlines()
    assert [line.split("\t")[0] for line in lines] == ["a.png", "b.png"]


def test_it_names_its_device(caption):
    assert "Using cpu" in caption(["a.png"], "a.png", "--device", "cpu").stderr


@pytest.mark.parametrize(
    "line",
    [
        "caption absent.png",
        "caption a.png --run absent",
        "caption a.png --weights absent.pt",
        "serve --port 0 --run absent",
    ],
)
def test_a_missing_file_is_reported_before_torch_is_imported(line):
    Path("a.png").touch()
    name, *arguments = line.split()
    script = (
        "import atexit, sys; atexit.register(lambda: print('torch' in sys.modules));"
        f"from show_attend_tell.evaluate.commands.{name} import main; main()"
    )
    result = run_command("python", "-c", script, *arguments)
    assert (result.returncode, result.stdout, "absent" in result.stderr) == (1, "False\n", True)


def test_a_folder_has_a_bar_and_a_last_line(caption, monkeypatch):
    monkeypatch.setattr(batch, "progress", lambda label, total, _: tqdm(None, label, total))
    Path("p").mkdir()
    Path("p/bad.png").touch()
    printed = caption(["p/a.png", "p/b.png"], "p", exit_code=1).stderr
    assert re.search(r"Captioning: 100%.* 3/3", printed)
    assert "Images captioned: 2 " in printed
    assert "sat-serve --run " in printed.splitlines()[-2]


def test_skipped_files_are_counted(caption):
    result = caption(["p/a.png", "p/b.cr2", "p/deep/c.mov", "p/a.attention.png"], "p")
    assert len(result.stdout.splitlines()) == 1
    assert f"without an image's extension: 2 ({Path('p/b.cr2')}, " in result.stderr


def test_long_names_are_shortened_for_pictures(caption):
    form, start = "pdf", b"%PDF"
    names = ["p/" + "犬" * 82 + f"{number}.png" for number in (1, 2)]
    flags = ["--attention-maps", "maps", "--maps-format", form, "--format", "sidecar"]
    caption(names, "p", "--given", "cross", *flags)
    drawn = {path.name: path.read_bytes()[: len(start)] for path in Path("maps").iterdir()}
    assert drawn == {"犬" * 66 + f"{number}.attention.{form}": start for number in ("", "-2")}
