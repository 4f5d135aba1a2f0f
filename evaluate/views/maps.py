"""Draws a caption's attention or evidence maps over its images."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter, ImageStat

from show_attend_tell.extract.resizing import Box, seen_box
from show_attend_tell.shared.messages import SatError
from show_attend_tell.shared.model.search.decoding import Caption
from show_attend_tell.shared.store.encoding import Encoding

MAP_NAMES = {
    "evidence": "Evidence: attention, weighted by how much each location supports the word.",
    "attention": "Attention: the paper's α, computed before the word is chosen.",
}

_UPSAMPLING, _BLUR = 16, 8
_MIN_BRIGHTNESS = 0.3  # the factor by which the image is dimmed where the attention map is zero
_WHITENING = 0.45  # how much white is blended in at the map's peak, so it shows on dark objects
_BLANK_SIDE, _BLANK_MAX_ASPECT = 512, 8
_MAX_IN_ONE_ROW = 3  # more images than this are arranged in a square grid


class Backdrop(NamedTuple):
    """An image on which an attention map is drawn, and the area that the map covers."""

    image: Image.Image
    # The area of the image that the feature grid covers. It extends beyond a padded image's edges.
    box: Box

    @classmethod
    def of(cls, image: Image.Image, encoding: Encoding) -> "Backdrop":
        """Return a backdrop for the image, given how `encoding` cropped or padded it."""
        return cls(image, seen_box(image.size, encoding))

    @classmethod
    def blank(cls, caption: Caption) -> "Backdrop":
        """Return a grey backdrop shaped like the attention grid, for use when there is no image."""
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
    """The attention or evidence map of each word of a caption, ready to be drawn."""

    kind: str  # "evidence" or "attention"
    # The maps, with shape (words, images, rows, columns). Each word's maximum is scaled to 255.
    levels: NDArray[np.uint8]
    smooth: bool  # whether to blur the map; if False, grid cells are drawn with sharp edges

    @classmethod
    def of(cls, caption: Caption, kind: str) -> "WordMaps":
        """Return the caption's maps of this kind. Use attention if it has no evidence maps."""
        if kind not in MAP_NAMES:
            raise SatError(f"maps must be one of {', '.join(MAP_NAMES)}, not {kind!r}.")
        if (weights := caption.attention) is None:
            raise SatError(
                "This model has no attention to draw. Use a run that was trained with soft or "
                "hard attention."
            )
        # Do not blur a map with a single row. Its features are a list, such as detected regions, in
        # which neighbours may be unrelated.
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
            raise SatError(
                f"The caption is of {count} images, but {len(backdrops)} were given to draw on. "
                "Pass the same images that were captioned."
            )
        grids = [Image.fromarray(levels) for levels in self.levels[word]]
        if self.smooth:
            grids = [_blurred(grid) for grid in grids]
        peak = max(1, *(int(np.asarray(grid).max()) for grid in grids))
        grids = [grid.point(lambda value: 255 * value // peak) for grid in grids]
        return tile([self._highlight(*pair) for pair in zip(backdrops, grids, strict=True)])

    def _highlight(self, backdrop: Backdrop, grid: Image.Image) -> Image.Image:
        image, (left, top, right, bottom) = backdrop
        # The feature grid of a padded image can extend far beyond the image, so resize only the
        # part of the map that overlaps the image.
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
    """Return the number of columns in which to arrange `count` images."""
    return count if count <= _MAX_IN_ONE_ROW else math.ceil(math.sqrt(count))


def tile(images: Sequence[Image.Image]) -> Image.Image:
    """Combine the images into one grid, in reading order, with white gaps between them."""
    across = tile_columns(len(images))
    down = math.ceil(len(images) / across)
    width, height = max(image.width for image in images), max(image.height for image in images)
    gap = 1 + width // 50
    sheet = Image.new("RGB", (across * (width + gap) - gap, down * (height + gap) - gap), "white")
    for index, image in enumerate(images):
        row, column = divmod(index, across)
        sheet.paste(image, (column * (width + gap), row * (height + gap)))
    return sheet
