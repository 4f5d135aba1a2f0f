"""Reads the TIFF files that Pillow would misread: those with over 8 bits or with extra bands."""

from typing import IO

import numpy as np
import tifffile
from tifffile import EXTRASAMPLE, PHOTOMETRIC

from show_attend_tell.data.deep_images import Bands, is_transparency

_COLOUR_BANDS: dict[int, int] = {
    PHOTOMETRIC.MINISWHITE: 1,
    PHOTOMETRIC.MINISBLACK: 1,
    PHOTOMETRIC.RGB: 3,
}


def deep_page(file: IO[bytes]) -> tifffile.TiffPage | None:
    """Return the first page of such a TIFF without decoding it, or None for an ordinary TIFF."""
    file.seek(0)
    page = tifffile.TiffFile(file).pages.first  # it does not own the file, so it needs no closing
    colour_bands = _COLOUR_BANDS.get(page.photometric)
    if colour_bands is None or page.dtype is None:
        return None
    is_deep = page.dtype not in (np.bool_, np.uint8)
    return page if is_deep or page.samplesperpixel > colour_bands else None


def read_bands(page: tifffile.TiffPage) -> Bands:
    """Decode a page that `deep_page` returned."""
    # The axes are planes, depth, height, width and samples. Bands are either planes or samples.
    stored = page.asarray(squeeze=False, maxworkers=1)[:, 0]
    values = np.moveaxis(stored, 0, -1).reshape(page.imagelength, page.imagewidth, -1)
    bits = page.bitspersample if page.bitspersample != 8 * values.itemsize else None
    white_is_zero = page.photometric == PHOTOMETRIC.MINISWHITE
    bands = Bands(values, bits, white_is_zero, planar=len(stored) > 1)
    for index, meaning in enumerate(page.extrasamples, values.shape[2] - len(page.extrasamples)):
        if meaning != EXTRASAMPLE.UNSPECIFIED and is_transparency(values[..., index], bits):
            return bands._replace(alpha=index, premultiplied=meaning == EXTRASAMPLE.ASSOCALPHA)
    return bands
