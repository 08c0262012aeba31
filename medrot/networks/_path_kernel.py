"""The 3 x 3 x 3 convolution of each path on its own, with a path in each vector lane.

Arrays are (batch, slices, rows, columns, embedding * paths), paths fastest. The nine input rows that an output row
reads lie in a ring, normalized and rectified as they are copied in, so that the activations never exist whole.
Filters are (paths / WIDE, embedding / 4, 9 rows, 3 columns * embedding, 4 outputs, WIDE). A tile of four outputs by
three columns, or by three inputs, fills the 16 registers of AVX2.
"""

import numpy as np
from numba import njit

from medrot._compiling import compiled
from medrot.networks._norm_kernel import activated
from medrot.networks._simd import WIDE, aligned_zeros, load, splat, store

_SPAN = 32  # columns whose inputs and gradients stay in the first cache


@compiled
def _fill(
    source: np.ndarray, affine: np.ndarray, floor: float, gap: int, sample: int, z: int, x: int, lane: int,
    embedding: int, ring: np.ndarray, held: np.ndarray, found: np.ndarray,
) -> int:  # fmt: skip
    """Bring in the rows about (z, x), of a source that has ``gap - 1`` zeros after each voxel.

    ``found`` gets the tap and ring offset of those that are not all zeros, and their number is returned.
    """
    _, slices, rows, columns, channels = source.shape
    count, paths, own = 0, channels // embedding, affine[sample]
    for tap in range(9):
        near_z, near_x = z + tap // 3 - 1, x + tap % 3 - 1
        if min(near_z, near_x) < 0 or near_z % gap or near_x % gap or near_z >= slices * gap or near_x >= rows * gap:
            continue
        slot, row = tap // 3 * 3 + near_x % 3, (sample * slices + near_z // gap) * rows + near_x // gap
        found[count, 0], found[count, 1] = tap, slot * ring.shape[1]
        count += 1
        if held[slot] != row:
            held[slot] = row
            for y in range(columns):
                target = slot * ring.shape[1] + (1 + y * gap) * embedding * WIDE
                for i in range(embedding):
                    channel = i * paths + lane
                    value = activated(source, (row * columns + y) * channels + channel, own, channel, floor)
                    store(ring, target + i * WIDE, value)
    return count


@njit(inline="always")
def _tile(
    three: np.ndarray, at: int, apart: int, step: int, four: np.ndarray, start: int, count: int, sums: tuple
) -> tuple:
    """Adds the products of three vectors ``apart`` with four in a row, ``count`` times."""
    a0, a1, a2, a3, b0, b1, b2, b3, c0, c1, c2, c3 = sums
    for k in range(count):
        here, there = at + k * step, start + k * 4 * WIDE
        a, b, c = load(three, here, WIDE), load(three, here + apart, WIDE), load(three, here + 2 * apart, WIDE)
        w = load(four, there, WIDE)
        a0, b0, c0 = a0 + a * w, b0 + b * w, c0 + c * w
        w = load(four, there + WIDE, WIDE)
        a1, b1, c1 = a1 + a * w, b1 + b * w, c1 + c * w
        w = load(four, there + 2 * WIDE, WIDE)
        a2, b2, c2 = a2 + a * w, b2 + b * w, c2 + c * w
        w = load(four, there + 3 * WIDE, WIDE)
        a3, b3, c3 = a3 + a * w, b3 + b * w, c3 + c * w
    return a0, a1, a2, a3, b0, b1, b2, b3, c0, c1, c2, c3


@njit(inline="always")
def _zeros() -> tuple:
    o = splat(0, WIDE)
    return o, o, o, o, o, o, o, o, o, o, o, o


@compiled
def convolve(
    source: np.ndarray, affine: np.ndarray, floor: float, filters: np.ndarray, stride: int, gap: int, out: np.ndarray,
    begin: int, end: int,
) -> None:  # fmt: skip
    """Rows ``begin`` to ``end`` of ``out``. With turned filters and ``gap`` for ``stride``, the input's gradient."""
    _, slices, rows, columns, channels = out.shape
    embedding = 4 * filters.shape[1]
    paths, voxel, taps = channels // embedding, embedding * WIDE, 3 * embedding
    ring = aligned_zeros(9 * (columns + 5) * stride * voxel).reshape(9, -1)
    held, found = np.full((paths // WIDE, 9), -1), np.zeros((9, 2), np.intp)
    for block in range(paths // WIDE):
        for row in range(begin, end):
            sample, z, x = row // (slices * rows), row // rows % slices * stride, row % rows * stride
            count = _fill(source, affine, floor, gap, sample, z, x, block * WIDE, embedding, ring, held[block], found)
            for group in range(embedding // 4):
                for y in range(0, columns, 3):
                    sums = _zeros()
                    for index in range(count):
                        start = ((block * (embedding // 4) + group) * 9 + found[index, 0]) * taps * 4 * WIDE
                        at = found[index, 1] + y * stride * voxel
                        sums = _tile(ring, at, stride * voxel, WIDE, filters, start, taps, sums)
                    at = (row * columns + y) * channels + 4 * group * paths + block * WIDE
                    for o in range(4):
                        store(out, at + o * paths, sums[o])
                        if y + 1 < columns:
                            store(out, at + channels + o * paths, sums[4 + o])
                        if y + 2 < columns:
                            store(out, at + 2 * channels + o * paths, sums[8 + o])


@compiled
def filter_gradient(
    source: np.ndarray, affine: np.ndarray, filters: np.ndarray, stride: int, grad: np.ndarray, begin: int, end: int
) -> np.ndarray:
    """The share of rows ``begin`` to ``end`` of ``grad``."""
    _, slices, rows, columns, channels = grad.shape
    embedding = 4 * filters.shape[1]
    paths, voxel, taps = channels // embedding, embedding * WIDE, 3 * embedding
    ring = aligned_zeros(9 * (columns + 5) * stride * voxel).reshape(9, -1)
    held, found = np.full((paths // WIDE, 9), -1), np.zeros((9, 2), np.intp)
    total, near = aligned_zeros(filters.size), aligned_zeros(_SPAN * 4 * WIDE)
    for block in range(paths // WIDE):
        for row in range(begin, end):
            sample, z, x = row // (slices * rows), row // rows % slices * stride, row % rows * stride
            count = _fill(source, affine, 0.0, 1, sample, z, x, block * WIDE, embedding, ring, held[block], found)
            for group in range(embedding // 4):
                for first in range(0, columns, _SPAN):
                    span = min(_SPAN, columns - first)
                    for y in range(span):
                        at = (row * columns + first + y) * channels + 4 * group * paths + block * WIDE
                        for o in range(4):
                            store(near, (4 * y + o) * WIDE, load(grad, at + o * paths, WIDE))
                    for index in range(count):
                        start = ((block * (embedding // 4) + group) * 9 + found[index, 0]) * taps * 4 * WIDE
                        for i in range(embedding):
                            at = found[index, 1] + first * stride * voxel + i * WIDE
                            sums = _tile(ring, at, voxel, stride * voxel, near, 0, span, _zeros())
                            for column in range(3):
                                for o in range(4):
                                    at = start + ((column * embedding + i) * 4 + o) * WIDE
                                    store(total, at, load(total, at, WIDE) + sums[4 * column + o])
    return total.reshape(filters.shape)
