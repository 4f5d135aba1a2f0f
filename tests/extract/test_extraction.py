"""Making, continuing and updating a cache."""

import errno
import json
import shutil
from collections import Counter
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
from PIL import Image
from support import ROOT, Patches, datasets_of, make_images, run_command

from show_attend_tell import SatError, extract_features
from show_attend_tell.data.splits import PUBLISHED, fingerprint
from show_attend_tell.extract import writer
from show_attend_tell.extract.command import main
from show_attend_tell.extract.encoder import Encoder
from show_attend_tell.shared.examples import Example
from show_attend_tell.shared.files import sole_writer
from show_attend_tell.shared.store.cache import Cache

OUT = Path("feats.h5")


@pytest.fixture
def extract():
    """Extracts 40 images, and returns how many it encoded.

    An update encodes one stored image again to check the encoder. That one is not counted.
    """
    images = make_images(Path("photos"), 40)

    def extract(**arguments):
        stored = writer.stored_contents(Path(arguments.get("out", OUT)))
        Patches.seen = 0
        extract_features(**{**images, "encoder": Patches(), **arguments})
        return Patches.seen - (stored is not None and not arguments.get("overwrite"))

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
        assert file["captions"].asstr()[1] == "image number 001"
        assert file["photo_sizes"][1].tolist() == [16, 12]
        assert np.array_equal(file["features"][7].reshape(196, 8), Cache(OUT).read([7])[0])


def test_only_new_and_changed_images_are_encoded_again(extract, capsys):
    extract()
    assert extract() == 0
    assert "up to date" in capsys.readouterr().err

    Path("photos/003.png").unlink()
    Path("photos/004.png").rename("photos/renamed.png")
    Image.open("photos/005.png").rotate(180).save("photos/005.png")
    captions = make_images(Path("photos"), 2, start=50)["captions"]
    assert extract() == 3
    captions.write_text(captions.read_text().replace("number", "no."))
    assert extract() == 0
    extract(out="fresh.h5")
    assert datasets_of(OUT) | {"splits": None} == datasets_of("fresh.h5") | {"splits": None}


@pytest.mark.parametrize("error", [KeyboardInterrupt(), OSError(errno.ENOSPC, "full")], ids=repr)
def test_an_interrupted_cache_is_refused_and_then_continued(extract, monkeypatch, error):
    write = writer.SlotWriter.write

    def failing(self, rows, grids):
        if rows[0] > 0:
            raise error
        write(self, rows, grids)

    with monkeypatch.context() as patch:
        patch.setattr(writer.SlotWriter, "write", failing)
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
    make_images(Path("photos"), 1, start=40)
    assert extract() == 1
    assert len(Cache(OUT).examples) == 41


def test_a_truncated_image_is_named_and_can_be_skipped(extract, capsys):
    cut_short("035.png")
    with pytest.raises(SatError, match=r"035\.png cannot be read.*truncated.*--skip-bad"):
        extract()
    assert Patches.seen == 0
    Path("photos/036.png").write_text("not an image")
    Path("photos/037.png").unlink()
    assert extract(skip_bad=True) == 37
    notes = capsys.readouterr().err
    assert [f"Skipped: photos/03{n}.png" in notes for n in (4, 5, 6, 7)] == [
        False,
        True,
        True,
        True,
    ]
    assert len(Cache(OUT).examples) == 37


def test_missing_images_are_counted_before_any_is_encoded(extract):
    for number in range(30, 35):
        Path(f"photos/0{number}.png").unlink()
    with pytest.raises(SatError, match=r"5 of 40 images are not in photos: 030\.png.* and 2 more"):
        extract()
    assert Patches.seen == 0
    shutil.rmtree("photos")
    Path("photos").mkdir()
    with pytest.raises(SatError, match="40 of 40 images are not in"):
        extract(skip_bad=True)


