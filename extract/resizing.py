"""How an image is fitted to the encoder's input, and which pixels the grid then covers."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from show_attend_tell.shared.store.cache import Encoding

Box = tuple[float, float, float, float]  # left, top, right, bottom


def seen_box(image_size: tuple[int, int], encoding: Encoding) -> Box:
    """Return the area that the grid covers, in the pixels of a (width, height) image."""
    return _box(image_size, encoding.resize, encoding.size)


def resize_image(
    image: Image.Image, resize: str, size: tuple[int, int], interpolation: str = "bilinear"
) -> NDArray[np.uint8]:
    """Return the (height, width, 3) pixels that an encoder with this input size is given."""
    method = Image.Resampling[interpolation.upper()]
    return np.array(image.resize(size[::-1], method, _box(image.size, resize, size)))


def _box(image_size: tuple[int, int], resize: str, size: tuple[int, int]) -> Box:
    if resize == "whole":
        return (0, 0, *image_size)
    pixels = size[0]

    def span(side: int) -> tuple[float, float]:
        scaled = int(round(pixels * 256 / 224) * side / min(image_size))
        start = round((scaled - pixels) / 2)
        return start * side / scaled, (start + pixels) * side / scaled

    (left, right), (top, bottom) = map(span, image_size)
    return left, top, right, bottom
