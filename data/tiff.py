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
    """Return a TIFF's first page, undecoded, if it has over 8 bits or extra channels, else None."""
    file.seek(0)
    # TiffFile needs no closing here, because the caller opened the file and will close it.
    page = tifffile.TiffFile(file).pages.first
    colour_bands = _COLOUR_BANDS.get(page.photometric)
    if colour_bands is None or page.dtype is None:
        return None
    is_deep = page.dtype not in (np.bool_, np.uint8)
    return page if is_deep or page.samplesperpixel > colour_bands else None


def read_bands(page: tifffile.TiffPage) -> Bands:
    """Decode the raw pixel values of a TIFF page that `deep_page` returned."""
    # tifffile's axes are (planes, depth, height, width, samples). The image's channels lie along
    # either the planes axis or the samples axis.
    stored = page.asarray(squeeze=False, maxworkers=1)[:, 0]
    values = np.moveaxis(stored, 0, -1).reshape(page.imagelength, page.imagewidth, -1)
    bits = page.bitspersample if page.bitspersample != 8 * values.itemsize else None
    white_is_zero = page.photometric == PHOTOMETRIC.MINISWHITE
    bands = Bands(values, bits, white_is_zero, planar=len(stored) > 1)
    for index, meaning in enumerate(page.extrasamples, values.shape[2] - len(page.extrasamples)):
        if meaning != EXTRASAMPLE.UNSPECIFIED and is_transparency(values[..., index], bits):
            return bands._replace(alpha=index, premultiplied=meaning == EXTRASAMPLE.ASSOCALPHA)
    return bands
