"""Interpolation under any affine map, for grids whose axes are not parallel."""

from functools import partial

import numpy as np
from numba import njit

from medrot._compiling import compiled


@njit(inline="always")
def _mirrored(index: int, size: int) -> np.uintp:
    """An index up to two voxels past either end, mirrored about that end's voxel."""
    index = abs(index)
    return np.uintp(index if index < size else min(abs(2 * size - 2 - index), size - 1))


@njit(inline="always")
def _taps(position: float, size: int, order: int) -> tuple[tuple, tuple]:
    """Four voxels around a position, and their weights. Orders 0 and 1 use only the middle two."""
    position = min(max(position, 0.0), size - 1.0)
    low = int(position)
    t = position - low
    voxels = _mirrored(low - 1, size), _mirrored(low, size), _mirrored(low + 1, size), _mirrored(low + 2, size)
    if order == 3:  # the cubic B-spline
        s = 1 - t
        return voxels, (s * s * s / 6, 2 / 3 - t * t * (1 - t / 2), 2 / 3 - s * s * (1 - s / 2), t * t * t / 6)
    t = t if order == 1 else 1.0 if t >= 0.5 else 0.0
    return voxels, (0.0, 1 - t, t, 0.0)


@partial(compiled, fastmath={"contract", "reassoc", "arcp"})
def sample_rows(
    array: np.ndarray, matrix: np.ndarray, margins: np.ndarray, order: int, first: int, out: np.ndarray,
    begin: int, end: int,
) -> None:  # fmt: skip
    """Fill rows ``begin`` to ``end`` of the output slices ``out``, which start at slice ``first``.

    Output voxel v takes ``array`` at ``matrix @ v``, and is left alone if that is more than ``margins`` outside.
    For order 3, ``array`` holds spline coefficients.
    """
    depth, height, width = array.shape
    for row in range(begin, end):
        i, j = divmod(row, out.shape[1])
        z0 = matrix[0, 0] * (first + i) + matrix[0, 1] * j + matrix[0, 3]
        y0 = matrix[1, 0] * (first + i) + matrix[1, 1] * j + matrix[1, 3]
        x0 = matrix[2, 0] * (first + i) + matrix[2, 1] * j + matrix[2, 3]
        for k in range(out.shape[2]):
            z, y, x = z0 + matrix[0, 2] * k, y0 + matrix[1, 2] * k, x0 + matrix[2, 2] * k
            if max(-z, z + 1 - depth) > margins[0] or max(-y, y + 1 - height) > margins[1]:
                continue
            if max(-x, x + 1 - width) > margins[2]:
                continue
            (zs, wz), (ys, wy), (xs, wx) = _taps(z, depth, order), _taps(y, height, order), _taps(x, width, order)
            value = 0.0
            if order == 3:
                for a in range(4):
                    for b in range(4):
                        for c in range(4):
                            value += wz[a] * wy[b] * (wx[c] * array[zs[a], ys[b], xs[c]])
            else:
                for a in range(1, 3):
                    for b in range(1, 3):
                        for c in range(1, 3):
                            value += wz[a] * wy[b] * (wx[c] * array[zs[a], ys[b], xs[c]])
            out[i, j, k] = value
