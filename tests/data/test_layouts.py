"""Known data sets in each layout that they are passed around in, made up and real."""

import json
from collections import Counter
from pathlib import Path

import pytest
from data_support import collect, lay_out

from show_attend_tell import SatError
from show_attend_tell.data.formats.captions import read_captions
from show_attend_tell.data.splits import is_published

SPLITS = {"1.jpg": "train", "2.jpg": "train", "3.jpg": "val", "4.jpg": "test"}
TOKENS = "".join(f"{name}#0\tCaption, {name}\n" for name in SPLITS)
CSV = "image,caption\n" + "".join(f'{name}," Caption, {name}"\n' for name in SPLITS)
STRAY = "2258277193_586949ec62.jpg.1#0\tNo image\n"


def image_files(folder, name="{}.jpg", numbers=range(1, 5)):
    return {f"{folder}/{name.format(number)}": "" for number in numbers}


def lists(*names):
    return dict(zip(names, ["1.jpg\r\n2.jpg\r\n", "3.jpg\n\n", "4.jpg"], strict=True))


def flickr8k_text(folder):
    names = [f"{folder}Flickr_8k.{split}Images.txt" for split in ("train", "dev", "test")]
    lemmas = {f"{folder}Flickr8k.lemma.token.txt": TOKENS.replace("Caption", "lemma")}
    return {f"{folder}Flickr8k.token.txt": TOKENS + STRAY, **lemmas, **lists(*names)}


def karpathy(coco=False):
    images = []
    for number, (name, split) in enumerate(SPLITS.items(), 1):
        images.append(
            {"filename": name, "split": split, "sentences": [{"raw": f"Caption, {name}"}]}
        )
        if coco:
            part = "train2014" if number % 2 else "val2014"
            images[-1] |= {
                "filepath": part,
                "filename": f"COCO_{part}_{number:012}.jpg",
                "cocoid": number,
            }
    return json.dumps({"images": images})


def coco(year, annotations=True):
    files = {}
    for part, numbers in (f"train{year}", (1, 3)), (f"val{year}", (2, 4)):
        name = f"COCO_{part}_{{:012}}.jpg" if year == 2014 else "{:012}.jpg"
        files |= image_files(f"images/{part}", name, numbers)
        if annotations:
            files[f"annotations/captions_{part}.json"] = json.dumps(
                {
                    "images": [{"id": n, "file_name": name.format(n)} for n in numbers],
                    "annotations": [
                        {"image_id": n, "caption": f"Caption, {n}.jpg\n"} for n in numbers
                    ],
                }
            )
    return files


RESULTS = "image_name| comment_number| comment\n" + TOKENS.replace("#0\t", "| 0| ").replace(
    "4.jpg| 0|", "4.jpg| 0  "
)
HUB = "raw,sentids,split,filename,img_id\n" + "".join(
    f'"[""Caption, {name}""]",[0],{split},{name},0\n' for name, split in SPLITS.items()
)
MAC = image_files("__MACOSX/Flicker8k_Dataset", "._{}.jpg", range(9))
FLICKR30K = image_files("flickr30k-images") | {"results_20130124.token": TOKENS}
LAYOUTS = {
    "flickr8k original": (
        image_files("Flicker8k_Dataset") | MAC | flickr8k_text("Flickr8k_text/"),
        "given",
    ),
    "flickr8k loose": (
        image_files("Flickr8k_Dataset/Flicker8k_Dataset") | flickr8k_text(""),
        "given",
    ),
    "flickr8k without lists": (image_files("x") | {"Flickr8k.token.txt": TOKENS + STRAY}, "seeded"),
    "flickr8k Kaggle": (image_files("archive/Images") | {"archive/captions.txt": CSV}, "seeded"),
    "flickr8k Karpathy": (image_files("Images") | {"dataset_flickr8k.json": karpathy()}, "given"),
    "flickr30k original": (FLICKR30K, "seeded"),
    "flickr30k with lists": (FLICKR30K | lists("train.txt", "val.txt", "test.txt"), "given"),
    "flickr30k with Karpathy's": (
        FLICKR30K | {"splits/dataset_flickr30k.json": karpathy()},
        "given",
    ),
    "flickr30k Kaggle": (
        image_files("a/a") | image_files("a/a/a") | {"a/results.csv": RESULTS},
        "seeded",
    ),
    "flickr30k Kaggle captions": (image_files("Images") | {"captions.txt": CSV}, "seeded"),
    "flickr30k hub": (
        image_files("flickr30k-images") | {"flickr_annotations_30k.csv": HUB},
        "given",
    ),
    "coco 2014": (coco(2014), "seeded"),
    "coco 2017": (coco(2017), "seeded"),
    "coco 2014 with Karpathy's": (coco(2014) | {"dataset_coco.json": karpathy(True)}, "given"),
    "coco 2017 with Karpathy's": (coco(2017) | {"dataset_coco.json": karpathy(True)}, "given"),
    "coco Karpathy alone": (coco(2017, False) | {"dataset_coco.json": karpathy(True)}, "given"),
}


