"""Triton kernels for additive attention's scores, its context and the context's gate.

Keys and grids are (images, locations, size), and the rest (images, captions, ...). Each program
computes one caption's block of locations or channels. With whole captions, half the GPU would idle.
"""

import triton
import triton.language as tl
from torch import Tensor

from show_attend_tell.shared.model.fast.gpu.launch import Value, inline, kernel, launch, read, tanh

# Tile sizes. Each Triton program (one parallel instance of a kernel) handles one block of locations
# and loops over the channels, or one block of channels and loops over the locations.
BLOCK_LOCATIONS, CHANNEL_STRIDE = tl.constexpr(16), tl.constexpr(128)
BLOCK_CHANNELS, LOCATION_STRIDE = tl.constexpr(64), tl.constexpr(32)
GATE_STRIDE = tl.constexpr(512)


def scores(keys: Tensor, query: Tensor, active: Tensor, v: Tensor, out: Tensor) -> None:
    _by_locations(_scores, keys, active, query, v, out)


def to_query(
    keys: Tensor, query: Tensor, active: Tensor, upstream: Tensor, v: Tensor, out: Tensor
) -> None:
    _by_channels(_to_query, keys, active, query, upstream, v, out)


def to_keys(
    keys: Tensor, queries: Tensor, active: Tensor, upstream: Tensor, v: Tensor, out: Tensor
) -> Tensor:
    """Write the attention keys' gradient to `out`, and return the gradient of the vector v.

    The inputs of all decoding steps are given together, as (images, words, ...) tensors.
    """
    images, locations, size = keys.shape
    programs = images, _blocks(locations, BLOCK_LOCATIONS), _blocks(size, BLOCK_CHANNELS)
    to_v = v.new_empty(*programs[:2], size)
    sizes = active.shape[1], locations, size
    launch(_to_keys, programs, keys, active, queries, upstream, v, out, to_v, *sizes)
    return to_v.sum((0, 1))


def context(grids: Tensor, alpha: Tensor, active: Tensor, out: Tensor) -> None:
    _by_channels(_context, grids, active, alpha, out)


def to_alpha(grids: Tensor, upstream: Tensor, active: Tensor, out: Tensor) -> None:
    _by_locations(_to_alpha, grids, active, upstream, out)


def gated_backward(
    beta: Tensor, z: Tensor, upstream: Tensor, to_beta: Tensor, to_z: Tensor
) -> None:
    launch(_gated_backward, (beta.numel(),), beta, z, upstream, to_beta, to_z, z.shape[-1])


def _by_locations(compiled: object, grids: Tensor, active: Tensor, *others: Tensor) -> None:
    programs = active.numel(), _blocks(grids.shape[1], BLOCK_LOCATIONS)
    launch(compiled, programs, grids, active, *others, active.shape[1], *grids.shape[1:])


def _by_channels(compiled: object, grids: Tensor, active: Tensor, *others: Tensor) -> None:
    programs = active.numel(), _blocks(grids.shape[2], BLOCK_CHANNELS)
    launch(compiled, programs, grids, active, *others, active.shape[1], *grids.shape[1:])


def _blocks(length: int, each: tl.constexpr) -> int:
    return int(triton.cdiv(length, each.value))


@inline
def _tile(grid: Value, indices: Value, channels: Value, LOCATIONS: Value, SIZE: Value) -> Value:
    """Load a tile of one image's grid or keys as float32, with zeros beyond its edges."""
    inside = (indices < LOCATIONS)[:, None] & (channels < SIZE)[None, :]
    addresses = grid + indices[:, None] * SIZE + channels[None, :]
    return tl.load(addresses, inside, other=0).to(tl.float32)


@kernel
def _scores(
    keys: Value, active: Value, query: Value, v: Value, out: Value,
    captions: Value, LOCATIONS: tl.constexpr, SIZE: tl.constexpr,
) -> None:  # fmt: skip
    caption = tl.program_id(0).to(tl.int64)
    indices = tl.program_id(1) * BLOCK_LOCATIONS + tl.arange(0, BLOCK_LOCATIONS)
    keys += caption // captions * LOCATIONS * SIZE
    terms = tl.full((BLOCK_LOCATIONS, CHANNEL_STRIDE), 0, tl.float32)
    if tl.load(active + caption):
        for start in range(0, SIZE, CHANNEL_STRIDE):
            channels = start + tl.arange(0, CHANNEL_STRIDE)
            k = _tile(keys, indices, channels, LOCATIONS, SIZE)
            q = read(query + caption * SIZE, channels, SIZE)
            terms += tanh(k + q[None, :]) * read(v, channels, SIZE)[None, :]
    tl.store(out + caption * LOCATIONS + indices, tl.sum(terms, 1), indices < LOCATIONS)


@kernel
def _to_query(
    keys: Value, active: Value, query: Value, upstream: Value, v: Value, out: Value,
    captions: Value, LOCATIONS: tl.constexpr, SIZE: tl.constexpr,
) -> None:  # fmt: skip
    caption = tl.program_id(0).to(tl.int64)
    channels = tl.program_id(1) * BLOCK_CHANNELS + tl.arange(0, BLOCK_CHANNELS)
    keys += caption // captions * LOCATIONS * SIZE
    slopes = tl.full((LOCATION_STRIDE, BLOCK_CHANNELS), 0, tl.float32)
    if tl.load(active + caption):
        q = read(query + caption * SIZE, channels, SIZE)
        for start in range(0, LOCATIONS, LOCATION_STRIDE):
            indices = start + tl.arange(0, LOCATION_STRIDE)
            t = tanh(_tile(keys, indices, channels, LOCATIONS, SIZE) + q[None, :])
            slopes += read(upstream + caption * LOCATIONS, indices, LOCATIONS)[:, None] * (
                1 - t * t
            )
    gradient = tl.sum(slopes, 0) * read(v, channels, SIZE)
    tl.store(out + caption * SIZE + channels, gradient, channels < SIZE)


