"""Scalar functions for the CPU's kernels. The compiler can vectorise these, unlike libm's."""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
from numba.extending import overload

ZERO, HALF, ONE = np.float32(0), np.float32(0.5), np.float32(1)


def widened(value: Any) -> Any:
    """Convert a value to float32. numba has no bfloat16 type, so a uint16 is read as bfloat16."""


@overload(widened, inline="always", strict=False)  # type: ignore[untyped-decorator]
def _widened_for(value: Any) -> Callable[[Any], Any]:
    if value == numba.uint16:
        return lambda value: np.uint32(np.uint32(value) << 16).view(np.float32)
    return lambda value: value


def narrowed(value: Any, array: Any) -> Any:
    """Convert a float32 for storage in `array`, which holds float32 or bfloat16 bits."""


@overload(narrowed, strict=False)  # type: ignore[untyped-decorator]
def _narrowed_for(value: Any, array: Any) -> Callable[[Any, Any], Any]:
    def to_nearest_even(value: Any, array: Any) -> Any:
        bits = np.float32(value).view(np.uint32)
        rounded = np.uint32(bits + 0x7FFF + (bits >> 16 & 1)) >> 16
        return np.uint16(0x7FC0 if np.isnan(value) else rounded)

    return to_nearest_even if array.dtype == numba.uint16 else lambda value, array: value


# Taylor coefficients that give exp(r) to float32's precision, for |r| up to half of log 2.
_EXP = tuple(map(np.float32, (1 / 2, 1 / 6, 1 / 24, 1 / 120, 1 / 720)))
_LOG_2, _LOG2_E = np.float32(np.log(2)), np.float32(1 / np.log(2))
_EXP_VANISHES = np.float32(-80)


@numba.njit(inline="always")  # type: ignore[untyped-decorator]
def exp(x: Any) -> Any:
    """Return exp(x) for x up to 88, as 2^n exp(r), where x = n log 2 + r."""
    n = np.floor((x if x > _EXP_VANISHES else _EXP_VANISHES) * _LOG2_E + HALF)
    r, (c2, c3, c4, c5, c6) = x - n * _LOG_2, _EXP
    exp_r = ONE + r * (ONE + r * (c2 + r * (c3 + r * (c4 + r * (c5 + r * c6)))))
    power = np.int32((np.int32(n) + 127) << 23).view(np.float32)
    return ZERO if x < _EXP_VANISHES else power * exp_r


# tanh(x) = x P(x²) / Q(x²) to float32's precision, for |x| below 9.
_TANH_P = tuple(
    map(np.float32, (1.338399644e-01, 3.499015267e-03, 2.066157694e-05, 1.342025318e-08))
)
_TANH_Q = tuple(
    map(np.float32, (4.671731793e-01, 2.589027944e-02, 3.291069705e-04, 7.804906898e-07))
)
_TANH_SATURATED = np.float32(9)


@numba.njit(inline="always")  # type: ignore[untyped-decorator]
def tanh(x: Any) -> Any:
    x = _TANH_SATURATED if x > _TANH_SATURATED else x  # clamp x, but leave NaN unchanged
    x = -_TANH_SATURATED if x < -_TANH_SATURATED else x
    s, (p1, p2, p3, p4), (q1, q2, q3, q4) = x * x, _TANH_P, _TANH_Q
    above = ONE + s * (p1 + s * (p2 + s * (p3 + s * p4)))
    below = ONE + s * (q1 + s * (q2 + s * (q3 + s * q4)))
    return x * above / below


@numba.njit(inline="always")  # type: ignore[untyped-decorator]
def sigmoid(x: Any) -> Any:
    return HALF + HALF * tanh(HALF * x)
