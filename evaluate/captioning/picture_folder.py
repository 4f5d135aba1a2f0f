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

# A file name may have 255 bytes. The rest is room for a number, the suffix and a temporary name.
_MAX_STEM_BYTES = 200


class PictureFolder:
    """Saves pictures under their images' names. A picture overwrites only an identical one."""

    def __init__(self, folder: Path, file_format: str, kind: str, captioner: Captioner) -> None:
        self._folder, self._format, self._kind = folder, file_format, kind
        self._captioner = captioner
        self.written: dict[Path, str] = {}  # from each file to the kind of map that it shows

    def write(self, example: ExampleFiles, caption: Caption) -> None:
        """Draw the caption's picture, and save it under the first name that is free."""
        encoding = self._captioner.encoding
        backdrops = [Backdrop.of(load_image(path), encoding) for path in example.paths]
        picture = Picture.of(backdrops, caption, self._kind)
        # The stamp identifies the picture's content, and is stored in the file.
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
