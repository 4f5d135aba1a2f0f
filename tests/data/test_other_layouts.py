"""Layouts of other tools, other columns, and files that hide their splits."""

import io
import json
import os
import tarfile
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from data_support import collect, lay_out
from support import Patches, make_images

from show_attend_tell import SatError, extract_features
from show_attend_tell.data.formats.captions import read_captions
from show_attend_tell.data.formats.columns import ColumnRequest
from show_attend_tell.data.image_files import load_cached_image
from show_attend_tell.data.images import load_image
from show_attend_tell.data.names import files_under
from show_attend_tell.shared.store.cache import Cache

CAPTIONS = {"a.jpg": "a dog runs", "b.jpg": "a cat sits", "c.jpg": "a bird sings"}
CLEAN = {name: [text] for name, text in CAPTIONS.items()}


def saved(content, name="captions.json"):
    Path(name).write_text(content if isinstance(content, str) else json.dumps(content))
    return Path(name)


def captions_of(examples):
    return {example.id: list(example.captions) for example in examples}


def label_studio(name, text):
    def annotation(text, **more):
        return {"result": [{"type": "textarea", "value": {"text": [text]}}], **more}

    annotations = [annotation("no", was_cancelled=True), annotation(text)]
    return {"annotations": annotations, "data": {"photo": f"/data/upload/3/0a1b2c3d-{name}"}}


ENTRIES = {
    "answers to prompts": lambda n, t: {"img": n, "prompt": f"Tell of {n}", "Answer": [t]},
    "LLaVA": lambda n, t: {
        "image": n,
        "conversations": [
            {"from": who, "value": text} for who, text in [("human", "<image>"), ("gpt", t)]
        ],
    },
    "messages": lambda n, t: {
        "images": [n],
        "messages": [
            {"role": "user", "content": [{"type": "image"}]},
            {"role": "assistant", "content": [{"type": "text", "text": t}]},
        ],
    },
    "Label Studio": label_studio,
    "Label Studio's JSON-MIN": lambda n, t: {
        "captioning": f"/data/upload/1/0a1b2c3d-{n}",
        "caption": t,
    },
}


@pytest.mark.parametrize("layout", ENTRIES)
def test_other_tools_give_the_clean_captions(layout):
    examples = [ENTRIES[layout](*pair) for pair in CAPTIONS.items()]
    assert captions_of(read_captions(saved(examples))) == CLEAN
    assert captions_of(read_captions(saved("\n".join(map(json.dumps, examples))))) == CLEAN


def test_label_studios_own_folder_holds_the_images_under_longer_names():
    root = lay_out({f"3/0a1b2c3d-{name}": "" for name in CAPTIONS})
    found = collect(images=root, captions=saved([label_studio(*pair) for pair in CAPTIONS.items()]))
    assert captions_of(found.examples) == {f"3/0a1b2c3d-{n}": items for n, items in CLEAN.items()}


def test_an_entry_with_several_images_is_one_example_with_the_images_in_order():
    studies = [{"report": f"Case {n}", "image_path": [f"{n}/b.png", f"{n}/A"]} for n in range(10)]
    root = lay_out({f"{n}/{view}.png": "" for n in range(10) for view in "ab"})
    examples = collect(images=root, captions=saved(studies)).examples
    assert [(e.id, [image.name for image in e.images], e.captions) for e in examples] == [
        (f"{n}/b.png + {n}/a.png", [f"{n}/b.png", f"{n}/a.png"], (f"Case {n}",)) for n in range(10)
    ]


def test_lists_named_train_and_test_give_the_splits():
    rows = [{"report": "A", "image_path": [f"{n}/0.png", f"{n}/1.png"]} for n in range(2)]
    examples = read_captions(saved({"train": rows[:1], "test": rows[1:]}))
    assert [example.split for example in examples] == ["train", "test"]


def test_a_long_description_is_whole():
    text = "A jar stands on a shelf. " * 120 + "That is all."
    rows = [{"image": "a.jpg", "description": text}]
    assert read_captions(saved(rows))[0].captions == (text,)


@pytest.mark.parametrize(
    ("text", "captions", "expected"),
    [
        (
            "A dog. It runs.\n\nThe sky is blue.\n",
            ["A dog. It runs. The sky is blue."],
            "paragraphs",
        ),
        (
            "A dog runs.\r\r\nA brown dog.",
            ["A dog runs.", "A brown dog."],
            "one caption from the next",
        ),
        ("A dog. It runs.\nA brown dog.\n\n", ["A dog. It runs.", "A brown dog."], None),
    ],
)
def test_an_empty_line_parts_paragraphs_or_single_sentences(text, captions, expected, capsys):
    root = lay_out(dict.fromkeys(CAPTIONS, "") | {f"{name}.txt": text for name in CAPTIONS})
    assert list(collect(images=root).examples[0].captions) == captions
    notes = capsys.readouterr().err
    assert expected in notes if expected else "empty line" not in notes


