"""A serial matrix product for use inside kernels, where a threaded BLAS would fight their threads."""

import numpy as np
from numba import njit

from medrot.networks._simd import WIDE, item, load, splat, store


@njit(nogil=True, cache=True)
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
        triple = width - j >= 3 * WIDE
        for i in range(0, rows, 4):
            i1, i2, i3 = min(i + 1, rows - 1), min(i + 2, rows - 1), min(i + 3, rows - 1)
            a0, a1, a2, a3 = i * a_row, i1 * a_row, i2 * a_row, i3 * a_row
            c0, c1, c2, c3 = i * width + j, i1 * width + j, i2 * width + j, i3 * width + j
            p0 = p1 = p2 = p3 = q0 = q1 = q2 = q3 = r0 = r1 = r2 = r3 = zero
            if add:
                p0, p1, p2, p3 = load(c, c0, WIDE), load(c, c1, WIDE), load(c, c2, WIDE), load(c, c3, WIDE)
            if triple:
                if add:
                    q0, r0 = load(c, c0 + WIDE, WIDE), load(c, c0 + 2 * WIDE, WIDE)
                    q1, r1 = load(c, c1 + WIDE, WIDE), load(c, c1 + 2 * WIDE, WIDE)
                    q2, r2 = load(c, c2 + WIDE, WIDE), load(c, c2 + 2 * WIDE, WIDE)
                    q3, r3 = load(c, c3 + WIDE, WIDE), load(c, c3 + 2 * WIDE, WIDE)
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
                _store_column(c, c0 + WIDE, c1 + WIDE, c2 + WIDE, c3 + WIDE, q0, q1, q2, q3)
                _store_column(c, c0 + 2 * WIDE, c1 + 2 * WIDE, c2 + 2 * WIDE, c3 + 2 * WIDE, r0, r1, r2, r3)
            else:
                for k in range(depth):
                    p = load(b, k * width + j, WIDE)
                    p0 = p0 + splat(item(a, a0 + k * a_step), WIDE) * p
                    p1 = p1 + splat(item(a, a1 + k * a_step), WIDE) * p
                    p2 = p2 + splat(item(a, a2 + k * a_step), WIDE) * p
                    p3 = p3 + splat(item(a, a3 + k * a_step), WIDE) * p
            _store_column(c, c0, c1, c2, c3, p0, p1, p2, p3)
        j += 3 * WIDE if triple else WIDE


@njit(inline="always")
def _store_column(
    c: np.ndarray, c0: int, c1: int, c2: int, c3: int, v0: float, v1: float, v2: float, v3: float
) -> None:
    store(c, c0, v0)
    store(c, c1, v1)
    store(c, c2, v2)
    store(c, c3, v3)
