"""Planning, filling and publishing a cache."""

import errno
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from PIL import Image
from support import Patches, datasets_of, make_photos

from show_attend_tell import SatError, extract_features
from show_attend_tell.data.records import Record
from show_attend_tell.data.splits import PUBLISHED, fingerprint
from show_attend_tell.extract import writer
from show_attend_tell.shared.files import sole_writer
from show_attend_tell.shared.store.cache import Cache

OUT = Path("feats.h5")


@pytest.fixture
def extract():
    """Extracts 40 photos, and returns how many it encoded."""
    photos = make_photos(Path("photos"), 40)

    def extract(**arguments):
        Patches.seen = 0
        extract_features(**{**photos, "encoder": Patches(), **arguments})
        return Patches.seen

    return extract


def cut_short(name):
    noise = np.random.default_rng(0).integers(256, size=(200, 200, 3), dtype=np.uint8)
    Image.fromarray(noise).save(path := Path("photos", name), "JPEG")
    path.write_bytes(path.read_bytes()[:5000])


def test_plain_h5py_reads_it(extract):
    assert extract() == 40
    with h5py.File(OUT) as file:
        assert (file["features"].shape, file["features"].chunks) == ((40, 14, 14, 8), None)
        assert file["image_ids"].asstr()[1] == "001.png"
        assert file["captions"].asstr()[1] == "photo number 001"
        assert file["photo_sizes"][1].tolist() == [16, 12]
        assert np.array_equal(file["features"][7].reshape(196, 8), Cache(OUT).read([7])[0])


def test_only_new_and_changed_photos_are_encoded_again(extract, capsys):
    extract()
    assert extract() == 0
    assert "up to date" in capsys.readouterr().err

    Path("photos/003.png").unlink()
    Path("photos/004.png").rename("photos/renamed.png")
    Image.open("photos/005.png").rotate(180).save("photos/005.png")
    captions = make_photos(Path("photos"), 2, start=50)["captions"]
    assert extract() == 3
    captions.write_text(captions.read_text().replace("number", "no."))
    assert extract() == 0
    extract(out="fresh.h5")
    assert datasets_of(OUT) == datasets_of("fresh.h5")


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(errno.ENOSPC, "full")], ids=repr)
def test_an_interrupted_cache_is_refused_and_then_continued(extract, monkeypatch, error):
    write = writer.GridWriter.write

    def failing(self, rows, grids):
        if rows[0] > (0, 0):
            raise error
        write(self, rows, grids)

    with monkeypatch.context() as patch:
        patch.setattr(writer.GridWriter, "write", failing)
        with pytest.raises(type(error)):
            extract()
    for path in (OUT, Path("feats.h5.partial")):
        with pytest.raises(SatError, match="not finished"):
            Cache(path)
    done = Cache(Path("feats.h5.partial"), unfinished=True).filled.sum()
    assert done > 0
    assert extract() == 40 - done
    extract(out="unbroken.h5")
    assert datasets_of(OUT) == datasets_of("unbroken.h5")


def test_an_unreadable_leftover_harms_nothing(extract):
    extract()
    Path("feats.h5.partial").write_bytes(OUT.read_bytes()[:500])
    make_photos(Path("photos"), 1, start=40)
    assert extract() == 1
    assert len(Cache(OUT).entries) == 41


def test_a_photo_cut_short_is_named_and_can_be_skipped(extract, capsys):
    cut_short("035.png")
    with pytest.raises(SatError, match=r"035\.png cannot be read.*truncated.*--skip-bad"):
        extract(device="cpu")
    Path("photos/036.png").write_text("not a photo")
    Path("photos/037.png").unlink()
    assert extract(skip_bad=True) == 37 - 32
    said = capsys.readouterr().err
    assert [f"Skipped: photos/03{n}.png" in said for n in (4, 5, 6, 7)] == [False, True, True, True]
    assert len(Cache(OUT).entries) == 37


def test_missing_photos_are_counted_before_any_is_encoded(extract):
    for number in range(30, 35):
        Path(f"photos/0{number}.png").unlink()
    with pytest.raises(SatError, match=r"5 of 40 photos are not in photos: 030\.png.* and 2 more"):
        extract()
    assert Patches.seen == 0
    shutil.rmtree("photos")
    Path("photos").mkdir()
    with pytest.raises(SatError, match="40 of 40 photos are not in"):
        extract(skip_bad=True)


