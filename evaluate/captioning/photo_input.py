"""The forms in which `Captioner` takes a photo."""

import io
import os
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from show_attend_tell.data.photos import MAX_PIXELS, BadPhotoError, as_viewed, load_photo
from show_attend_tell.shared.files import StrPath

Photo = StrPath | bytes | BinaryIO | Image.Image | NDArray[Any] | Tensor

_CHANNELS = (1, 3, 4)  # grey, RGB, RGBA


def viewed(photo: Photo) -> Image.Image:
    if isinstance(photo, Image.Image):
        return as_viewed(photo)
    if isinstance(photo, Tensor):
        pixels = (photo.float() if photo.is_floating_point() else photo).numpy(force=True)
        return _from_pixels(pixels, usual_axis=0)
    if isinstance(photo, np.ndarray):
        return _from_pixels(photo, usual_axis=2)
    if isinstance(photo, str | os.PathLike):
        return load_photo(Path(photo))
    if isinstance(photo, bytes):
        return load_photo(photo)
    if hasattr(photo, "read") and not isinstance(photo, io.TextIOBase):
        with suppress(AttributeError, OSError):  # a stream has no start to go back to
            photo.seek(0)  # as one file may be captioned, and then drawn
        return load_photo(photo)
    raise BadPhotoError(
        "A photo is a path, bytes, a binary file, a PIL image, an array or a tensor, not "
        f"{type(photo).__name__}. Give several to caption_all, in a list."
    )


def _from_pixels(pixels: NDArray[Any], usual_axis: int) -> Image.Image:
    """Channels may come first or last. Where both could be, they are on the `usual_axis`."""
    shape = pixels.shape
    if pixels.ndim == 2:
        pixels, usual_axis = pixels[..., None], 2
    axes = [a for a in (usual_axis, 0, 2) if pixels.ndim == 3 and pixels.shape[a] in _CHANNELS]
    if not axes or not pixels.size:
        raise BadPhotoError(
            "A photo's shape is (height, width), with 1, 3 or 4 channels first or last, not "
            f"{shape}. Give a batch to caption_all."
        )
    pixels = np.moveaxis(pixels, axes[0], 2)
    if pixels[..., 0].size > MAX_PIXELS:
        raise BadPhotoError(f"The photo has more than {MAX_PIXELS:,} pixels. Scale it down.")

    white = 1 if pixels.dtype.kind in "fb" else 255
    # Resampling leaves floating-point pixels a hair outside their range.
    if pixels.dtype.kind not in "fbiu" or not -0.01 <= pixels.min() <= pixels.max() <= white + 0.01:
        raise BadPhotoError(
            "Pixels are whole numbers from 0 to 255, or floating-point from 0 to 1. Give them "
            "without the encoder's normalisation, which is done for you."
        )
    if white == 1:
        pixels = (255 * pixels.clip(0, 1)).round()
    pixels = pixels[..., 0] if pixels.shape[2] == 1 else pixels
    return as_viewed(Image.fromarray(pixels.astype(np.uint8)))
