"""DINOv2 and SigLIP's vision tower, which are plain Vision Transformers.

They are written out because importing transformers takes longer than all else in a first caption.
Their grids are transformers' own, to the bit.
"""

import math
import re

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_LAYERS, _HEAD_SIZE, _EPSILON = 12, 64, 1e-6

# From the names of tensors, as published or as transformers has them in memory, to ours.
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


def own_name(published: str) -> str:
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
        """(images, tokens, width)."""
        normed = self.norm1(x)
        q, k, v = (
            each(normed).unflatten(2, (-1, _HEAD_SIZE)).transpose(1, 2)
            for each in (self.q, self.k, self.v)
        )
        read = F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2)
        x = x + _times(self.o(read), self.scale1)
        return x + _times(self.fc2(self.gelu(self.fc1(self.norm2(x)))), self.scale2)


class Siglip(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, width, 16, stride=16)
        self.positions = _weight(14 * 14, width)
        self.blocks = nn.Sequential(*(_Block(width, "tanh", False) for _ in range(_LAYERS)))
        self.norm = nn.LayerNorm(width, _EPSILON)

    def forward(self, photos: Tensor) -> Tensor:
        patches = self.patches(photos).flatten(2).mT
        tokens: Tensor = self.norm(self.blocks(patches + self.positions))
        return tokens


class Dinov2(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.patches = nn.Conv2d(3, width, 14, stride=14)
        self.cls_token = _weight(1, 1, width)
        self.mask_token = _weight(1, width)  # unused, but part of the hash that caches record
        self.positions = _weight(1, 1 + 37 * 37, width)
        self.blocks = nn.Sequential(*(_Block(width, "none", True) for _ in range(_LAYERS)))
        self.norm = nn.LayerNorm(width, _EPSILON)

    def forward(self, photos: Tensor) -> Tensor:
        maps = self.patches(photos)
        tokens = torch.cat([self.cls_token.expand(maps.shape[0], -1, -1), maps.flatten(2).mT], 1)
        last: Tensor = self.norm(self.blocks(tokens + self._positions_for(maps.shape[2:])))
        return last[:, 1:]

    def _positions_for(self, grid: torch.Size) -> Tensor:
        """Those that were learned for a larger image, scaled to this grid."""
        of_class, learned = self.positions[:, :1], self.positions[:, 1:]
        side = math.isqrt(learned.shape[1])
        square = learned.unflatten(1, (side, side)).permute(0, 3, 1, 2)
        scaled = F.interpolate(square, grid, mode="bicubic")
        return torch.cat([of_class, scaled.flatten(2).mT], 1)


def _weight(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.empty(shape))


def _times(x: Tensor, scale: Tensor | None) -> Tensor:
    return x if scale is None else x * scale
