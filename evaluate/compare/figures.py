"""Draws a comparison's figures for a paper: learning curves, and captions with their maps."""

import textwrap
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray
from PIL import Image

from show_attend_tell.data.image_files import load_cached_image
from show_attend_tell.evaluate.compare.evaluator import Evaluator
from show_attend_tell.evaluate.compare.rows import Row, short_names, stages_of
from show_attend_tell.evaluate.result import Evaluation
from show_attend_tell.evaluate.scores.wording import FUNCTION_WORDS
from show_attend_tell.evaluate.selection import Selection
from show_attend_tell.evaluate.views.figures import save_figure
from show_attend_tell.evaluate.views.maps import MAP_NAMES, Backdrop, WordMaps, tile
from show_attend_tell.evaluate.views.words import WrittenWords
from show_attend_tell.shared.files import replacing
from show_attend_tell.shared.messages import note
from show_attend_tell.shared.model.search.decoding import Caption
from show_attend_tell.shared.store.run import Run

_CURVES = {
    "val_loss": "Validation loss",
    "val_bleu4": "Validation BLEU-4",
    "val_cider": "Validation CIDEr",
}
_DASHES = ("-", "--", "-.", ":")  # so that the lines can be told apart when printed in grey

_EXAMPLES = 3  # the number of example images across the figure
_MAPS = 3  # the number of word maps shown under each caption
_PANEL_PIXELS = 400


def write_curves(path: Path, rows: Sequence[Row]) -> None:
    """Plot each model's validation curves: the mean over seeds, with a band from min to max."""
    rows = [row for row in rows if row.runs]
    names = short_names(rows)

    def draw() -> Figure:
        figure = Figure((9, 2.9 + 0.2 * len(rows) / 2), layout="constrained")
        for axes, (key, title) in zip(
            figure.subplots(1, len(_CURVES)), _CURVES.items(), strict=True
        ):
            lines = []
            for number, row in enumerate(rows):
                values = _by_epoch(row.runs, key)
                epochs, colour = np.arange(values.shape[1]) + 1, f"C{number}"
                dashes = _DASHES[number % len(_DASHES)]
                lines += axes.plot(epochs, values.mean(0), dashes, color=colour, marker=".")
                axes.fill_between(
                    epochs, values.min(0), values.max(0), color=colour, alpha=0.15, lw=0
                )
            axes.set(xlabel="Epoch", ylabel=title)
            axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
            axes.spines[["top", "right"]].set_visible(False)
        figure.legend(lines, names, loc="outside lower center", ncols=2, frameon=False)
        return figure

    _save(draw, path, names)


def _by_epoch(seeds: Sequence[Run], key: str) -> NDArray[np.float64]:
    """Return a metric's history over all training stages, as a (seeds, epochs) array.

    Every seed's history is cut to the length of the shortest.
    """
    histories = [[e.get(key) for stage in stages_of(run) for e in stage.history()] for run in seeds]
    epochs = min(map(len, histories))
    return np.array([history[:epochs] for history in histories], np.float64)


class _Cell(NamedTuple):
    """One cell of the side-by-side figure: one model's caption for one example."""

    text: str
    maps: Sequence[tuple[str, Image.Image]] = ()  # a few of the caption's words, each with its map
    kind: str | None = None  # which maps are shown: "attention" or "evidence"


def write_figure(
    path: Path,
    rows: Sequence[Row],
    evaluations: Sequence[Sequence[Evaluation]],
    evaluator: Evaluator,
) -> None:
    """Draw each model's captions for a few images, chosen at random to avoid cherry-picking."""
    common = evaluator.common
    indices = [common.rows.index(row) for row in common.cache.sample(common.rows, _EXAMPLES)]
    images = [_images_at(index, [common, *evaluator.selections.values()]) for index in indices]
    cells = []
    for row, seeds in zip(rows, evaluations, strict=True):
        if not row.runs:
            cells.append([_Cell(seeds[0].texts[index]) for index in indices])
            continue
        run, selection = row.runs[0], evaluator.selections[row.runs[0].folder]
        captions = evaluator.with_maps(run, [selection.rows[index] for index in indices])
        cells.append([_cell(run, *pair) for pair in zip(captions, images, strict=True)])
    names = short_names(rows)
    texts = [cell.text for row_cells in cells for cell in row_cells]
    _save(lambda: _side_by_side(names, list(map(tile, images)), cells), path, [*names, *texts])


