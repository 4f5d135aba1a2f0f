"""Attention pictures as in the paper: the photo, lit where the model looked for each word."""

import io
import math
import textwrap
import unicodedata
import warnings
from pathlib import Path
from typing import Any, BinaryIO

import matplotlib
import numpy as np
import regex
from matplotlib.figure import Figure
from PIL import Image, ImageFilter

from show_attend_tell.evaluate.views.fonts import families_for
from show_attend_tell.extract.encoder import Box
from show_attend_tell.shared.messages import SatError
from show_attend_tell.shared.model.search.decoding import Caption

_PANEL_PIXELS, _PANELS_ACROSS, _DPI = 256, 6, 128
_UPSAMPLING, _BLUR = 16, 8
_UNLIT = 0.3  # the brightness left where the model does not look
_GATE = "In brackets: the gate, or how much of what it saw the model let in."
_RIGHT_TO_LEFT = regex.compile(r"\P{Letter}*[\p{Bidi_Class=R}\p{Bidi_Class=AL}]")
_STYLE = {
    "text.parse_math": False,
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "",
}
_UNDATED = {"png": {}, "pdf": {"CreationDate": None}, "svg": {"Date": None}}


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
    save_attention_picture(drawn := io.BytesIO(), photo, caption, box, "png")
    return Image.open(drawn).convert("RGB")


def save_attention_picture(
    path: Path | BinaryIO, photo: Image.Image, caption: Caption, box: Box, form: str
) -> None:
    """`form` is png, pdf or svg. In the last two the words are text, to be searched or edited."""
    if caption.attention is None:
        raise SatError("This model has no attention to draw. Use a soft or a hard run.")
    families = families_for(caption.text)
    # Publishers refuse Type 3, but only TrueType can be Type 42, and other fonts may not be that.
    fonts = {"font.family": families, "pdf.fonttype": 42 if len(families) == 1 else 3}
    style: dict[Any, Any] = _STYLE | fonts
    with matplotlib.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # `families_for` has said so
        figure = _figure(photo, caption, box)
        figure.savefig(path, format=form, dpi=_DPI, metadata=_UNDATED[form])


def _figure(photo: Image.Image, caption: Caption, box: Box) -> Figure:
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
    wide = any(unicodedata.east_asian_width(character) == "W" for character in caption.text)
    heading = textwrap.fill(caption.text, (10 if wide else 20) * across)
    height = down * (small.height / _DPI + 0.4) + 0.35 * (heading.count("\n") + 1) + 0.2
    figure = Figure((across * 2.05, height), layout="constrained")
    figure.suptitle(heading, fontsize=13)
    if caption.gates is not None:
        figure.supxlabel(_GATE, fontsize=8, color="0.35")
    for place, (title, panel) in enumerate(panels):
        row, column = divmod(place, across)
        if _RIGHT_TO_LEFT.match(caption.text):
            column = across - 1 - column
        axes = figure.add_subplot(down, across, row * across + column + 1)
        axes.imshow(panel)
        axes.set_title(title, fontsize=12)
        axes.set_axis_off()
    return figure
