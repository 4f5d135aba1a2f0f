"""Captioning the files of `sat-caption`, with a progress bar."""

import sys
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import nullcontext

from PIL import Image

from show_attend_tell.data.images import BadImageError, load_image
from show_attend_tell.evaluate.captioning.captioner import Captioner
from show_attend_tell.evaluate.captioning.finding import ExampleFiles
from show_attend_tell.shared.messages import note, progress
from show_attend_tell.shared.model.search.decoding import Caption


def caption_files(
    captioner: Captioner, examples: Sequence[ExampleFiles], given: str | None = None
) -> Iterator[tuple[ExampleFiles, Caption]]:
    """Yield the examples with their captions, in order. One that cannot be read is skipped."""
    in_batch: deque[ExampleFiles] = deque()
    scaling = captioner.encoding.scaling

    def readable() -> Iterator[list[Image.Image]]:
        for example in examples:
            try:
                images = [load_image(path, scaling=scaling) for path in example.paths]
            except BadImageError as error:
                note(f"Skipped: {error}")
                bar.update()
            else:
                in_batch.append(example)
                yield images

    with progress("Captioning", len(examples), "images") as bar:
        for caption in captioner.caption_all(readable(), given=given):
            # On a terminal, this puts the lines that the caller prints above the bar.
            with bar.external_write_mode() if sys.stdout.isatty() else nullcontext():
                yield in_batch.popleft(), caption
            bar.update()
