"""CPU kernels for the attention scores. numba compiles them once, and needs no C++ compiler.

    tanh(k + q) = 1 - 2r,  where r = 1 / (1 + exp(2k) exp(2q)),  and its slope is 4r(1 - r)

With both exponentials taken beforehand, each term is a multiply-add and a division.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Array = NDArray[Any]

_HALF, _ONE, _FOUR = np.float32(0.5), np.float32(1), np.float32(4)


def scores(exp_keys: Tensor, exp_queries: Tensor, v: Tensor, live: Tensor) -> Tensor:
    out = torch.zeros(*live.shape, exp_keys.shape[1])
    _launch(_scores, exp_keys, exp_queries, v, live, out)
    return out


def gradients(
    exp_keys: Tensor, exp_queries: Tensor, upstream: Tensor, live: Tensor, keys: Tensor, v: Tensor
) -> Tensor:
    """Add this step's share to `keys` and `v`, and return the queries'. None is scaled by v."""
    queries = torch.zeros_like(exp_queries)
    _launch(_gradients, exp_keys, exp_queries, upstream, live, keys, v, queries)
    return queries


def _launch(kernel: Callable[..., None], *tensors: Tensor) -> None:
    threads = torch.get_num_threads()
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))
    kernel(*(tensor.detach().numpy() for tensor in tensors))
    if torch.get_num_threads() != threads:  # numba's start-up resets the OpenMP that they share
        torch.set_num_threads(threads)


def _compiled(function: Callable[..., None]) -> Callable[..., None]:
    # Sums may be reordered, but infinities must work: the product of exponentials may overflow.
    options = {"parallel": True, "fastmath": {"reassoc", "contract", "nsz"}, "error_model": "numpy"}
    kernel: Callable[..., None]
    try:
        kernel = numba.njit(function, cache=True, nogil=True, **options)
    except RuntimeError:  # neither the package's folder nor the home folder can hold a cache
        kernel = numba.njit(function, nogil=True, **options)
    return kernel


@_compiled
def _scores(exp_keys: Array, exp_queries: Array, v: Array, live: Array, out: Array) -> None:
    images, locations, size = exp_keys.shape
    for i in numba.prange(images):
        for place in range(locations):
            key = exp_keys[i, place]
            for c in range(live.shape[1]):
                if live[i, c]:
                    query, total = exp_queries[i, c], np.float32(0)
                    for a in range(size):
                        total += v[a] * (_HALF - _ONE / (_ONE + key[a] * query[a]))
                    out[i, c, place] = total + total


@_compiled
def _gradients(
    exp_keys: Array,
    exp_queries: Array,
    upstream: Array,
    live: Array,
    keys: Array,
    v: Array,
    queries: Array,
) -> None:
    images, locations, size = exp_keys.shape
    for i in numba.prange(images):
        to_v = v[i]
        for place in range(locations):
            key, to_key = exp_keys[i, place], keys[i, place]
            for c in range(live.shape[1]):
                if live[i, c]:
                    g, query, to_query = upstream[i, c, place], exp_queries[i, c], queries[i, c]
                    for a in range(size):
                        r = _ONE / (_ONE + key[a] * query[a])
                        scaled = _FOUR * g * r
                        inner = scaled - scaled * r
                        to_key[a] += inner
                        to_query[a] += inner
                        to_v[a] += g - _HALF * scaled
