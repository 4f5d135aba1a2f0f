"""A frozen network with its preprocessing: photos in, grids out."""

import copy
import math
from pathlib import Path

import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from show_attend_tell.extract.choices import ENCODERS, RESIZES
from show_attend_tell.extract.networks import build_network
from show_attend_tell.extract.preprocess import IMAGENET_DEVIATION, IMAGENET_MEAN, square
from show_attend_tell.extract.weights import hash_weights, published_weights, read_weights
from show_attend_tell.extract.winograd import use_winograd
from show_attend_tell.shared.device import autocast, product_dtype
from show_attend_tell.shared.encoding import Encoding
from show_attend_tell.shared.messages import SatError


class Encoder:
    """A built-in encoder by name, or any module from (B, 3, pixels, pixels) to a grid."""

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
    ) -> None:
        if resize not in RESIZES:
            raise SatError(f"resize must be one of {', '.join(RESIZES)}, not {resize!r}.")
        if isinstance(network, str):
            name, network = network, _built_in(network, weights)
            pixels = pixels or ENCODERS[name].pixels
        else:
            name, network = f"custom:{type(network).__name__}", copy.deepcopy(network)
            pixels = pixels or 224
        digest = hash_weights(network)
        self._device, self._dtype = device, product_dtype(device, precision)
        if name in ENCODERS and device.type == "cpu" and self._dtype == torch.float32:
            use_winograd(network)
        self._network = network.eval().requires_grad_(False).to(device)
        self._mean = torch.tensor(IMAGENET_MEAN, device=device)
        self._deviation = torch.tensor(IMAGENET_DEVIATION, device=device)

        _, channels, *sides = self._maps(torch.zeros(1, pixels, pixels, 3)).shape
        if grid is not None and not 1 <= grid <= max(sides):
            raise SatError(f"--grid must be from 1 to {max(sides)} for {name}, not {grid}.")
        self.encoding = Encoding(
            encoder=name,
            weights=digest,
            resize=resize,
            pixels=pixels,
            mean=IMAGENET_MEAN,
            deviation=IMAGENET_DEVIATION,
            shape=(grid or sides[0], grid or sides[1], channels),
            weights_file=str(weights.absolute()) if weights else None,
        )

    def prepare(self, photo: Image.Image) -> Tensor:
        return square(photo, self.encoding.resize, self.encoding.pixels)

    def encode(self, squares: Tensor) -> Tensor:
        """Prepared photos into float16 grids on the CPU: (photos, rows, columns, channels)."""
        rows, columns, _ = self.encoding.shape
        maps = self._maps(squares)
        if maps.shape[2:] != (rows, columns):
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


def _built_in(name: str, weights: Path | None) -> nn.Module:
    if name not in ENCODERS:
        raise SatError(f"There is no encoder {name!r}. Choose from {', '.join(ENCODERS)}.")
    weights = weights or published_weights(name)
    network, missing = build_network(name, read_weights(weights))
    if missing:
        raise SatError(
            f"{weights} does not hold {name} weights: {missing[0]} is missing or has another "
            "shape. Check --encoder and --weights."
        )
    return network.to(memory_format=torch.channels_last)
