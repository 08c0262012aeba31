"""Normalization with a rectifier, on channels-last rows.

``values`` is (batch, rows, voxels * channels), and the channels are a multiple of ``WIDE``. ``affine`` is (batch, 2,
channels): a scale and a shift. Results are cut off below ``floor``, which is 0 or minus infinity.
"""

import numpy as np
from numba import njit

from medrot._compiling import compiled
from medrot.networks._simd import WIDE, choose, load, splat, store


@njit(inline="always")
def activated(values: np.ndarray, at: int, affine: np.ndarray, channel: int, floor: float) -> float:
    """One vector. ``affine`` is a single sample's."""
    out = load(values, at, WIDE) * load(affine, channel, WIDE) + load(affine, affine.shape[1] + channel, WIDE)
    return choose(out, splat(floor, WIDE), splat(floor, WIDE), out)


@compiled
def activate(values: np.ndarray, affine: np.ndarray, floor: float, out: np.ndarray, begin: int, end: int) -> None:
    """``out`` may be ``values``."""
    _, rows, size = values.shape
    channels = affine.shape[2]
    for row in range(begin, end):
        own = affine[row // rows]
        for voxel in range(row * size, (row + 1) * size, channels):
            for channel in range(0, channels, WIDE):
                store(out, voxel + channel, activated(values, voxel + channel, own, channel, floor))


@compiled
def sums(values: np.ndarray, grad: np.ndarray, affine: np.ndarray, floor: float, begin: int, end: int) -> np.ndarray:
    """(batch, 2, channels): of ``grad``, and of ``grad * values``, where the rectifier lets it through."""
    _, rows, size = values.shape
    channels, zero = affine.shape[2], splat(0, WIDE)
    totals, part = np.zeros(affine.shape), np.zeros((2, channels), np.float32)
    for row in range(begin, end):
        own, stop = affine[row // rows], (row + 1) * size
        for first in range(row * size, stop, 8 * channels):
            for channel in range(0, channels, WIDE):
                plain = weighted = zero
                for at in range(first + channel, min(first + 8 * channels, stop), channels):
                    through = activated(values, at, own, channel, floor)
                    g = choose(through, splat(floor, WIDE), zero, load(grad, at, WIDE))
                    plain, weighted = plain + g, weighted + g * load(values, at, WIDE)
                store(part, channel, load(part, channel, WIDE) + plain)
                store(part, channels + channel, load(part, channels + channel, WIDE) + weighted)
        if row + 1 == end or (row + 1) % rows == 0 or row % 8 == 7:  # single precision holds for a few rows
            totals[row // rows] += part
            part[:] = 0
    return totals


@compiled
def gradient(
    values: np.ndarray, grad: np.ndarray, affine: np.ndarray, floor: float, line: np.ndarray, out: np.ndarray,
    begin: int, end: int,
) -> None:  # fmt: skip
    """``out``, which may be ``grad``, gets it through the rectifier and the scale, plus the ``line`` of ``values``."""
    _, rows, size = values.shape
    channels, zero = affine.shape[2], splat(0, WIDE)
    for row in range(begin, end):
        own, through_moments = affine[row // rows], line[row // rows]
        for voxel in range(row * size, (row + 1) * size, channels):
            for channel in range(0, channels, WIDE):
                at = voxel + channel
                g = choose(activated(values, at, own, channel, floor), splat(floor, WIDE), zero, load(grad, at, WIDE))
                store(out, at, g * load(own, channel, WIDE) + activated(values, at, through_moments, channel, -np.inf))
