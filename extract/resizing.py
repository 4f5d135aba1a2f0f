"""How an image is fitted to the encoder's input, and which of its pixels the grid then covers.

An `image_size` is (width, height), as in Pillow. An encoder's `size` is (height, width).
"""

import math

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from show_attend_tell.shared.store.encoding import Encoding

Box = tuple[float, float, float, float]  # left, top, right, bottom


def resize_image(
    image: Image.Image, resize: str, size: tuple[int, int], interpolation: str = "bilinear"
) -> NDArray[np.uint8]:
    """Crop, stretch or pad an image to the encoder's input size, as a (height, width, 3) array."""
    method = Image.Resampling[interpolation.upper()]
    if resize != "pad":
        box = _central_crop(image.size, size) if resize == "crop" else None
        return np.array(image.resize(size[::-1], method, box))
    # Pad with white, which is also the fill for transparent areas. On a scanned page or a formula,
    # white padding creates no artificial edge.
    padded = Image.new("RGB", size[::-1], "white")
    padded.paste(image.resize(_fitted_size(image.size, size), method))
    return np.array(padded)


def seen_box(image_size: tuple[int, int], encoding: Encoding) -> Box:
    """Return the box of the original image, in pixels, that the encoder's feature grid covers.

    With padding, the area reaches beyond the image's right or bottom edge.
    """
    if encoding.resize == "crop":
        return _central_crop(image_size, encoding.size)
    if encoding.resize == "whole":
        return (0, 0, *image_size)
    (width, height), (input_height, input_width) = image_size, encoding.size
    fitted_width, fitted_height = _fitted_size(image_size, encoding.size)
    return 0, 0, width * input_width / fitted_width, height * input_height / fitted_height


def image_extent(image_size: tuple[int, int], encoding: Encoding) -> list[int]:
    """Return how many [rows, columns] of the feature grid cover the image rather than padding."""
    fitted = _fitted_size(image_size, encoding.size)[::-1]
    sides = zip(fitted, encoding.shape[:2], encoding.size, strict=True)
    return [math.ceil(pixels * cells / total) for pixels, cells, total in sides]


def image_mask(image_size: tuple[int, int], encoding: Encoding) -> NDArray[np.bool_] | None:
    """Return a flat boolean mask of the feature grid that is False where a cell is only padding.

    Returns None if the encoder does not pad images.
    """
    if encoding.resize != "pad":
        return None
    rows, columns = image_extent(image_size, encoding)
    mask = np.zeros(encoding.shape[:2], bool)
    mask[:rows, :columns] = True
    return mask.ravel()


def _fitted_size(image_size: tuple[int, int], size: tuple[int, int]) -> tuple[int, int]:
    """Return the largest (width, height) of the image's aspect ratio that fits in `size`."""
    width, height = image_size
    scale = min(size[1] / width, size[0] / height)
    return max(1, round(width * scale)), max(1, round(height * scale))


def _central_crop(image_size: tuple[int, int], size: tuple[int, int]) -> Box:
    """Return the box of the centre crop that the Show, Attend and Tell paper uses.

    The paper scales the short side to 256 pixels and keeps the central 224×224. Other input sizes
    keep that ratio. The rounding matches torchvision's Resize and CenterCrop.
    """
    axes = list(zip(image_size, size[::-1], strict=True))
    tight_side, tight_pixels = max(axes, key=lambda axis: axis[1] / axis[0])

    def span(side: int, pixels: int) -> tuple[float, float]:
        scaled = int(round(tight_pixels * 256 / 224) * side / tight_side)
        start = round((scaled - pixels) / 2)
        return start * side / scaled, (start + pixels) * side / scaled

    (left, right), (top, bottom) = (span(*axis) for axis in axes)
    return left, top, right, bottom
