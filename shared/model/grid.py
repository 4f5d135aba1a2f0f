"""What the model can add to the frozen features before the decoder reads them.

`GridLayer` is a small trained network over the grid, and `PositionCodes` tells locations apart.
Both take and return (examples, parts, rows, columns, channels).
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_CONVOLUTIONS = 2

# Position codes are sinusoids, whose periods run from under 3 positions to about 400.
_FREQUENCIES, _HIGHEST_FREQUENCY, _FREQUENCY_RATIO = 16, 2.4, 0.715


class GridLayer(nn.Module):
    """A projection of the channels, followed by residual 3×3 convolutions over each image."""

    def __init__(self, channels: int, size: int) -> None:
        super().__init__()
        self.projection = nn.Linear(channels, size)
        self.norms = nn.ModuleList(nn.LayerNorm(size) for _ in range(_CONVOLUTIONS))
        self.convolutions = nn.ModuleList(
            nn.Conv2d(size, size, 3, padding=1) for _ in range(_CONVOLUTIONS)
        )
        self.final_norm = nn.LayerNorm(size)

    def forward(self, grids: Tensor, mask: Tensor | None) -> Tensor:
        """Transform the feature grids. `mask` is (examples, parts, rows, columns)."""
        x = self.projection(grids.flatten(0, 1))
        for norm, convolution in zip(self.norms, self.convolutions, strict=True):
            activation = F.relu(norm(x))
            if mask is not None:
                # Zero the padding, so that the convolution treats it like the area outside the
                # grid.
                activation = activation * mask.flatten(0, 1).unsqueeze(-1)
            x = x + convolution(activation.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)
        return torch.unflatten(self.final_norm(x), 0, (-1, grids.shape[1]))


class PositionCodes(nn.Module):
    """Adds a learned positional encoding to the features.

    It encodes the index of each part (an image, or a vector of a list) within its example, and
    optionally the row and the column. The encoding is a projection of sinusoids, so it sets no
    limit to an example's size. Parts are counted from the end as well as from the start, so that
    the last one is easy to find.
    """

    def __init__(self, channels: int, rows_and_columns: bool) -> None:
        super().__init__()
        weight = torch.randn(4 if rows_and_columns else 2, 2 * _FREQUENCIES, channels)
        self.weight = nn.Parameter(weight * (2 * _FREQUENCIES) ** -0.5)

    def forward(self, grids: Tensor, mask: Tensor | None) -> Tensor:
        """Add the positional encoding. `mask` is (examples, parts, rows, columns)."""
        part, row, column = (torch.arange(size, device=grids.device) for size in grids.shape[1:4])
        parts = grids.shape[1] if mask is None else mask.flatten(2).any(2).sum(1, keepdim=True)
        codes = (self._codes(part, 0) + self._codes(parts - 1 - part, 1))[..., None, None, :]
        if len(self.weight) > 2:
            codes = codes + self._codes(row, 2)[:, None] + self._codes(column, 3)
        return grids + codes

    def _codes(self, positions: Tensor, projection: int) -> Tensor:
        """Return the encoding vector of each position. Position 0 gets the zero vector."""
        powers = torch.arange(_FREQUENCIES, device=positions.device, dtype=self.weight.dtype)
        angles = positions.unsqueeze(-1) * _HIGHEST_FREQUENCY * _FREQUENCY_RATIO**powers
        return torch.cat([angles.sin(), angles.cos() - 1], -1) @ self.weight[projection]
