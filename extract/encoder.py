"""A frozen network with its preprocessing, which turns images into grids of features."""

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

from show_attend_tell.extract.catalog import ENCODERS, Preprocessing
from show_attend_tell.extract.networks.named import named_network
from show_attend_tell.extract.networks.network import Network, patch_grid
from show_attend_tell.extract.networks.weights import Origin, hash_weights
from show_attend_tell.extract.networks.winograd import use_winograd
from show_attend_tell.extract.resizing import resize_image
from show_attend_tell.shared.files import optional_path
from show_attend_tell.shared.messages import SatError
from show_attend_tell.shared.runtime.device import autocast, is_out_of_memory, product_dtype
from show_attend_tell.shared.store.encoding import Encoding
from show_attend_tell.shared.store.run import Run


class Grids(nn.Module):
    """Normalises images, runs the encoder network, and pools its output to a grid of features.

    The input is uint8 (images, height, width, 3). The output is float32 (images, rows, columns,
    channels).
    """

    mean: Tensor
    deviation: Tensor

    def __init__(self, network: Network) -> None:
        super().__init__()
        self.network = network.module
        # The (rows, columns) to which the feature map is average-pooled, or None for no pooling.
        self.pooled_to: tuple[int, ...] | None = None
        self.register_buffer("mean", torch.tensor(network.preprocessing.mean))
        self.register_buffer("deviation", torch.tensor(network.preprocessing.deviation))

    def forward(self, pixels: Tensor) -> Tensor:
        scaled = (pixels / 255 - self.mean) / self.deviation
        # permute() leaves the tensor in channels-last memory format, which convolutions run faster
        # on.
        maps = self.network(scaled.permute(0, 3, 1, 2))
        if not isinstance(maps, Tensor) or maps.ndim not in (3, 4):
            raise SatError(
                "An encoder must return one tensor: (images, channels, rows, columns) or "
                "(images, patches, channels)."
            )
        if maps.ndim == 3:
            maps = torch.unflatten(maps.mT, 2, self._token_grid(maps.shape[1], pixels.shape[1:3]))
        maps = maps.float()
        rows, columns = map(min, maps.shape[2:], self.pooled_to or maps.shape[2:])
        if (rows, columns) != maps.shape[2:]:
            # Pool on the CPU for Apple GPUs (MPS), which need the input size to be a multiple of
            # the output size.
            maps = maps.cpu() if maps.is_mps else maps
            maps = F.adaptive_avg_pool2d(maps, (rows, columns))
        return maps.permute(0, 2, 3, 1)

    def _token_grid(self, tokens: int, size: torch.Size) -> tuple[int, int]:
        rows, columns = patch_grid(tokens, size)
        if rows * columns == tokens:
            return rows, columns
        if tokens == 1 or self.pooled_to == (1, tokens):
            return 1, tokens
        raise SatError(
            f"The encoder returns {tokens} tokens, which do not form a grid over the image. "
            "Remove any class token and registers, as in tokens[:, 1:], or return "
            "(images, channels, rows, columns)."
        )