@pytest.mark.parametrize("lost", range(4))
def test_skipping_an_image_leaves_no_drawn_split_empty(lost):
    images = make_images(Path("photos"), 4)
    Path(f"photos/00{lost}.png").write_text("not an image")
    cache = Cache(extract_features(**images, encoder=Patches(), skip_bad=True))
    assert sorted(example.split for example in cache.examples) == ["test", "train", "val"]


def splits_of(path=OUT):
    return {example.images[0].sha256: example.split for example in Cache(path).examples}


def test_known_images_keep_their_splits_when_moved_or_joined_by_others(extract):
    extract()
    before = splits_of()
    Path("top").mkdir()
    Path("photos").rename("top/2024")
    assert (extract(images="top"), splits_of()) == (0, before)
    for count in range(1, 60, 9):
        extract(**make_images(Path("top/2024"), count, start=40) | {"images": "top"})
        assert splits_of().items() >= before.items()
        before = splits_of()
    assert Counter(before.values()) == {"train": 75, "val": 10, "test": 10}


def test_another_set_with_the_same_names_is_refused(extract):
    extract()
    make_images(Path("dogs/photos"), 40, start=100)
    for image in Path("dogs/photos").iterdir():
        image.rename(image.with_name("0" + image.name[1:]))
    with pytest.raises(SatError, match=r"another data set.*would lose 40 of its 40"):
        extract(images="dogs/photos")


def test_a_cache_may_hold_test_images_alone(extract):
    lines = Path("captions.csv").read_text().splitlines()
    Path("captions.csv").write_text(
        "\n".join([lines[0] + ",split", *(f"{x},test" for x in lines[1:])])
    )
    extract()
    assert set(splits_of().values()) == {"test"}


def test_a_limit_samples_the_whole_split_but_keeps_an_older_caches_images(extract, monkeypatch):
    extract(limit=4, out="sample.h5")
    with monkeypatch.context() as patch:
        patch.setattr("show_attend_tell.data.collect.sample_key", str.encode)  # the first ones
        extract(limit=4)
    first, sample = (Cache(Path(name)) for name in (OUT, "sample.h5"))
    assert max(first.examples[row].id for row in first.rows("train")) < "012"
    assert max(sample.examples[row].id for row in sample.rows("train")) > "020"
    assert (extract(limit=4), Cache(OUT).examples) == (0, first.examples)
    assert extract(limit=6) == 2


def as_format_2(path):
    """Rewrite a cache of single images as the first release stored it."""
    with h5py.File(path, "r+") as file, h5py.File(ROOT / "tests/fixtures/v2/feats.h5") as old:
        for name in file.keys() - old.keys():
            del file[name]
        del file.attrs["views"], file.attrs["precision"]
        encoding = json.loads(file.attrs["encoding"]) | {"pixels": 224}
        source = json.loads(file.attrs["source"])
        source |= {"photo_root": source["image_root"], "photo_tables": []}
        for name, values in ("encoding", encoding), ("source", source):
            file.attrs[name] = json.dumps({key: values[key] for key in json.loads(old.attrs[name])})
        file.attrs["format_version"] = 2


def test_an_old_cache_is_upgraded_and_nothing_is_encoded(extract):
    extract()
    whole, encoding = datasets_of(OUT), Cache(OUT).encoding
    as_format_2(OUT)
    assert Cache(OUT).examples[0].images[0].perceptual_hash == ""
    assert Cache(OUT).encoding.difference(encoding) is None
    assert extract() == 0
    assert datasets_of(OUT) == whole | {"precision": ""}


def save_thermal_image(name):
    levels = np.random.default_rng(0).integers(29_000, 30_000, (12, 16), dtype=np.uint16)
    Image.fromarray(levels).save(Path("photos", name))