@pytest.mark.parametrize("lost", range(4))
def test_skipping_a_photo_leaves_no_drawn_split_empty(lost):
    photos = make_photos(Path("photos"), 4)
    Path(f"photos/00{lost}.png").write_text("not a photo")
    cache = Cache(extract_features(**photos, encoder=Patches(), skip_bad=True))
    assert sorted(entry.split for entry in cache.entries) == ["test", "train", "val"]


def test_copies_in_different_splits_are_named(extract, capsys):
    extract(out="distinct.h5")
    assert "Identical" not in capsys.readouterr().err
    for number in range(1, 40):
        shutil.copy("photos/000.png", f"photos/{number:03}.png")
    extract()
    assert "Identical files lie in different splits" in capsys.readouterr().err


def test_space_is_checked_before_the_first_photo(extract, monkeypatch):
    nearly_full = shutil.disk_usage(".")._replace(free=10**5)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: nearly_full)
    with pytest.raises(SatError, match="Free some space"):
        extract()
    assert Patches.seen == 0


def test_a_second_writer_is_refused(extract):
    with sole_writer(OUT), pytest.raises(SatError, match="Another command is writing"):
        extract()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"encoder": Patches(1)}, "weights"),
        ({"resize": "whole"}, "resize crop against whole"),
        ({"grid": 7}, "shape"),
    ],
)
def test_features_of_another_kind_are_neither_reused_nor_lost(extract, change, message):
    extract()
    before = OUT.read_bytes()
    with pytest.raises(SatError, match=f"{message}.*--overwrite"):
        extract(**change)
    assert OUT.read_bytes() == before
    assert extract(**change, overwrite=True) == 40


def test_another_file_is_not_overwritten(extract):
    with pytest.raises(SatError, match="is not a cache"):
        extract(out="captions.csv")
    assert Path("captions.csv").read_text().startswith("image,caption")


@pytest.mark.parametrize(
    "slip", [{"limit": 1}, {"dataset": "shapes", "images": None, "captions": None, "limit": 2}]
)
def test_a_slip_of_the_flags_loses_no_encoded_photo(extract, slip):
    extract()
    with pytest.raises(SatError, match=r"would lose (37|40) of its 40.*--overwrite"):
        extract(**slip)
    assert len(Cache(OUT).entries) == 40
    assert extract(**slip, overwrite=True) == len(Cache(OUT).entries) == 3 * slip["limit"]


def test_a_short_caption_file_drops_most_photos_only_if_they_are_gone(extract, capsys):
    extract()
    Path("few.csv").write_text("\n".join(Path("captions.csv").read_text().splitlines()[:6]))
    with pytest.raises(SatError, match="would lose 35 of its 40"):
        extract(captions="few.csv")
    for photo in sorted(Path("photos").iterdir())[5:]:
        photo.unlink()
    assert extract(captions="few.csv") == 0
    assert "Dropping 35 of the 40 photos" in capsys.readouterr().err


def test_a_limit_can_be_raised_and_overwriting_encodes_anew(extract):
    assert [extract(limit=1), extract(), extract(overwrite=True)] == [3, 37, 40]


def test_unfinished_work_outlives_a_forgotten_flag(extract):
    cut_short("035.png")
    with pytest.raises(SatError, match="truncated"):
        extract(resize="whole", device="cpu")
    with pytest.raises(SatError, match=r"partial was encoded another way.*--overwrite"):
        extract(skip_bad=True)
    assert extract(resize="whole", skip_bad=True) == 39 - 32


@pytest.mark.parametrize(("lost", "splits"), [("train", "published"), ("test", "given")])
def test_a_split_without_some_held_out_photos_is_not_the_published_one(monkeypatch, lost, splits):
    photos = Path("data/flickr8k/Images")
    photos.mkdir(parents=True)
    names = [f"{split}{n}.jpg" for split in ("train", "val", "test") for n in (0, 1)]
    lists = [Record(name, split=name[:-5]) for name in names]
    monkeypatch.setitem(PUBLISHED, "flickr8k", fingerprint("flickr8k", lists))
    for shade, name in enumerate(names):
        Image.new("L", (8, 8), 40 * shade).save(photos / name)
    rows = "".join(f"{name},a photo,{name[:-5]}\n" for name in names)
    photos.with_name("captions.txt").write_text("image,caption,split\n" + rows)
    (photos / f"{lost}0.jpg").write_text("not a photo")
    cache = Cache(extract_features("flickr8k", encoder=Patches(), skip_bad=True))
    assert cache.contents.source.splits == splits
