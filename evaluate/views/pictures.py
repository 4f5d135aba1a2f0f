"""Pictures as in the paper: the image, and then a panel with the map of each word."""

import io
import math
import textwrap
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

import regex
from matplotlib.figure import Figure

from show_attend_tell.evaluate.views.figures import PRINT_DPI, SCREEN_DPI, save_figure
from show_attend_tell.evaluate.views.maps import MAP_NAMES, Backdrop, WordMaps, tile, tile_columns
from show_attend_tell.evaluate.views.words import WrittenWords
from show_attend_tell.shared.model.search.decoding import Caption

_ROW_INCHES = 12  # the width of a full row of panels
# A picture with more rows of panels than this is saved at a lower resolution, to limit memory.
_MAX_PRINT_ROWS = 6
_GATE_LEGEND = "In brackets: the gate, or how much the model used the image for that word."
_UNKNOWN_LEGEND = "* Not in the model's vocabulary."
_RIGHT_TO_LEFT = regex.compile(r"\P{Letter}*[\p{Bidi_Class=R}\p{Bidi_Class=AL}]")


class Picture(NamedTuple):
    """The content of a figure that shows a caption's image, and then a map for each word."""

    backdrops: Sequence[Backdrop]  # one for each image of the example
    text: str
    written: WrittenWords
    gates: list[float] | None
    maps: WordMaps

    @classmethod
    def of(cls, backdrops: Sequence[Backdrop], caption: Caption, kind: str) -> "Picture":
        """Return the picture of a caption. `kind` chooses the maps: "evidence" or "attention"."""
        maps = WordMaps.of(caption, kind)
        return cls(backdrops, caption.text, WrittenWords.of(caption), caption.gates, maps)

    def save(
        self, path: Path | BinaryIO, file_format: str, dpi: int = PRINT_DPI, stamp: str = ""
    ) -> None:
        """Save the picture as png, pdf or svg, with `stamp` in its metadata."""
        per_row = self._panels_per_row()
        down = math.ceil((len(self.written.words) + 1) / per_row)
        dpi = dpi if down <= _MAX_PRINT_ROWS else SCREEN_DPI

        def draw() -> Figure:
            return self._figure(down, _ROW_INCHES / per_row, dpi)

        save_figure(draw, path, file_format, self.text, dpi, stamp)

    def as_png(self, dpi: int = PRINT_DPI) -> bytes:
        """Return the picture as the content of a PNG file."""
        self.save(png := io.BytesIO(), "png", dpi)
        return png.getvalue()

    def _panels_per_row(self) -> int:
        """Return how many panels fit in a row.

        Wide or multiple images get fewer, to stay legible.
        """
        width, height = self.backdrops[0].image.size
        inches = max(2, width / height) * tile_columns(len(self.backdrops))
        return max(1, round(_ROW_INCHES / inches))

    def _figure(self, down: int, panel_inches: float, dpi: int) -> Figure:
        side = panel_inches * dpi / tile_columns(len(self.backdrops))
        backdrops = [each.scaled(side / max(each.image.size)) for each in self.backdrops]
        panels = [("", tile([each.image for each in backdrops]))] + [
            (self._title(word), self.maps.overlay(backdrops, word))
            for word in range(len(self.written.words))
        ]
        across, text = math.ceil(len(panels) / down), self.text
        width = across * (panel_inches + 0.05)
        wide_script = any(unicodedata.east_asian_width(character) == "W" for character in text)
        heading = textwrap.wrap(text, int((4.8 if wide_script else 9.6) * width))
        legend = textwrap.wrap(self._legend(), int(15.7 * width))
        margins = 0.35 * len(heading) + 0.15 * len(legend) + 0.1
        height = down * (panels[0][1].height / dpi + 0.4) + margins
        figure = Figure((width, height), layout="constrained")
        figure.suptitle("\n".join(heading), fontsize=13)
        figure.supxlabel("\n".join(legend), fontsize=8, color="0.35")
        for index, (title, panel) in enumerate(panels):
            row, column = divmod(index, across)
            if _RIGHT_TO_LEFT.match(text):
                column = across - 1 - column
            axes = figure.add_subplot(down, across, row * across + column + 1)
            axes.imshow(panel, interpolation="none")  # the panel already has its final size
            axes.set_title(title, fontsize=12)
            axes.set_axis_off()
        return figure

    def _title(self, index: int) -> str:
        title = self.written.words[index].replace(" ", "␣")[:24]
        if index in self.written.unknown:
            title += "*"
        return title if self.gates is None else f"{title} ({self.gates[index]:.2f})"

    def _legend(self) -> str:
        gate, unknown = self.gates and _GATE_LEGEND, self.written.unknown and _UNKNOWN_LEGEND
        return " ".join(part for part in (MAP_NAMES[self.maps.kind], gate, unknown) if part)
