"""Checking and converting features that were computed outside this package."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from show_attend_tell.shared.messages import SatError
from show_attend_tell.shared.store.encoding import Encoding


def as_tensor(array: Any, name: str) -> torch.Tensor:
    """Convert an array or nested lists to a tensor. `name` identifies them in error messages."""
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
    """Check that one example's features have the shape that a model was trained on.

    Returns them as a float16 array of shape (locations, channels).
    """
    if encoding.resize == "pad":
        raise SatError(
            "This model was trained on padded images, and cannot tell which locations are "
            "padding in an array of "
            "features. Pass the image instead."
        )
    features = as_tensor(array, "the example")
    rows, columns, channels = encoding.shape
    shape, expected = tuple(features.shape), (rows * columns, channels)
    # A model trained on single vectors or variable-length lists accepts any number of vectors.
    if rows * columns == 1:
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
            f"This model takes the features of one example as {wanted}, with the channels last, "
            f"but the array's shape is {shape}."
        )
    return as_float16(features.reshape(-1, channels), "the example")
