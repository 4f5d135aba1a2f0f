"""Turns images with more than 8 bits or with extra bands into ones that Pillow can show.

`docs/reference/images.md` states the rules. A change to them needs a new name in `SCALING`.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

# Feature caches and trained models store this name, to record which rules converted their images to
# 8 bits.
SCALING = "percentile"

# The fraction of the darkest pixel values, and of the brightest, that is ignored as outliers when
# an image's value range is measured.
_IGNORED_SHARE = 0.005
_SENSOR_BITS = (8, 10, 12, 14, 16)


class Bands(NamedTuple):
    """An image's raw pixel values, for all of its bands (channels), and how to interpret them."""

    values: NDArray[Any]  # (height, width, bands)
    bits: int | None = None  # bits per value, if the file declares fewer than the dtype holds
    white_is_zero: bool = False
    planar: bool = False  # True if the file stores each channel whole, one after another
    alpha: int | None = None  # the index of the transparency (alpha) channel, if there is one
    premultiplied: bool = False  # True if the colour values are already multiplied by alpha


class Converted(NamedTuple):
    """An image that was converted to 8 bits per channel, with a record of the conversion."""

    image: Image.Image
    # Describes the conversion for the user, such as "were scaled from 12 bits to 8".
    adjustment: str = ""
    # The name of this module's conversion rules (`SCALING`) if they affected the pixels. None if
    # the image needed at most a plain reduction of its bit depth.
    scaling: str | None = None


def to_8_bits(bands: Bands) -> Converted:
    """Convert raw pixel values to an 8-bit grey or RGB image, keeping any alpha channel.

    If there are more than three colour channels, only the first three are used.
    """
    values = bands.values
    count = 3 if values.shape[2] - (bands.alpha is not None) >= 3 else 1
    levels, adjustment, is_plain = _scaled(values[..., :count], bands.bits)
    adjustments = [adjustment] if adjustment else []
    is_plain &= not (bands.white_is_zero or (bands.planar and values.dtype != np.uint8))
    if bands.white_is_zero:
        levels = 255 - levels
        adjustments.append("were inverted because they store white as zero")
    mode = "RGB" if count == 3 else "L"
    if bands.alpha is not None:
        is_plain &= values.dtype == np.uint8
        opacity = _opacity(values[..., bands.alpha], bands.bits)
        levels, mode = np.dstack([levels, opacity]), mode + ("a" if bands.premultiplied else "A")
    if values.shape[2] > len(mode):
        adjustments.append(f"were read from the first {count} of their {values.shape[2]} bands")
        is_plain = False
    image = Image.frombytes(mode, levels.shape[1::-1], levels.tobytes())
    image = image.convert(mode.upper())  # converting RGBa to RGBA undoes premultiplied alpha
    return Converted(image, " and ".join(adjustments), None if is_plain else SCALING)


def is_transparency(band: NDArray[Any], bits: int | None) -> bool:
    """Return whether a channel looks like real transparency.

    At least a quarter of its non-zero pixels must be fully opaque. The check is needed because
    programs often label an infrared channel as alpha.
    """
    opacity = _opacity(band, bits)
    return bool(4 * np.count_nonzero(opacity == 255) >= np.count_nonzero(opacity))


def _opacity(band: NDArray[Any], bits: int | None) -> NDArray[np.uint8]:
    opaque = 1 if band.dtype.kind == "f" else 2**bits - 1 if bits else np.iinfo(band.dtype).max
    return _as_bytes(np.rint(band * np.float32(255 / opaque)))


def _scaled(values: NDArray[Any], bits: int | None) -> tuple[NDArray[np.uint8], str, bool]:
    """Scale pixel values to 8 bits.

    Returns the 8-bit values, a description of the scaling, and whether simply reducing the bit
    depth would give the same result. That bit depth is `bits` if the file declares it, and
    otherwise the smallest one that holds every value.
    """
    if values.dtype == np.uint8 and bits is None:
        return values, "", True
    if values.dtype == np.uint16 and bits is None and _was_widened(values):
        return (values >> 8).astype(np.uint8), "", True
    finite = values[np.isfinite(values)]
    if not finite.size:
        raise ValueError("none of its pixels is a number")
    shares = [_IGNORED_SHARE, 1 - _IGNORED_SHARE]
    low, high = np.quantile(finite, shares, method="nearest").tolist()
    depth = bits or _depth(high)
    white = 1 if values.dtype.kind == "f" and high <= 1 else 2**depth
    if low < high and (low < 0 or high > white or high - low < white / 4):
        levels = np.rint((values - np.float64(low)) * (255 / (high - low)))
        return (
            _as_bytes(levels),
            "were stretched to 8 bits from a narrow or unusual range",
            False,
        )
    if white == 1:
        return _as_bytes(np.rint(values * 255)), "", bool(finite.min() >= 0 and finite.max() <= 1)
    is_plain = values.dtype.kind != "f" and depth == (bits or _depth(finite.max()))
    return (
        _as_bytes(values * np.float32(256 / white)),
        f"were scaled from {depth} bits to 8",
        is_plain,
    )


def _was_widened(values: NDArray[Any]) -> bool:
    """Return whether 16-bit pixel values are just 8-bit values multiplied by 257 or by 256."""
    low_bytes = values & 255
    return bool((low_bytes == values >> 8).all() or not low_bytes.any())


def _depth(brightest: float) -> int:
    return next((bits for bits in _SENSOR_BITS if brightest < 2**bits), _SENSOR_BITS[-1])


def _as_bytes(levels: NDArray[Any]) -> NDArray[np.uint8]:
    """Clip pixel values to 0–255 and convert them to uint8. NaN (missing data) becomes 0."""
    return np.asarray(np.nan_to_num(levels).clip(0, 255), np.uint8)
