import io
import struct
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageOps
from support import ROOT
from torchvision import transforms

from show_attend_tell.data import images
from show_attend_tell.data.images import BadImageError, inspect_image, load_image
from show_attend_tell.extract.resizing import resize_image


def half_dark():
    pixels = np.full((20, 40), 200, np.uint8)
    pixels[:, :20] = 60
    return Image.fromarray(pixels)


@pytest.mark.parametrize(
    ("mode", "kind", "name"),
    [
        ("L", "JPEG", "a.JPG"),
        ("P", "GIF", "a.gif"),
        ("RGBA", "PNG", "a.jpg"),
        ("CMYK", "JPEG", "a.jpg"),
        ("I;16", "PNG", "a.png"),
        ("RGB", "WEBP", "a.webp"),
    ],
)
def test_each_kind_is_read_as_a_viewer_shows_it(mode, kind, name):
    deep = Image.fromarray(np.asarray(half_dark()).astype(np.uint16) * 257)
    (deep if mode == "I;16" else half_dark().convert(mode)).save(name, kind)
    image = load_image(Path(name))
    assert image.getpixel((5, 5)) == pytest.approx((60,) * 3, abs=4)
    assert image.getpixel((35, 5)) == pytest.approx((200,) * 3, abs=4)


def test_transparency_lies_over_white():
    Image.new("RGBA", (4, 4), (255, 0, 0, 0)).save("clear.png")
    Image.new("P", (4, 4)).save("clear.gif", transparency=0)
    assert {load_image(Path(n)).getpixel((0, 0)) for n in ("clear.png", "clear.gif")} == {
        (255,) * 3
    }


def test_exif_rotation_is_applied():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    half_dark().save("turned.jpg", exif=exif)
    image = load_image(Path("turned.jpg"))
    assert image.size == inspect_image(Path("turned.jpg"))[2:] == (20, 40)
    assert image.getpixel((15, 5))[0] < 100 < image.getpixel((15, 35))[0]


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("mode", ["L", "RGB"])
def test_a_tiff_is_turned_as_other_images_are(orientation, mode):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    noise = Image.fromarray(np.random.default_rng(0).integers(256, size=(6, 9), dtype=np.uint8))
    for name in ("a.tif", "a.png"):
        noise.convert(mode).save(name, exif=exif)
    wanted = load_image(Path("a.png"))
    assert np.array_equal(load_image(Path("a.tif")), wanted)
    assert inspect_image(Path("a.tif"))[2:] == wanted.size


def test_heic_is_read_upright():
    path = ROOT / "tests/fixtures/turned.heic"
    image = load_image(path)
    assert image.size == inspect_image(path)[2:] == (64, 128)
    assert image.getpixel((50, 5))[0] < 100 < image.getpixel((50, 120))[0]
    with pytest.raises(BadImageError, match=r"cut\.heic"):
        load_image(path.read_bytes()[:-60], "cut.heic")


def test_bytes_and_open_files_are_read_as_paths_are(monkeypatch):
    half_dark().save(path := Path("a.jfif"), "JPEG")
    content = path.read_bytes()
    assert inspect_image(content) == inspect_image(path)
    assert load_image(content) == load_image(io.BytesIO(content)) == load_image(path)
    monkeypatch.setattr(images, "MAX_IMAGE_BYTES", len(content) - 1)
    with pytest.raises(BadImageError, match="The image is over"):
        load_image(io.BytesIO(content))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("side", [11_000, 30_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    Path("huge.ppm").write_bytes(b"P5 %d %d 255 " % (side, side))
    with pytest.raises(BadImageError, match=r"huge\.ppm has more than 120,000,000 pixels"):
        inspect_image(Path("huge.ppm"))


def test_too_many_bytes_are_refused():
    with Path("huge.jpg").open("wb") as file:
        file.truncate(images.MAX_IMAGE_BYTES + 1)
    with pytest.raises(BadImageError, match=r"huge\.jpg is over 500 MB"):
        load_image(Path("huge.jpg"))


def check_against_torchvision(image):
    for resize, steps in {
        "crop": [transforms.Resize(256), transforms.CenterCrop(224)],
        "whole": [transforms.Resize((224, 224))],
    }.items():
        gaps = np.abs(
            resize_image(image, resize, (224, 224), "bilinear")
            - np.int16(transforms.Compose(steps)(image))
        )
        assert gaps.max() <= 1


@pytest.mark.parametrize("size", [(640, 427), (333, 500), (224, 224), (31, 17), (1001, 258)])
def test_preprocessing_equals_torchvisions(size):
    pixels = np.random.default_rng(0).integers(256, size=(*size[::-1], 3), dtype=np.uint8)
    check_against_torchvision(Image.fromarray(pixels))


def test_preprocessing_equals_torchvisions_on_real_images(real_data):
    for path in sorted((real_data / "coco-sample/images").iterdir()):
        check_against_torchvision(load_image(path))


def test_a_sliver_is_not_scaled_up_whole():
    assert resize_image(Image.new("RGB", (1, 60_000), "red"), "crop", (224, 224), "bilinear")[
        0, 0
    ].tolist() == [255, 0, 0]


def test_only_heic_needs_its_plugin(monkeypatch):
    Image.init()
    monkeypatch.delitem(Image.OPEN, "HEIF", raising=False)
    monkeypatch.setitem(sys.modules, "pillow_heif", None)
    half_dark().save("a.png")
    assert load_image(Path("a.png")).size == (40, 20)
    with pytest.raises(BadImageError, match="pip install pillow-heif"):
        load_image(ROOT / "tests/fixtures/turned.heic")


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_mistyped_tag_changes_nothing_and_an_image_is_turned_once(orientation):
    def saved(name, *resolution):
        tags = [struct.pack("<HHII", 0x112, 3, 1, orientation), *resolution]
        exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, len(tags)) + b"".join(tags) + bytes(4)
        noise = np.random.default_rng(0).integers(256, size=(6, 9, 3), dtype=np.uint8)
        Image.fromarray(noise).save(name, exif=exif)
        return Path(name)

    wanted = ImageOps.exif_transpose(Image.open(saved("clean.jpg")))
    found = load_image(saved("odd.jpg", struct.pack("<HHI4s", 0x11A, 2, 3, b"72")))
    assert np.array_equal(found, wanted)
    assert np.array_equal(images.as_viewed(found), wanted)
