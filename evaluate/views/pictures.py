"""Attention pictures as in the paper: the photo, lit where the model looked for each word."""

import functools
import io
import math
import textwrap
import unicodedata
import warnings
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import matplotlib
import numpy as np
import regex
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.font_manager import FontEntry, fontManager
from PIL import Image, ImageFilter

from show_attend_tell.extract.encoder import Box
from show_attend_tell.shared.messages import SatError, note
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


_DEFAULT = "DejaVu Sans"
_KANA = regex.compile(r"[\p{Hiragana}\p{Katakana}]")


def families_for(text: str) -> list[str]:
    """The default font, then installed ones for the characters that it lacks."""
    families = [_DEFAULT]
    missing = {ord(character) for character in text if not character.isspace()}
    missing -= _characters(font_manager.findfont(_DEFAULT))
    # Japanese and Chinese draw some of the characters that they share differently.
    region = "JP" if _KANA.search(text) else "SC"
    for font in _installed(region) if missing else ():
        if found := missing & _characters(font.fname):
            families.append(font.name)
            missing -= found
        if not missing:
            break
    if missing:
        _say_what_to_install()
    return families


@functools.cache
def _installed(region: str) -> list[FontEntry]:
    """Upright fonts, the plainest first."""
    # Matplotlib lists the system's fonts once, and would never see one installed since.
    known = {font.fname for font in fontManager.ttflist}
    for path in set(font_manager.findSystemFonts()) - known:
        with suppress(OSError, RuntimeError):  # such as a font of bitmaps
            fontManager.addfont(path)
    fonts = [
        font
        for font in fontManager.ttflist
        # Last Resort has a box for every character.
        if font.style == "normal" and "LastResort" not in font.name.replace(" ", "")
    ]
    return sorted(
        fonts, key=lambda f: (f.weight != 400, "Sans" not in f.name, region not in f.name, f.name)
    )


@functools.cache
def _characters(path: str) -> frozenset[int]:
    try:
        return frozenset(font_manager.get_font(path).get_charmap())
    except (OSError, RuntimeError):  # removed since Matplotlib listed it
        return frozenset()


@functools.cache  # once for a whole folder of photos
def _say_what_to_install() -> None:
    note(
        "No installed font has some of the caption's characters, so the picture shows boxes. "
        "Install the Noto font of their script: for Chinese, Japanese or Korean, Noto Sans CJK "
        "(fonts-noto-cjk on Debian, Ubuntu and Colab)."
    )
