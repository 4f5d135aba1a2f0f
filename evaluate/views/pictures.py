"""Pictures as in the paper: the image, lit by a map for each word."""

import functools
import io
import math
import textwrap
import unicodedata
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import matplotlib
import numpy as np
import regex
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.font_manager import FontEntry, fontManager
from numpy.typing import NDArray
from PIL import Image, ImageFilter

from show_attend_tell.extract.resizing import Box
from show_attend_tell.shared.messages import SatError, note
from show_attend_tell.shared.model.search.decoding import Caption

MAP_NAMES = {
    "evidence": "Evidence: attention, weighted by what each place adds to the word.",
    "attention": "Attention: the paper's α, chosen before the word is.",
}
SHARP_DPI, SCREEN_DPI = 256, 128

_PANEL_INCHES, _PANELS_ACROSS = 2, 6
_MOST_SHARP_WORDS = 35  # more do not fit on a slide, and would take a gigabyte
_UPSAMPLING, _BLUR = 16, 8
_UNLIT = 0.3  # the brightness left where the model does not look
_GATE = "In brackets: the gate, or how much of what it saw the model let in."
_UNKNOWN = "* A word that the model does not know."
_RIGHT_TO_LEFT = regex.compile(r"\P{Letter}*[\p{Bidi_Class=R}\p{Bidi_Class=AL}]")
_KANA = regex.compile(r"[\p{Hiragana}\p{Katakana}]")
_DEFAULT_FONT = "DejaVu Sans"  # Matplotlib's own, which has no Chinese, Japanese or Korean
_STYLE = {
    "text.parse_math": False,
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "",
}
_UNDATED: dict[str, dict[str, Any]] = {
    "png": {},
    "pdf": {"CreationDate": None},
    "svg": {"Date": None},
}


