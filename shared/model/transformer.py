"""A small pre-norm Transformer decoder (Vaswani et al., 2017) that attends to the grid.

The grid is projected once, to keys and values that all layers, captions and beams share. Words are
(steps, images, captions, width); outside the attention layers, they are rows without padding.
"""

import math
from contextlib import nullcontext
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from show_attend_tell.shared.model.contract import State, Step
from show_attend_tell.shared.model.fast.rows import Live, put, take
from show_attend_tell.shared.model.layers import Dropout, score_bias
from show_attend_tell.shared.settings import Settings

# Leave out cuDNN's attention, which is reported to spend a second planning for each new shape.
_GPU_BACKENDS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class Memory(NamedTuple):
    """The grid's keys and values, each (images, heads, locations, size)."""

    keys: Tensor
    values: Tensor


class MaskedMemory(NamedTuple):
    """The keys and values of a grid with padding."""

    keys: Tensor
    values: Tensor
    bias: Tensor  # (images, 1, 1, locations): minus infinity at padding, and zero elsewhere


AnyMemory = Memory | MaskedMemory


class LiveWords(NamedTuple):
    """Converts between (steps, images, captions, width) and rows without the padding."""

    shape: torch.Size
    live: Live

    def gather(self, words: Tensor) -> Tensor:
        return take(words.reshape(math.prod(self.shape), -1), self.live)

    def scatter(self, rows: Tensor) -> Tensor:
        return put(rows, self.live, self.shape)


