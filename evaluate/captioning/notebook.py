"""Captions that a notebook displays as pictures."""

import io
from dataclasses import dataclass, field
from typing import NamedTuple

from PIL import Image

from show_attend_tell.evaluate.views.maps import Backdrop
from show_attend_tell.extract.resizing import Box
from show_attend_tell.shared.model.search.decoding import Caption

_PREVIEW_SIDE = 256
_WIDE_PREVIEW_HEIGHT = 64  # the height in pixels at which an image of a line of text is legible
_MAX_PREVIEW_WIDTH = 1536


class Preview(NamedTuple):
    """A small JPEG of an image, so that a long list of captions takes little memory."""

    jpeg: bytes
    box: Box  # the area of the preview that the attention maps cover

    @classmethod
    def of(cls, backdrop: Backdrop) -> "Preview":
        """Scale an image down, and compress it."""
        width, height = backdrop.image.size
        side = min(max(_PREVIEW_SIDE, _WIDE_PREVIEW_HEIGHT * width / height), _MAX_PREVIEW_WIDTH)
        small = backdrop.scaled(side / max(width, height))
        small.image.save(jpeg := io.BytesIO(), "JPEG")
        return cls(jpeg.getvalue(), small.box)


@dataclass(frozen=True, kw_only=True, eq=False)
class DisplayableCaption(Caption):
    """A `Caption` that a notebook displays as a picture of its attention maps.

    It holds small previews of its images, unless it was made from precomputed features.
    """

    _previews: list[Preview] = field(repr=False)

    def _repr_png_(self) -> bytes | None:
        from show_attend_tell.evaluate.views.figures import SCREEN_DPI
        from show_attend_tell.evaluate.views.pictures import Picture

        if self.attention is None:
            return None
        backdrops = [Backdrop(Image.open(io.BytesIO(jpeg)), box) for jpeg, box in self._previews]
        return Picture.of(backdrops or [Backdrop.blank(self)], self, "evidence").as_png(SCREEN_DPI)
