"""Images with more than 8 bits or with extra bands, as instruments write them."""

import io
from pathlib import Path

import numpy as np
import pytest
import tifffile
from imagecodecs import png_encode
from PIL import ExifTags, Image
from templates import photograph

from show_attend_tell.data.images import (
    BadImageError,
    as_viewed,
    inspect_image,
    load_image,
    scan_image,
)

RGB = np.asarray(photograph(0, (48, 36)))
GREY = RGB[..., 0].astype(np.uint16)
INFRARED = RGB[..., 1] // 2 + 10
CUT_OUT = np.where(np.arange(48) < 10, 255, 0).astype(np.uint8) * np.ones((36, 1), np.uint8)


def png(values):
    return png_encode(np.uint16(values))


def tiff(values, **options):
    tifffile.imwrite(file := io.BytesIO(), values, **options)
    return file.getvalue()


def with_stuck_pixels(values):
    values = values.copy()
    values[0, :3], values[1, :3] = 65535, 0
    return values


def error(content, wanted):
    """Return the mean difference in levels between a file as it is read and 8-bit pixels."""
    wanted = Image.fromarray(np.uint8(wanted)).convert("RGB")
    return np.abs(np.int16(load_image(content)) - np.int16(wanted)).mean()


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("shape", [(9, 12), (9, 12, 3)])
@pytest.mark.parametrize("encode", [png, tiff])
def test_a_file_of_16_bits_may_use_fewer(bits, shape, encode):
    values = np.random.default_rng(0).integers(2**bits, size=shape, dtype=np.uint16)
    assert error(encode(values), values >> bits - 8) == 0


def test_a_dark_image_that_was_widened_to_16_bits_stays_dark():
    assert error(png(GREY // 20 * 257), GREY // 20) == 0


def test_stuck_pixels_do_not_darken_an_image():
    assert error(png(with_stuck_pixels(GREY * 16)), GREY) < 1


@pytest.mark.parametrize(
    "content",
    [
        png(29_000 + GREY * 4),
        png(with_stuck_pixels(29_000 + GREY * 4)),
        tiff(np.int16(GREY) * 8 - 1000),
        tiff(np.uint32(GREY) * 10**6),
        tiff(np.float32(GREY) / 10 + 273),
        tiff(np.float64(GREY) / 10**4),
    ],
    ids=["thermal", "thermal with stuck pixels", "signed", "32 bits", "kelvin", "faint"],
)
def test_a_narrow_or_unusual_range_is_stretched(content):
    assert error(content, GREY) < 6
    assert "stretched" in scan_image(content).adjustment


def test_floating_point_pixels_run_from_0_to_1_and_missing_ones_are_black():
    values, wanted = np.float32(GREY / 255), GREY.copy()
    values[:5], wanted[:5] = np.nan, 0
    assert error(tiff(values), wanted) == 0


def test_an_image_without_any_number_is_refused():
    with pytest.raises(BadImageError, match="none of its pixels is a number"):
        load_image(tiff(np.full((5, 5), np.nan, np.float32)))


@pytest.mark.parametrize("values", [np.uint8(255 - GREY), (255 - GREY) * 257, (255 - GREY) * 16])
def test_white_is_zero_is_inverted_at_any_depth(values):
    content = tiff(values, photometric="miniswhite")
    assert error(content, GREY) == 0
    assert as_viewed(Image.open(io.BytesIO(content))) == load_image(content)


@pytest.mark.parametrize("meaning", ["unspecified", "unassalpha", "assocalpha"])
@pytest.mark.parametrize("factor", [np.uint8(1), np.uint16(16)], ids=["8 bits", "12 bits"])
def test_an_infrared_band_is_ignored_whatever_the_file_calls_it(meaning, factor):
    content = tiff(np.dstack([RGB, INFRARED]) * factor, photometric="rgb", extrasamples=[meaning])
    assert error(content, RGB) == 0
    assert "first 3 of their 4 bands" in scan_image(content).adjustment


@pytest.mark.parametrize("compression", [None, "lzw", "zlib"])
def test_the_first_three_of_many_planes_are_read(compression):
    planes = np.moveaxis(np.dstack([RGB, RGB]) * np.uint16(16), 2, 0)
    options = {"photometric": "minisblack", "planarconfig": "separate", "compression": compression}
    assert error(tiff(planes, **options), RGB) == 0


@pytest.mark.parametrize(
    "encode",
    [
        lambda rgba: tiff(rgba, extrasamples=["unassalpha"]),
        lambda rgba: tiff(rgba * (rgba[..., 3:] > 0), extrasamples=["assocalpha"]),
        lambda rgba: tiff(rgba * np.uint16(257), extrasamples=["unassalpha"]),
        lambda rgba: png(rgba * np.uint16(257)),
    ],
    ids=["tiff", "premultiplied tiff", "16-bit tiff", "16-bit png"],
)
def test_a_cut_out_lies_over_white(encode):
    assert error(encode(np.dstack([RGB, CUT_OUT])), np.where(CUT_OUT[..., None], RGB, 255)) == 0


def test_a_deep_tiff_is_read_upright():
    content = tiff(GREY * 16, extratags=[(ExifTags.Base.Orientation, "H", 1, 6)])
    assert error(content, np.rot90(GREY, -1)) == 0
    assert inspect_image(content)[2:] == (36, 48)


@pytest.mark.parametrize(
    "content",
    [
        png(29_000 + GREY),
        png(with_stuck_pixels(GREY * 16)),
        tiff(GREY * 257, photometric="miniswhite"),
        tiff(np.dstack([RGB, INFRARED]), extrasamples=["unassalpha"]),
    ],
    ids=["narrow", "stuck pixels", "white is zero", "infrared"],
)
def test_a_run_of_the_earlier_rule_refuses_an_image_that_is_now_read_differently(content):
    assert scan_image(content).scaling == "percentile"
    assert load_image(content, scaling="percentile") == load_image(content)
    with pytest.raises(BadImageError, match="scaled by another rule"):
        load_image(content, scaling="brightest-pixel")
    with pytest.raises(BadImageError, match="scaled by another rule"):
        as_viewed(Image.open(io.BytesIO(content)), "brightest-pixel")


@pytest.mark.parametrize(
    "content",
    [png(GREY * 16), tiff(RGB), tiff(np.float32(GREY / 255)), tiff(np.dstack([RGB, CUT_OUT]))],
    ids=["12 bits", "8 bits", "floating point", "cut-out"],
)
def test_a_run_of_the_earlier_rule_reads_an_image_on_which_both_rules_agree(content):
    assert scan_image(content).scaling is None
    assert load_image(content, scaling="brightest-pixel") == load_image(content)


@pytest.mark.filterwarnings("ignore::UserWarning")  # Pillow warns of damaged tags
@pytest.mark.parametrize("compression", [None, "lzw"])
def test_a_damaged_tiff_is_read_or_refused_with_a_message(compression):
    content, rng = tiff(GREY * 16, compression=compression), np.random.default_rng(0)
    refused = 0
    for position in range(4, 200):
        damaged = bytearray(content)
        damaged[position] = rng.integers(256)
        try:
            assert load_image(bytes(damaged)).mode == "RGB"
        except BadImageError:
            refused += 1
    assert refused
    Path("cut.tif").write_bytes(content[:-900])
    with pytest.raises(BadImageError, match=r"cut\.tif cannot be read"):
        load_image(Path("cut.tif"))
