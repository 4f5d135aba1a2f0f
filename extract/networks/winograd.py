"""3×3 convolutions with a quarter of the multiplications: F(4×4, 3×3) of Lavin and Gray (2016).

This speeds up CPUs that compute in float32, for which oneDNN uses direct convolution. It changes
results by about 1e-5, far less than rounding them to float16 does.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# The matrices of Winograd's convolution, Y = A^T [(G g G^T) * (B^T d B)] A, where d is a 6×6 input
# tile, g is a 3×3 filter, Y is the 4×4 output, and * is the element-wise product.
_B_T = [
    [4, 0, -5, 0, 1, 0],
    [0, -4, -4, 1, 1, 0],
    [0, 4, -4, -1, 1, 0],
    [0, -2, -1, 2, 1, 0],
    [0, 2, -1, -2, 1, 0],
    [0, 4, 0, -5, 0, 1],
]
_G_TIMES_24 = [[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]
_A_T = [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]

# With fewer input channels than this, Winograd's algorithm is slower than ordinary convolution.
_FEWEST_CHANNELS = 128
_TILES_AT_ONCE = 256


def use_winograd(network: nn.Module) -> None:
    """Replace the network's 3×3 convolutions with Winograd convolutions, where those are faster."""
    for name, layer in network.named_children():
        # Skip subclasses of Conv2d, which may pad the input or standardise the weights.
        if type(layer) is not nn.Conv2d or layer.padding_mode != "zeros":
            use_winograd(layer)
            continue
        form = (layer.kernel_size, layer.stride, layer.padding, layer.dilation, layer.groups)
        if form == ((3, 3), (1, 1), (1, 1), (1, 1), 1) and layer.in_channels >= _FEWEST_CHANNELS:
            setattr(network, name, Winograd(layer))


class Winograd(nn.Module):
    def __init__(self, layer: nn.Conv2d) -> None:
        super().__init__()
        self.direct = layer
        # M X M^T equals the Kronecker product of M with itself, times the flattened tile X. This
        # makes each two-sided Winograd transform a single matrix multiplication.
        self._tile_in, self._tile_out = _both_sides(_B_T), _both_sides(_A_T)
        filters = layer.weight.detach().permute(2, 3, 1, 0).flatten(0, 1)
        self._filters = torch.tensordot(_both_sides(_G_TIMES_24) / 24**2, filters, 1)
        self._bias = torch.zeros(layer.out_channels) if layer.bias is None else layer.bias.detach()

    def forward(self, maps: Tensor) -> Any:
        # Export an ordinary convolution to ONNX, because its runtimes have their own fast versions.
        if torch.compiler.is_exporting():
            return self.direct(maps)
        images, channels, height, width = maps.shape
        down, across = -(-height // 4), -(-width // 4)
        margins = (0, 0, 1, 1 + 4 * across - width, 1, 1 + 4 * down - height)
        out = maps.new_empty(images, down, 4, across, 4, len(self._bias))
        step = max(1, _TILES_AT_ONCE // (down * across))
        for chunk, result in zip(
            maps.permute(0, 2, 3, 1).split(step), out.split(step), strict=True
        ):
            tiles = F.pad(chunk, margins).unfold(1, 6, 4).unfold(2, 6, 4).permute(4, 5, 0, 1, 2, 3)
            spectra = (self._tile_in @ tiles.reshape(36, -1)).view(36, -1, channels)
            pixels = self._tile_out @ (spectra @ self._filters).flatten(1)
            pixels = pixels.view(4, 4, len(chunk), down, across, -1).permute(2, 3, 0, 4, 1, 5)
            torch.add(pixels, self._bias, out=result)
        return out.view(images, 4 * down, 4 * across, -1)[:, :height, :width].permute(0, 3, 1, 2)


def _both_sides(transform: list[list[int]]) -> Tensor:
    matrix = torch.tensor(transform, dtype=torch.float32)
    return torch.kron(matrix, matrix)
