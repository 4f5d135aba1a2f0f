"""A frozen network with its preprocessing: photos in, grids out."""

import copy
import math
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from show_attend_tell.extract.choices import RESIZES, Preprocessing
from show_attend_tell.extract.networks.named import named_network
from show_attend_tell.extract.networks.weights import Network, hash_weights
from show_attend_tell.extract.networks.winograd import use_winograd
from show_attend_tell.shared.messages import SatError
from show_attend_tell.shared.runtime.device import autocast, product_dtype
from show_attend_tell.shared.store.cache import Encoding
from show_attend_tell.shared.store.run import Run

Box = tuple[float, float, float, float]


def seen_box(size: tuple[int, int], resize: str, pixels: int) -> Box:
    """The part of a photo that its grid covers: left, top, right, bottom.

    "crop" is the paper's: the short side scaled to 256 and the central 224 kept, in proportion for
    other sizes, and rounded as torchvision's `Resize` and `CenterCrop` round.
    """
    if resize == "whole":
        return (0, 0, *size)

    def span(side: int) -> tuple[float, float]:
        scaled = int(round(pixels * 256 / 224) * side / min(size))
        start = round((scaled - pixels) / 2)
        return start * side / scaled, (start + pixels) * side / scaled

    (left, right), (top, bottom) = span(size[0]), span(size[1])
    return left, top, right, bottom


def square(
    photo: Image.Image, resize: str, pixels: int, interpolation: str = "bilinear"
) -> torch.Tensor:
    """(pixels, pixels, 3) bytes. Only the seen box is scaled, so a panorama costs no more."""
    box, method = seen_box(photo.size, resize, pixels), Image.Resampling[interpolation.upper()]
    return torch.from_numpy(np.array(photo.resize((pixels, pixels), method, box)))


class Encoder:
    """An encoder by name, or any module from (B, 3, pixels, pixels) to a grid."""

    def __init__(
        self,
        network: str | nn.Module,
        device: torch.device,
        *,
        weights: Path | None = None,
        resize: str = "crop",
        grid: int | None = None,
        pixels: int | None = None,
        precision: str = "auto",
        recorded: Encoding | None = None,  # what it gave before, if it is being made again
    ) -> None:
        if resize not in RESIZES:
            raise SatError(f"resize must be one of {', '.join(RESIZES)}, not {resize!r}.")
        self._device, self._dtype = device, product_dtype(device, precision)
        if isinstance(network, str):
            found = named_network(network, weights, recorded.revision if recorded else None)
        else:
            found = _own_network(network, weights)
        digest, preprocessing = hash_weights(found.module), found.preprocessing
        self._network = found.module.eval().requires_grad_(False).to(device)
        if isinstance(network, str):
            _speed_up(self._network, device, self._dtype)
        self._mean = torch.tensor(preprocessing.mean, device=device)
        self._deviation = torch.tensor(preprocessing.deviation, device=device)

        pixels = pixels or preprocessing.pixels
        _, channels, *sides = self._maps(torch.zeros(1, pixels, pixels, 3)).shape
        if sides[0] == 1 and not recorded:
            _refuse_extra_tokens(sides[1])
        if grid is not None and not 1 <= grid <= max(sides):
            raise SatError(f"--grid must be from 1 to {max(sides)} for {found.name}, not {grid}.")
        self.encoding = Encoding(
            encoder=found.name,
            weights=digest,
            resize=resize,
            pixels=pixels,
            mean=preprocessing.mean,
            deviation=preprocessing.deviation,
            shape=(grid or sides[0], grid or sides[1], channels),
            weights_file=str(found.local.absolute()) if found.local else None,
            interpolation=preprocessing.interpolation,
            revision=found.revision,
        )

    def prepare(self, photo: Image.Image) -> Tensor:
        encoding = self.encoding
        return square(photo, encoding.resize, encoding.pixels, encoding.interpolation)

    def encode(self, squares: Tensor) -> Tensor:
        """Prepared photos into float16 grids on the CPU: (photos, rows, columns, channels)."""
        rows, columns, _ = self.encoding.shape
        maps = self._maps(squares)
        if maps.shape[2:] != (rows, columns):
            maps = maps.cpu() if maps.is_mps else maps  # MPS pools only by whole factors
            maps = F.adaptive_avg_pool2d(maps, (rows, columns))
        grids = maps.permute(0, 2, 3, 1).half().contiguous().cpu()
        if not grids.isfinite().all():
            raise SatError(
                f"{self.encoding.encoder} gave values that are NaN or too large for float16. "
                "Check its weights, or try --precision float32."
            )
        return grids

    @torch.no_grad()
    def _maps(self, squares: Tensor) -> Tensor:
        """(photos, channels, rows, columns)."""
        scaled = (squares.to(self._device) / 255 - self._mean) / self._deviation
        with autocast(self._device, self._dtype):
            # Channels stay last in memory, which convolutions prefer.
            output = self._network(scaled.permute(0, 3, 1, 2))
        if not isinstance(output, Tensor) or output.ndim not in (3, 4):
            raise SatError(
                "An encoder must return one tensor: (photos, channels, rows, columns) or "
                "(photos, locations, channels)."
            )
        if output.ndim == 3:
            return torch.unflatten(output.mT, 2, arrange(output.shape[1])).float()
        return output.float()