def test_the_scaling_of_deep_images_is_announced_once_and_recorded(extract, capsys):
    extract()
    ordinary = Cache(OUT).encoding
    save_thermal_image("003.png")
    extract()
    assert capsys.readouterr().err.count("003.png") == 1
    make_images(Path("photos"), 1, start=40)
    extract()
    assert (ordinary.scaling, Cache(OUT).encoding.scaling) == (None, "percentile")
    assert ordinary.difference(Cache(OUT).encoding) is None


def test_the_old_and_the_new_scaling_are_never_mixed(extract):
    save_thermal_image("003.png")
    extract()
    new = Cache(OUT).encoding
    as_format_2(OUT)
    assert "more than 8 bits" in Cache(OUT).encoding.difference(new)
    with pytest.raises(SatError, match=r"another rule \(003\.png\).*--overwrite"):
        extract()
    assert extract(overwrite=True) == 40


def test_overwriting_with_another_encoder_drops_the_old_encoders_options(extract):
    extract(resize="crop", grid=1, size=32)
    extract_features(
        **make_images(Path("photos"), 3), encoder=torch.nn.AvgPool2d(16), overwrite=True
    )
    assert (Cache(OUT).encoding.resize, Cache(OUT).encoding.shape) == ("whole", (14, 14, 3))


def test_a_caption_file_without_the_test_rows_is_refused(extract):
    header, *lines = Path("captions.csv").read_text().splitlines()
    splits = ["train"] * 32 + ["val"] * 4 + ["test"] * 4
    rows = [f"{header},split", *map(",".join, zip(lines, splits, strict=True))]
    Path("captions.csv").write_text("\n".join(rows))
    extract()
    for remaining in (0, 1):
        Path("captions.csv").write_text("\n".join(rows[: 37 + remaining]))
        with pytest.raises(SatError, match="of the 4 in its test split.*--overwrite"):
            extract()
    assert len(Cache(OUT).rows("test")) == 4
    Path("captions.csv").write_text("\n".join(rows[:-1]))
    assert (extract(), len(Cache(OUT).rows("test"))) == (0, 3)


def test_the_device_is_named(extract, capsys):
    extract(device="cpu")
    assert "Using cpu" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--images nowhere", "nowhere"),
        ("--images photos --captions nothing.csv", "nothing.csv"),
        ("--images photos --captions captions.csv --caption-column text", "text"),
        ("--images photos --encoder vgg", "no encoder 'vgg'"),
        ("--images photos --weights vgg.pth", "no weights file"),
        ("--images photos --size wide", "--size must be"),
    ],
)
def test_a_mistake_is_reported_before_torch_is_imported(flags, message):
    make_images(Path("photos"), 3)
    script = (
        "import atexit, sys; atexit.register(lambda: print('torch' in sys.modules));"
        "from show_attend_tell.extract.command import main; main()"
    )
    done = run_command("python", "-c", script, *flags.split())
    assert (done.returncode, done.stdout) == (1, "False\n")
    assert message in done.stderr


@pytest.mark.parametrize(("resize", "suggested"), [("whole", True), ("crop", False)])
def test_fine_tuning_is_suggested_for_a_small_cache_that_general_can_read(
    resize, suggested, capsys
):
    make_images(Path("photos"), 3)
    flags = f"--images photos --captions captions.csv --encoder siglip --resize {resize}"
    main(flags.split(), standalone_mode=False)
    ending = "feats.h5 --init-from general\n" if suggested else "--features feats.h5\n"
    assert capsys.readouterr().err.endswith(ending)


def test_changed_code_or_precision_is_noticed(extract, monkeypatch):
    extract(precision="bfloat16")
    make_images(Path("photos"), 1, start=40)
    with pytest.raises(SatError, match="encoded in bfloat16, not float32"):
        extract(precision="float32")
    assert (extract(), Cache(OUT).contents.precision) == (1, "bfloat16")
    forward = Patches.forward
    monkeypatch.setattr(Patches, "forward", lambda self, photos: forward(self, photos).relu())
    with pytest.raises(SatError, match=r"other features for 000\.png.*code"):
        extract()


