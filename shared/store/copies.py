"""Finds copies among images: the same picture converted, recompressed, scaled or mirrored.

Images with identical pixels are always copies. Other images are compared by a perceptual hash,
which holds an image's lowest DCT coefficients: 10×10 of its brightness and 3×3 of each of its two
colour channels. The hash cannot tell apart images made from one template, so it is not used for
documents, or for an image that resembles many others. `benchmarks/copies.py` measures the errors.
"""

import hashlib
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

# Perceptual hashes, with shape (images, HASH_BYTES). A row is all zero if its image has no hash.
Hashes = NDArray[np.int8]
Floats = NDArray[np.float32]
Flags = NDArray[np.bool_]

THUMBNAIL_SIDE = 64
GREY_SIDE = 128  # the grey thumbnail's side in pixels, large enough to show lines of text

_CHANNEL, _DOWN, _ACROSS = np.array(
    [
        (channel, down, across)
        for channel, side in enumerate((10, 3, 3))
        for down in range(side)
        for across in range(side)
        if down or across
    ]
).T
_IS_BRIGHTNESS = _CHANNEL == 0
# The weight of each DCT coefficient in the perceptual hash. High frequencies are boosted because
# they are small but informative. Colour coefficients count double because there are few of them.
_WEIGHTS = np.hypot(_DOWN, _ACROSS) * np.where(_IS_BRIGHTNESS, 1, 2)
_MIRROR_SIGNS = np.where(_ACROSS % 2, -1, 1).astype(np.float32)
_TO_YCBCR = np.array([[0.299, 0.587, 0.114], [-0.169, -0.331, 0.5], [0.5, -0.419, -0.081]])

# The byte layout of a perceptual hash. Older hashes lack the last two fields (the kind of image and
# the digest of its pixels), and hold zeros there.
_MEANS = slice(0, 3)
_SCALE = 3  # the index of the byte that holds the logarithm of the largest DCT coefficient
_COEFFICIENTS = slice(4, 4 + len(_CHANNEL))  # DCT coefficients, scaled by the largest one
_KIND = _COEFFICIENTS.stop
_PIXEL_DIGEST = slice(_KIND + 1, _KIND + 9)
HASH_BYTES = _PIXEL_DIGEST.stop

_PHOTOGRAPH, _DRAWING, _DOCUMENT = 1, 2, 3
_SCALE_STEPS_PER_OCTAVE = 10
_BLANK_SCALE = 0.1  # an image counts as blank if all its DCT coefficients are smaller than this

# Two images are copies if their perceptual hashes are within the first distance, and lookalikes if
# within the second. Distances are relative to the image's contrast. True copies measured up to
# 0.03.
_COPY_DISTANCE = 0.05
_LOOKALIKE_DISTANCE = 0.4
# JPEG compression adds noise of about `_JPEG_NOISE` to each number of a perceptual hash. That
# changes a low-contrast image's hash the most, so two such images count as copies even if their
# hashes differ by up to `_MAX_FAINT_DISTANCE`.
_JPEG_NOISE, _MAX_FAINT_DISTANCE = 4, 0.3
# Blurred versions of two copies may differ by at most this much (out of 255) at any pixel.
_MAX_LEVEL_GAP = 6
# Two images are compared only if their mean brightness differs by at most this much (out of 255).
_BRIGHTNESS_WINDOW = 8
# An image is assumed to come from a template (a layout that many different images share) if it
# resembles at least 32 images, or at least 5 that are not copies of it.
_MANY_LOOKALIKES, _MANY_DISTINCT_LOOKALIKES = 32, 5
_BATCH_SIZE = 256


def _cosines(points: int) -> NDArray[np.float64]:
    return np.cos(np.pi * np.outer(range(10), np.arange(points) + 0.5) / points)


def perceptual_hash(
    pixels: NDArray[np.uint8], thumbnail: NDArray[np.uint8], grey: NDArray[np.uint8]
) -> str:
    """Return an image's perceptual hash in hexadecimal, from its pixels and two thumbnails."""
    channels, cosines = np.moveaxis(thumbnail @ _TO_YCBCR.T, -1, 0), _cosines(THUMBNAIL_SIDE)
    spectrum = cosines @ channels @ cosines.T * (2 / THUMBNAIL_SIDE) ** 2
    coefficients = spectrum[_CHANNEL, _DOWN, _ACROSS] * _WEIGHTS
    scale = np.abs(coefficients).max()
    if scale < _BLANK_SCALE:
        scale, coefficients = _BLANK_SCALE, np.zeros_like(coefficients)
    means, log_scale = channels.mean((1, 2)) - (128, 0, 0), _SCALE_STEPS_PER_OCTAVE * np.log2(scale)
    values = np.concatenate([means, [log_scale], 127 * coefficients / scale, [_kind(grey)]])
    digest = hashlib.sha256(str(pixels.shape).encode())
    digest.update(pixels.data)
    return (bytes(np.rint(values).clip(-128, 127).astype(np.int8)) + digest.digest()[:8]).hex()