def arrange(locations: int) -> tuple[int, int]:
    """Rows and columns for a list of locations: a square if they make one, else one row."""
    side = math.isqrt(locations)
    return (side, side) if side * side == locations else (1, locations)


def encoder_of(
    run: Run, module: nn.Module | None, weights: Path | None, device: torch.device, precision: str
) -> Encoder:
    """The encoder that made a run's features."""
    wanted = run.encoding
    if wanted.encoder.startswith("arrays:"):
        raise SatError(f"{run.folder} learned from arrays made elsewhere: it cannot encode photos.")
    if module is None and wanted.encoder.startswith("custom:"):
        raise SatError(
            f"{run.folder} was trained on {wanted.encoder}, which is not built in. "
            "In Python, pass that module: Captioner(run, encoder=module)."
        )
    if module is None and wanted.weights_file and Path(wanted.weights_file).exists():
        weights = weights or Path(wanted.weights_file)
    rows, columns, _ = wanted.shape
    encoder = Encoder(
        wanted.encoder if module is None else module,
        device,
        weights=weights,
        resize=wanted.resize,
        grid=rows if rows == columns else None,
        pixels=wanted.pixels,
        precision=precision,
        recorded=wanted,
    )
    if encoder.encoding != wanted:
        raise SatError(
            f"{run.folder} was trained on other features than this encoder gives: "
            f"{wanted.difference(encoder.encoding)}. Name the run's encoder weights with --weights."
        )
    return encoder


def _own_network(module: nn.Module, weights: Path | None) -> Network:
    if weights is not None:
        raise SatError("weights= is for an encoder given by name. Load them into your module.")
    return Network(f"custom:{type(module).__name__}", copy.deepcopy(module), Preprocessing())


def _speed_up(network: nn.Module, device: torch.device, dtype: torch.dtype) -> None:
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d):
            layer.weight.data = layer.weight.data.contiguous(memory_format=torch.channels_last)
    if device.type == "cpu" and dtype == torch.float32:
        use_winograd(network)


def _refuse_extra_tokens(tokens: int) -> None:
    for extra in (1, 2, 5):  # a class token; with a distillation token; with four registers
        if tokens > 16 and (side := arrange(tokens - extra)[0]) > 1:
            raise SatError(
                f"The encoder returns {tokens} tokens: {side}×{side} patches, and it seems a class "
                f"token or registers. Return only the patches, such as tokens[:, {extra}:]."
            )