def sizes(collection):
    counts = Counter(example.split for example in collection.examples)
    return counts["train"], counts["val"], counts["test"]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_made_up_layouts(layout):
    (files, kind), dataset = LAYOUTS[layout], layout.split()[0]
    lay_out(files, Path("data", dataset))
    found = collect(dataset)
    assert (found.source.splits, sizes(found)) == (kind, (2, 1, 1))
    for example in found.examples:
        assert (found.image_root / example.id).is_file()
        assert list(example.captions) == [f"Caption, {example.id[-5:]}"]
        assert kind == "seeded" or example.split == SPLITS[example.id[-5:]]


def test_lists_of_bare_ids_are_called_another_split(capsys):
    root = lay_out(FLICKR30K | {"train.txt": "1\n2", "val.txt": "3", "test.txt": "4"})
    assert sizes(collect("flickr30k", root)) == (2, 1, 1)
    assert "Entities split, not the paper's" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "no flickr8k images .* and no captions .Flickr8k.token.txt"),
        (image_files("x"), "no flickr8k captions"),
    ],
)
def test_absent_data_says_what_where_and_how(files, message):
    with pytest.raises(SatError, match=f"{message}.*{Path.cwd().name}.*--download"):
        collect("flickr8k", lay_out(files))


def test_real_flickr8k(real_data):
    found = collect("flickr8k", real_data / "flickr8k")
    assert (sizes(found), found.source.splits) == ((6000, 1000, 1000), "published")
    assert {len(list(example.captions)) for example in found.examples} == {5}

    Path("Images").symlink_to(found.image_root)
    Path("captions.txt").symlink_to(real_data / "flickr8k-kaggle/captions.txt")
    assert sum(sizes(collect("flickr8k", Path()))) == 8091
    assert (
        collect("flickr8k", Path(), splits=real_data / "flickr8k/Flickr8k_text").examples
        == found.examples
    )
    karpathy = collect(
        "flickr8k", Path(), splits=real_data / "flickr8k-karpathy/dataset_flickr8k.json"
    )
    assert len(karpathy.examples) == 1807
    assert {(r.id, r.split) for r in karpathy.examples} < {(r.id, r.split) for r in found.examples}

    train, test = (next(r for r in found.examples if r.split == s) for s in ("train", "test"))
    train.split, test.split = "test", "train"
    assert not is_published("flickr8k", found.examples)


def test_real_flickr30k(real_data):
    Path("flickr30k-images").mkdir()
    for photo in (real_data / "flickr8k/Flicker8k_Dataset").iterdir():
        Path("flickr30k-images", photo.name.split("_")[0] + ".jpg").symlink_to(photo)
    Path("text").symlink_to(real_data / "flickr30k-part")
    found = collect("flickr30k", Path())
    assert (sizes(found), found.source.splits) == ((6993, 242, 243), "given")
    assert all((found.image_root / example.id).is_file() for example in found.examples)

    kaggle = read_captions(real_data / "flickr30k-kaggle/results.csv")
    assert [len(list(example.captions)) for example in kaggle] == [5, 5, 1]
    assert list(kaggle[2].captions) == ["A dog runs across the grass ."]


def test_real_coco(real_data):
    sample = real_data / "coco-sample"
    found = collect(images=sample / "images", captions=sample / "captions.json")
    assert [example.id for example in found.examples] == [
        f"{r.coco_id:012}.jpg" for r in found.examples
    ]
    assert len(found.examples) == 73
    first = read_captions(real_data / "coco-karpathy/dataset_coco.json")[0]
    assert (first.id, first.split, first.coco_id) == (
        "val2014/COCO_val2014_000000391895.jpg",
        "test",
        391895,
    )
