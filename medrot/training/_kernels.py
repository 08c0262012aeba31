"""Serial CPU kernels for augmentation, where a dozen small PyTorch calls would cost more than their arithmetic."""

from functools import partial

import numpy as np
from numba import njit

from medrot._compiling import compiled

_kernel = partial(compiled, fastmath=True)
_ZERO, _HALF, _ONE = np.float32(0), np.float32(0.5), np.float32(1)
_HIGHEST = np.float32(6)
_ROOTS = np.linspace(0.15, np.sqrt(_HIGHEST), 40)
_FIT = np.linalg.pinv(np.vander(_ROOTS, 8))


@_kernel
def _warp(planes: np.ndarray, matrix: np.ndarray, out: np.ndarray) -> None:
    channels, width, height = planes.shape
    flat, size, last_x, last_y = (
        planes.reshape(channels, -1),
        out.shape[1],
        np.float32(width - 1),
        np.float32(height - 1),
    )
    places, weights = np.empty((4, size), np.uint32), np.empty((4, size), np.float32)
    for i in range(size):
        for corner in range(4):
            along, across = np.float32(corner // 2), np.float32(corner % 2)
            for j in range(size):
                x = matrix[0, 0] * np.float32(i) + matrix[0, 1] * np.float32(j) + matrix[0, 2]
                y = matrix[1, 0] * np.float32(i) + matrix[1, 1] * np.float32(j) + matrix[1, 2]
                u, v = min(max(np.floor(x) + along, _ZERO), last_x), min(max(np.floor(y) + across, _ZERO), last_y)
                inside = (u == np.floor(x) + along) & (v == np.floor(y) + across)
                places[corner, j] = np.int32(u) * np.int32(height) + np.int32(v)
                weights[corner, j] = (_ONE - abs(x - u)) * (_ONE - abs(y - v)) if inside else _ZERO
        for channel in range(channels):
            plane, row = flat[channel], out[channel, i]
            for j in range(size):
                upper = weights[0, j] * plane[places[0, j]] + weights[1, j] * plane[places[1, j]]
                row[j] = upper + weights[2, j] * plane[places[2, j]] + weights[3, j] * plane[places[3, j]]


def warp(planes: np.ndarray, matrix: np.ndarray, size: int) -> np.ndarray:
    """Square float32 patches of (channels, x, y), bilinearly at ``matrix @ (i, j, 1)``. Outside is 0."""
    out = np.empty((len(planes), size, size), np.float32)
    _warp(np.ascontiguousarray(planes, np.float32), matrix.astype(np.float32), out)
    return out


@njit(inline="always")
def _step(value: np.float32) -> np.float32:
    """From 0 to 1 about 0, nearly as the logistic function."""
    t = min(max(value * np.float32(1 / 6) + _HALF, _ZERO), _ONE)
    return t * t * (np.float32(3) - t - t)


@_kernel
def paint(
    ct: np.ndarray, organ: np.ndarray, lesion: np.ndarray, fields: np.ndarray, heights: np.ndarray, x: int, y: int,
    shape: np.ndarray,
) -> None:  # fmt: skip
    """Darken a lumpy ball about (x, y) in each plane of ``ct``, within ``organ``, and add it to ``lesion``.

    Args:
        fields: (2, side, side) about the ball: its radius, and the darkening of its core.
        heights: each plane's distance from the ball's centre.
        shape: the aspect, the edge's width, the rim's depth and its share of the darkening, the organ's level, and
            how far from that level the tissue's own pattern shows through.
    """
    aspect, edge, rim_depth, rim, level, pattern = shape[0], shape[1], shape[2], shape[3], shape[4], shape[5]
    side, reach = fields.shape[1], fields[0].max() + 3 * edge
    left, top, sharpness = x - side // 2, y - side // 2, np.float32(10) / fields[0].mean()
    first, stop = max(top, 0), min(top + side, ct.shape[2])
    for plane in range(len(ct)):
        for i in range(max(left, 0), min(left + side, ct.shape[1]) if abs(heights[plane]) < reach else 0):
            radii, drops = fields[0, i - left, first - top :], fields[1, i - left, first - top :]
            row, inside, marks = ct[plane, i, first:], organ[i, first:], lesion[i, first:]
            rest, middle = (np.float32(i - x) * aspect) ** 2 + heights[plane] ** 2, np.float32(plane == len(ct) // 2)
            for j in range(stop - first):
                depth = radii[j] - np.sqrt(rest + (np.float32(j + first - y) / aspect) ** 2)
                drop = drops[j] * (rim + (_ONE - rim) * _step((depth - rim_depth) * sharpness))
                # Only the middle plane's organ is known. In the others, what is darker already stays as it is.
                dark = min(row[j], level + min(max(row[j] - level, -pattern), pattern) - drop)
                row[j] += (dark - row[j]) * _step(depth / edge) * inside[j]
                marks[j] = max(marks[j], min(depth + _HALF, _ONE) * inside[j] * middle)


@_kernel
def vary(values: np.ndarray, curve: np.ndarray, noise: np.ndarray, out: np.ndarray, settings: np.ndarray) -> None:
    """``values * gain + shift + noise * spread``, flat. With a ``power`` curve first, it is clipped, and 0 stays 0."""
    gain, shift, spread, ceiling = settings[0], settings[1], settings[2], settings[3]
    if not len(curve):
        for i in range(len(out)):
            out[i] = values[i] * gain + shift + noise[i] * spread
        return
    a, b, c, d, e, f, g, h = curve[0], curve[1], curve[2], curve[3], curve[4], curve[5], curve[6], curve[7]
    for i in range(len(out)):
        value = min(max(values[i], _ZERO), _HIGHEST)
        t = np.sqrt(value)
        bent = ((((((a * t + b) * t + c) * t + d) * t + e) * t + f) * t + g) * t + h
        out[i] = min(max(bent * gain + shift + noise[i] * spread, _ZERO), ceiling) * min(value * np.float32(20), _ONE)


def power(gamma: float | None) -> np.ndarray:
    """``x ** gamma`` for x up to 6, as a polynomial in its root, which unlike a power or a table runs in vectors."""
    return np.zeros(0, np.float32) if gamma is None else (_FIT @ _ROOTS ** (2 * gamma)).astype(np.float32)
