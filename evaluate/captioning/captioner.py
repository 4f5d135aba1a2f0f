"""Captioning new images, with the encoder and the preprocessing that a run recorded."""

import functools
import io
import weakref
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor, nn

from show_attend_tell.evaluate.captioning.image_input import ImageInput, read_image
from show_attend_tell.evaluate.captioning.notebook import DisplayableCaption, Preview
from show_attend_tell.evaluate.members import Runs, folders_of, load_members, open_members
from show_attend_tell.evaluate.views.maps import Backdrop
from show_attend_tell.extract.encoder import Encoder, encoder_of
from show_attend_tell.extract.features import example_features
from show_attend_tell.extract.resizing import Box, image_mask, seen_box
from show_attend_tell.shared.files import StrPath, optional_path
from show_attend_tell.shared.messages import SatError, note
from show_attend_tell.shared.model.fast.kernels import plain_kernels
from show_attend_tell.shared.model.inputs import Inputs, Layout
from show_attend_tell.shared.model.search.decoding import Caption, batch_size, decode
from show_attend_tell.shared.model.search.evidence import Trace, find_evidence
from show_attend_tell.shared.model.search.repeats import for_run
from show_attend_tell.shared.options import from_keywords
from show_attend_tell.shared.runtime.device import announce_device, choose_device, product_dtype
from show_attend_tell.shared.settings import Captioning
from show_attend_tell.shared.store.run import Trusted
from show_attend_tell.shared.store.run_files import GENERAL

# The input for one caption: a single image, or several images in a list or a tuple.
ExampleInput = ImageInput | list[Any] | tuple[ImageInput, ...]

_BATCH = 16
# A caption keeps its image features until its evidence maps (gradient-weighted attention) are
# computed. At most this many captions may do so, to limit memory.
_MAX_PENDING = 256


class _Prepared(NamedTuple):
    """One image, resized for the encoder."""

    pixels: Tensor
    mask: NDArray[Any] | None
    preview: Preview


