"""Which columns are read, and that their cells arrive unchanged."""

import datetime
import json
from pathlib import Path

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from data_support import FORMATS, collect, lay_out, save_rows

from show_attend_tell import SatError
from show_attend_tell.data.formats.captions import read_captions
from show_attend_tell.data.formats.columns import ColumnRequest

UNUSUAL = [
    {"scan": f"{name}.jpg", "findings": f"F {name}", "impression": f"I {name}", "fold": split}
    for name, split in zip("abc", ("train", "val", "test"), strict=True)
]


def read(path, **columns):
    return {each.id: list(each.captions) for each in read_captions(path, ColumnRequest(**columns))}


@pytest.mark.parametrize("suffix", FORMATS)
def test_named_columns_are_read(suffix):
    rows = [row | {"old": "test" if row["fold"] == "train" else "train"} for row in UNUSUAL]
    found = collect(
        images=lay_out({row["scan"]: "" for row in rows}),
        captions=save_rows(rows, suffix),
        image_column="scan",
        caption_column=["Impression", "findings"],
        split_column="fold",
    )
    assert [(each.id, each.captions, each.split) for each in found.examples] == [
        (row["scan"], (row["impression"], row["findings"]), row["fold"]) for row in rows
    ]


@pytest.mark.parametrize("suffix", FORMATS)
@pytest.mark.parametrize(
    ("columns", "remedy"),
    [
        ({}, "Add --image-column NAME"),
        ({"image": "scan"}, "Add --caption-column NAME"),
        ({"image": "scan", "captions": ("report",)}, ""),
    ],
)
def test_a_missing_column_is_refused_with_the_list_of_columns(suffix, columns, remedy):
    with pytest.raises(SatError, match=f"'scan', 'findings', 'impression', 'fold'. ?{remedy}"):
        read(save_rows(UNUSUAL, suffix), **columns)


def test_a_named_column_wins_over_a_usual_one():
    path = save_rows([{"image": "a.jpg", "caption": "English", "de": "Deutsch"}], "csv")
    assert read(path, captions=("de",)) == {"a.jpg": ["Deutsch"]}


def test_coco_annotations_may_have_another_caption_key():
    annotations = [{"image_id": 1, "caption": "English", "caption_de": "Deutsch"}]
    whole = {"images": [{"id": 1, "file_name": "a.jpg"}], "annotations": annotations}
    Path("coco.json").write_text(json.dumps(whole))
    assert read(Path("coco.json"), captions=("caption_de",)) == {"a.jpg": ["Deutsch"]}


def test_the_image_column_chooses_among_parquets_columns_of_bytes():
    rows = [{"left": b"1", "right": b"2", "text": "A"}]
    pq.write_table(pa.Table.from_pylist(rows), "a.parquet")
    (example,) = read_captions(Path("a.parquet"), ColumnRequest(image="right"))
    assert example.images[0].stored.column == "right"


def test_with_a_splits_file_the_split_column_is_in_that_file():
    root = lay_out({"c.csv": "image,caption\na.jpg,A\nb.jpg,B", "a.jpg": "", "b.jpg": ""})
    splits = lay_out({"s.csv": "image,fold\na.jpg,val\nb.jpg,train"}) / "s.csv"
    found = collect(images=root, captions=root / "c.csv", splits=splits, split_column="fold")
    assert [example.split for example in found.examples] == ["val", "train"]


@pytest.mark.parametrize("other", ["reply", "label", "seed"])
def test_a_prompt_beside_another_column_is_not_taken_for_the_caption(other):
    path = save_rows([{"image": "a.jpg", "prompt": "What is it?", other: "A dog"}], "csv")
    with pytest.raises(SatError, match=f"'prompt', '{other}'. Add --caption-column"):
        read(path)


def conversation(*texts):
    turns = [{"from": ("human", "gpt")[n % 2], "value": text} for n, text in enumerate(texts)]
    return {"image": "a.jpg", "conversations": turns}


@pytest.mark.parametrize(
    ("rows", "column", "captions"),
    [
        ([conversation("Who?", "A"), conversation("Where?", "B")], "conversations", ["A", "B"]),
        ([conversation("Who?", "A", "Where?", "B")], "conversations", ["A"]),
        ([{"image": "a.jpg", "prompt": q, "answer": q} for q in "AB"], "answer", ["A", "B"]),
    ],
)
def test_answers_to_different_questions_are_captions_only_on_request(rows, column, captions):
    path = save_rows(rows, "json")
    with pytest.raises(SatError, match=f"several questions about a.jpg.*--caption-column {column}"):
        read(path)
    assert read(path, captions=(column,)) == {"a.jpg": captions}


def test_answers_to_one_question_are_captions():
    rows = [conversation("<image>\nDescribe.", "A"), conversation("Describe.\n<image>", "B")]
    assert read(save_rows(rows, "json")) == {"a.jpg": ["A", "B"]}


AWKWARD = [
    *(r"\frac { 3 } { y } - A", r"f ' ( x ) = \left[ \begin{array} \\ 'a' \end{array} \right]"),
    *("[Na+].[Cl-]", "C/C=C\\C", "007", "1.10", "1e5", "NA", "nan", "None", "true", "=1+1", "[]"),
    *("['a', 'b']", '["a"]', "[1, 2]", "('a', 'b')", '{"total": "2.75"}', "['a' 'b", 'a 6" nail'),
]


