"""Putting a label map on its scan's grid, without ever resampling it."""

import itertools
from dataclasses import replace

import numpy as np
from nibabel.affines import apply_affine

from medrot.errors import InputError
from medrot.io.shear import slide_back, straightened
from medrot.io.volume import Volume


def _shifted(label: Volume, like: Volume) -> Volume:
    """For grids that share their voxel centres."""
    mismatch = f"{label.source}: not on the grid of {like.source}"
    turned = label.turned_like(like.affine)
    shape, target = np.array(turned.array.shape), np.array(like.array.shape)
    corners = np.array(list(itertools.product((0, 1), repeat=3))) * np.maximum(shape - 1, 1)
    shifts = apply_affine(np.linalg.inv(like.affine) @ turned.affine, corners) - corners
    start = np.rint(shifts[0]).astype(int)
    if np.abs(shifts - start).max() > 0.1:
        raise InputError(f"{mismatch}: their affines differ in spacing, direction or origin")
    stop = start + shape
    if ((start < 0) & (stop < target) | (start > 0) & (stop > target)).any():
        raise InputError(f"{mismatch}: their affines' origins are {start.tolist()} voxels apart")
    low, high = np.maximum(start, 0), np.minimum(stop, target)
    array = turned.array[tuple(map(slice, low - start, high - start, strict=True))]
    if array.size < turned.array.size and np.count_nonzero(array) < np.count_nonzero(turned.array):
        raise InputError(f"{mismatch}: labelled voxels lie outside it")
    if array.shape != like.array.shape:
        array = np.pad(array, np.c_[low, target - high])
    return replace(label, array=array)


def _slid_back(label: Volume, like: Volume) -> Volume | None:
    """For a mask of a tilted scan as medrot writes it.

    The whole grid must match. A tool that ignores the tilt gives one that looks like a part of it, and is not.
    """
    grid = straightened(like.affine, like.array.shape)
    if grid is None or label.turned_like(grid.affine).array.shape != grid.shape:
        return None
    try:
        square = _shifted(label, Volume(np.broadcast_to(0, grid.shape), grid.affine))
    except InputError:
        return None
    array = slide_back(square.array, grid)
    if np.count_nonzero(array) < np.count_nonzero(square.array):
        raise InputError(f"{label.source}: not on the grid of {like.source}: labelled voxels lie outside it")
    return replace(label, array=array)


def on_one_grid(pred: Volume, ref: Volume) -> tuple[Volume, Volume]:
    """The larger of their grids, unless one is a tilted scan's own and the other its straightened form."""
    onto_ref = pred.array.size <= ref.array.size
    sheared = [straightened(volume.affine, volume.array.shape) is not None for volume in (pred, ref)]
    onto_ref = sheared[1] if sheared[0] != sheared[1] else onto_ref
    return (place(pred, ref), ref) if onto_ref else (pred, place(ref, pred))


def place(label: Volume, like: Volume) -> Volume:
    """``label`` on the grid of ``like``. It may be cropped, padded, straightened or in another axis order."""
    placed = _slid_back(label, like) or _shifted(label, like)
    return replace(placed, affine=like.affine, header=like.header, acquisition=like.acquisition)
