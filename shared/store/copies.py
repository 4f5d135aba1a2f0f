"""Telling a copy of a picture, which may be converted, compressed again, scaled or mirrored.

The perceptual hash is an image's coarsest cosine waves, a byte each: 10×10 of its brightness and
3×3 of each of its two colour differences. The usual hash keeps only their signs, which flip in flat
images and agree among similar drawings. `benchmarks/copies.py` measures both kinds of error.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

Hashes = NDArray[np.int8]  # (images, HASH_BYTES); all zero where an image has none
Indices = NDArray[np.intp]

THUMBNAIL = 64  # the side of the square that is hashed
# A copy lies within this share of the image's own waves. Measured copies come to 0.03, and two
# drawings that differ by one pixel's shift to 0.07.
_NEAR = 0.05
# JPEG adds waves of about this strength, so a faint image's copy may lie further, up to a limit.
_NOISE, _FAR = 4, 0.3
_SAME_TONE = 8  # levels of 255, in the mean of each channel
_BLANK = 0.1  # levels; weaker waves are only rounding
_AT_ONCE = 256

_TO_YCBCR = np.array([[0.299, 0.587, 0.114], [-0.169, -0.331, 0.5], [0.5, -0.419, -0.081]])
_COSINES = np.cos(np.pi * np.outer(range(10), np.arange(THUMBNAIL) + 0.5) / THUMBNAIL)
_WAVES = [
    (channel, down, across)
    for channel, most in enumerate((10, 3, 3))
    for down in range(most)
    for across in range(most)
    if down or across
]
_CHANNEL, _DOWN, _ACROSS = np.array(_WAVES).T
_BRIGHTNESS = _CHANNEL == 0
# Fine waves are weaker in any image, but tell more. There are few of colour, so they count double.
_WEIGHTS = np.hypot(_DOWN, _ACROSS) * np.where(_BRIGHTNESS, 1, 2) * (2 / THUMBNAIL) ** 2
_MIRRORED = np.where(_ACROSS % 2, -1, 1).astype(np.float32)
_STEPS_AN_OCTAVE = 10  # of the byte that holds the strongest wave's height
_CONTRAST_STEP = np.log(2) / _STEPS_AN_OCTAVE

HASH_BYTES = 4 + len(_WAVES)  # three means, that height, and the waves as shares of it


def perceptual_hash(thumbnail: NDArray[np.uint8]) -> str:
    """Of (THUMBNAIL, THUMBNAIL, 3) bytes, in hexadecimal."""
    channels = np.moveaxis(thumbnail @ _TO_YCBCR.T, -1, 0)
    waves = (_COSINES @ channels @ _COSINES.T)[_CHANNEL, _DOWN, _ACROSS] * _WEIGHTS
    means, height = channels.mean((1, 2)) - (128, 0, 0), np.abs(waves).max()
    if height < _BLANK:
        height, waves = _BLANK, np.zeros_like(waves)
    values = np.concatenate([means, [_STEPS_AN_OCTAVE * np.log2(height)], 127 * waves / height])
    return bytes(np.rint(values).clip(-128, 127).astype(np.int8)).hex()


def as_array(hashes: Sequence[str]) -> Hashes:
    joined = b"".join(bytes.fromhex(each) or bytes(HASH_BYTES) for each in hashes)
    return np.frombuffer(joined, np.int8).reshape(-1, HASH_BYTES)


def have_copies(ours: Hashes, theirs: Hashes) -> NDArray[np.bool_]:
    """For each of ours, whether one of theirs is the same picture."""
    found = np.zeros(len(ours), bool)
    for own, _ in _pairs(ours, np.unique(theirs[theirs.any(1)], axis=0)):
        found[own] = True
    return found


def copy_pairs(hashes: Hashes) -> Iterator[tuple[int, int]]:
    """Pairs of images that are the same picture: enough of them to link all of its copies."""
    distinct, firsts, kinds = np.unique(hashes, return_index=True, return_inverse=True, axis=0)
    for photo, first in enumerate(firsts[kinds.ravel()].tolist()):
        if photo != first and hashes[photo, 4:].any():
            yield first, photo
    for one, other in _pairs(distinct, distinct):
        once = one < other
        yield from zip(firsts[one[once]].tolist(), firsts[other[once]].tolist(), strict=True)


def _pairs(ours: Hashes, theirs: Hashes) -> Iterator[tuple[Indices, Indices]]:
    """The indices of copies, in batches. `theirs` is sorted by its first byte, the brightness."""
    candidates = _unit(theirs[:, 4:][:, _BRIGHTNESS])
    tones, order = theirs[:, 0].astype(int), np.argsort(ours[:, 0])
    for start in range(0, len(ours), _AT_ONCE):
        own = order[start : start + _AT_ONCE]
        darkest, lightest = ours[own[[0, -1]], 0].tolist()
        low, high = np.searchsorted(tones, [darkest - _SAME_TONE, lightest + _SAME_TONE + 1])
        near = _tolerance(ours[own])
        for signs in np.ones_like(_MIRRORED), _MIRRORED:
            waves = ours[own, 4:] * signs
            likeness = _unit(waves[:, _BRIGHTNESS]) @ candidates[low:high].T
            one, other = np.nonzero(likeness > 1 - near[:, None] ** 2 / 2)
            same = _agree(ours[own[one]], theirs[low + other], signs)
            yield own[one[same]], low + other[same]


def _agree(ours: Hashes, theirs: Hashes, signs: NDArray[np.float32]) -> NDArray[np.bool_]:
    """Whether pairs with one pattern of brightness also have one tone, contrast and colour."""
    tone_gaps = np.abs(ours[:, :3].astype(int) - theirs[:, :3])
    contrast_gap = np.abs(np.log(_contrast(ours) / _contrast(theirs)))
    gap = np.linalg.norm(_unit(ours[:, 4:] * signs) - _unit(theirs[:, 4:]), axis=1)
    near = _tolerance(ours)
    same_colour = (gap < near) & (tone_gaps.max(1) <= _SAME_TONE)
    agree = (tone_gaps[:, 0] <= _SAME_TONE) & (contrast_gap < near + _CONTRAST_STEP)
    return np.asarray(agree & (same_colour | _is_grey(ours) | _is_grey(theirs)))


def _tolerance(hashes: Hashes) -> NDArray[np.float32]:
    return np.maximum(
        _NEAR, _NOISE / np.maximum(_contrast(hashes), _NOISE / _FAR), dtype=np.float32
    )


def _contrast(hashes: Hashes) -> NDArray[np.float64]:
    shares = np.linalg.norm(hashes[:, 4:][:, _BRIGHTNESS], axis=1) / 127
    return np.asarray(shares * 2 ** (hashes[:, 3] / _STEPS_AN_OCTAVE))


def _is_grey(hashes: Hashes) -> NDArray[np.bool_]:
    return np.asarray(~hashes[:, 1:3].any(1) & ~hashes[:, 4:][:, ~_BRIGHTNESS].any(1))


def _unit(waves: NDArray[np.int8] | NDArray[np.float32]) -> NDArray[np.float32]:
    """A blank image's stay zero, and so are like no other's."""
    floats = waves.astype(np.float32)
    floats /= np.maximum(np.linalg.norm(floats, axis=1, keepdims=True), 1)
    return floats
