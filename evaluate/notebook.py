"""A caption that shows its attention picture in a notebook."""

import io
from dataclasses import dataclass, field
from typing import NamedTuple

from PIL import Image

from show_attend_tell.extract.preprocess import Box
from show_attend_tell.shared.model.search.decoding import Caption

_PIXELS = 256


class Preview(NamedTuple):
    """A photo in about the memory of its attention maps, so that captions can be kept in bulk."""

    jpeg: bytes
    box: Box  # the part that the grid covers

    @classmethod
    def of(cls, photo: Image.Image, box: Box) -> "Preview":
        scale = _PIXELS / max(photo.size)
        size = (max(1, round(photo.width * scale)), max(1, round(photo.height * scale)))
        photo.resize(size, reducing_gap=1).save(jpeg := io.BytesIO(), "JPEG")
        left, top, right, bottom = (edge * scale for edge in box)
        return cls(jpeg.getvalue(), (left, top, right, bottom))


@dataclass(frozen=True, kw_only=True, eq=False)
class PhotoCaption(Caption):
    """A `Caption` that was made from a photo, and not from a cached grid."""

    _preview: Preview = field(repr=False)

    def _repr_png_(self) -> bytes | None:
        from show_attend_tell.evaluate.views.pictures import attention_picture

        if self.attention is None:
            return None
        photo = Image.open(io.BytesIO(self._preview.jpeg))
        attention_picture(photo, self, self._preview.box).save(png := io.BytesIO(), "PNG")
        return png.getvalue()
