"""A frozen network with its preprocessing: images in, grids out."""

import copy
import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from show_attend_tell.extract.catalog import RESIZES, Preprocessing
from show_attend_tell.extract.networks.named import named_network
from show_attend_tell.extract.networks.weights import Network, Origin, hash_weights
from show_attend_tell.extract.networks.winograd import use_winograd
from show_attend_tell.extract.resizing import resize_image
from show_attend_tell.shared.files import optional_path
from show_attend_tell.shared.messages import SatError
from show_attend_tell.shared.runtime.device import autocast, product_dtype
from show_attend_tell.shared.store.cache import Encoding
from show_attend_tell.shared.store.run import Run


class Grids(nn.Module):
    """From (images, pixels, pixels, 3) bytes to (images, rows, columns, channels) in float32."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, network: Network, grid: int | None) -> None:
        super().__init__()
        self.network, self._name, self._grid = network.module, network.name, grid
        self.register_buffer("mean", torch.tensor(network.preprocessing.mean))
        self.register_buffer("deviation", torch.tensor(network.preprocessing.deviation))

    def forward(self, squares: Tensor) -> Tensor:
        scaled = (squares / 255 - self.mean) / self.deviation
        # Channels stay last in memory, which convolutions prefer.
        maps = self.network(scaled.permute(0, 3, 1, 2))
        if not isinstance(maps, Tensor) or maps.ndim not in (3, 4):
            raise SatError(
                "An encoder must return one tensor: (images, channels, rows, columns) or "
                "(images, locations, channels)."
            )
        if maps.ndim == 3:
            side = math.isqrt(maps.shape[1])
            maps = torch.unflatten(maps.mT, 2, (side if side**2 == maps.shape[1] else 1, -1))
        return self._pooled(maps.float()).permute(0, 2, 3, 1)

    def _pooled(self, maps: Tensor) -> Tensor:
        grid, sides = self._grid, maps.shape[2:]
        if grid is None or sides == (grid, grid):
            return maps
        if not 1 <= grid <= max(sides):
            raise SatError(f"--grid must be from 1 to {max(sides)} for {self._name}, not {grid}.")
        maps = maps.cpu() if maps.is_mps else maps  # MPS pools only by whole factors
        return F.adaptive_avg_pool2d(maps, (grid, grid))


class Encoder:
    """An encoder by name, or any module from (B, 3, pixels, pixels) to a grid."""

    def __init__(
        self,
        network: str | nn.Module,
        device: torch.device,
        *,
        weights: Path | None = None,
        resize: str | None = None,
        grid: int | None = None,
        pixels: int | None = None,
        precision: str = "auto",
        recorded: Encoding | None = None,  # supplies the options that are None
        untrusted: bool = False,  # a shared run names it, and the user did not
    ) -> None:
        if recorded:
            stored_file = optional_path(recorded.weights_file)
            if isinstance(network, str) and stored_file and stored_file.exists():
                weights = weights or stored_file
            rows, columns, _ = recorded.shape
            grid = rows if grid is None and rows == columns else grid
            resize, pixels = resize or recorded.resize, recorded.pixels
        if (resize := resize or "whole") not in RESIZES:
            raise SatError(f"resize must be one of {', '.join(RESIZES)}, not {resize!r}.")
        self._device, self._dtype = device, product_dtype(device, precision)
        if isinstance(network, str):
            revision = recorded.revision if recorded else None
            found = named_network(network, Origin(weights, revision, untrusted))
        else:
            found = _own_network(network, weights)
        digest, preprocessing = hash_weights(found.module), found.preprocessing
        self.module = Grids(found, grid).eval().requires_grad_(False).to(device)
        if isinstance(network, str):
            _speed_up(self.module, device, self._dtype)

        pixels = pixels or preprocessing.pixels
        as_before = recorded and (recorded.weights, recorded.pixels, *recorded.shape[:2])
        if recorded and isinstance(network, str) and as_before == (digest, pixels, grid, grid):
            shape = recorded.shape  # `encode` confirms it, so the first image is the only pass
        else:
            shape = tuple(self._grids(torch.zeros(1, pixels, pixels, 3)).shape[1:])
        if shape[0] == 1 < shape[1] and not recorded:
            raise SatError(f"The {shape[1]} tokens are not a grid. Return only the patches.")
        self.encoding = Encoding(
            encoder=found.name,
            weights=digest,
            resize=resize,
            pixels=pixels,
            mean=preprocessing.mean,
            deviation=preprocessing.deviation,
            shape=shape,
            weights_file=str(found.local.absolute()) if found.local else None,
            interpolation=preprocessing.interpolation,
            revision=found.revision,
        )

    def prepare(self, photo: Image.Image) -> Tensor:
        how = self.encoding
        return torch.from_numpy(resize_image(photo, how.resize, how.size, how.interpolation))

    def encode(self, squares: Tensor) -> Tensor:
        """Prepared images into float16 grids on the CPU: (images, rows, columns, channels)."""
        name, wanted = self.encoding.encoder, self.encoding.shape
        grids = self._grids(squares).half().contiguous()
        if grids.shape[1:] != wanted:
            raise SatError(f"{name} gave a grid of {tuple(grids.shape[1:])}, not {wanted}.")
        if not grids.isfinite().all():  # on the card, which would idle while the CPU looked
            raise SatError(
                f"{name} gave values that are NaN or too large for float16. "
                "Check its weights, or try --precision float32."
            )
        return grids.cpu()

    @torch.no_grad()
    def _grids(self, squares: Tensor) -> Tensor:
        with autocast(self._device, self._dtype), _whole_float32():
            grids: Tensor = self.module(squares.to(self._device))
        return grids


def encoder_of(
    run: Run, module: nn.Module | None, weights: Path | None, device: torch.device, precision: str
) -> Encoder:
    """The encoder that made a run's features."""
    wanted = run.encoding
    if wanted.from_arrays:
        raise SatError(f"{run.name} learned from arrays made elsewhere: it cannot encode images.")
    if module is None and wanted.encoder.startswith("custom:"):
        raise SatError(
            f"{run.name} was trained on {wanted.encoder}, which is not built in. "
            "In Python, pass that module: Captioner(run, encoder=module)."
        )
    network = wanted.encoder if module is None else module
    encoder = Encoder(
        network,
        device,
        weights=weights,
        precision=precision,
        recorded=wanted,
        untrusted=run.exported,
    )
    if encoder.encoding != wanted:
        raise SatError(
            f"{run.name} was trained on other features than this encoder gives: "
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


@contextmanager
def _whole_float32() -> Iterator[None]:
    """By default a card rounds float32 convolutions to the 10 bits of TF32."""
    convolutions: Any = torch.backends.cudnn.conv  # type: ignore[attr-defined]
    before, convolutions.fp32_precision = convolutions.fp32_precision, "ieee"
    try:
        yield
    finally:
        convolutions.fp32_precision = before
