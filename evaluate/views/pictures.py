"""Attention pictures as in the paper: the photo, lit where the model looked for each word."""

import math
import textwrap

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image, ImageFilter

from show_attend_tell.extract.preprocess import Box
from show_attend_tell.shared.messages import SatError
from show_attend_tell.shared.model.search.decoding import Caption

_PANEL_PIXELS, _PANELS_ACROSS = 256, 6
_UPSAMPLING, _BLUR = 16, 8
_UNLIT = 0.3  # the brightness left where the model does not look


def light(caption: Caption, word: int) -> Image.Image:
    """One grey pixel per location, white where attention is highest; for hard, the chosen cell."""
    assert caption.attention is not None
    weights = caption.attention[word]
    if caption.cells is not None:
        weights = np.zeros_like(weights)
        weights[caption.cells[word]] = 1
    return Image.fromarray((255 * weights / weights.max()).round().astype(np.uint8))


def lit_photo(photo: Image.Image, caption: Caption, word: int, box: Box) -> Image.Image:
    """`box` is the part of the photo that the grid covers."""
    left, top, right, bottom = (round(edge) for edge in box)
    size, grid = (max(1, right - left), max(1, bottom - top)), light(caption, word)
    if caption.cells is None:
        grid = grid.resize(
            (grid.width * _UPSAMPLING, grid.height * _UPSAMPLING), Image.Resampling.BILINEAR
        )
        grid = grid.filter(ImageFilter.GaussianBlur(_BLUR))
        peak = max(1, int(np.asarray(grid).max()))
        grid = grid.point(lambda value: 255 * value // peak)
    mask = Image.new("L", photo.size)
    mask.paste(grid.resize(size, Image.Resampling.NEAREST), (left, top))
    # Lightened a little too, so that attention shows on a dark object.
    lit = Image.blend(photo, Image.new("RGB", photo.size, "white"), 0.45)
    return Image.composite(lit, photo.point(lambda value: round(value * _UNLIT)), mask)


def attention_picture(photo: Image.Image, caption: Caption, box: Box) -> Image.Image:
    if caption.attention is None:
        raise SatError("This model has no attention to draw. Use a soft or a hard run.")
    scale = _PANEL_PIXELS / max(photo.size)
    small = photo.resize((math.ceil(photo.width * scale), math.ceil(photo.height * scale)))
    left, top, right, bottom = (edge * scale for edge in box)
    panels = [("", small)]
    for index, word in enumerate(caption.words):
        gate = "" if caption.gates is None else f" ({caption.gates[index]:.2f})"
        title = word.replace(" ", "␣")[:24] + gate
        panels.append((title, lit_photo(small, caption, index, (left, top, right, bottom))))

    down = math.ceil(len(panels) / _PANELS_ACROSS)
    across = math.ceil(len(panels) / down)
    heading = textwrap.fill(caption.text, 20 * across)
    height = down * (small.height / 128 + 0.4) + 0.35 * (heading.count("\n") + 1)
    figure = Figure((across * 2.05, height), dpi=128, layout="constrained")
    figure.suptitle(heading, fontsize=13, parse_math=False, usetex=False)
    for place, (title, panel) in enumerate(panels, 1):
        axes = figure.add_subplot(down, across, place)
        axes.imshow(panel)
        axes.set_title(title, fontsize=12, parse_math=False, usetex=False)
        axes.set_axis_off()
    pixels, size = FigureCanvasAgg(figure).print_to_buffer()
    return Image.frombytes("RGBA", size, pixels).convert("RGB")
