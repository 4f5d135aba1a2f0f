"""Copies of an image are found and kept out of scores. Images of one template are not copies."""

import io
import itertools
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageDraw, ImageOps
from support import Patches
from templates import TEMPLATES, frame, invoice, photograph, shirt

from show_attend_tell import SatError, extract_features
from show_attend_tell.data.images import load_image, scan_image
from show_attend_tell.data.sets.shapes import Thing, paint
from show_attend_tell.shared.store.cache import Cache
from show_attend_tell.shared.store.copies import as_array, copy_pairs, have_copies, is_current
from show_attend_tell.shared.store.run import Run
from show_attend_tell.shared.store.run_files import SHIPPED_RUNS
from show_attend_tell.shared.store.trained_on import TrainedOn, scored_rows, trained_on


def hashed(image, kind="BMP", **options):
    image.save(file := io.BytesIO(), kind, **options)
    return scan_image(file.getvalue()).perceptual_hash


def as_in_format_3(image_hash):
    return image_hash[: 2 * 119]


def copies_of(image):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    return [
        hashed(image, "JPEG", quality=60),
        hashed(image.resize((image.width // 2, image.height // 2)), "JPEG"),
        hashed(ImageOps.mirror(image)),
        hashed(image.convert("L")),
        hashed(image.rotate(90, expand=True), "JPEG", exif=exif),
    ]


def pairs_among(hashes):
    return sorted(copy_pairs(as_array(hashes)))


@pytest.mark.parametrize("stored", [str, as_in_format_3])
def test_copies_are_found_and_other_images_are_not(stored):
    originals = as_array([stored(hashed(photograph(seed))) for seed in range(5)])
    copies = as_array([each for seed in range(10) for each in copies_of(photograph(seed))])
    assert have_copies(copies, originals).tolist() == [True] * 25 + [False] * 25


def test_pairs_link_only_the_copies_of_one_image():
    copies = [each for seed in range(10) for each in copies_of(photograph(seed))]
    assert {(a // 5, b // 5) for a, b in pairs_among(copies)} == {(n, n) for n in range(10)}


def test_an_image_may_have_many_copies():
    copies = [hashed(photograph(0), "JPEG", quality=quality) for quality in range(60, 80)]
    assert have_copies(as_array(copies), as_array([hashed(photograph(0))])).all()


def test_a_faint_images_copy_is_found_through_the_noise_of_jpeg():
    faint = photograph(0).convert("L").point(lambda level: 90 + level // 14)
    assert have_copies(as_array(copies_of(faint)), as_array([hashed(faint)])).all()


def test_images_that_are_only_alike_are_not_copies():
    drawings = [
        paint([Thing(colour, shape, (20 + shift, 80, 70 + shift, 130))])
        for colour, shape, shift in itertools.product(("red", "blue"), ("circle", "square"), (0, 2))
    ]
    blanks = [Image.new("L", (30, 30), shade) for shade in (0, 3)]
    noise = np.random.default_rng(0).normal(90, 4, (6, 64, 64)).astype(np.uint8)
    hashes = [hashed(each) for each in (*drawings, *blanks, *map(Image.fromarray, noise))]
    assert pairs_among([*hashes, "", ""]) == []


@pytest.mark.parametrize("draw", TEMPLATES.values(), ids=TEMPLATES)
def test_images_of_one_template_are_not_copies_in_a_set_of_any_size(draw):
    hashes = [hashed(draw(number)) for number in range(300)]
    for count in 2, 5, 20, 300:
        assert pairs_among(hashes[:count]) == []
        assert not have_copies(as_array(hashes[:1]), as_array(hashes[1:count])).any()


def test_a_grey_shirt_is_not_a_copy_of_a_coloured_one_of_the_same_brightness():
    assert pairs_among([hashed(shirt(0, (76, 76, 76))), hashed(shirt(0, (255, 0, 0)))]) == []


def test_a_frame_with_a_faint_object_is_not_a_copy_of_the_empty_one():
    empty = photograph(0).point(lambda level: level * 3 // 4)
    levels = np.array(empty)
    levels[50:87, 50:87] += 20
    assert pairs_among([hashed(empty), hashed(Image.fromarray(levels))]) == []


def test_formulas_that_differ_in_one_symbol_are_not_copies():
    formulas = [Image.new("L", (200, 40), "white") for _ in range(2)]
    for image, last in zip(formulas, "68", strict=True):
        ImageDraw.Draw(image).text((5, 12), f"f(x) = (a + b) / (c - d) + 12{last}")
    assert pairs_among(map(hashed, formulas)) == []


@pytest.mark.parametrize("draw", [shirt, invoice, frame])
@pytest.mark.parametrize("stored", [str, as_in_format_3])
def test_identical_pixels_are_copies_even_among_images_of_one_template(draw, stored):
    known = as_array([stored(hashed(draw(number))) for number in range(60)])
    assert have_copies(as_array([hashed(draw(7), "PNG")]), known).all()


def test_identical_blank_images_are_copies():
    blank = Image.new("L", (30, 30))
    assert pairs_among([hashed(blank), hashed(blank, "PNG")]) == [(0, 1)]


def test_a_hash_of_an_earlier_format_is_not_current():
    image_hash = hashed(photograph(0))
    padded = as_array([as_in_format_3(image_hash)]).tobytes().hex()
    assert [is_current(each) for each in (image_hash, padded, "")] == [True, False, False]


def cache_of(splits, out="feats.h5"):
    rows = [f"{name},image {name},{split}" for name, split in splits.items()]
    Path("captions.csv").write_text("\n".join(["image,caption,split", *rows]))
    return Cache(extract_features(images=".", captions="captions.csv", encoder=Patches(), out=out))


@pytest.fixture
def leaky():
    """A cache in which three of the four test images are copies of training images."""
    for number in range(5):
        photograph(number).save(f"{number}.jpg")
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
    known = known if has_hashes else TrainedOn(known.public)
    rows, left_out, count = scored_rows(known, leaky, "test")
    assert (names(leaky, rows), count) == (["4.jpg"], 0)
    assert names(leaky, left_out) == ["0.png", "mirrored.jpg", "renamed.jpg"]
    assert scored_rows(known, leaky, "val") == (leaky.rows("val"), [], 0)
    assert scored_rows(known, leaky, "train") == (leaky.rows("train"), [], 3)


def test_other_images_under_the_old_names_and_captions_are_scored(leaky):
    known = TrainedOn.of_rows(leaky, leaky.rows("train"))
    for number in range(3):
        photograph(10 + number).save(f"{number}.jpg")
    refilled = cache_of({f"{n}.jpg": "test" for n in range(3)}, "refilled.h5")
    assert scored_rows(known, refilled, "test") == ([0, 1, 2], [], 0)


def test_an_example_is_left_out_if_any_of_its_images_was_trained_on(leaky):
    known = TrainedOn.of_rows(leaky, leaky.rows("train"))
    by_name = {example.id: example for example in leaky.examples}
    by_name["mirrored.jpg"].images = by_name["4.jpg"].images + by_name["mirrored.jpg"].images
    assert names(leaky, scored_rows(known, leaky, "test").rows) == ["4.jpg"]


def test_a_split_of_nothing_but_copies_is_refused(leaky):
    known = TrainedOn.of_rows(leaky, leaky.rows("train"))
    with pytest.raises(SatError, match="trained on all 1 test images"):
        scored_rows(known, cache_of({"mirrored.jpg": "test"}, "other.h5"), "test")


def test_a_published_test_split_keeps_only_its_own_sets_copies(leaky):
    source = replace(leaky.contents.source, dataset="flickr30k", splits="published")
    leaky.contents = replace(leaky.contents, source=source)
    for number, example in enumerate(leaky.examples):
        example.images = (replace(example.images[0], name=f"{number}.jpg"),)
    known, tests = TrainedOn.of_rows(leaky, leaky.rows("train")), leaky.rows("test")
    assert scored_rows(known, leaky, "test") == (tests, [], 3)
    also = TrainedOn.union([known, TrainedOn.of_rows(leaky, tests[:2])])
    assert scored_rows(also, leaky, "test") == (tests[2:], tests[:2], 2)


@pytest.mark.parametrize("limit", [None, 8])
def test_copies_share_a_drawn_split(limit):
    for number in range(15):
        photograph(number).save(f"{number}.jpg")
        shutil.copy(f"{number}.jpg", f"{number} (1).jpg")
        ImageOps.mirror(photograph(number)).save(f"{number} mirrored.bmp")
    for path in list(Path().iterdir()):
        Path(f"{path}.txt").write_text(path.stem.split()[0])
    first, again = (
        Cache(extract_features(images=".", encoder=Patches(), limit=limit)).examples for _ in "12"
    )
    assert first == again
    assert {example.split for example in first} == {"train", "val", "test"}
    assert len({(e.captions, e.split) for e in first}) == len({e.captions for e in first})
    assert limit or len(first) == 45


def test_shirts_are_split_like_any_other_images():
    for number in range(100):
        shirt(number).save(f"{number}.png")
        Path(f"{number}.txt").write_text("a shirt")
    cache = Cache(extract_features(images=".", encoder=Patches()))
    sizes = [len(cache.rows(split)) for split in ("train", "val", "test")]
    assert sizes == pytest.approx([80, 10, 10], abs=7)
    known = TrainedOn.of_rows(cache, cache.rows("train"))
    assert scored_rows(known, cache, "test").left_out == []


@pytest.mark.parametrize("folder", SHIPPED_RUNS, ids=lambda folder: folder.name)
def test_the_shipped_models_know_copies_of_their_training_images(real_data, folder):
    known = trained_on(Run.open(folder), []).perceptual_hashes
    for part, found in ("train", True), ("dev", False):
        listed = next(real_data.glob(f"flickr8k/*/Flickr_8k.{part}Images.txt")).read_text().split()
        image = load_image(real_data / "flickr8k/Flicker8k_Dataset" / listed[0])
        assert have_copies(as_array(copies_of(image)), known).tolist() == [found] * 5