def _kind(grey: NDArray[np.uint8]) -> int:
    """Classify an image as a document (thin marks), a drawing (flat areas) or a photograph."""
    background = np.convolve(np.bincount(grey.ravel(), minlength=256), np.ones(5), "same").argmax()
    levels = grey.astype(np.int16)
    blank, marked = np.abs(levels - background) <= 3, np.abs(levels - background) > 12
    thin_rows = marked[3:-3] & blank[:-6] & blank[6:]
    thin_columns = marked[:, 3:-3] & blank[:, :-6] & blank[:, 6:]
    thin = thin_rows.mean() + thin_columns.mean()
    # A few thin marks indicate a document only on a light background, because photographs taken at
    # night have such marks too.
    if thin > 0.035 or (thin > 0.002 and blank.mean() > 0.6 and background > 128):
        return _DOCUMENT
    steps = np.maximum(np.abs(np.diff(levels, axis=0))[:, 1:], np.abs(np.diff(levels))[1:])
    return _DRAWING if (steps <= 2).mean() > 0.8 else _PHOTOGRAPH


def is_current(image_hash: str) -> bool:
    """Return whether a stored hash has every field that `perceptual_hash` writes now."""
    return any(bytes.fromhex(image_hash)[_KIND:])


def as_array(hashes: Sequence[str]) -> Hashes:
    """Stack hexadecimal hashes into an array, and pad the missing or shorter ones with zeros."""
    joined = b"".join(bytes.fromhex(each).ljust(HASH_BYTES, b"\0") for each in hashes)
    return np.frombuffer(joined, np.int8).reshape(-1, HASH_BYTES)


def have_copies(queries: Hashes, known: Hashes) -> Flags:
    """Return, for each image hash in `queries`, whether `known` has a copy of that image."""
    distinct, inverse = distinct_hashes(np.concatenate([queries, known]))
    query_rows, known_rows = np.split(inverse, [len(queries)])
    is_known = np.isin(np.arange(len(distinct)), known_rows)
    found = is_known & _is_informative(distinct)
    for query, other in _pairs(distinct, np.unique(query_rows)):
        found[query] |= is_known[other]
    return found[query_rows]


def copy_pairs(hashes: Hashes) -> Iterator[tuple[int, int]]:
    """Yield the indices of pairs of copies: enough pairs to link all copies of each image."""
    distinct, inverse = distinct_hashes(hashes)
    firsts = np.unique(inverse, return_index=True)[1]
    for image in np.flatnonzero(_is_informative(hashes) & (firsts[inverse] != range(len(hashes)))):
        yield int(firsts[inverse[image]]), int(image)
    pairs = _pairs(distinct, np.arange(len(distinct)))
    for one, other in {(min(pair), max(pair)) for pair in pairs}:
        yield int(firsts[one]), int(firsts[other])


def distinct_hashes(hashes: Hashes) -> tuple[Hashes, NDArray[np.intp]]:
    """Return the unique image hashes sorted by brightness, and each input's index among them."""
    order, numbers = np.argsort(hashes[:, 0], kind="stable"), dict[bytes, int]()
    inverse = np.empty(len(hashes), np.intp)
    inverse[order] = [numbers.setdefault(row.tobytes(), len(numbers)) for row in hashes[order]]
    return np.frombuffer(b"".join(numbers), np.int8).reshape(-1, HASH_BYTES), inverse


def _is_informative(hashes: Hashes) -> Flags:
    """Return whether each perceptual hash can identify an image.

    A missing hash cannot, and nor can a blank image's hash that has no digest of the pixels.
    """
    return np.asarray(hashes[:, _COEFFICIENTS.start :].any(1))


def _pairs(hashes: Hashes, queries: NDArray[np.intp]) -> list[tuple[int, int]]:
    """Find the copies of the images at the indices `queries`, as (query, copy) index pairs.

    `hashes` must be unique and sorted by brightness, as `distinct_hashes` returns them.
    """
    pairs = []
    rows = np.flatnonzero(hashes[:, _KIND] != _DOCUMENT)
    for one, other in _similar_pairs(hashes[rows], np.flatnonzero(np.isin(rows, queries))):
        pairs.append((rows[one], rows[other]))
    # Older hashes have no digest of the pixels. Treat such an image as identical to any image that
    # has the same DCT coefficients.
    rows = np.flatnonzero(hashes[:, _COEFFICIENTS].any(1))
    without_digest = {hashes[row, :_KIND].tobytes(): row for row in rows[hashes[rows, _KIND] == 0]}
    for row in rows[hashes[rows, _KIND] != 0] if without_digest else ():
        if (twin := without_digest.get(hashes[row, :_KIND].tobytes())) is not None:
            pairs += [(row, twin), (twin, row)]
    return pairs


