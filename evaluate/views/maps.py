"""A caption's maps, and how they are laid over an example's images."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter, ImageStat

from show_attend_tell.extract.resizing import Box, seen_box
from show_attend_tell.shared.messages import SatError
from show_attend_tell.shared.model.search.decoding import Caption
from show_attend_tell.shared.store.cache import Encoding

MAP_NAMES = {
    "evidence": "Evidence: attention, weighted by how much each location supports the word.",
    "attention": "Attention: the paper's α, computed before the word is chosen.",
}

_UPSAMPLING, _BLUR = 16, 8
_MIN_BRIGHTNESS = 0.3  # of the image, where the map is zero
_WHITENING = 0.45  # at the map's peak, so that it shows on a dark object too
_BLANK_SIDE, _BLANK_MAX_ASPECT = 512, 8
_MAX_IN_ONE_ROW = 3  # more images than this are tiled as a square


class Backdrop(NamedTuple):
    """An image on which a map is drawn."""

    image: Image.Image
    box: Box  # the area that the grid covers, which extends beyond the image if that was padded

    @classmethod
    def of(cls, image: Image.Image, encoding: Encoding) -> "Backdrop":
        """Return the backdrop of an image that was encoded in this way."""
        return cls(image, seen_box(image.size, encoding))

    @classmethod
    def blank(cls, caption: Caption) -> "Backdrop":
        """Return a grey backdrop in the shape of the caption's grid, for features with no image."""
        rows, columns = (1, 1) if caption.attention is None else caption.attention.shape[-2:]
        aspect = min(columns / rows, _BLANK_MAX_ASPECT)
        size = _BLANK_SIDE, round(_BLANK_SIDE / aspect)
        return cls(Image.new("RGB", size, "silver"), (0, 0, *size))

    def scaled(self, factor: float) -> "Backdrop":
        """Return the backdrop with its width and height multiplied by `factor`."""
        width, height = (max(1, round(side * factor)) for side in self.image.size)
        left, top, right, bottom = np.multiply(self.box, (width, height) * 2) / (
            self.image.size * 2
        )
        image = self.image.resize((width, height), reducing_gap=3)
        return Backdrop(image, (left, top, right, bottom))


class WordMaps(NamedTuple):
    """One kind of map for each word of a caption, ready to be drawn."""

    kind: str  # a key of MAP_NAMES
    levels: NDArray[np.uint8]  # (words, images, rows, columns), with each word's peak at 255
    smooth: bool  # False if the cells are drawn with sharp edges

    @classmethod
    def of(cls, caption: Caption, kind: str) -> "WordMaps":
        """Return the caption's maps of this kind, or its attention if it has no evidence."""
        if kind not in MAP_NAMES:
            raise SatError(f"maps must be one of {', '.join(MAP_NAMES)}, not {kind!r}.")
        if (weights := caption.attention) is None:
            raise SatError("This model has no attention to draw. Use a soft or a hard run.")
        # In a list of vectors, such as regions, neighbours may have nothing in common.
        smooth = weights.shape[-2] > 1
        if kind == "evidence" and caption.evidence is not None:
            weights = caption.evidence
        else:
            kind = "attention"
            if caption.cells is not None:
                weights, smooth = np.zeros_like(weights), False
                for word, cell in enumerate(caption.cells):
                    weights[word, *cell] = 1
        if weights.ndim == 3:
            weights = weights[:, None]
        levels = 255 * weights / weights.max((1, 2, 3), keepdims=True)
        return cls(kind, levels.round().astype(np.uint8), smooth)

    def overlay(self, backdrops: Sequence[Backdrop], word: int) -> Image.Image:
        """Return the images side by side, bright where this word's map is high."""
        if len(backdrops) != (count := self.levels.shape[1]):
            raise SatError(f"The caption is of {count} images, but {len(backdrops)} were given.")
        grids = [Image.fromarray(levels) for levels in self.levels[word]]
        if self.smooth:
            grids = [_blurred(grid) for grid in grids]
        peak = max(1, *(int(np.asarray(grid).max()) for grid in grids))
        grids = [grid.point(lambda value: 255 * value // peak) for grid in grids]
        return tile([self._highlight(*pair) for pair in zip(backdrops, grids, strict=True)])

    def _highlight(self, backdrop: Backdrop, grid: Image.Image) -> Image.Image:
        image, (left, top, right, bottom) = backdrop
        # Padding can make the box far larger than the image, so only the overlap is resized.
        x, y = round(left), round(top)
        width = max(1, min(round(right), image.width) - x)
        height = max(1, min(round(bottom), image.height) - y)
        overlap = (
            grid.width * min(1, width / max(1, right - left)),
            grid.height * min(1, height / max(1, bottom - top)),
        )
        method = Image.Resampling.BILINEAR if self.smooth else Image.Resampling.NEAREST
        mask = Image.new("L", image.size)
        mask.paste(grid.resize((width, height), method, (0, 0, *overlap)), (x, y))
        # A light image is whitened less, so that the ink on a white page stays black.
        darkness = 1 - ImageStat.Stat(image.convert("L")).mean[0] / 255
        white = Image.new("RGB", image.size, "white")
        bright = Image.blend(image, white, min(_WHITENING, darkness))
        dark = image.point(lambda value: round(value * _MIN_BRIGHTNESS))
        return Image.composite(bright, dark, mask)


def _blurred(grid: Image.Image) -> Image.Image:
    size = grid.width * _UPSAMPLING, grid.height * _UPSAMPLING
    return grid.resize(size, Image.Resampling.BILINEAR).filter(ImageFilter.GaussianBlur(_BLUR))


def tile_columns(count: int) -> int:
    """Return how many of an example's images go in one row."""
    return count if count <= _MAX_IN_ONE_ROW else math.ceil(math.sqrt(count))


def tile(images: Sequence[Image.Image]) -> Image.Image:
    """Return the images as one, in reading order, with a white gap between them."""
    across = tile_columns(len(images))
    down = math.ceil(len(images) / across)
    width, height = max(image.width for image in images), max(image.height for image in images)
    gap = 1 + width // 50
    sheet = Image.new("RGB", (across * (width + gap) - gap, down * (height + gap) - gap), "white")
    for index, image in enumerate(images):
        row, column = divmod(index, across)
        sheet.paste(image, (column * (width + gap), row * (height + gap)))
    return sheet
