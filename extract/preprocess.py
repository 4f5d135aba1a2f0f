"""A photo into the square of pixels that an encoder sees."""

import numpy as np
import torch
from PIL import Image

Box = tuple[float, float, float, float]


def seen_box(size: tuple[int, int], resize: str, pixels: int) -> Box:
    """The part of a photo that its grid covers: left, top, right, bottom.

    "crop" is the paper's: the short side scaled to 256 and the central 224 kept, in proportion for
    other sizes, and rounded as torchvision's `Resize` and `CenterCrop` round.
    """
    if resize == "whole":
        return (0, 0, *size)

    def span(side: int) -> tuple[float, float]:
        scaled = int(round(pixels * 256 / 224) * side / min(size))
        start = round((scaled - pixels) / 2)
        return start * side / scaled, (start + pixels) * side / scaled

    (left, right), (top, bottom) = span(size[0]), span(size[1])
    return left, top, right, bottom


def square(
    photo: Image.Image, resize: str, pixels: int, interpolation: str = "bilinear"
) -> torch.Tensor:
    """(pixels, pixels, 3) bytes. Only the seen box is scaled, so a panorama costs no more."""
    box, method = seen_box(photo.size, resize, pixels), Image.Resampling[interpolation.upper()]
    return torch.from_numpy(np.array(photo.resize((pixels, pixels), method, box)))
