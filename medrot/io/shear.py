"""A tilted scan's sheared grid, in a form that ITK-based viewers show in the right place.

ITK keeps only perpendicular axes. So each slice stays in its own plane, and slides within it by whole pixels onto
a perpendicular grid that is a little larger. No value is interpolated, no voxel moves by over half a pixel along
either axis, and sliding back gives the original array.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np


class Straightened(NamedTuple):
    """The perpendicular grid, and where in it each of the sheared grid's slices along ``axis`` lies."""

    affine: np.ndarray
    shape: tuple[int, ...]
    axis: int
    places: list[tuple[slice | int, ...]]


def straightened(affine: np.ndarray, shape: Sequence[int]) -> Straightened | None:
    """None unless the grid is a stack of rectangular slices that steps off their normal."""
    axes = affine[:3, :3] / np.linalg.norm(affine[:3, :3], axis=0)
    for axis, plane in ((2, [0, 1]), (1, [0, 2]), (0, [1, 2])):
        if abs(axes[:, plane[0]] @ axes[:, plane[1]]) < 1e-4 < np.abs(axes[:, axis] @ axes[:, plane]).max():
            drift = np.linalg.lstsq(affine[:3, plane], affine[:3, axis])[0]  # pixels per slice
            shifts = np.floor(np.outer(range(shape[axis]), drift) + 0.501).astype(int)  # no tie is left to rounding
            square, sizes = affine.copy(), np.array(shape)
            square[:3, axis] -= affine[:3, plane] @ drift
            square[:3, 3] += affine[:3, plane] @ shifts.min(0)
            places: list[tuple[slice | int, ...]] = []
            for number, starts in enumerate(shifts - shifts.min(0)):
                place: list[slice | int] = list(map(slice, starts, starts + sizes[plane], strict=True))
                places.append((*place[:axis], number, *place[axis:]))
            sizes[plane] += np.ptp(shifts, axis=0)
            return Straightened(square, tuple(sizes.tolist()), axis, places)
    return None


def straighten(array: np.ndarray, affine: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The array and affine on the perpendicular grid, filled up with air or background; as given if not sheared."""
    if (grid := straightened(affine, array.shape[:3])) is None:
        return array, affine
    out = np.full(grid.shape + array.shape[3:], min(array.min(), 0), array.dtype, order="F")
    for place, pixels in zip(grid.places, np.moveaxis(array, grid.axis, 0), strict=True):
        out[place] = pixels
    return out, grid.affine


def slide_back(array: np.ndarray, grid: Straightened) -> np.ndarray:
    """An array on the perpendicular grid, on the sheared one again."""
    return np.moveaxis(np.stack([array[place].T for place in grid.places]).T, 2, grid.axis)
