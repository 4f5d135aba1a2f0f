"""Turns images with more than 8 bits or with extra bands into ones that Pillow can show.

`docs/reference/images.md` states the rules. A change to them needs a new name in `SCALING`.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

SCALING = "percentile"  # the name under which caches and runs record these rules

_IGNORED_SHARE = 0.005  # of the darkest values, and of the brightest ones
_SENSOR_BITS = (8, 10, 12, 14, 16)


class Bands(NamedTuple):
    """An image's values as its file stores them."""

    values: NDArray[Any]  # (height, width, bands)
    bits: int | None = None  # if the file declares fewer than its data type holds
    white_is_zero: bool = False
    planar: bool = False  # the file stores one band after another
    alpha: int | None = None  # the index of the band that the file calls transparency
    premultiplied: bool = False  # the colours were multiplied by that band


class Converted(NamedTuple):
    """An 8-bit image, with what was done to make it."""

    image: Image.Image
    adjustment: str = ""  # what was done, as a phrase that starts with "were"
    # `SCALING` if the pixels depend on these rules. None if Pillow and the bit depth suffice.
    scaling: str | None = None


def to_8_bits(bands: Bands) -> Converted:
    """Return the grey band or the first three bands in 8 bits, with the transparency if any."""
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
    image = image.convert(mode.upper())  # which undoes the premultiplication
    return Converted(image, " and ".join(adjustments), None if is_plain else SCALING)


def is_transparency(band: NDArray[Any], bits: int | None) -> bool:
    """Return whether a band is a cut-out's mask. Writers often mark infrared as transparency."""
    opacity = _opacity(band, bits)
    return bool(4 * np.count_nonzero(opacity == 255) >= np.count_nonzero(opacity))


def _opacity(band: NDArray[Any], bits: int | None) -> NDArray[np.uint8]:
    opaque = 1 if band.dtype.kind == "f" else 2**bits - 1 if bits else np.iinfo(band.dtype).max
    return _as_bytes(np.rint(band * np.float32(255 / opaque)))


def _scaled(values: NDArray[Any], bits: int | None) -> tuple[NDArray[np.uint8], str, bool]:
    """Return 8-bit levels, what was done, and whether the plain bit depth gives the same levels.

    The plain bit depth is the declared one, or else the smallest that holds every value.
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
    """Return whether these are 8-bit levels that were multiplied by 257 or by 256."""
    low_bytes = values & 255
    return bool((low_bytes == values >> 8).all() or not low_bytes.any())


def _depth(brightest: float) -> int:
    return next((bits for bits in _SENSOR_BITS if brightest < 2**bits), _SENSOR_BITS[-1])


def _as_bytes(levels: NDArray[Any]) -> NDArray[np.uint8]:
    """Clip to 0–255. NaN, which marks missing data, becomes 0."""
    return np.asarray(np.nan_to_num(levels).clip(0, 255), np.uint8)
