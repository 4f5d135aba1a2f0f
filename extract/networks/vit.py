"""DINOv2 and SigLIP's vision tower, which are plain Vision Transformers.

They are implemented here because importing transformers would be the slowest part of captioning
one image. Their outputs equal those of the models in transformers.
"""

import math
import re

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_HEAD_SIZE, _EPSILON = 64, 1e-6

# Regular-expression substitutions that convert parameter names from published checkpoints and from
# transformers to the names used by the modules in this file.
_RENAMED = {
    r"^(vision_model|dinov2)\.": "",
    r"^embeddings\.patch_embeddings?(\.projection)?": "patches",
    r"^embeddings\.position_embedding(s|\.weight)": "positions",
    r"^embeddings\.": "",
    r"^encoder\.layers?": "blocks",
    r"^(post_)?layernorm": "norm",
    r"layer_norm": "norm",
    r"attention\.attention\.(.)\w+": r"\1",
    r"attention\.output\.dense": "o",
    r"(attention|self_attn)\.(.)\w*_proj": r"\2",
    r"layer_(scale.)\.lambda1": r"\1",
    r"mlp\.": "",
}


def tensor_name(published: str) -> str:
    for pattern, replacement in _RENAMED.items():
        published = re.sub(pattern, replacement, published)
    return published


class _Block(nn.Module):
    def __init__(self, width: int, gelu: str, scaled: bool) -> None:
        super().__init__()
        self.norm1, self.norm2 = (nn.LayerNorm(width, _EPSILON) for _ in range(2))
        self.q, self.k, self.v, self.o = (nn.Linear(width, width) for _ in range(4))
        self.fc1, self.fc2 = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.gelu = nn.GELU(gelu)
        self.scale1, self.scale2 = (_weight(width) if scaled else None for _ in range(2))

    def forward(self, x: Tensor) -> Tensor:
        """Transform tokens of shape (images, tokens, width)."""
        normed = self.norm1(x)
        q, k, v = (
            each(normed).unflatten(2, (-1, _HEAD_SIZE)).transpose(1, 2)
            for each in (self.q, self.k, self.v)
        )
        read = F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
        x = x + _times(self.o(read), self.scale1)
        return x + _times(self.fc2(self.gelu(self.fc1(self.norm2(x)))), self.scale2)


class Siglip(nn.Module):
    def __init__(self, width: int, blocks: int) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, width, 16, stride=16)
        self.positions = _weight(14 * 14, width)
        self.blocks = nn.Sequential(*(_Block(width, "tanh", False) for _ in range(blocks)))
        self.norm = nn.LayerNorm(width, _EPSILON)

    def forward(self, images: Tensor) -> Tensor:
        maps = self.patches(images)
        positions = _resized_positions(self.positions[None], maps.shape[2:])
        tokens: Tensor = self.norm(self.blocks(maps.flatten(2).mT + positions))
        return tokens


class Dinov2(nn.Module):
    def __init__(self, width: int, blocks: int) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, width, 14, stride=14)
        self.cls_token = _weight(1, 1, width)
        # The mask token is unused. It is kept because the hash that identifies the weights includes
        # it.
        self.mask_token = _weight(1, width)
        self.positions = _weight(1, 1 + 37 * 37, width)
        self.blocks = nn.Sequential(*(_Block(width, "none", True) for _ in range(blocks)))
        self.norm = nn.LayerNorm(width, _EPSILON)

    def forward(self, images: Tensor) -> Tensor:
        maps = self.patches(images)
        tokens = torch.cat([self.cls_token.expand(maps.shape[0], -1, -1), maps.flatten(2).mT], 1)
        of_patches = _resized_positions(self.positions[:, 1:], maps.shape[2:])
        positions = torch.cat([self.positions[:, :1], of_patches], 1)
        last: Tensor = self.norm(self.blocks(tokens + positions))
        return last[:, 1:]


def _resized_positions(positions: Tensor, grid: torch.Size) -> Tensor:
    """Interpolate the (1, patches, width) position embeddings of a square grid to another grid."""
    side = math.isqrt(positions.shape[1])
    if grid == (side, side):
        return positions
    square = positions.unflatten(1, (side, side)).permute(0, 3, 1, 2)
    return F.interpolate(square, grid, mode="bicubic").flatten(2).mT


def _weight(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.empty(shape))


def _times(x: Tensor, scale: Tensor | None) -> Tensor:
    return x if scale is None else x * scale
