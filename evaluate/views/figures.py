"""Saving a Matplotlib figure, with fonts that have the characters of its text."""

import functools
import warnings
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import matplotlib
import regex
from matplotlib import font_manager
from matplotlib.figure import Figure
from matplotlib.font_manager import FontEntry, fontManager

from show_attend_tell.shared.messages import note

PRINT_DPI, SCREEN_DPI = 256, 128

_KANA = regex.compile(r"[\p{Hiragana}\p{Katakana}]")
# Comes with Matplotlib; lacks Chinese, Japanese and Korean characters.
_DEFAULT_FONT = "DejaVu Sans"
_STYLE = {
    "text.parse_math": False,  # so that dollar signs and backslashes are drawn as they are
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "",
}
_WITHOUT_DATE: dict[str, dict[str, Any]] = {
    "png": {},
    "pdf": {"CreationDate": None},
    "svg": {"Date": None},
}


def save_figure(
    draw: Callable[[], Figure],
    path: Path | BinaryIO,
    file_format: str,
    text: str,
    dpi: int = PRINT_DPI,
    stamp: str = "",
) -> None:
    """Draw a figure and save it as png, pdf or svg. In pdf and svg, the text stays searchable.

    The fonts are chosen to cover the characters of `text`. `stamp` is stored in the metadata.
    """
    families = font_families(text)
    # Publishers reject PDFs with Type 3 fonts, so embed Type 42 (TrueType) where possible. With
    # fallback fonts, use Type 3 anyway, because they may not be TrueType.
    fonts = {"font.family": families, "pdf.fonttype": 42 if len(families) == 1 else 3}
    style: dict[Any, Any] = _STYLE | fonts
    metadata = _WITHOUT_DATE[file_format] | {"Creator": f"show-attend-tell {stamp}".strip()}
    with matplotlib.rc_context(style), warnings.catch_warnings():
        # font_families has already warned the user about missing characters.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        draw().savefig(path, format=file_format, dpi=dpi, metadata=metadata)


def font_families(text: str) -> list[str]:
    """Return the default font, followed by installed fonts for the characters that it lacks."""
    families = [_DEFAULT_FONT]
    missing = {ord(character) for character in text if not character.isspace()}
    missing -= _characters_in(font_manager.findfont(_DEFAULT_FONT))
    # Japanese and Chinese fonts draw some shared characters differently, so prefer a Japanese font
    # if the text has kana, and a Simplified Chinese font otherwise.
    region = "JP" if _KANA.search(text) else "SC"
    for font in _installed_fonts(region) if missing else ():
        if found := missing & _characters_in(font.fname):
            families.append(font.name)
            missing -= found
        if not missing:
            break
    if missing:
        _note_missing_font()
    return families


@functools.cache
def _installed_fonts(region: str) -> list[FontEntry]:
    """Return the installed non-italic fonts, best first: regular, sans-serif, and for `region`."""
    # Matplotlib caches its list of system fonts, so add any fonts that were installed since.
    known = {font.fname for font in fontManager.ttflist}
    for path in set(font_manager.findSystemFonts()) - known:
        with suppress(OSError, RuntimeError):  # skip fonts that Matplotlib cannot load
            fontManager.addfont(path)
    fonts = [
        font
        for font in fontManager.ttflist
        # Skip the Last Resort font, which claims every character but draws only placeholder boxes.
        if font.style == "normal" and "LastResort" not in font.name.replace(" ", "")
    ]
    return sorted(
        fonts, key=lambda f: (f.weight != 400, "Sans" not in f.name, region not in f.name, f.name)
    )


@functools.cache
def _characters_in(font_path: str) -> frozenset[int]:
    try:
        return frozenset(font_manager.get_font(font_path).get_charmap())
    except (OSError, RuntimeError):  # the font was uninstalled after Matplotlib listed it
        return frozenset()


@functools.cache  # so that the note is shown once, and not for every picture
def _note_missing_font() -> None:
    note(
        "No installed font has all of the caption's characters, so the picture shows boxes for "
        "some. Install the Noto font for their script. For Chinese, Japanese or Korean, that is "
        "Noto Sans CJK (the package fonts-noto-cjk on Debian, Ubuntu and Colab)."
    )
