"""The loop that encodes images. Other threads decode and write, so the encoder never waits."""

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
from show_attend_tell.extract.writer import SlotWriter
from show_attend_tell.shared.examples import ExampleImage
from show_attend_tell.shared.messages import SatError, note, progress
from show_attend_tell.shared.runtime.device import is_out_of_memory
from show_attend_tell.shared.runtime.prefetch import prefetch
from show_attend_tell.shared.runtime.ranks import Ranks


class Task(NamedTuple):
    """One image, or one augmented version of an image, that must be encoded."""

    image: ExampleImage
    view: str | None  # the augmentation, such as "crop-1", or None for the original image
    # Where in the cache to write the features: several places if several examples use the image.
    slots: list[int]


# For each image in a batch: its path or bytes, its name for error messages, and its `Task`s.
_Files = list[tuple[tuple[ImageSource, str], list[Task]]]


def encode_images(
    path: Path,
    root: Path,
    tasks: Sequence[Task],
    encoder: Encoder,
    device: torch.device,
    ranks: Ranks,
) -> None:
    """Encode this process's share of the images, and write the features to the cache at `path`."""
    # When encoding on a CPU, one image-decoding thread keeps up. A GPU needs several.
    size, threads = (16, 1) if device.type == "cpu" else (64, decoding_threads())
    batches = [tasks[start : start + size] for start in range(0, len(tasks), size)]
    batches = batches[ranks.rank :: ranks.count]
    decoded = prefetch(lambda files: _decode(files, encoder), _fetch(root, batches), threads)
    with (
        closing(SlotWriter(path)) as writer,
        ThreadPoolExecutor(1) as writing,
        progress("Encoding", sum(map(len, batches)), "images") as bar,
    ):
        written: Future[None] = writing.submit(lambda: None)
        for batch, pixels in zip(batches, decoded, strict=True):
            grids, size = _encode(encoder, pixels, size)
            pairs = zip(batch, grids.numpy(), strict=True)
            by_slot = {slot: grid for task, grid in pairs for slot in task.slots}
            written.result()
            written = writing.submit(writer.write, list(by_slot), by_slot.values())
            bar.update(len(batch))
        written.result()


def _fetch(root: Path, batches: Sequence[Sequence[Task]]) -> Iterator[_Files]:
    """Yield the image files of each batch.

    This runs in a single thread, because Parquet files are only fast to read in order.
    """
    files, last_fetched = ImageFiles(root), None
    for batch in batches:
        fetched = []
        for image, tasks in itertools.groupby(batch, lambda task: task.image):
            # Do not read an image again if its augmented versions continue from the last batch.
            if image != last_fetched:
                last_fetched, file = image, files.fetch(image)
            fetched.append((file, list(tasks)))
        yield fetched


def _decode(files: _Files, encoder: Encoder) -> Tensor:
    pixels = []
    for file, tasks in files:
        try:
            image = load_image(*file)
        except BadImageError as error:
            raise SatError(f"{error} {SKIP_HINT} The work so far is saved.") from None
        pixels += [encoder.prepare(view_of(image, t.view, t.image.sha256)) for t in tasks]
    return torch.stack(pixels)


def _encode(encoder: Encoder, pixels: Tensor, size: int) -> tuple[Tensor, int]:
    """Encode images in batches of `size`, halving the batch size whenever memory runs out.

    Returns the features, and the batch size that worked.
    """
    while True:
        try:
            return torch.cat([encoder.encode(part) for part in pixels.split(size)]), size
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
        if size == 1:
            raise SatError(
                f"There is not enough memory for {encoder.encoding.encoder} to encode one image. "
                "Close other programs, or choose another --device, or a smaller --encoder or "
                "--size. The work so far is saved."
            )
        size = max(1, min(size, len(pixels)) // 2)
        note(f"Memory ran out, so images are now encoded {size} at a time.")