class SelfAttention(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = nn.Linear(width, 3 * width)
        self.out = nn.Linear(width, width)

    def forward(self, x: Tensor, words_at: LiveWords, past: Tensor) -> tuple[Tensor, Tensor]:
        """Return the self-attention output, and the updated key-value cache.

        The cache is (images, captions, 2, heads, steps, size), and is the next call's `past`.
        """
        steps, images, captions = words_at.shape
        qkv = words_at.scatter(self.qkv(x)).view(steps, images, captions, 3, self.heads, -1)
        q, kv = qkv.permute(1, 2, 3, 4, 0, 5).split([1, 2], 2)
        if steps == 1:
            # Append to the key-value cache. A call with several steps always starts at the first
            # word, so its cache is empty.
            kv = torch.cat([past.to(kv.dtype), kv], -2)
        k, v = kv.flatten(0, 1).unbind(1)
        with sdpa_kernel(_GPU_BACKENDS) if x.is_cuda else nullcontext():
            read = F.scaled_dot_product_attention(q.flatten(0, 2), k, v, is_causal=steps > 1)
        return self.out(words_at.gather(read.permute(2, 0, 1, 3))), kv


class CrossAttention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.query = nn.Linear(width, width)
        self.out = nn.Linear(width, width)

    def forward(self, x: Tensor, words_at: LiveWords, memory: AnyMemory) -> tuple[Tensor, Tensor]:
        """Return the output, and the attention weights averaged over the heads.

        The weights are (images, steps × captions, locations).
        """
        (steps, images, captions), (_, heads, _, size) = words_at.shape, memory.keys.shape
        q = words_at.scatter(self.query(x) * size**-0.5).view(steps, images, captions, heads, size)
        # Flatten the words of all of an image's captions into one list of attention queries.
        q = q.permute(1, 3, 0, 2, 4).flatten(2, 3)
        scores = q @ memory.keys.mT
        if isinstance(memory, MaskedMemory):
            scores = scores + memory.bias
        weights = scores.softmax(-1)
        alpha = weights.mean(1)
        if steps == 1 and weights.requires_grad:
            # This adds zero, but puts the head-averaged weights `alpha` into the autograd graph.
            # Evidence maps need the output's gradient with respect to them.
            weights = weights + (alpha - weights.mean(1))[:, None]
        read = (weights @ memory.values).view(images, heads, steps, captions, size)
        return self.out(words_at.gather(read.permute(2, 0, 3, 1, 4))), alpha


class Block(nn.Module):
    def __init__(self, settings: Settings) -> None:
        super().__init__()
        width, hidden = settings.embed_size, settings.hidden_size
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))
        self.self_attention = SelfAttention(width, settings.heads)
        self.cross_attention = CrossAttention(width)
        self.feed_forward = nn.Sequential(
            nn.Linear(width, hidden), nn.ReLU(), nn.Linear(hidden, width)
        )
        self.dropout = Dropout(settings.residual_dropout)

    def forward(
        self, x: Tensor, words_at: LiveWords, memory: AnyMemory, past: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        from_words, past = self.self_attention(self.norms[0](x), words_at, past)
        x = x + self.dropout(from_words)
        from_grid, alpha = self.cross_attention(self.norms[1](x), words_at, memory)
        x = x + self.dropout(from_grid)
        x = x + self.dropout(self.feed_forward(self.norms[2](x)))
        return x, past, alpha


class TransformerDecoder(nn.Module):
    """Layers of causal self-attention, attention to the grid, and a feed-forward network."""

    capturable = True

    def __init__(self, settings: Settings, words: int, channels: int) -> None:
        super().__init__()
        width, self.heads = settings.embed_size, settings.heads
        self.embedding = nn.Embedding(words, width)
        self.grid = nn.Linear(channels, 2 * width)
        self.blocks = nn.ModuleList(Block(settings) for _ in range(settings.layers))
        self.norm = nn.LayerNorm(width)
        self.dropout = Dropout(settings.dropout)
        self.output = nn.Linear(width, words)
        nn.init.normal_(self.embedding.weight, std=width**-0.5)

    def start(self, grids: Tensor, mask: Tensor | None = None) -> tuple[AnyMemory, State]:
        """Return the image's attention keys and values, and an empty key-value cache per layer."""
        images, locations, _ = grids.shape
        projected = self.grid(grids).view(images, locations, 2, self.heads, -1)
        keys, values = projected.permute(2, 0, 3, 1, 4).contiguous()
        empty = keys.new_zeros(images, 2, self.heads, 0, keys.shape[-1])
        state = (empty,) * len(self.blocks)
        if mask is None:
            return Memory(keys, values), state
        return MaskedMemory(keys, values, score_bias(mask[:, None, None])), state

    def embed(self, words: Tensor) -> Tensor:
        vectors: Tensor = self.embedding(words)
        return vectors * math.sqrt(vectors.shape[-1])

    def step(self, memory: AnyMemory, state: State, word: Tensor, live: Live = None) -> Step:
        if type(self).sequence is not TransformerDecoder.sequence:
            # A subclass overrides `sequence`, so use its version for single steps too.
            state, output, alphas, *_ = self.sequence(memory, state, word[None], live)
            return Step(state, output[0], None if alphas is None else alphas[0])
        state, output, alpha = self._advance(memory, state, word[None], live)
        return Step(state, output[0], alpha)

    def sequence(self, memory: AnyMemory, state: State, words: Tensor, live: Live = None) -> Step:
        state, output, alpha = self._advance(memory, state, words, live)
        return Step(state, output, alpha.unflatten(1, (len(words), -1)).transpose(0, 1))

    def _advance(
        self, memory: AnyMemory, state: State, words: Tensor, live: Live
    ) -> tuple[State, Tensor, Tensor]:
        """Run all layers, either on captions from their start or on one next word per caption."""
        words_at, earlier = LiveWords(words.shape[:3], live), state[0].shape[-2]
        x = words_at.gather(words + _positions(earlier, words)[:, None, None])
        next_state, alphas = [], []
        for block, past in zip(self.blocks, state, strict=True):
            x, past, alpha = block(x, words_at, memory, past)
            next_state.append(past)
            alphas.append(alpha)
        # Report the middle layer's attention, which best matches the objects that the words name.
        alpha = alphas[len(alphas) // 2]
        return tuple(next_state), words_at.scatter(self.norm(x)), alpha

    def logits(self, output: Tensor, previous: Tensor) -> Tensor:
        logits: Tensor = self.output(self.dropout(output))
        return logits


def _positions(first: int, words: Tensor) -> Tensor:
    """Return (steps, width) sinusoidal position codes, which suit captions of any length."""
    steps, width = words.shape[0], words.shape[-1]
    position = torch.arange(first, first + steps, device=words.device, dtype=words.dtype)
    channel = torch.arange(width, device=words.device, dtype=words.dtype)
    angle = position[:, None] * 10_000 ** (-(channel - channel % 2) / width)
    return torch.where(channel % 2 == 0, angle.sin(), angle.cos())