def _images_at(index: int, candidates: Sequence[Selection]) -> list[Image.Image]:
    """Return thumbnails of an example's images, trying each cache's image source in turn."""
    sources = [(each.cache.contents.source, each.examples[index]) for each in candidates]
    images = []
    for position in range(max(len(example.images) for _, example in sources)):
        found = (
            load_cached_image(source, example, position)
            for source, example in sources
            if position < len(example.images)
        )
        if (image := next(filter(None, found), None)) is None:
            note("Some image files are missing, so the figure shows grey squares in their place.")
            image = Image.new("RGB", (_PANEL_PIXELS, _PANEL_PIXELS), "grey")
        image.thumbnail((_PANEL_PIXELS, _PANEL_PIXELS))
        images.append(image)
    return images


def _cell(run: Run, caption: Caption, images: list[Image.Image]) -> _Cell:
    if caption.attention is None:
        return _Cell(caption.text)
    maps, words = WordMaps.of(caption, "evidence"), WrittenWords.of(caption).words
    if run.encoding.from_arrays:
        backdrops = [Backdrop.blank(caption)]
    else:
        backdrops = [Backdrop.of(image, run.encoding) for image in images]
    content_words = [
        index
        for index, word in enumerate(words)
        if word.lower() not in {*FUNCTION_WORDS, "on"} and any(map(str.isalnum, word))
    ]
    spread = np.linspace(0, len(content_words) - 1, min(_MAPS, len(content_words)))
    shown = [content_words[n] for n in spread.round().astype(int)]
    return _Cell(caption.text, [(words[n], maps.overlay(backdrops, n)) for n in shown], maps.kind)


def _side_by_side(names: list[str], images: list[Image.Image], cells: list[list[_Cell]]) -> Figure:
    """Return a figure with the images across the top, and each model's captions and maps below."""
    heights = [1.8]
    for row_cells in cells:
        lines = max(len(textwrap.wrap(cell.text, 44)) for cell in row_cells)
        heights += [0.16 * lines + 0.12, 1.1 if any(cell.maps for cell in row_cells) else 0.01]
    figure = Figure((1.2 + 3 * len(images), sum(heights) + 0.5), layout="constrained")
    widths = [1.2, *[1] * (_MAPS * len(images))]
    grid = figure.add_gridspec(
        len(heights), len(widths), height_ratios=heights, width_ratios=widths
    )

    def blank(down: int | slice, across: int | slice) -> Axes:
        axes = figure.add_subplot(grid[down, across])
        axes.set_axis_off()
        return axes

    for number, name in enumerate(names):
        beside = blank(slice(1 + 2 * number, 3 + 2 * number), 0)
        beside.text(
            0, 1, textwrap.fill(name.replace(",", ", "), 15), va="top", fontsize=9, weight="bold"
        )
    for column, image in enumerate(images):
        span = slice(1 + _MAPS * column, 1 + _MAPS * (column + 1))
        blank(0, span).imshow(image)
        for number, row_cells in enumerate(cells):
            text = textwrap.fill(row_cells[column].text, 44)
            blank(1 + 2 * number, span).text(0.5, 1, text, ha="center", va="top", fontsize=9)
            for position, (word, overlay) in enumerate(row_cells[column].maps):
                axes = blank(2 + 2 * number, span.start + position)
                axes.imshow(overlay)
                axes.set_title(word[:16], y=-0.04, pad=0, va="top", fontsize=8)
    kinds = {
        name: row_cells[0].kind
        for name, row_cells in zip(names, cells, strict=True)
        if row_cells[0].kind
    }
    legend = [MAP_NAMES[kind] for kind in dict.fromkeys(kinds.values())]
    if len(legend) > 1:
        with_attention = ", ".join(name for name, kind in kinds.items() if kind == "attention")
        legend.append(f"Attention is shown for {with_attention}.")
    figure.supxlabel(" ".join(legend), fontsize=8, color="0.35", wrap=True)
    return figure


def _save(draw: Callable[[], Figure], path: Path, texts: Sequence[str]) -> None:
    with replacing(path) as scratch:
        save_figure(draw, scratch, path.suffix.lower().removeprefix("."), "".join(texts))
    note(f"The figure is in {path}.")
