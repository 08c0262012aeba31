"""A serial matrix product for use inside kernels, where a threaded BLAS would fight their threads."""

import numpy as np
from numba import njit

from medrot._compiling import compiled
from medrot.networks._simd import WIDE, item, load, splat, store

_ROWS = 48


@compiled
def matmul(
    a: np.ndarray, a_row: int, a_step: int, b: np.ndarray, c: np.ndarray, rows: int, depth: int, add: bool
) -> None:
    """``c[:rows] = A @ b[:depth]``, or ``+=`` with ``add``, where ``A[i, k] = a.flat[i * a_row + k * a_step]``.

    ``b`` and ``c`` are matrices of one width, a multiple of ``WIDE``. A tile of four rows by three vectors
    fills the 16 registers of AVX2. Past the last row a tile repeats it, and writes the same values again.
    """
    width = b.shape[1]
    zero = splat(0, WIDE)
    j = 0
    while j < width:
        left = (width - j) // WIDE
        vectors = 2 if left == 4 else min(left, 3)
        for i in range(0, rows, 4):
            i1, i2, i3 = min(i + 1, rows - 1), min(i + 2, rows - 1), min(i + 3, rows - 1)
            a0, a1, a2, a3 = i * a_row, i1 * a_row, i2 * a_row, i3 * a_row
            c0, c1, c2, c3 = i * width + j, i1 * width + j, i2 * width + j, i3 * width + j
            p0 = p1 = p2 = p3 = q0 = q1 = q2 = q3 = r0 = r1 = r2 = r3 = zero
            if add:
                p0, p1, p2, p3 = _load_column(c, c0, c1, c2, c3)
            if add and vectors > 1:
                q0, q1, q2, q3 = _load_column(c, c0 + WIDE, c1 + WIDE, c2 + WIDE, c3 + WIDE)
            if vectors == 3:
                if add:
                    r0, r1, r2, r3 = _load_column(c, c0 + 2 * WIDE, c1 + 2 * WIDE, c2 + 2 * WIDE, c3 + 2 * WIDE)
                for k in range(depth):
                    at = k * width + j
                    p, q, r = load(b, at, WIDE), load(b, at + WIDE, WIDE), load(b, at + 2 * WIDE, WIDE)
                    v = splat(item(a, a0 + k * a_step), WIDE)
                    p0, q0, r0 = p0 + v * p, q0 + v * q, r0 + v * r
                    v = splat(item(a, a1 + k * a_step), WIDE)
                    p1, q1, r1 = p1 + v * p, q1 + v * q, r1 + v * r
                    v = splat(item(a, a2 + k * a_step), WIDE)
                    p2, q2, r2 = p2 + v * p, q2 + v * q, r2 + v * r
                    v = splat(item(a, a3 + k * a_step), WIDE)
                    p3, q3, r3 = p3 + v * p, q3 + v * q, r3 + v * r
                _store_column(c, c0 + 2 * WIDE, c1 + 2 * WIDE, c2 + 2 * WIDE, c3 + 2 * WIDE, r0, r1, r2, r3)
            elif vectors == 2:
                for k in range(depth):
                    p, q = load(b, k * width + j, WIDE), load(b, k * width + j + WIDE, WIDE)
                    v = splat(item(a, a0 + k * a_step), WIDE)
                    p0, q0 = p0 + v * p, q0 + v * q
                    v = splat(item(a, a1 + k * a_step), WIDE)
                    p1, q1 = p1 + v * p, q1 + v * q
                    v = splat(item(a, a2 + k * a_step), WIDE)
                    p2, q2 = p2 + v * p, q2 + v * q
                    v = splat(item(a, a3 + k * a_step), WIDE)
                    p3, q3 = p3 + v * p, q3 + v * q
            else:
                for k in range(depth):
                    p = load(b, k * width + j, WIDE)
                    p0 = p0 + splat(item(a, a0 + k * a_step), WIDE) * p
                    p1 = p1 + splat(item(a, a1 + k * a_step), WIDE) * p
                    p2 = p2 + splat(item(a, a2 + k * a_step), WIDE) * p
                    p3 = p3 + splat(item(a, a3 + k * a_step), WIDE) * p
            _store_column(c, c0, c1, c2, c3, p0, p1, p2, p3)
            if vectors > 1:
                _store_column(c, c0 + WIDE, c1 + WIDE, c2 + WIDE, c3 + WIDE, q0, q1, q2, q3)
        j += vectors * WIDE


@njit(inline="always")
def _load_column(c: np.ndarray, c0: int, c1: int, c2: int, c3: int) -> tuple:
    return load(c, c0, WIDE), load(c, c1, WIDE), load(c, c2, WIDE), load(c, c3, WIDE)


@njit(inline="always")
def _store_column(
    c: np.ndarray, c0: int, c1: int, c2: int, c3: int, v0: float, v1: float, v2: float, v3: float
) -> None:
    store(c, c0, v0)
    store(c, c1, v1)
    store(c, c2, v2)
    store(c, c3, v3)


@compiled
def product(a: np.ndarray, b: np.ndarray, out: np.ndarray, begin: int, end: int) -> None:
    """Rows ``begin`` to ``end`` of ``a @ b``."""
    for first in range(begin, end, _ROWS):
        rows = min(_ROWS, end - first)
        matmul(a[first:], len(b), 1, b, out[first:], rows, len(b), False)


@compiled
def transposed_product(a: np.ndarray, b: np.ndarray, begin: int, end: int) -> np.ndarray:
    """The share of rows ``begin`` to ``end`` in ``a.T @ b``."""
    out = np.zeros((a.shape[1], b.shape[1]), np.float32)
    for first in range(begin, end, _ROWS):
        matmul(a[first:], 1, len(out), b[first:], out, len(out), min(_ROWS, end - first), True)
    return out