def test_both_text_files_of_an_image_are_read():
    texts = {"a.txt": "One", "a.jpg.txt": "Two", "b.txt": "B", "b.jpg.txt": "B", "c.txt": "C"}
    found = collect(images=lay_out(dict.fromkeys(CAPTIONS, "") | texts))
    assert captions_of(found.examples) == {"a.jpg": ["Two", "One"], "b.jpg": ["B"], "c.jpg": ["C"]}


def test_text_files_may_lie_in_a_tree_like_the_images():
    files = {f"images/{n}/0.jpg": "" for n in "xyz"} | {f"text/{n}/0.txt": n for n in "wxyz"}
    root = lay_out(files | {f"labels/{n}/0.txt": "0 0.5 0.5 1e-2 0.1" for n in "xyz"})
    found = collect(images=root / "images", captions=root / "text")
    assert captions_of(found.examples) == {f"{n}/0.jpg": [n] for n in "xyz"}


def test_webdataset_shards_are_read_in_place():
    make_images(Path("photos"), 6)
    photos = sorted(Path("photos").iterdir())
    Path("shards").mkdir()
    for name, items in {"train-0.tar": photos[:4], "test-0.tar": photos[4:]}.items():
        with tarfile.open(f"shards/{name}", "w") as shard:
            for photo in items:
                shard.add(photo, photo.name)
                suffix, text = (".txt", photo.stem)
                if "test" in name:
                    suffix, text = ".json", json.dumps({"caption": photo.stem})
                member = tarfile.TarInfo(photo.stem + suffix)
                member.size = len(text)
                shard.addfile(member, io.BytesIO(text.encode()))
    cache = Cache(extract_features(images="shards", encoder=Patches()))
    assert Counter(example.split for example in cache.examples) == {"train": 3, "val": 1, "test": 2}
    for example in cache.examples:
        wanted = load_image(Path("photos", example.captions[0] + ".png"))
        assert load_cached_image(cache.contents.source, example) == wanted
    with pytest.raises(SatError, match="compressed archive. Unpack it"):
        read_captions(saved("", "a.tar.gz"))


def test_a_missing_shard_is_named(capsys):
    Path("set").mkdir()
    for number in range(3):
        rows = [{"image": b"%d %d" % (number, n), "text": "A"} for n in range(2)]
        pq.write_table(pa.Table.from_pylist(rows), f"set/train-0000{number}-of-00003.parquet")
    assert [list(example.captions) for example in collect(images=Path("set")).examples] == [
        ["A"]
    ] * 6
    Path("set/train-00001-of-00003.parquet").unlink()
    with pytest.raises(SatError, match="lacks the shard train-00001-of-00003"):
        collect(images=Path("set"))
    assert len(collect(captions=list(Path("set").iterdir())).examples) == 4
    assert "without the shard train-00001-of-00003" in capsys.readouterr().err


def test_a_loop_and_an_unreadable_folder_are_named_and_skipped(monkeypatch, capsys):
    root, scandir = lay_out({"a.jpg": "", "lost+found/b.jpg": "", "x/c.jpg": ""}), os.scandir
    (root / "loop").symlink_to("loop")

    def refusing(path):  # modes do not bind the root user
        if "lost+found" in str(path):
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", refusing)
        assert list(files_under(root)) == ["a.jpg", "x/c.jpg"]
    notes = capsys.readouterr().err
    assert "Skipped set/loop" in notes
    assert "Skipped set/lost+found: Permission denied" in notes


def test_other_columns_have_one_typed_value_for_each_image(capsys):
    table = (
        ",image,caption,Class,legs,weight,code,tags,tame,number,huge\n"
        f"0,a.jpg,A,dog,4,7.5,007,\"['x', 'y']\",True,0,{'x' * 2001}\n"
        "1,a.jpg,B,,4,7.5,007,\"['x', 'y']\",True,1,\n"
        "2,b.jpg,C,12,2,NA,12,[],FALSE,0,\n"
        "3,c.jpg,D,,-1,1e2,,,,0,\n"
    )
    found = collect(images=lay_out(dict.fromkeys(CAPTIONS, "")), captions=saved(table, "a.csv"))
    names = ("Class", "legs", "weight", "code", "tags", "tame")
    values = [("dog", 4, 7.5, "007", ["x", "y"], True), ("12", 2, None, "12", [], False)]
    values.append((None, -1, 100.0, None, None, None))
    wanted = [dict(zip(names, items, strict=True)) for items in values]
    assert json.dumps([example.columns for example in found.examples]) == json.dumps(wanted)
    assert list(found.dropped_columns) == ["number", "huge"]
    assert "Dropped the column 'huge', because" in capsys.readouterr().err


def test_columns_reach_the_cache_from_every_format():
    make_images(Path("photos"), 3)
    rows = [{"file_name": f"00{n}.png", "text": "A", "kind": str(n), "n": [n]} for n in range(3)]
    pq.write_table(pa.Table.from_pylist(rows), "a.parquet")
    images = [{"id": n, "width": 9, **row} for n, row in enumerate(rows)]
    notes = [{"image_id": image["id"], "caption": image.pop("text")} for image in images]
    for path in "a.parquet", saved(rows), saved({"images": images, "annotations": notes}, "c.json"):
        cache = Cache(extract_features(images="photos", captions=path, encoder=Patches()))
        assert [e.columns for e in cache.examples] == [{"kind": str(n), "n": [n]} for n in range(3)]