def _similar_pairs(hashes: Hashes, queries: NDArray[np.intp]) -> list[tuple[int, int]]:
    """Return (query, copy) index pairs of images whose perceptual hashes nearly match.

    Images that resemble many others (template images) are skipped, as the hash cannot separate
    them.
    """
    patterns = _unit(hashes[:, _COEFFICIENTS][:, _IS_BRIGHTNESS])
    brightness = hashes[:, 0].astype(int)
    in_template = np.zeros(len(hashes), bool)
    least_cosine = 1 - _LOOKALIKE_DISTANCE**2 / 2
    pairs: list[tuple[int, int]] = []
    # When an image resembles many others, they are all marked as template images and dropped from
    # the queries. This avoids comparing every pair of them, which would take quadratic time.
    while len(queries := queries[~in_template[queries]]):
        batch, queries = np.split(queries, [_BATCH_SIZE])
        start = np.searchsorted(brightness, brightness[batch[0]] - _BRIGHTNESS_WINDOW)
        stop = np.searchsorted(brightness, brightness[batch[-1]] + _BRIGHTNESS_WINDOW, "right")
        window = patterns[start:stop].T
        alike = patterns[batch] @ window > least_cosine
        alike |= (patterns[batch] * _MIRROR_SIGNS[_IS_BRIGHTNESS]) @ window > least_cosine
        alike[range(len(batch)), batch - start] = False

        crowded = np.count_nonzero(alike, axis=1) >= _MANY_LOOKALIKES
        places, columns = np.nonzero(alike & ~crowded[:, None])
        one, other = hashes[batch[places]], hashes[start + columns]
        is_copy = _are_copies(one, other, mirrored=False) | _are_copies(one, other, mirrored=True)
        crowded |= np.bincount(places[~is_copy], minlength=len(batch)) >= _MANY_DISTINCT_LOOKALIKES
        in_template[batch[crowded]] = True
        in_template[start:stop] |= alike[crowded].any(0)
        pairs += zip(batch[places[is_copy]], start + columns[is_copy], strict=True)
    return [(one, other) for one, other in pairs if not (in_template[one] or in_template[other])]


def _are_copies(one: Hashes, other: Hashes, mirrored: bool) -> Flags:
    """Return, for each row, whether the two arrays' perceptual hashes are of the same picture."""
    first, second = _coefficients(one) * (_MIRROR_SIGNS if mirrored else 1), _coefficients(other)
    mean_gaps = one[:, _MEANS].astype(np.float32) - other[:, _MEANS]
    # If either photograph is greyscale, ignore colour, so that greyscale copies are found. For
    # drawings colour always counts, because a drawing in another colour is a different image.
    ignore_colour = (_is_grey(one) | _is_grey(other)) & (one[:, _KIND] != _DRAWING)
    ignore_colour &= other[:, _KIND] != _DRAWING
    for coefficients in first, second:
        coefficients[np.ix_(ignore_colour, ~_IS_BRIGHTNESS)] = 0
    mean_gaps[ignore_colour, 1:] = 0

    contrast, other_contrast = (np.linalg.norm(each, axis=1) for each in (first, second))
    tolerance = np.clip(_JPEG_NOISE / contrast, _COPY_DISTANCE, _MAX_FAINT_DISTANCE)
    # A hash stores its image's contrast rounded to a logarithmic step. Allow the two contrasts to
    # differ by one step, and rescale them to be equal before comparing coefficients.
    contrast_gap = np.abs(np.log(contrast / other_contrast)) - np.log(2) / _SCALE_STEPS_PER_OCTAVE
    gaps = first - second * (contrast / other_contrast)[:, None]
    close = (contrast_gap < tolerance) & (np.linalg.norm(gaps, axis=1) < tolerance * contrast)
    return np.asarray(close & (_largest_level_gap(gaps, mean_gaps) <= _MAX_LEVEL_GAP))


def _largest_level_gap(gaps: Floats, mean_gaps: Floats) -> Floats:
    """Return the largest pixel difference between the blurred versions of each pair of images.

    The difference image is reconstructed from the differences of their DCT coefficients.
    """
    spectrum = np.zeros((len(gaps), 3, 10, 10), np.float32)
    spectrum[:, _CHANNEL, _DOWN, _ACROSS] = gaps / _WEIGHTS / np.where(_DOWN * _ACROSS, 1, 2)
    spectrum[:, :, 0, 0] = mean_gaps
    return np.asarray(np.abs(_cosines(10).T @ spectrum @ _cosines(10)).max((1, 2, 3)))


def _coefficients(hashes: Hashes) -> Floats:
    scale = 2 ** (hashes[:, _SCALE, None] / np.float32(_SCALE_STEPS_PER_OCTAVE))
    return np.asarray(hashes[:, _COEFFICIENTS] * scale / 127)


def _is_grey(hashes: Hashes) -> Flags:
    has_colour = hashes[:, 1:3].any(1) | hashes[:, _COEFFICIENTS][:, ~_IS_BRIGHTNESS].any(1)
    return np.asarray(~has_colour)


def _unit(vectors: Hashes) -> Floats:
    """Scale each vector to length 1. A blank image's stays zero, so it matches no other image."""
    floats = vectors.astype(np.float32)
    floats /= np.sqrt(np.einsum("ij,ij->i", floats, floats)).clip(1)[:, None]
    return floats