@pytest.mark.parametrize("fitting", [5, 0])
def test_a_batch_shrinks_until_it_fits(extract, monkeypatch, fitting):
    extract(out="reference.h5")
    encode = Encoder.encode

    def encode_with_little_memory(self, pixels):
        if len(pixels) > fitting:
            cublas = RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED")
            raise cublas if len(pixels) % 16 else torch.OutOfMemoryError("CUDA out of memory.")
        return encode(self, pixels)

    monkeypatch.setattr(Encoder, "encode", encode_with_little_memory)
    if fitting:
        extract()
        assert datasets_of(OUT) == datasets_of("reference.h5")
    else:
        with pytest.raises(SatError, match=r"not enough memory .* one image.*--device"):
            extract()


def test_space_is_checked_before_the_first_image(extract, monkeypatch):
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
        ({"resize": "crop"}, "resize whole against crop"),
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
    "mistake", [{"limit": 1}, {"dataset": "shapes", "images": None, "captions": None, "limit": 2}]
)
def test_a_wrong_flag_loses_no_encoded_image(extract, mistake):
    extract()
    with pytest.raises(SatError, match=r"would lose (37|40) of its 40.*--overwrite"):
        extract(**mistake)
    assert len(Cache(OUT).examples) == 40
    assert extract(**mistake, overwrite=True) == len(Cache(OUT).examples) == 3 * mistake["limit"]


def test_a_short_caption_file_drops_most_images_only_if_they_are_gone(extract, capsys):
    extract()
    Path("few.csv").write_text("\n".join(Path("captions.csv").read_text().splitlines()[:6]))
    with pytest.raises(SatError, match="would lose 35 of its 40"):
        extract(captions="few.csv")
    for image in sorted(Path("photos").iterdir())[5:]:
        image.unlink()
    assert extract(captions="few.csv") == 0
    assert "Dropping 35 of the 40 images" in capsys.readouterr().err


def test_a_limit_can_be_raised_and_overwriting_encodes_anew(extract):
    assert [extract(limit=1), extract(), extract(overwrite=True)] == [3, 37, 40]


def test_unfinished_work_outlives_a_forgotten_or_changed_flag(extract, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(writer, "publish", lambda _: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            extract(resize="crop")
    with pytest.raises(SatError, match=r"partial was encoded another way.*--overwrite"):
        extract(resize="whole")
    assert (extract(), Cache(OUT).encoding.resize) == (0, "crop")


@pytest.mark.parametrize(("lost", "splits"), [("train", "published"), ("test", "given")])
def test_a_split_without_some_held_out_images_is_not_the_published_one(monkeypatch, lost, splits):
    photos = Path("data/flickr8k/Images")
    photos.mkdir(parents=True)
    names = [f"{split}{n}.jpg" for split in ("train", "val", "test") for n in (0, 1)]
    lists = [Example(name, (), split=name[:-5]) for name in names]
    monkeypatch.setitem(PUBLISHED, "flickr8k", fingerprint("flickr8k", lists))
    for shade, name in enumerate(names):
        Image.new("L", (8, 8), 40 * shade).save(photos / name)
    rows = "".join(f"{name},an image,{name[:-5]}\n" for name in names)
    photos.with_name("captions.txt").write_text("image,caption,split\n" + rows)
    (photos / f"{lost}0.jpg").write_text("not an image")
    cache = Cache(extract_features("flickr8k", encoder=Patches(), skip_bad=True))
    assert cache.contents.source.splits == splits


def test_a_short_caption_file_is_refused_after_the_images_have_moved(extract):
    extract()
    Path("photos").rename("moved")
    Path("few.csv").write_text("\n".join(Path("captions.csv").read_text().splitlines()[:6]))
    with pytest.raises(SatError, match="would lose 35 of its 40"):
        extract(images="moved", captions="few.csv")
    assert extract(images="moved") == 0
