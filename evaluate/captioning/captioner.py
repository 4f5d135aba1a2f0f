"""Captioning images directly, with the encoder and preprocessing that a run recorded."""

import functools
import io
import os
import weakref
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn

from show_attend_tell.data.images import MAX_PIXELS, BadImageError, as_viewed, load_image
from show_attend_tell.evaluate.members import Runs, folders_of, load_members, open_members
from show_attend_tell.extract.encoder import encoder_of
from show_attend_tell.extract.resizing import Box, seen_box
from show_attend_tell.shared.files import StrPath, optional_path
from show_attend_tell.shared.messages import note
from show_attend_tell.shared.model.fast.kernels import plain_kernels
from show_attend_tell.shared.model.inputs import Inputs, Layout
from show_attend_tell.shared.model.search.decoding import Caption, batch_size, decode
from show_attend_tell.shared.model.search.evidence import Trace, find_evidence
from show_attend_tell.shared.model.search.repeats import for_run
from show_attend_tell.shared.options import from_keywords
from show_attend_tell.shared.runtime.device import choose_device
from show_attend_tell.shared.settings import Captioning
from show_attend_tell.shared.store.run import GENERAL, Trusted

ImageInput = StrPath | bytes | BinaryIO | Image.Image | NDArray[Any] | Tensor

_CHANNELS = (1, 3, 4)  # grey, RGB, RGBA


def viewed(photo: ImageInput) -> Image.Image:
    if isinstance(photo, Image.Image):
        return as_viewed(photo)
    if isinstance(photo, Tensor):
        pixels = (photo.float() if photo.is_floating_point() else photo).numpy(force=True)
        return _from_pixels(pixels, usual_axis=0)
    if isinstance(photo, np.ndarray):
        return _from_pixels(photo, usual_axis=2)
    if isinstance(photo, str | os.PathLike):
        return load_image(Path(photo))
    if isinstance(photo, bytes):
        return load_image(photo)
    if hasattr(photo, "read") and not isinstance(photo, io.TextIOBase):
        with suppress(AttributeError, OSError):  # a stream has no start to go back to
            photo.seek(0)  # as one file may be captioned, and then drawn
        return load_image(photo)
    raise BadImageError(
        "An image is a path, bytes, a binary file, a PIL image, an array or a tensor, not "
        f"{type(photo).__name__}. Give several to caption_all, in a list."
    )


def _from_pixels(pixels: NDArray[Any], usual_axis: int) -> Image.Image:
    """Channels may come first or last. Where both could be, they are on the `usual_axis`."""
    shape = pixels.shape
    if pixels.ndim == 2:
        pixels, usual_axis = pixels[..., None], 2
    axes = [a for a in (usual_axis, 0, 2) if pixels.ndim == 3 and pixels.shape[a] in _CHANNELS]
    if not axes or not pixels.size:
        raise BadImageError(
            "An image's shape is (height, width), with 1, 3 or 4 channels first or last, not "
            f"{shape}. Give a batch to caption_all."
        )
    pixels = np.moveaxis(pixels, axes[0], 2)
    if pixels[..., 0].size > MAX_PIXELS:
        raise BadImageError(f"The image has more than {MAX_PIXELS:,} pixels. Scale it down.")

    white = 1 if pixels.dtype.kind in "fb" else 255
    # Resampling leaves floating-point pixels a hair outside their range.
    if pixels.dtype.kind not in "fbiu" or not -0.01 <= pixels.min() <= pixels.max() <= white + 0.01:
        raise BadImageError(
            "Pixels are whole numbers from 0 to 255, or floating-point from 0 to 1. Give them "
            "without the encoder's normalisation, which is done for you."
        )
    if white == 1:
        pixels = (255 * pixels.clip(0, 1)).round()
    pixels = pixels[..., 0] if pixels.shape[2] == 1 else pixels
    return as_viewed(Image.fromarray(pixels.astype(np.uint8)))


_BATCH = 16
_PREVIEW_PIXELS = 256
_MOST_GRIDS = 256  # that wait for their captions' evidence to be read: up to about 100 MB


class Preview(NamedTuple):
    """An image in about the memory of its attention maps, so that captions can be kept in bulk."""

    jpeg: bytes
    box: Box  # the part that the grid covers

    @classmethod
    def of(cls, photo: Image.Image, box: Box) -> "Preview":
        scale = _PREVIEW_PIXELS / max(photo.size)
        size = (max(1, round(photo.width * scale)), max(1, round(photo.height * scale)))
        photo.resize(size, reducing_gap=1).save(jpeg := io.BytesIO(), "JPEG")
        left, top, right, bottom = (edge * scale for edge in box)
        return cls(jpeg.getvalue(), (left, top, right, bottom))


