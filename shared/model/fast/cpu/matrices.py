"""Moving a matrix's values."""

import numba

from show_attend_tell.shared.model.fast.cpu.launch import Array, kernel

_TILE = 16  # more rows, a power of two apart, would evict each other from the cache


@kernel
def transpose(matrix: Array, out: Array) -> None:
    """A strip of rows at a time, which stays in the cache. torch does this on one thread."""
    rows, columns = matrix.shape
    for strip in numba.prange(-(-rows // _TILE)):
        part = matrix[strip * _TILE : (strip + 1) * _TILE]
        for column in range(columns):
            own = out[column, strip * _TILE :]
            for row in range(len(part)):
                own[row] = part[row, column]