def table_of(folder, count=10, more=""):
    return "".join(f"{folder}/{n}.jpg,A{more}\n" for n in range(count))


HEAD = "image,caption\n"
HELD_OUT = {
    "eval.csv": (("x", "y"), {"train.csv": HEAD + table_of("x"), "eval.csv": HEAD + table_of("y")}),
    "evaluation/": (
        ("train", "evaluation"),
        {"a.csv": HEAD + table_of("train") + table_of("evaluation")},
    ),
    **{
        column: (
            ("x", "y"),
            {
                "a.csv": f"image,caption,{column}\n"
                + table_of("x", more=one)
                + table_of("y", more=other)
            },
        )
        for column, one, other in [
            ("subset", ",train", ",test"),
            ("usage", ",Training", ",holdout"),
            ("is_test", ",0", ",1"),
        ]
    },
}


@pytest.mark.parametrize("layout", HELD_OUT)
def test_what_is_held_out_stays_held_out(layout):
    (trained, held), tables = HELD_OUT[layout]
    root = lay_out({f"{f}/{n}.jpg": "" for f in (trained, held) for n in range(10)} | tables)
    found = collect(images=root, captions=[root / name for name in tables])
    places = Counter((example.id.split("/")[0], example.split) for example in found.examples)
    assert places == {(trained, "train"): 9, (trained, "val"): 1, (held, "test"): 10}


def test_a_folder_beside_train_is_not_drawn_from_unless_train_is_one_class_of_many():
    def files(*folders):
        return {f"{f}/{n}.{kind}": "A" for f in folders for n in "01" for kind in ("jpg", "txt")}

    with pytest.raises(SatError, match="a split, but not unseen/0.jpg"):
        collect(images=lay_out(files("train", "unseen")))
    assert collect(images=lay_out(files("bus"))).source.splits == "seeded"


def test_is_valid_gives_splits_only_if_it_is_named_as_the_split_column():
    path = saved(
        [{"image": name, "caption": "A", "is_valid": name == "a.jpg"} for name in CAPTIONS]
    )
    with pytest.raises(SatError, match="--split-column is_valid"):
        read_captions(path)
    examples = read_captions(path, ColumnRequest(split="is_valid"))
    assert [example.split for example in examples] == ["val", "train", "train"]


def test_eval_is_for_validation_beside_a_test_split():
    table = "image,caption,split\na.jpg,A,train\nb.jpg,B,eval\nc.jpg,C,test"
    found = collect(images=lay_out(dict.fromkeys(CAPTIONS, "")), captions=saved(table, "a.csv"))
    assert [example.split for example in found.examples] == ["train", "val", "test"]


def test_entries_that_share_an_image_share_a_split():
    pairs = [(f"{n}{one}.png", f"{n}{other}.png") for n in range(50) for one, other in ("ab", "bc")]
    examples = [{"report": f"Case {n}", "image_path": pair} for n, pair in enumerate(pairs)]
    root = lay_out({name: "" for pair in pairs for name in pair})
    examples = collect(images=root, captions=saved(examples)).examples
    assert len({(image.name, e.split) for e in examples for image in e.images}) == 150
    assert Counter(example.split for example in examples) == {"train": 80, "val": 10, "test": 10}


def test_a_flag_may_hold_out_most_images():
    rows = [{"image": name, "caption": "A", "is_train": name == "a.jpg"} for name in CAPTIONS]
    assert [example.split for example in read_captions(saved(rows))] == ["train", "eval", "eval"]


def test_eval_is_for_validation_beside_a_holdout():
    table = "image,caption,split\na.jpg,A,train\nb.jpg,B,eval\nc.jpg,C,holdout"
    found = collect(images=lay_out(dict.fromkeys(CAPTIONS, "")), captions=saved(table, "a.csv"))
    assert [example.split for example in found.examples] == ["train", "val", "test"]


def test_a_column_has_one_type_in_all_files():
    tables = [
        saved("image,caption,grade,legs\na.jpg,A,1,4\nb.jpg,B,2b,4", "train.csv"),
        saved("image,caption,grade,legs\nc.jpg,C,1,2", "val.csv"),
    ]
    found = collect(images=lay_out(dict.fromkeys(CAPTIONS, "")), captions=tables)
    assert [(*r.columns.values(),) for r in found.examples] == [("1", 4), ("2b", 4), ("1", 2)]


def test_boxes_beside_the_images_are_no_captions_but_numbers_may_be():
    boxes = {"a.txt": "0 0.5 0.5 0.1 0.1\n12 0.25 0.5 1e-2 0.1\n", "b.txt": "", "c.txt": ""}
    root = lay_out(dict.fromkeys(CAPTIONS, "") | boxes)
    with pytest.raises(SatError, match="has no captions"):
        collect(images=root)
    for name in boxes:
        (root / name).write_text("4 8 15")
    assert captions_of(collect(images=root).examples) == {name: ["4 8 15"] for name in CAPTIONS}
