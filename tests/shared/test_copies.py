"""Copies of a picture are found, and kept out of scores."""

import io
import itertools
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps
from support import Patches

from show_attend_tell import SatError, extract_features
from show_attend_tell.data.images import hash_image, load_image
from show_attend_tell.data.sets.shapes import Thing, paint
from show_attend_tell.shared.store.cache import Cache
from show_attend_tell.shared.store.copies import as_array, copy_pairs, have_copies
from show_attend_tell.shared.store.run import SHIPPED_RUNS, Run
from show_attend_tell.shared.store.trained_on import TrainedOn, scored_rows, trained_on


def picture(seed):
    coarse = np.random.default_rng(seed).integers(256, size=(9, 12, 3), dtype=np.uint8)
    return Image.fromarray(coarse).resize((301, 227))


def hashed(photo, kind="BMP", **options):
    photo.save(file := io.BytesIO(), kind, **options)
    return hash_image(file.getvalue())


def copies_of(photo):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    return [
        hashed(photo, "JPEG", quality=60),
        hashed(photo.resize((photo.width // 2, photo.height // 2)), "JPEG"),
        hashed(ImageOps.mirror(photo)),
        hashed(photo.convert("L")),
        hashed(photo.rotate(90, expand=True), "JPEG", exif=exif),
    ]


def test_copies_are_found_and_other_pictures_are_not():
    originals = as_array([hashed(picture(seed)) for seed in range(5)])
    copies = as_array([each for seed in range(10) for each in copies_of(picture(seed))])
    assert have_copies(copies, originals).tolist() == [True] * 25 + [False] * 25
    assert {(a // 5, b // 5) for a, b in copy_pairs(copies)} == {(n, n) for n in range(10)}


def test_a_faint_images_copy_is_found_through_the_noise_of_jpeg():
    faint = picture(0).convert("L").point(lambda level: 90 + level // 14)
    assert have_copies(as_array(copies_of(faint)), as_array([hashed(faint)])).all()


def test_pictures_that_are_only_alike_are_no_copies():
    drawings = [
        paint([Thing(colour, shape, (20 + shift, 80, 70 + shift, 130))])
        for colour, shape, shift in itertools.product(("red", "blue"), ("circle", "square"), (0, 2))
    ]
    blanks = [Image.new("L", (30, 30), shade) for shade in (0, 0, 3)]
    noise = np.random.default_rng(0).normal(90, 4, (6, 64, 64)).astype(np.uint8)
    hashes = [hashed(each) for each in (*drawings, *blanks, *map(Image.fromarray, noise))]
    assert list(copy_pairs(as_array([*hashes, "", ""]))) == []


def cache_of(splits, out="feats.h5"):
    rows = [f"{name},image {name},{split}" for name, split in splits.items()]
    Path("captions.csv").write_text("\n".join(["image,caption,split", *rows]))
    return Cache(extract_features(images=".", captions="captions.csv", encoder=Patches(), out=out))


@pytest.fixture
def leaky():
    """Three of its four test images are copies of its training images."""
    for number in range(5):
        picture(number).save(f"{number}.jpg")
    Image.open("0.jpg").save("0.png")
    ImageOps.mirror(Image.open("1.jpg")).save("mirrored.jpg")
    Image.open("2.jpg").save("renamed.jpg", quality=70)
    tests = dict.fromkeys(["0.png", "mirrored.jpg", "renamed.jpg", "4.jpg"], "test")
    return cache_of({f"{n}.jpg": "train" for n in range(3)} | {"3.jpg": "val"} | tests)


def names(cache, rows):
    return [cache.examples[row].id for row in rows]


@pytest.mark.parametrize("has_hashes", [True, False])
def test_copies_of_training_images_are_left_out(leaky, has_hashes):
    known = TrainedOn.of_rows(leaky, leaky.rows("train"))
    known = known if has_hashes else TrainedOn(known.digests)
    rows, left_out, count = scored_rows(known, leaky, "test")
    assert (names(leaky, rows), count) == (["4.jpg"], 0)
    assert names(leaky, left_out) == ["0.png", "mirrored.jpg", "renamed.jpg"]
    assert scored_rows(known, leaky, "val") == (leaky.rows("val"), [], 0)
    assert scored_rows(known, leaky, "train") == (leaky.rows("train"), [], 3)


def test_a_split_of_nothing_but_copies_is_refused(leaky):
    known = TrainedOn.of_rows(leaky, leaky.rows("train"))
    with pytest.raises(SatError, match="trained on all 1 test images"):
        scored_rows(known, cache_of({"mirrored.jpg": "test"}, "other.h5"), "test")


def test_a_published_test_split_keeps_only_its_own_sets_copies(leaky):
    source = replace(leaky.contents.source, dataset="flickr30k", splits="published")
    leaky.contents = replace(leaky.contents, source=source)
    leaky.examples[:] = [replace(e, id=f"{n}.jpg") for n, e in enumerate(leaky.examples)]
    known, tests = TrainedOn.of_rows(leaky, leaky.rows("train")), leaky.rows("test")
    assert scored_rows(known, leaky, "test") == (tests, [], 3)
    also = TrainedOn.union([known, TrainedOn.of_rows(leaky, tests[:2])])
    assert scored_rows(also, leaky, "test") == (tests[2:], tests[:2], 2)


@pytest.mark.parametrize("limit", [None, 8])
def test_copies_share_a_drawn_split(limit):
    for number in range(15):
        picture(number).save(f"{number}.jpg")
        shutil.copy(f"{number}.jpg", f"{number} (1).jpg")
        ImageOps.mirror(picture(number)).save(f"{number} mirrored.bmp")
    for photo in list(Path().iterdir()):
        Path(f"{photo}.txt").write_text(photo.stem.split()[0])
    first, again = (
        Cache(extract_features(images=".", encoder=Patches(), limit=limit)).examples for _ in "12"
    )
    assert first == again
    assert {example.split for example in first} == {"train", "val", "test"}
    assert len({(e.captions, e.split) for e in first}) == len({e.captions for e in first})
    assert limit or len(first) == 45


@pytest.mark.parametrize("folder", SHIPPED_RUNS, ids=lambda folder: folder.name)
def test_the_shipped_models_know_copies_of_their_training_images(real_data, folder):
    known = trained_on(Run.open(folder), []).perceptual_hashes
    for part, found in ("train", True), ("dev", False):
        listed = next(real_data.glob(f"flickr8k/*/Flickr_8k.{part}Images.txt")).read_text().split()
        photo = load_image(real_data / "flickr8k/Flicker8k_Dataset" / listed[0])
        assert have_copies(as_array(copies_of(photo)), known).tolist() == [found] * 5
