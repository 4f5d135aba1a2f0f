"""Encoding a planned cache's grids. Other threads decode and write, so the encoder never waits."""

import itertools
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from show_attend_tell.data.image_files import ImageFiles
from show_attend_tell.data.images import BadImageError, ImageSource, load_image
from show_attend_tell.extract.encoder import Encoder
from show_attend_tell.extract.image_scan import SKIP_HINT, decoding_threads
from show_attend_tell.extract.views import view_of
from show_attend_tell.extract.writer import Grid, GridWriter
from show_attend_tell.shared.examples import ExampleImage
from show_attend_tell.shared.messages import SatError, note, progress
from show_attend_tell.shared.runtime.device import is_out_of_memory
from show_attend_tell.shared.runtime.prefetch import prefetch
from show_attend_tell.shared.runtime.ranks import Ranks


class Task(NamedTuple):
    """One grid to encode."""

    grid: Grid
    record: ExampleImage
    view: str | None  # None for the plain one


Fetched = list[tuple[tuple[ImageSource, str], list[Task]]]  # images, each with its tasks


def fill(
    path: Path,
    root: Path,
    tasks: Sequence[Task],
    encoder: Encoder,
    device: torch.device,
    ranks: Ranks,
) -> None:
    """Encode this rank's share of `tasks`, which are in the order of their rows."""
    # One thread decodes faster than a CPU encodes; a GPU needs several.
    size, threads = (16, 1) if device.type == "cpu" else (64, decoding_threads())
    batches = [tasks[start : start + size] for start in range(0, len(tasks), size)]
    batches = batches[ranks.rank :: ranks.count]
    squares = prefetch(lambda photos: _squares(photos, encoder), _fetched(root, batches), threads)
    with (
        closing(GridWriter(path)) as grids_out,
        ThreadPoolExecutor(1) as writing,
        progress("Encoding", sum(map(len, batches)), "photos") as bar,
    ):
        written: Future[None] = writing.submit(lambda: None)
        for batch, prepared in zip(batches, squares, strict=True):
            grids, size = _encode(encoder, prepared, size)
            written.result()
            written = writing.submit(grids_out.write, [task.grid for task in batch], grids.numpy())
            bar.update(len(batch))
        written.result()


def _fetched(root: Path, batches: Sequence[Sequence[Task]]) -> Iterator[Fetched]:
    """In one thread and so in order, which Parquet needs."""
    files, fetched = ImageFiles(root), None
    for batch in batches:
        photos = []
        for record, own in itertools.groupby(batch, lambda task: task.record):
            if record is not fetched:  # its views may span two batches
                fetched, file = record, files.fetch(record)
            photos.append((file, list(own)))
        yield photos


def _squares(photos: Fetched, encoder: Encoder) -> Tensor:
    squares = []
    for file, tasks in photos:
        try:
            photo = load_image(*file)
        except BadImageError as error:
            raise SatError(f"{error} {SKIP_HINT} The work so far is kept.") from None
        for task in tasks:
            seen = photo if task.view is None else view_of(photo, task.view, task.record.sha256)
            squares.append(encoder.prepare(seen))
    return torch.stack(squares)


def _encode(encoder: Encoder, squares: Tensor, size: int) -> tuple[Tensor, int]:
    """The grids, in passes of `size` images or of as many as fit in memory; and that number."""
    while True:
        try:
            return torch.cat([encoder.encode(part) for part in squares.split(size)]), size
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
        if size == 1:
            raise SatError(
                f"There is not enough memory for {encoder.encoding.encoder} to encode one image. "
                "Close other programs, or choose another --device or a smaller --encoder. "
                "The work so far is kept."
            )
        size = max(1, min(size, len(squares)) // 2)
        note(f"Memory ran out, so images are encoded {size} at a time.")
