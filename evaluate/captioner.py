"""Captioning photos directly, with the encoder and preprocessing that a run recorded."""

from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from show_attend_tell.data.photos import as_viewed, load_photo
from show_attend_tell.evaluate.members import Runs, folders_of, open_members
from show_attend_tell.extract.choices import ENCODERS
from show_attend_tell.extract.encoder import Encoder
from show_attend_tell.extract.preprocess import seen_box
from show_attend_tell.shared.decoding_settings import Decoding
from show_attend_tell.shared.device import choose_device
from show_attend_tell.shared.files import StrPath, optional_path
from show_attend_tell.shared.messages import SatError, note
from show_attend_tell.shared.model.loading import load_trained
from show_attend_tell.shared.model.search.decoding import Caption, decode
from show_attend_tell.shared.options import from_keywords
from show_attend_tell.shared.run import PRETRAINED, Run
from show_attend_tell.shared.trust import Trusted

Photo = StrPath | Image.Image

_BATCH = 16


class Captioner:
    """A run's decoder with its encoder; by default, the pretrained one in the package.

    Several runs are an ensemble. `weights` is the encoder's file, if it has moved; `encoder` is
    the module, if the cache was made with your own. `decoding` are `sat-caption`'s other flags.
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
        self._decoding, where = from_keywords(Decoding, decoding), choose_device(device)
        self._generator = torch.Generator(where).manual_seed(self._decoding.seed)
        runs = open_members(folders_of(run) or [PRETRAINED])
        self._models = [load_trained(each, where, decoder) for each in runs]
        self._encoder = _encoder_of(runs[0], encoder, optional_path(weights), where, self._decoding)
        names = [
            "the pretrained Flickr8k decoder" if r.folder == PRETRAINED else str(r.folder)
            for r in runs
        ]
        note(f"Using {' + '.join(names)}, on {runs[0].encoding.encoder}, {self._decoding.name}.")

    def caption(self, photo: Photo) -> Caption:
        """The words, score and attention for a path or a PIL image."""
        return next(self.caption_all([photo]))

    def caption_all(self, photos: Iterable[Photo]) -> Iterator[Caption]:
        """`caption` for each photo in turn, computed in batches."""
        return decode(self._models, self._grids(iter(photos)), self._decoding, self._generator)

    def draw(self, photo: Photo, caption: Caption) -> Image.Image:
        """The paper's picture for a photo and its caption: one panel for each word."""
        from show_attend_tell.evaluate.views.pictures import attention_picture

        viewed, encoding = _viewed(photo), self._encoder.encoding
        box = seen_box(viewed.size, encoding.resize, encoding.pixels)
        return attention_picture(viewed, caption, box)

    def _grids(self, photos: Iterator[Photo]) -> Iterator[Tensor]:
        while squares := [self._encoder.prepare(_viewed(p)) for p in islice(photos, _BATCH)]:
            yield self._encoder.encode(torch.stack(squares)).flatten(1, 2)


def _viewed(photo: Photo) -> Image.Image:
    return as_viewed(photo) if isinstance(photo, Image.Image) else load_photo(Path(photo))


def _encoder_of(
    run: Run,
    module: nn.Module | None,
    weights: Path | None,
    device: torch.device,
    decoding: Decoding,
) -> Encoder:
    wanted = run.encoding
    if wanted.encoder.startswith("arrays:"):
        raise SatError(f"{run.folder} learned from arrays made elsewhere: it cannot encode photos.")
    if module is None and wanted.encoder not in ENCODERS:
        raise SatError(
            f"{run.folder} was trained on {wanted.encoder}, which is not built in. "
            "In Python, pass that module: Captioner(run, encoder=module)."
        )
    if weights is None and wanted.weights_file and Path(wanted.weights_file).is_file():
        weights = Path(wanted.weights_file)
    rows, columns, _ = wanted.shape
    encoder = Encoder(
        wanted.encoder if module is None else module,
        device,
        weights=weights,
        resize=wanted.resize,
        grid=rows if rows == columns else None,
        pixels=wanted.pixels,
        precision=decoding.precision,
    )
    if encoder.encoding != wanted:
        raise SatError(
            f"{run.folder} was trained on other features than this encoder gives: "
            f"{wanted.difference(encoder.encoding)}. Name the run's encoder weights with --weights."
        )
    return encoder
