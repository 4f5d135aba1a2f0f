"""Caption files as people save them."""

import csv
import io
import json
import random
from pathlib import Path

import numpy as np
import pytest

from show_attend_tell import SatError
from show_attend_tell.data.formats.captions import read_captions
from show_attend_tell.shared import files

CLEAN = {"a.jpg": ["A dog, running.", 'The "big" dog'], "sub/b.jpg": ["Café #1"]}
CSV = 'image,caption\na.jpg,"A dog, running."\na.jpg,"The ""big"" dog"\nsub/b.jpg,Café #1\n'
ROWS = [{"image": image, "caption": text} for image, texts in CLEAN.items() for text in texts]


def read(content, name="captions.txt"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return {example.id: list(example.captions) for example in read_captions(Path(name))}


def as_table(rows, **dialect):
    csv.writer(text := io.StringIO(), **dialect).writerows(rows)
    return text.getvalue()


def as_coco(captions):
    images = [{"id": number, "file_name": name} for number, name in enumerate(captions)]
    notes = [{"image_id": i["id"], "caption": c} for i in images for c in captions[i["file_name"]]]
    return json.dumps({"images": images, "annotations": notes})


def as_karpathy(captions):
    return json.dumps(
        {
            "images": [
                {"filename": k, "sentences": [{"raw": c} for c in v]} for k, v in captions.items()
            ]
        }
    )


VARIANTS = {
    "clean": CSV,
    "Excel's CSV UTF-8": "\ufeff" + CSV.replace("\n", "\r\n"),
    "old Mac line ends": CSV.replace("\n", "\r"),
    "semicolons": "sep=;\nImage;Caption\na.jpg;A dog, running.\n"
    'a.jpg;"The ""big"" dog"\nsub\\b.jpg;Café #1',
    "title and empty rows": "My images,\n,\n\n" + CSV.replace("\nsub", "\n,\n\nsub") + ",\n",
    "spaces and case": CSV.replace("image,caption", " File Name , TEXT ").replace(
        ".jpg,", ".jpg , "
    ),
    "empty columns": CSV.replace("\n", ",,\n"),
    "joined files": CSV.replace("\nsub", "\nimage,caption\nsub"),
    "pandas index": as_table(
        [["", "comment", "filename"]] + [[n, r["caption"], r["image"]] for n, r in enumerate(ROWS)]
    ),
    "pandas lists": as_table([["image", "captions"], *CLEAN.items()]),
    "a column for each caption": as_table(
        [["image", "Caption 1", "Caption 2"]] + [[k, *v] for k, v in CLEAN.items()]
    ),
    "tabs": "image\tcaption\n" + "".join(f"./{r['image']}\t{r['caption']}\n" for r in ROWS),
    "tokens": "".join(f"{r['image']}#{n}\t{r['caption']}\r\n\r\n" for n, r in enumerate(ROWS)),
    "JSON Lines": "\n\n".join(json.dumps(row, ensure_ascii=False) for row in ROWS),
    "JSON list": json.dumps([{"File_Name": k, "Text": v} for k, v in CLEAN.items()], indent=2),
    "pandas JSON": json.dumps(
        {key: {n: row[key] for n, row in enumerate(ROWS)} for key in ROWS[0]}
    ),
    "COCO": "\ufeff" + as_coco(CLEAN),
    "COCO with ids as text": as_coco(CLEAN).replace('"image_id": 0', '"image_id": "0"'),
    "Karpathy": as_karpathy(CLEAN),
    "a prompt column": CSV.replace("caption", "prompt"),
    "Flickr8k-CN": "".join(f"{r['image']}#zhc#{n} {r['caption']}\n" for n, r in enumerate(ROWS)),
    "caption objects": "\n".join(
        json.dumps({"file_name": k, "captions": [{"Caption": c} for c in v]})
        for k, v in CLEAN.items()
    ),
    "by name": json.dumps(CLEAN),
    "by name, in objects": json.dumps({k: {"captions": v, "width": 9} for k, v in CLEAN.items()}),
    "pycocoevalcap": json.dumps(
        {k: [{"image_id": k, "id": 0, "caption": c} for c in v] for k, v in CLEAN.items()}
    ),
    "TextCaps": json.dumps(
        {
            "dataset_name": "textcaps",
            "data": [
                {
                    "image_name": r["image"][:-4],
                    "image_path": r["image"],
                    "caption_str": r["caption"],
                    "reference_strs": CLEAN[r["image"]],
                }
                for r in ROWS
            ],
        }
    ),
    "a caption beside the list": as_table(
        [["image", "caption", "captions"]] + [[*r.values(), CLEAN[r["image"]]] for r in ROWS]
    ),
    "pandas by index": json.dumps(dict(enumerate(ROWS))),
    "an object of lists": json.dumps({"image": list(CLEAN), "text": list(CLEAN.values())}),
    "Hugging Face's to_json": "\n".join(
        json.dumps({"image": {"bytes": None, "path": k}, "text": v}) for k, v in CLEAN.items()
    ),
}


@pytest.mark.parametrize("variant", VARIANTS)
def test_variants_give_the_clean_result(variant):
    assert read(VARIANTS[variant]) == CLEAN


@pytest.mark.parametrize("seed", range(30))
def test_any_caption_comes_back_whole(seed):
    draw = random.Random(seed)
    pieces = [*",;|\t\n\"'#\\{}[ ", "dog", "é", "狗", "\u2028", "\x0c", "=1+1", "🙂", "NA"]
    captions = {
        f"{draw.choice(['', 'é/', 'a b,'])}{n}.jpg": [
            "".join([draw.choice('x"'), *draw.choices(pieces, k=8), "y"])
            for _ in range(draw.randint(1, 7))
        ]
        for n in range(5)
    }
    rows = [("image", "caption"), *((k, c) for k, texts in captions.items() for c in texts)]
    quoting = draw.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    lines = (
        json.dumps(dict(zip(rows[0], row, strict=True)), ensure_ascii=False) for row in rows[1:]
    )
    for content in (
        as_table(rows, delimiter=draw.choice(",;\t|"), quoting=quoting),
        "\n".join(lines),
        as_coco(captions),
        as_karpathy(captions),
    ):
        assert read(content) == captions


@pytest.mark.parametrize("seed", range(20))
def test_a_damaged_file_is_read_or_refused_without_a_traceback(seed):
    draw, refusals, results = random.Random(seed), [], []
    for text in VARIANTS.values():
        place, put = draw.randrange(len(text)), draw.choice([*'",{}[]:\n\0', "null"])
        try:
            results.append(read(text[:place] + put + text[place + draw.randint(0, 9) :]))
        except SatError as error:
            refusals.append(str(error))
    assert refusals
    assert all(message.startswith("captions.txt") for message in refusals)
    assert results
    # Damage in one place leaves the captions elsewhere as they were.
    whole = {row["caption"] for row in ROWS}
    assert all(whole & {text for texts in found.values() for text in texts} for found in results)


@pytest.mark.parametrize("seed", range(15))
def test_a_list_in_a_cell_comes_back_whole_whoever_wrote_it(seed):
    draw = random.Random(seed)
    pieces = [*",'\"\\[]{}\n ", "' '", "None", "nan", "...", "狗", "a dog runs along the beach"]
    texts = ["".join(["x", *draw.choices(pieces, k=6), "y"]) for _ in range(draw.randint(1, 6))]
    objects = [{"caption": caption} for caption in texts]
    for cell in (
        texts,
        tuple(texts),
        json.dumps(texts, indent=1),
        np.array(texts),
        np.array([None, *texts, np.nan], object),
        repr(np.array(texts, object)),
        list(np.array(texts)),
        objects,
        np.array(objects),
    ):
        assert read(as_table([["image", "captions"], ["a.jpg", cell]])) == {"a.jpg": texts}


@pytest.mark.parametrize("caption", ['["Stop"] says the sign', '("Rex") and ("Bo")', "[blurred]"])
def test_brackets_alone_make_no_list(caption):
    assert read(as_table([["image", "text"], ["a.jpg", caption]])) == {"a.jpg": [caption]}


def test_flagged_captions_are_left_out_in_every_format(capsys):
    flags = [("a.jpg", "A dog", False, False), ("a.jpg", "spam", True, False)]
    flags.append(("b.jpg", "too poor", False, True))
    keys = ("image_id", "caption", "is_rejected", "is_precanned")
    notes = [dict(zip(keys, row, strict=True)) for row in flags]
    for content in (
        json.dumps({"images": [{"id": "a.jpg"}, {"id": "b.jpg"}], "annotations": notes}),
        json.dumps(notes),
        json.dumps({"a.jpg": notes[:2], "b.jpg": notes[2:]}),
        as_table([keys, *flags]),
    ):
        assert read(content) == {"a.jpg": ["A dog"]}
        notes = capsys.readouterr().err
        assert "Left out 2 captions" in notes
        assert "Left out 1 images" in notes


def test_a_json_file_with_a_comment_is_called_bad_json():
    with pytest.raises(SatError, match="line 1: not valid JSON"):
        read("// mine\n" + json.dumps(CLEAN), "captions.json")


def test_names_as_keys_keep_their_spelling():
    captions = {"My Dog-1.JPG": ["A"], "my dog-1.jpg": ["B"]}
    assert read(json.dumps(captions)) == captions


def test_unquoted_tabs_keep_their_quotes():
    captions = {"a.jpg": ['"Stop sign'], "b.jpg": ['It says stop"'], "c.jpg": ['"Go" it says']}
    for count in (2, 3):
        kept = dict(list(captions.items())[:count])
        assert read("image\tcaption\n" + "".join(f"{k}\t{v[0]}\n" for k, v in kept.items())) == kept


def test_blank_captions_are_named(capsys):
    assert read("image,caption\na.jpg,A dog\na.jpg,\nb.jpg, \n") == {"a.jpg": ["A dog"]}
    assert "no caption at line 3, line 4." in capsys.readouterr().err


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CSV.encode("cp1252"), 'line 4: this is not UTF-8 text.*"CSV UTF-8"'),
        (CSV.encode("utf-16"), "line 1: this is not UTF-8"),
        ("", "no header"),
        ("a.jpg,A dog\n", "no header"),
        ("image,caption\n", "has no captions"),
        ("image,caption\na.jpg,A dog, running\n", "line 2: there are 3 cells"),
        ("image,caption\na.jpg,A dog\nthat runs\n", "line 3: there are too few cells"),
        ('image,caption\na.jpg,"A dog\nb.jpg,A cat\n', "line 2: a cell is wrongly quoted"),
        ('image,caption\na.jpg,"A dog\nb.jpg,A cat"\n', "line 2: .*runs on into the next row"),
        ("image,caption\n,A dog\n", "line 2: the image's file name is missing"),
        ("\nimage,caption,comment\n", "line 2: the columns 'caption' and 'comment' could each be"),
        ("image,filename,text\n", "'image' and 'filename' could each be the image"),
        ("image,caption,split\na.jpg,A,train\na.jpg,B,Test\n", "line 3: a.jpg is in two splits"),
        ("image,caption,split\na.jpg,A,spare\n", "line 2: the split 'spare'"),
        ("image,caption\na.jpg," + "x" * 10_001, "line 2: 10,001 characters are over the limit"),
        ("a.jpg#0\tA dog\nthat runs\n", "line 2: expected name.jpg#0"),
        ('{"image": "a.jpg", "caption": "A"}\n{"image": ', "line 2: not valid JSON"),
        ('{"image": "a.jpg", "caption": "A", "caption": "B"}', "the key 'caption' twice"),
        ('[{"image": "a.jpg", "caption": 5}]', "entry 1: the caption 5 is not text"),
        ('[{"image": "a.jpg", "caption": "\\ud83d"}]', "half of a Unicode"),
        ('{"images": [], "annotations": [{"image_id": 1, "bbox": []}]}', "COCO's caption file"),
        (
            '{"images": [], "annotations": [{"image_id": 1, "caption": "A"}]}',
            "no entry for image_id 1",
        ),
        ("image,caption\na.jpg,['A dog' 'A ca\n", "line 2: the list .* is cut short"),
        ("image,caption\na.jpg,['A dog' ... 'A cat']\n", "line 2: the list .* is cut short"),
        ('{"image": ["a.jpg"], "text": ["A", "B"]}', "must be equally long"),
        ('{"a.jpg": "A", "a.jpg": "B"}', "the key 'a.jpg' twice"),
        ('{"image": "a.jpg", "label": "A"}', "The columns are 'image', 'label'"),
        ("[" * 50_000, "from line 1"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_ambiguous_files_name_the_cause(content, message):
    with pytest.raises(SatError, match=message):
        read(content)


def test_a_file_past_the_limit_is_refused_unread():
    with Path("huge.csv").open("wb") as file:
        file.truncate(files.MAX_TEXT_BYTES + 1)
    with pytest.raises(SatError, match=r"huge\.csv is over the limit of 500 MB"):
        read_captions(Path("huge.csv"))
