"""The forms in which a `Captioner` accepts an image."""

import io
import os
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from show_attend_tell.data.images import MAX_PIXELS, BadImageError, as_viewed, load_image
from show_attend_tell.shared.files import StrPath

ImageInput = StrPath | bytes | BinaryIO | Image.Image | NDArray[Any] | Tensor

_CHANNEL_COUNTS = (1, 3, 4)  # grey, RGB and RGBA


def read_image(image: ImageInput, scaling: str | None = None) -> Image.Image:
    """Return the input as an RGB image, with its EXIF rotation applied.

    `scaling` says how pixel values of more than 8 bits are mapped to the range 0 to 255.
    """
    if isinstance(image, Image.Image):
        return as_viewed(image, scaling)
    if isinstance(image, Tensor):
        pixels = (image.float() if image.is_floating_point() else image).numpy(force=True)
        return _from_pixels(pixels, usual_channel_axis=0)
    if isinstance(image, np.ndarray):
        return _from_pixels(image, usual_channel_axis=2)
    if isinstance(image, str | os.PathLike):
        return load_image(Path(image), scaling=scaling)
    if isinstance(image, bytes):
        return load_image(image, scaling=scaling)
    if hasattr(image, "read") and not isinstance(image, io.TextIOBase):
        # Rewind, so that one open file can be captioned and then drawn. A pipe cannot be rewound.
        with suppress(AttributeError, OSError):
            image.seek(0)
        return load_image(image, scaling=scaling)
    raise BadImageError(
        "An image must be a path, bytes, a binary file, a PIL image, an array or a tensor, not "
        f"{type(image).__name__}."
    )


def _from_pixels(pixels: NDArray[Any], usual_channel_axis: int) -> Image.Image:
    """Convert an array with its channels on the first or the last axis to a PIL image.

    If either axis could hold the channels, `usual_channel_axis` is used.
    """
    shape = pixels.shape
    if pixels.ndim == 2:
        pixels, usual_channel_axis = pixels[..., None], 2
    candidates = (usual_channel_axis, 0, 2) if pixels.ndim == 3 else ()
    axes = [axis for axis in candidates if pixels.shape[axis] in _CHANNEL_COUNTS]
    if not axes or not pixels.size:
        raise BadImageError(
            "An image's shape must be (height, width), with 1, 3 or 4 channels first or last, not "
            f"{shape}. Pass a batch of images to caption_all, and features as features=."
        )
    pixels = np.moveaxis(pixels, axes[0], 2)
    if pixels[..., 0].size > MAX_PIXELS:
        raise BadImageError(f"The image has more than {MAX_PIXELS:,} pixels. Scale it down.")

    white = 1 if pixels.dtype.kind in "fb" else 255
    # Allow a small margin, because resizing can leave float pixels slightly outside 0 to 1.
    if pixels.dtype.kind not in "fbiu" or not -0.01 <= pixels.min() <= pixels.max() <= white + 0.01:
        raise BadImageError(
            "Pixels must be integers from 0 to 255, or floating-point numbers from 0 to 1. Do not "
            "apply the encoder's normalisation: the Captioner does that."
        )
    if white == 1:
        pixels = (255 * pixels.clip(0, 1)).round()
    pixels = pixels[..., 0] if pixels.shape[2] == 1 else pixels
    return as_viewed(Image.fromarray(pixels.astype(np.uint8)))
