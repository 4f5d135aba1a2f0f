"""Parquet, with the images inside it or beside it."""

import random
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from data_support import collect
from support import Patches, datasets_of, make_images

from show_attend_tell import SatError, extract_features
from show_attend_tell.data.formats.captions import read_captions
from show_attend_tell.data.formats.parquet import ImageCursor, Table
from show_attend_tell.data.image_files import load_cached_image
from show_attend_tell.data.images import load_image
from show_attend_tell.shared.store.cache import Cache


@pytest.fixture
def photos():
    make_images(Path("photos"), 12)
    return sorted(Path("photos").iterdir())


def write(name, rows, **options):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.Table.from_pylist(rows), name, **options)
    return Path(name)


def inside(photo, name=None):
    image = {"bytes": photo.read_bytes(), "path": name or photo.name}
    return {"image": image, "text": f"image number {photo.stem}"}


def extract(**arguments):
    return Cache(extract_features(encoder=Patches(), **arguments))


def test_every_form_gives_the_cache_of_a_folder_and_a_csv(photos):
    def cache(out, **arguments):
        return datasets_of(extract(out=out, **arguments).path) | {"source": None}

    forms = {
        "inside": lambda p: inside(p),
        "made elsewhere": lambda p: inside(p, f"C:\\Users\\me\\{p.name}"),
        "bytes and a name": lambda p: {"jpg": p.read_bytes(), "Filename": p.name},
        "with a mask": lambda p: inside(p) | {"mask": b"1", "embedding": [0.5]},
        "beside": lambda p: {"file_name": p.name},
        "beside, as Hugging Face's": lambda p: {"image": {"bytes": None, "path": p.name}},
    }
    clean = cache("clean.h5", images="photos", captions="captions.csv")
    for form, cells in forms.items():
        rows = [cells(photo) | {"text": [f"image number {photo.stem}"]} for photo in photos]
        table = write("train.parquet", rows, row_group_size=5)
        folder = "photos" if "beside" in form else None
        assert cache(f"{form}.h5", images=folder, captions=table) == clean, form


def test_shards_give_splits_and_a_name_may_mean_several_images(photos):
    write("set/data/train-00000-of-00002.parquet", [inside(p, "a.png") for p in photos[:2]])
    write("set/data/train-00001-of-00002.parquet", [inside(p) for p in photos[2:8]])
    write("set/data/test-00000-of-00001.parquet", [inside(photos[8], "002.png")])
    cache = extract(images="set")
    assert len({example.id for example in cache.examples}) == 9
    assert [(e.id, e.captions) for e in cache.examples if e.split == "test"] == [
        ("test/002.png", ("image number 008",))
    ]
    for example in cache.examples:
        wanted = load_image(photos[int(example.captions[0][-3:])])
        assert load_cached_image(cache.contents.source, example) == wanted
    with pytest.raises(SatError, match="would lose 6 of its 9"):
        extract(captions=sorted(Path("set/data").iterdir())[:2])


def test_rows_with_the_same_nameless_image_are_one_image():
    rows = [
        {"image": {"bytes": b"%d" % (n % 2), "path": None}, "caption": f"{n}"} for n in range(4)
    ]
    examples = read_captions(write("a.parquet", rows))
    assert [list(example.captions) for example in examples] == [["0", "2"], ["1", "3"]]


def test_metadata_may_be_parquet(photos):
    write("photos/metadata.parquet", [{"file_name": p.name, "text": "A"} for p in photos])
    assert [r.id for r in collect(images=Path("photos")).examples] == [p.name for p in photos]


def test_a_cached_image_is_none_once_it_is_gone_or_changed(photos):
    table = write("a.parquet", [inside(photo) for photo in photos])
    caches = extract(captions=table), extract(images="photos", captions="captions.csv", out="b.h5")

    def found():
        return [
            [bool(load_cached_image(c.contents.source, e)) for e in c.examples[:3]] for c in caches
        ]

    assert found() == [[True] * 3] * 2
    photos[0].unlink()
    photos[1].write_bytes(photos[5].read_bytes())
    write(table, [inside(photo) for photo in photos[1:]])
    assert found() == [[False, False, True]] * 2
    table.unlink()
    assert found()[0] == [False] * 3


def test_a_bad_image_is_named_by_its_row_and_can_be_skipped(photos):
    photos[3].write_text("not an image")
    table = write("a.parquet", [inside(photo) for photo in photos])
    with pytest.raises(SatError, match=r"003\.png \(row 4 of .*a\.parquet\) is not an image"):
        extract(captions=table)
    write(table, [*map(inside, photos), {"image": None, "text": "No image"}])
    assert len(extract(captions=table, skip_bad=True).examples) == 11


def test_extraction_passes_over_a_file_three_times_whatever_its_order(photos, monkeypatch):
    table = write("a.parquet", [inside(photo) for photo in reversed(photos)])
    passes, rows = [], Table.rows
    monkeypatch.setattr(Table, "rows", lambda *arguments: passes.append(1) or rows(*arguments))
    extract(captions=table)
    assert len(passes) == 3  # for captions, for checking and for encoding


@pytest.mark.parametrize("group", [1, 7, 1000])
def test_the_cursor_gives_any_row_in_any_order(group):
    table = write("a.parquet", [{"image": b"%d" % n} for n in range(80)], row_group_size=group)
    wanted, cursor = random.Random(group).choices(range(80), k=60), ImageCursor()
    assert [int(cursor.read(table, "image", row)) for row in wanted] == wanted


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ({"image": b"1", "label": 3}, "The columns are 'image', 'label'. Add --caption-column"),
        ({"left": b"1", "right": b"2", "text": "A"}, "left, right could each be the image"),
        ({"image": b"1", "text": 5}, "row 1: the caption 5 is not text"),
    ],
)
def test_ambiguous_tables_name_the_cause(row, message):
    with pytest.raises(SatError, match=message):
        read_captions(write("a.parquet", [row]))


def test_a_file_cut_short_is_named():
    table = write("a.parquet", [{"image": b"1", "text": "A"}])
    table.write_bytes(table.read_bytes()[:-9])
    with pytest.raises(SatError, match=r"a\.parquet cannot be read as Parquet.*download it again"):
        read_captions(table)