@dataclass(frozen=True, kw_only=True, eq=False)
class ImageCaption(Caption):
    """A `Caption` that was made from an image, and not from a cached grid."""

    _preview: Preview = field(repr=False)

    def _repr_png_(self) -> bytes | None:
        from show_attend_tell.evaluate.views.pictures import SCREEN_DPI, Picture

        if self.attention is None:
            return None
        photo = Image.open(io.BytesIO(self._preview.jpeg))
        return Picture.of(photo, self, self._preview.box, "evidence").as_png(SCREEN_DPI)


class Captioner:
    """A run's decoder with its encoder; by default, the "general" one in the package.

    Several runs are an ensemble. `weights` is the encoder's file, if it has moved; `encoder` is
    the module, if the cache was made with your own. `decoding` are `sat-caption`'s other flags,
    and each call may change them.
    """

    def __init__(
        self,
        run: Runs | None = None,
        *,
        weights: StrPath | None = None,
        encoder: nn.Module | None = None,
        decoder: Trusted = None,
        device: str | None = None,
        **decoding: Any,
    ) -> None:
        self._decoding, where = from_keywords(Captioning, decoding), choose_device(device)
        self._generator = torch.Generator(where).manual_seed(self._decoding.seed)
        self._runs = runs = open_members(folders_of(run) or [GENERAL])
        self._unread: deque[weakref.ref[Trace]] = deque()
        self.name = " + ".join(each.name for each in runs)
        self.encoding = runs[0].encoding
        note(f"Using the {self.name} decoder, on {self.encoding.encoder}.")
        with torch.inference_mode(False):  # evidence takes a gradient
            self._models = load_members(runs, where, decoder)
        self._encoder = encoder_of(
            runs[0], encoder, optional_path(weights), where, self._decoding.precision
        )

    @functools.cached_property
    def weights(self) -> list[str]:
        """Each member's hash."""
        return [run.weights_digest() for run in self._runs]

    @property
    def decoding_name(self) -> str:
        return for_run(self._decoding, self._runs[0]).name_for(*(r.settings for r in self._runs))

    def caption(self, photo: ImageInput, *, given: str | None = None, **decoding: Any) -> Caption:
        """The words, their probabilities and their maps for one image.

        That is a path, a file's bytes, a binary file, a PIL image, an array or a tensor. With a
        `given` caption there is no search: the result is what the model makes of those words.
        """
        return next(self.caption_all([photo], given=given, **decoding))

    def caption_all(
        self, photos: Iterable[ImageInput], *, given: str | None = None, **decoding: Any
    ) -> Iterator[Caption]:
        """`caption` for each image in turn, computed in batches."""
        wanted = from_keywords(Captioning, vars(self._decoding) | decoding)
        wanted = for_run(wanted, self._runs[0])
        generator = self._generator
        if "seed" in decoding:
            generator = torch.Generator(generator.device).manual_seed(wanted.seed)
        photos, size = iter(photos), min(_BATCH, batch_size(wanted))
        while batch := [self._prepared(viewed(photo)) for photo in islice(photos, size)]:
            squares, previews = zip(*batch, strict=True)
            grids = self._encoder.encode(torch.stack(squares))
            inputs = Inputs(grids.flatten(1, 2), None, Layout(*grids.shape[1:3]))
            # Beside the encoder's, the search's time is too short to be worth loading a kernel.
            with plain_kernels():
                captions = list(decode(self._models, [inputs], wanted, generator, given))
            for index, (caption, preview) in enumerate(zip(captions, previews, strict=True)):
                if caption.trace is not None and caption.attention is not None:
                    self._keep(inputs.example(index), caption.trace)
                yield ImageCaption(**vars(caption), _preview=preview)

    def seen_box(self, photo: ImageInput) -> Box:
        """The part of the upright image that attention's grid covers: left, top, right, bottom."""
        return seen_box(viewed(photo).size, self.encoding)

    def draw(self, photo: ImageInput, caption: Caption, maps: str = "evidence") -> Image.Image:
        """The paper's picture, with a panel for each word. `maps` may also be "attention"."""
        from show_attend_tell.evaluate.views.pictures import Picture

        upright = viewed(photo)
        png = Picture.of(upright, caption, self.seen_box(upright), maps).as_png()
        return Image.open(io.BytesIO(png)).convert("RGB")

    def _prepared(self, photo: Image.Image) -> tuple[Tensor, Preview]:
        return self._encoder.prepare(photo), Preview.of(photo, seen_box(photo.size, self.encoding))

    def _keep(self, inputs: Inputs, trace: Trace) -> None:
        """A grid outweighs its maps 30 times, so captions kept in bulk trade one for the other."""
        trace.inputs = inputs
        self._unread.append(weakref.ref(trace))
        if len(self._unread) > _MOST_GRIDS:
            oldest = filter(None, [self._unread.popleft()() for _ in range(_BATCH)])
            if unread := {each: each.inputs for each in oldest if each.inputs is not None}:
                find_evidence(list(unread), Inputs.concatenate(list(unread.values())))
