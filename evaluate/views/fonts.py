"""Fonts for the words of a picture. Matplotlib's own has no Chinese, Japanese or Korean."""

import functools
from contextlib import suppress

import regex
from matplotlib import font_manager
from matplotlib.font_manager import FontEntry, fontManager

from show_attend_tell.shared.messages import note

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
