"""Checking and converting features that were computed outside this package."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from show_attend_tell.shared.messages import SatError
from show_attend_tell.shared.store.cache import Encoding


def as_tensor(array: Any, name: str) -> torch.Tensor:
    """Convert an array, a tensor or nested lists. `name` is what an error calls it."""
    try:
        return array.detach() if isinstance(array, torch.Tensor) else torch.tensor(np.array(array))
    except (TypeError, ValueError):
        raise SatError(f"The features of {name} are not an array of numbers.") from None


def as_float16(features: torch.Tensor, name: str) -> NDArray[np.float16]:
    half = features.half().cpu().contiguous()
    if not half.isfinite().all():
        raise SatError(
            f"The features of {name} hold values that are NaN or too large for float16. "
            "Remove the NaNs, or scale the features to within ±65,504."
        )
    return half.numpy()


def example_features(array: Any, encoding: Encoding) -> NDArray[np.float16]:
    """Check one example's features against a run's encoding, and return (locations, channels)."""
    if encoding.resize == "pad":
        raise SatError(
            "This run masks the padding of each image, which it cannot find in an array of "
            "features. Pass the image instead."
        )
    features = as_tensor(array, "the example")
    rows, columns, channels = encoding.shape
    shape, expected = tuple(features.shape), (rows * columns, channels)
    if rows * columns == 1:  # any number of vectors
        fits = shape[-1:] == (channels,) and (len(shape) <= 2 or shape[-3:-1] == (1, 1))
        wanted = f"(vectors, {channels}) or ({channels},)"
    else:
        several_images = len(shape) == 4 and not encoding.from_arrays
        fits = shape in (expected, encoding.shape) or (
            several_images and shape[1:] == encoding.shape
        )
        wanted = str(expected if rows == 1 else encoding.shape)
    if not fits or 0 in shape:
        raise SatError(
            f"This run takes the features of one example as {wanted}, with the channels last, "
            f"but the array's shape is {shape}."
        )
    return as_float16(features.reshape(-1, channels), "the example")
