"""The folder of pictures that `sat-caption --attention-maps` writes."""

import hashlib
import itertools
import os
from collections.abc import Iterator
from pathlib import Path

from show_attend_tell.data.images import load_image
from show_attend_tell.evaluate.captioning.captioner import Captioner
from show_attend_tell.evaluate.captioning.finding import ExampleFiles
from show_attend_tell.evaluate.views.maps import Backdrop
from show_attend_tell.evaluate.views.pictures import Picture
from show_attend_tell.shared.files import replacing
from show_attend_tell.shared.model.search.decoding import Caption

# File names are limited to 255 bytes. Shorten the image's name to leave room for a counter, the
# extension, and the characters that are added to a temporary file's name.
_MAX_STEM_BYTES = 200


class PictureFolder:
    """Saves pictures of attention maps in a folder, each named after its image.

    An existing file is overwritten only by a picture of the same image, caption and model.
    """

    def __init__(self, folder: Path, file_format: str, kind: str, captioner: Captioner) -> None:
        self._folder, self._format, self._kind = folder, file_format, kind
        self._captioner = captioner
        self.written: dict[Path, str] = {}  # each saved file's kind: "evidence" or "attention"

    def write(self, example: ExampleFiles, caption: Caption) -> None:
        """Draw the caption's maps and save the picture, adding a number if its name is taken."""
        encoding = self._captioner.encoding
        backdrops = [Backdrop.of(load_image(path), encoding) for path in example.paths]
        picture = Picture.of(backdrops, caption, self._kind)
        # Hash the model, the caption and the images. The hash is stored in the picture's metadata,
        # so that a later command can tell whether an existing file shows the same thing.
        shown = [self._captioner.weights, caption.text, caption.cells, picture.maps.kind]
        content = b"".join([ascii(shown).encode(), *(path.read_bytes() for path in example.paths)])
        stamp = hashlib.sha256(content).hexdigest()[:32]
        target = next(path for path in self._paths_for(example.stem) if self._is_free(path, stamp))
        with replacing(target) as temporary:
            picture.save(temporary, self._format, stamp=stamp)
        self.written[target] = picture.maps.kind

    def _paths_for(self, stem: str) -> Iterator[Path]:
        while len(os.fsencode(stem)) > _MAX_STEM_BYTES:
            stem = stem[:-1]
        yield self._folder / f"{stem}.attention.{self._format}"
        for number in itertools.count(2):
            yield self._folder / f"{stem}-{number}.attention.{self._format}"

    def _is_free(self, path: Path, stamp: str) -> bool:
        if path in self.written:
            return False
        return not path.exists() or stamp.encode() in path.read_bytes()