@kernel
def _to_keys(
    keys: Value, active: Value, queries: Value, upstream: Value, v: Value, out: Value, to_v: Value,
    count: Value, LOCATIONS: tl.constexpr, SIZE: tl.constexpr,
) -> None:  # fmt: skip
    """Compute the attention keys' gradient. Each program sums one tile over an image's words."""
    image = tl.program_id(0).to(tl.int64)
    indices = tl.program_id(1) * BLOCK_LOCATIONS + tl.arange(0, BLOCK_LOCATIONS)
    channels = tl.program_id(2) * BLOCK_CHANNELS + tl.arange(0, BLOCK_CHANNELS)
    k = _tile(keys + image * LOCATIONS * SIZE, indices, channels, LOCATIONS, SIZE)
    slopes = tl.full((BLOCK_LOCATIONS, BLOCK_CHANNELS), 0, tl.float32)
    values = tl.full((BLOCK_LOCATIONS, BLOCK_CHANNELS), 0, tl.float32)
    word, end = image * count, (image + 1) * count
    # Triton 3.6's interpreter cannot loop over a `range` whose length is known only at run time.
    while word < end:
        if tl.load(active + word):
            t = tanh(k + read(queries + word * SIZE, channels, SIZE)[None, :])
            g = read(upstream + word * LOCATIONS, indices, LOCATIONS)[:, None]
            slopes += g * (1 - t * t)
            values += g * t
        word += 1
    inside = (indices < LOCATIONS)[:, None] & (channels < SIZE)[None, :]
    out += (image * LOCATIONS + indices[:, None]) * SIZE + channels[None, :]
    tl.store(out, slopes * read(v, channels, SIZE)[None, :], inside)
    partial_row = image * tl.num_programs(1) + tl.program_id(1)
    tl.store(to_v + partial_row * SIZE + channels, tl.sum(values, 0), channels < SIZE)


@kernel
def _context(
    grids: Value, active: Value, alpha: Value, out: Value,
    captions: Value, LOCATIONS: tl.constexpr, SIZE: tl.constexpr,
) -> None:  # fmt: skip
    caption = tl.program_id(0).to(tl.int64)
    channels = tl.program_id(1) * BLOCK_CHANNELS + tl.arange(0, BLOCK_CHANNELS)
    grids += caption // captions * LOCATIONS * SIZE
    if tl.load(active + caption):
        terms = tl.full((LOCATION_STRIDE, BLOCK_CHANNELS), 0, tl.float32)
        for start in range(0, LOCATIONS, LOCATION_STRIDE):
            indices = start + tl.arange(0, LOCATION_STRIDE)
            weights = read(alpha + caption * LOCATIONS, indices, LOCATIONS)
            terms += weights[:, None] * _tile(grids, indices, channels, LOCATIONS, SIZE)
        z = tl.sum(terms, 0)
    else:
        # This caption has ended. Use the first location's features instead of zeros, because a
        # decoder that normalises a zero vector would produce NaN.
        z = read(grids, channels, SIZE)
    tl.store(out + caption * SIZE + channels, z, channels < SIZE)


@kernel
def _to_alpha(
    grids: Value, active: Value, upstream: Value, out: Value,
    captions: Value, LOCATIONS: tl.constexpr, SIZE: tl.constexpr,
) -> None:  # fmt: skip
    caption = tl.program_id(0).to(tl.int64)
    indices = tl.program_id(1) * BLOCK_LOCATIONS + tl.arange(0, BLOCK_LOCATIONS)
    grids += caption // captions * LOCATIONS * SIZE
    terms = tl.full((BLOCK_LOCATIONS, CHANNEL_STRIDE), 0, tl.float32)
    if tl.load(active + caption):
        for start in range(0, SIZE, CHANNEL_STRIDE):
            channels = start + tl.arange(0, CHANNEL_STRIDE)
            g = read(upstream + caption * SIZE, channels, SIZE)
            terms += g[None, :] * _tile(grids, indices, channels, LOCATIONS, SIZE)
    tl.store(out + caption * LOCATIONS + indices, tl.sum(terms, 1), indices < LOCATIONS)


@kernel
def _gated_backward(
    beta: Value, z: Value, upstream: Value, to_beta: Value, to_z: Value, SIZE: tl.constexpr
) -> None:
    """Compute the gradients of beta * z. Each Triton program handles one caption."""
    caption = tl.program_id(0).to(tl.int64)
    scale = tl.load(beta + caption).to(tl.float32)
    terms = tl.full((GATE_STRIDE,), 0, tl.float32)
    for start in range(0, SIZE, GATE_STRIDE):
        channels = start + tl.arange(0, GATE_STRIDE)
        g = read(upstream + caption * SIZE, channels, SIZE)
        terms += g * read(z + caption * SIZE, channels, SIZE)
        tl.store(to_z + caption * SIZE + channels, scale * g, channels < SIZE)
    tl.store(to_beta + caption, tl.sum(terms, 0))