@pytest.mark.parametrize("suffix", FORMATS)
def test_captions_arrive_exactly_as_written(suffix):
    rows = [{"image": f"{n}.png", "caption": text} for n, text in enumerate(AWKWARD)]
    assert read(save_rows(rows, suffix)) == {row["image"]: [row["caption"]] for row in rows}


@pytest.mark.parametrize("suffix", ["json", "jsonl", "parquet"])
def test_a_string_is_never_split_in_a_format_that_has_real_lists(suffix, capsys):
    path = save_rows([{"image": "a.jpg", "captions": "['a', 'b']"}], suffix)
    assert read(path) == {"a.jpg": ["['a', 'b']"]}
    assert "look like lists" in capsys.readouterr().err


def test_a_named_column_of_formulas_is_not_split_into_lists():
    rows = [{"image": f"{n}.png", "formulas": text} for n, text in enumerate(AWKWARD)]
    found = read(save_rows(rows, "csv"), captions=("formulas",))
    assert list(found.values()) == [[text] for text in AWKWARD]


def lists_and_one_plain_cell(column):
    cells = {"a.jpg": ["A", "B"], "b.jpg": ["C"], "c.jpg": "D"}
    return save_rows([{"image": name, column: cell} for name, cell in cells.items()], "csv")


def test_a_column_with_a_plural_name_may_mix_lists_and_single_captions():
    wanted = {"a.jpg": ["A", "B"], "b.jpg": ["C"], "c.jpg": ["D"]}
    assert read(lists_and_one_plain_cell("captions")) == wanted


def test_another_column_of_mostly_lists_is_refused():
    with pytest.raises(SatError, match="line 4: this is not a list, but most cells"):
        read(lists_and_one_plain_cell("text"))


@pytest.mark.parametrize("suffix", FORMATS)
def test_unchecked_captions_are_left_out(suffix, capsys):
    cells = [("a.jpg", "Mine", True), ("a.jpg", "Model's", False), ("b.jpg", "Model's", False)]
    rows = [dict(zip(("image", "caption", "checked"), row, strict=True)) for row in cells]
    (example,) = read_captions(save_rows(rows, suffix))
    assert (example.id, example.captions, example.columns) == ("a.jpg", ("Mine",), {})
    assert "Left out 2 captions" in capsys.readouterr().err


def test_a_file_with_no_checked_caption_is_refused():
    rows = [{"image": "a.jpg", "caption": "Model's", "checked": False}]
    with pytest.raises(SatError, match='marks every caption as "checked": false'):
        read(save_rows(rows, "json"))


def workbook(**sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save("book.xlsx")
    return Path("book.xlsx")


HEADER = ["image", "caption"]


def test_a_workbook_may_have_a_title_gaps_and_other_sheets():
    rows = [["My images"], [], [*HEADER, "legs"], ["a.jpg", "A dog", 4], [], ["b.jpg", 42]]
    examples = read_captions(workbook(Notes=[["Read me", "first"]], Data=rows))
    assert [(each.id, each.captions, each.columns) for each in examples] == [
        ("a.jpg", ("A dog",), {"legs": 4}),
        ("b.jpg", ("42",), {"legs": None}),
    ]


def test_sheets_named_for_splits_give_them():
    path = workbook(Train=[HEADER, ["a.jpg", "A"]], Test=[HEADER, ["b.jpg", "B"]])
    assert [example.split for example in read_captions(path)] == ["train", "test"]


def test_two_other_sheets_of_captions_are_refused():
    with pytest.raises(SatError, match="the sheets Old, New could each be"):
        read(workbook(Old=[HEADER, ["a.jpg", "A"]], New=[HEADER, ["a.jpg", "B"]]))


@pytest.mark.parametrize("cell", [datetime.date(2020, 1, 2), "#NAME?"])
def test_a_caption_that_excel_has_converted_is_refused(cell):
    with pytest.raises(SatError, match="Data row 2: the caption .* is not text"):
        read(workbook(Data=[HEADER, ["a.jpg", cell]]))


@pytest.mark.parametrize(
    ("name", "message"),
    [("a.xlsx", "cannot be read as an Excel workbook"), ("a.xls", "Save it as .xlsx")],
)
def test_an_unreadable_workbook_is_refused(name, message):
    Path(name).write_text("image,caption")
    with pytest.raises(SatError, match=message):
        read(Path(name))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"videos": [{"video_id": "v0"}], "sentences": [{"video_id": "v0"}]}, "MSR-VTT's nested"),
        ([{"id": 1, "regions": [{"phrase": "A"}]}], "Visual Genome's nested"),
        ({"images": [{"id": 5, "file_name": "a.jpg"}]}, "sat-caption FOLDER --format coco"),
        ({"images": [{"id": 5}], "annotations": []}, "sat-caption FOLDER --format coco"),
    ],
)
def test_a_known_layout_that_cannot_be_used_is_named(content, message):
    with pytest.raises(SatError, match=message):
        read(save_rows(content, "json"))


@pytest.mark.parametrize("number", ["7,5", "1.200"])
def test_a_number_that_depends_on_the_locale_stays_text_and_is_reported(number, capsys):
    table = f"image;caption;weight;legs\na.jpg;A;{number};4\nb.jpg;B;2;2\nc.jpg;C;3;2"
    root = lay_out({"c.csv": table, "a.jpg": "", "b.jpg": "", "c.jpg": ""})
    examples = collect(images=root, captions=root / "c.csv").examples
    assert [example.columns["weight"] for example in examples] == [number, "2", "3"]
    assert "weight (text), legs (numbers)" in capsys.readouterr().err
