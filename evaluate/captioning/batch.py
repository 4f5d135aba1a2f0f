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
    """Yield each example with its caption, in order. Skip examples whose images cannot be read."""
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
            # On a terminal, hide the progress bar while the caller prints, so the two do not mix.
            with bar.external_write_mode() if sys.stdout.isatty() else nullcontext():
                yield in_batch.popleft(), caption
            bar.update()