class Lights(NamedTuple):
    """A caption's maps, as they are drawn."""

    kind: str  # a key of MAP_NAMES
    levels: NDArray[np.uint8]  # (words, rows, columns), with each word's peak at 255
    hard: bool  # each is the one cell that was read

    @classmethod
    def of(cls, caption: Caption, maps: str) -> "Lights":
        """Where there is no evidence, attention stands in, and `kind` says so."""
        if maps not in MAP_NAMES:
            raise SatError(f"maps must be one of {', '.join(MAP_NAMES)}, not {maps!r}.")
        if (weights := caption.attention) is None:
            raise SatError("This model has no attention to draw. Use a soft or a hard run.")
        kind, hard = "attention", False
        if maps == "evidence" and caption.evidence is not None:
            kind, weights = "evidence", caption.evidence
        elif caption.cells is not None:
            weights, hard = np.zeros_like(weights), True
            for word, (row, column) in enumerate(caption.cells):
                weights[word, row, column] = 1
        levels = 255 * weights / weights.max((1, 2), keepdims=True)
        return cls(kind, levels.round().astype(np.uint8), hard)

    def on(self, photo: Image.Image, word: int, box: Box) -> Image.Image:
        """`box` is the part of the image that the grid covers."""
        left, top, right, bottom = (round(edge) for edge in box)
        size = max(1, right - left), max(1, bottom - top)
        grid = Image.fromarray(self.levels[word])
        if self.hard:
            grid = grid.resize(size, Image.Resampling.NEAREST)
        else:
            finer = grid.width * _UPSAMPLING, grid.height * _UPSAMPLING
            grid = grid.resize(finer, Image.Resampling.BILINEAR)
            grid = grid.filter(ImageFilter.GaussianBlur(_BLUR))
            peak = max(1, int(np.asarray(grid).max()))
            grid = grid.point(lambda value: 255 * value // peak)
            grid = grid.resize(size, Image.Resampling.BILINEAR)
        mask = Image.new("L", photo.size)
        mask.paste(grid, (left, top))
        # Lightened a little too, so that attention shows on a dark object.
        lit = Image.blend(photo, Image.new("RGB", photo.size, "white"), 0.45)
        return Image.composite(lit, photo.point(lambda value: round(value * _UNLIT)), mask)


class Picture(NamedTuple):
    """The image, and then a panel for each word."""

    photo: Image.Image
    box: Box  # the part that the grid covers
    text: str
    words: list[str]
    unknown: list[str]
    gates: list[float] | None
    lights: Lights

    @classmethod
    def of(cls, photo: Image.Image, caption: Caption, box: Box, maps: str) -> "Picture":
        lights = Lights.of(caption, maps)
        return cls(photo, box, caption.text, caption.words, caption.unknown, caption.gates, lights)

    def save(self, path: Path | BinaryIO, form: str, dpi: int = SHARP_DPI, stamp: str = "") -> None:
        dpi = dpi if len(self.words) <= _MOST_SHARP_WORDS else SCREEN_DPI
        save_figure(lambda: self._figure(dpi), path, form, self.text, dpi, stamp)

    def as_png(self, dpi: int = SHARP_DPI) -> bytes:
        self.save(png := io.BytesIO(), "png", dpi)
        return png.getvalue()

    def _figure(self, dpi: int) -> Figure:
        scale = _PANEL_INCHES * dpi / max(self.photo.size)
        width, height = (math.ceil(side * scale) for side in self.photo.size)
        photo = self.photo.resize((width, height), reducing_gap=3)
        left, top, right, bottom = (edge * scale for edge in self.box)
        panels = [("", photo)] + [
            (self._title(word), self.lights.on(photo, word, (left, top, right, bottom)))
            for word in range(len(self.words))
        ]
        down = math.ceil(len(panels) / _PANELS_ACROSS)
        across = math.ceil(len(panels) / down)
        wide = any(unicodedata.east_asian_width(character) == "W" for character in self.text)
        heading = textwrap.wrap(self.text, (10 if wide else 20) * across)
        legend = textwrap.wrap(self._legend(), 32 * across)
        margins = 0.35 * len(heading) + 0.15 * len(legend) + 0.1
        size = across * (_PANEL_INCHES + 0.05), down * (height / dpi + 0.4) + margins
        figure = Figure(size, layout="constrained")
        figure.suptitle("\n".join(heading), fontsize=13)
        figure.supxlabel("\n".join(legend), fontsize=8, color="0.35")
        for place, (title, panel) in enumerate(panels):
            row, column = divmod(place, across)
            if _RIGHT_TO_LEFT.match(self.text):
                column = across - 1 - column
            axes = figure.add_subplot(down, across, row * across + column + 1)
            axes.imshow(panel, interpolation="none")  # it has the panel's size already
            axes.set_title(title, fontsize=12)
            axes.set_axis_off()
        return figure

    def _title(self, index: int) -> str:
        title = self.words[index].replace(" ", "␣")[:24]
        if self.words[index] in self.unknown:
            title += "*"
        return title if self.gates is None else f"{title} ({self.gates[index]:.2f})"

    def _legend(self) -> str:
        parts = [MAP_NAMES[self.lights.kind], self.gates and _GATE, self.unknown and _UNKNOWN]
        return " ".join(part for part in parts if part)


def save_figure(
    draw: Callable[[], Figure],
    path: Path | BinaryIO,
    form: str,
    text: str,
    dpi: int = SHARP_DPI,
    stamp: str = "",
) -> None:
    """`form` is png, pdf or svg. In the last two the words are text, to be searched or edited.

    Fonts are chosen for the characters of `text`. `stamp` goes, as it is, into the file's metadata.
    """
    families = families_for(text)
    # Publishers refuse Type 3, but only TrueType can be Type 42, and other fonts may not be that.
    fonts = {"font.family": families, "pdf.fonttype": 42 if len(families) == 1 else 3}
    style: dict[Any, Any] = _STYLE | fonts
    metadata = _UNDATED[form] | {"Creator": f"show-attend-tell {stamp}".strip()}
    with matplotlib.rc_context(style), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # `families_for` has said so
        draw().savefig(path, format=form, dpi=dpi, metadata=metadata)


def families_for(text: str) -> list[str]:
    """The default font, then installed ones for the characters that it lacks."""
    families = [_DEFAULT_FONT]
    missing = {ord(character) for character in text if not character.isspace()}
    missing -= _characters(font_manager.findfont(_DEFAULT_FONT))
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


@functools.cache  # once for a whole folder of images
def _say_what_to_install() -> None:
    note(
        "No installed font has some of the caption's characters, so the picture shows boxes. "
        "Install the Noto font of their script: for Chinese, Japanese or Korean, Noto Sans CJK "
        "(fonts-noto-cjk on Debian, Ubuntu and Colab)."
    )