class Encoder:
    """A frozen image encoder with its preprocessing.

    `network` is an encoder's name, or any module that maps (images, 3, height, width) to a grid of
    features. Options left as None are taken from `recorded`, the encoder settings of an existing
    feature cache or trained model, and otherwise from the network's defaults.

    `untrusted` means that the name came from an exported model, which someone else may have made.
    This restricts what may be downloaded.
    """

    def __init__(
        self,
        network: str | nn.Module,
        device: torch.device,
        *,
        weights: Path | None = None,
        resize: str | None = None,
        size: tuple[int, int] | None = None,
        layer: int | None = None,
        grid: int | None = None,
        precision: str = "auto",
        recorded: Encoding | None = None,
        untrusted: bool = False,
    ) -> None:
        self._device, self.dtype = device, product_dtype(device, precision)
        # The dtype's name as the feature cache stores it, such as "bfloat16".
        self.precision = str(self.dtype).removeprefix("torch.")
        origin, is_named = Origin(weights, None, untrusted), isinstance(network, str)
        if recorded:
            resize, size = resize or recorded.resize, size or recorded.size
            layer = recorded.layer if layer is None else layer
            stored_file = optional_path(recorded.weights_file)
            if is_named and stored_file and stored_file.exists():
                weights = weights or stored_file
            origin = Origin(weights, recorded.revision, untrusted)
        if isinstance(network, str):
            if network in ENCODERS and layer == ENCODERS[network].default_layer:
                layer = None
            found = named_network(network, origin, layer)
        else:
            found = _custom_network(network, weights, layer)
        digest, preprocessing = hash_weights(found.module), found.preprocessing
        size = size or preprocessing.size
        self.module = Grids(found).eval().requires_grad_(False).to(device)
        if is_named:
            _speed_up(self.module, device, self.dtype)

        same_options = (
            recorded and grid is None and (size, layer) == (recorded.size, recorded.layer)
        )
        if recorded and same_options and (is_named or digest == recorded.weights):
            found.set_size(size)
            self.module.pooled_to = recorded.shape[:2]
            # If the output shape is already recorded for these weights, skip the test forward pass
            # that would measure it. `encode` still checks the shape on real images.
            is_known = is_named and digest == recorded.weights
            shape = recorded.shape if is_known else self._trial(size)
        else:
            shape = self._trial_at_size(found, size) if is_named else self._trial(size)
            shape = shape if grid is None else _pooled_shape(shape, grid, found.name)
            self.module.pooled_to = shape[:2]
        self.encoding = Encoding(
            encoder=found.name,
            weights=digest,
            resize=resize or "whole",
            size=size,
            mean=preprocessing.mean,
            deviation=preprocessing.deviation,
            shape=shape,
            weights_file=str(found.local.absolute()) if found.local else None,
            interpolation=preprocessing.interpolation,
            revision=found.revision,
            layer=layer,
        )

    def prepare(self, image: Image.Image) -> Tensor:
        """Resize an image to the encoder's input size, as a uint8 (height, width, 3) tensor."""
        how = self.encoding
        return torch.from_numpy(resize_image(image, how.resize, how.size, how.interpolation))

    def encode(self, pixels: Tensor) -> Tensor:
        """Encode prepared images as float16 (images, rows, columns, channels), on the CPU."""
        name, expected = self.encoding.encoder, self.encoding.shape
        grids = self._grids(pixels).half().contiguous()
        if grids.shape[1:] != expected:
            raise SatError(
                f"{name} gave a grid of {tuple(grids.shape[1:])}, not {expected} as before. "
                "Check that the encoder's code and weights have not changed."
            )
        # Check for NaN and infinity before copying to the CPU, because the check is faster on a
        # GPU.
        if not grids.isfinite().all():
            raise SatError(
                f"{name} gave values that are NaN or too large for float16. "
                "Check its weights, or try --precision float32."
            )
        return grids.cpu()

    @torch.no_grad()
    def _grids(self, pixels: Tensor) -> Tensor:
        with autocast(self._device, self.dtype), _whole_float32():
            grids: Tensor = self.module(pixels.to(self._device))
        return grids

    def _trial(self, size: tuple[int, int]) -> tuple[int, ...]:
        """Encode a black image of this size, and return the shape of the resulting feature grid."""
        return tuple(self._grids(torch.zeros(1, *size, 3)).shape[1:])

    def _trial_at_size(self, network: Network, size: tuple[int, int]) -> tuple[int, ...]:
        """Return the feature grid's shape for an input size. Refuse a size that does not fit."""
        native = network.preprocessing.size
        shape = self._trial(native)
        if size == native:
            return shape
        ratio = native[0] / shape[0]
        # Input size / grid size is not an integer if the network rounds when it downsamples. The
        # stride is then taken to be the nearest power of two.
        stride = int(ratio) if ratio.is_integer() else 2 ** round(math.log2(ratio))
        if any(side % stride for side in size):
            height, width = (stride * max(1, round(side / stride)) for side in size)
            raise SatError(
                f"Each grid cell of {network.name} covers {stride}×{stride} pixels, so both sides "
                f"of --size must be multiples of {stride}. Try --size {height}x{width}."
            )
        try:
            network.set_size(size)
            return self._trial(size)
        except Exception as error:  # each library raises its own error for an unsupported size
            if isinstance(error, MemoryError | RuntimeError) and is_out_of_memory(error):
                raise SatError("There is not enough memory for one image. Lower --size.") from None
            raise SatError(
                f"{network.name} cannot encode images of {size[0]}x{size[1]} pixels. Use its "
                f"own size, --size {native[0]}x{native[1]}, or choose another --encoder."
            ) from error


def encoder_of(
    run: Run, module: nn.Module | None, weights: Path | None, device: torch.device, precision: str
) -> Encoder:
    """Rebuild the image encoder whose features a model (`run`) was trained on."""
    recorded = run.encoding
    if recorded.from_arrays:
        raise SatError(
            f"{run.name} was trained on features from write_cache, so it cannot encode images. "
            "In Python, pass it features: Captioner(run).caption(features=array)."
        )
    if module is None and recorded.encoder.startswith("custom:"):
        raise SatError(
            f"{run.name} was trained on {recorded.encoder}, which is not built in. "
            "In Python, pass the same encoder module: Captioner(run, encoder=module)."
        )
    encoder = Encoder(
        recorded.encoder if module is None else module,
        device,
        weights=weights,
        precision=precision,
        recorded=recorded,
        untrusted=run.exported,
    )
    if difference := recorded.difference(encoder.encoding):
        raise SatError(
            f"{run.name} was trained on other features than this encoder produces: {difference}. "
            "Use --weights to give the encoder weights that the model was trained with."
        )
    return encoder


def _custom_network(module: nn.Module, weights: Path | None, layer: int | None) -> Network:
    if weights is not None:
        raise SatError(
            "weights= is for an encoder given by name. For an encoder given as a module, load "
            "the weights into the module yourself."
        )
    if layer is not None:
        raise SatError(
            "layer= is for an encoder given by name. For an encoder given as a module, make the "
            "module return the output of the layer that you want."
        )
    return Network(f"custom:{type(module).__name__}", copy.deepcopy(module), Preprocessing())


def _pooled_shape(shape: tuple[int, ...], grid: int, name: str) -> tuple[int, ...]:
    """Return a feature grid's shape after pooling its longer side to `grid` cells.

    The shorter side shrinks in proportion.
    """
    rows, columns, channels = shape
    longer = max(rows, columns)
    if not 1 <= grid <= longer:
        raise SatError(f"--grid must be from 1 to {longer} for {name}, not {grid}.")
    return max(1, round(rows * grid / longer)), max(1, round(columns * grid / longer)), channels


def _speed_up(network: nn.Module, device: torch.device, dtype: torch.dtype) -> None:
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d):
            layer.weight.data = layer.weight.data.contiguous(memory_format=torch.channels_last)
    if device.type == "cpu" and dtype == torch.float32:
        use_winograd(network)


@contextmanager
def _whole_float32() -> Iterator[None]:
    """Stop an NVIDIA GPU from rounding float32 convolutions to TF32, as it does by default."""
    convolutions: Any = torch.backends.cudnn.conv  # type: ignore[attr-defined]
    before, convolutions.fp32_precision = convolutions.fp32_precision, "ieee"
    try:
        yield
    finally:
        convolutions.fp32_precision = before