class Captioner:
    """Captions images with a trained run's decoder and the matching image encoder.

    The default run is "general", the model that ships with the package. A list of runs is an
    ensemble. `weights` is the path of the encoder's weights file, if that file has moved. `encoder`
    is your own encoder module, if the run's features were extracted with one. `decoding` takes the
    other flags of `sat-caption` as keywords, and each call may override them.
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
        self._decoding, torch_device = from_keywords(Captioning, decoding), choose_device(device)
        self._generator = torch.Generator(torch_device).manual_seed(self._decoding.seed)
        self._runs = runs = open_members(folders_of(run) or [GENERAL])
        self._pending: deque[weakref.ref[Trace]] = deque()
        self._warned = False
        self.name = " + ".join(each.name for each in runs)
        self.encoding = runs[0].encoding
        self._layout, precision = Layout(*self.encoding.shape[:2]), self._decoding.precision
        note(f"Using the {self.name} decoder, with the image encoder {self.encoding.encoder}.")
        announce_device(torch_device, product_dtype(torch_device, precision))
        with torch.inference_mode(False):  # evidence maps are computed from gradients
            self._models = load_members(runs, torch_device, decoder)
        self._encoder: Encoder | None = None
        if not self.encoding.from_arrays:
            path = optional_path(weights)
            self._encoder = encoder_of(runs[0], encoder, path, torch_device, precision)

    @functools.cached_property
    def weights(self) -> list[str]:
        """The hash of each run's decoder weights."""
        return [run.weights_digest() for run in self._runs]

    @property
    def decoding_name(self) -> str:
        """A short name for the decoding settings, such as "beam3-lp0.7"."""
        return for_run(self._decoding, self._runs[0]).name_for(*(r.settings for r in self._runs))

    def caption(
        self,
        image: ExampleInput | None = None,
        *,
        features: NDArray[Any] | Tensor | None = None,
        given: str | None = None,
        **decoding: Any,
    ) -> Caption:
        """Return one caption, with each word's probability and attention map.

        `image` is a path, a file's bytes, a binary file, a PIL image, an array or a tensor. A list
        of images gets one caption for all of them together. Pass `features` instead to caption one
        example's precomputed features, in the form that was passed to `write_cache`. If `given` is
        a text, no caption is generated: the model scores that text and computes its attention maps.
        """
        if features is None and image is not None:
            return next(self.caption_all([image], given=given, **decoding))
        if features is None or image is not None:
            raise SatError("Pass either an image or features=, and not both.")
        locations = torch.from_numpy(example_features(features, self.encoding))
        inputs = Inputs(locations[None], None, self._layout)
        (caption,) = self._decode(inputs, given, *self._search_settings(decoding))
        return DisplayableCaption(**vars(caption), _previews=[])

    def caption_all(
        self, images: Iterable[ExampleInput], *, given: str | None = None, **decoding: Any
    ) -> Iterator[Caption]:
        """Caption the images in batches, and yield one `Caption` for each item, in order."""
        settings, generator = self._search_settings(decoding)
        examples, size = iter(images), min(_BATCH, batch_size(settings))
        while batch := [self._prepare(example) for example in islice(examples, size)]:
            if any(example[1:] for example in batch):
                self._warn_if_order_is_unknown()
            captions = self._decode(self._encode(batch), given, settings, generator)
            for caption, example in zip(captions, batch, strict=True):
                previews = [image.preview for image in example]
                yield DisplayableCaption(**vars(caption), _previews=previews)

    def seen_box(self, image: ImageInput) -> Box:
        """Return the area of the image that the attention maps cover: (left, top, right, bottom).

        The coordinates are pixels of the image after its EXIF rotation has been applied.
        """
        return seen_box(read_image(image).size, self.encoding)

    def draw(
        self, image: ExampleInput | None, caption: Caption, maps: str = "evidence"
    ) -> Image.Image:
        """Return a picture that shows, for each word of the caption, where the model looked.

        `maps` is "attention", or "evidence" for attention weighted by how much each location
        supports the word. `image` is the captioned image, or None if the caption was made from
        `features`.
        """
        from show_attend_tell.evaluate.views.pictures import Picture

        images = [] if image is None else _images_of(image)
        backdrops = [Backdrop.of(read_image(each), self.encoding) for each in images]
        png = Picture.of(backdrops or [Backdrop.blank(caption)], caption, maps).as_png()
        return Image.open(io.BytesIO(png)).convert("RGB")

    def _search_settings(self, overrides: dict[str, Any]) -> tuple[Captioning, torch.Generator]:
        """Return the decoding settings and the random number generator for one call.

        Calls share one generator, unless `overrides` has a seed, which starts a new one.
        """
        settings = from_keywords(Captioning, vars(self._decoding) | overrides)
        generator = self._generator
        if "seed" in overrides:
            generator = torch.Generator(generator.device).manual_seed(settings.seed)
        return for_run(settings, self._runs[0]), generator

    def _require_encoder(self) -> Encoder:
        if self._encoder is None:
            raise SatError(
                f"{self.name} was trained on feature arrays made elsewhere, so it cannot read "
                "images. In Python, pass it an array of the same kind of features: "
                "Captioner(run).caption(features=array)."
            )
        return self._encoder

    def _warn_if_order_is_unknown(self) -> None:
        if self._runs[0].settings.positions == "none" and not self._warned:
            self._warned = True
            note(
                f"You asked for one caption of several images, but {self.name} was not trained to "
                "tell an example's images apart, and may ignore their order. For one caption each, "
                "remove --together, or in Python pass the images to caption_all."
            )

    def _prepare(self, example: ExampleInput) -> list[_Prepared]:
        encoder, prepared = self._require_encoder(), []
        for each in _images_of(example):
            image = read_image(each, self.encoding.scaling)
            mask, backdrop = (
                image_mask(image.size, self.encoding),
                Backdrop.of(image, self.encoding),
            )
            prepared.append(_Prepared(encoder.prepare(image), mask, Preview.of(backdrop)))
        return prepared

    def _encode(self, batch: Sequence[Sequence[_Prepared]]) -> Inputs:
        pixels = torch.stack([image.pixels for example in batch for image in example])
        grids = torch.cat([self._require_encoder().encode(each) for each in pixels.split(_BATCH)])
        examples = []
        for example, parts in zip(batch, grids.split(list(map(len, batch))), strict=True):
            masks = [torch.from_numpy(image.mask) for image in example if image.mask is not None]
            mask = torch.cat(masks)[None] if masks else None
            examples.append(Inputs(parts.flatten(0, 2)[None], mask, self._layout))
        return Inputs.concatenate(examples)

    def _decode(
        self, inputs: Inputs, given: str | None, settings: Captioning, generator: torch.Generator
    ) -> list[Caption]:
        # Use plain PyTorch operations: the optimized GPU kernels take longer to load than they
        # would save on a few images.
        with plain_kernels():
            captions = list(decode(self._models, [inputs], settings, generator, given))
        for index, caption in enumerate(captions):
            if caption.trace is not None and caption.attention is not None:
                caption.trace.inputs = inputs.example(index)
                self._pending.append(weakref.ref(caption.trace))
        if len(self._pending) > _MAX_PENDING:
            self._release_oldest_features()
        return captions

    def _release_oldest_features(self) -> None:
        """Compute the oldest captions' evidence maps, so that their image features can be freed."""
        oldest = filter(None, [self._pending.popleft()() for _ in range(_BATCH)])
        if pending := {trace: trace.inputs for trace in oldest if trace.inputs is not None}:
            find_evidence(list(pending), Inputs.concatenate(list(pending.values())))


def _images_of(example: ExampleInput) -> Sequence[ImageInput]:
    if not isinstance(example, list | tuple):
        return [example]
    if not example:
        raise SatError("The list of images is empty. An example needs at least one image.")
    return example
