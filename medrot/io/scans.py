"""What a file's values must be to count as a CT scan or as its label map."""

import itertools
from dataclasses import replace

import numpy as np
from nibabel.affines import apply_affine

from medrot.errors import InputError
from medrot.io.files import PathLike
from medrot.io.nifti import read_nifti
from medrot.io.volume import Volume


def _not_hounsfield(array: np.ndarray) -> str | None:
    """Why these cannot be Hounsfield units, clipped or not; None if they can. A blank volume passes."""
    step = max(1, round((array.size / 1e6) ** (1 / 3)))
    sample = array[::step, ::step, ::step]
    low, high = float(sample.min()), float(sample.max())
    if array.flat[0] == low == high and array.min() == array.max():
        return None
    if np.mean(sample < -10) < 0.002 or (low > -30 and high < 30):
        return f"they run from {low:g} to {high:g}, with no fat or air; is it MR, a label map or a rescaled picture?"
    tissue = sample[sample > -200]
    if (
        tissue.size > 0.05 * sample.size
        and np.mean(tissue > 700) > 0.35
        and np.mean(np.abs(tissue - 1024) < 150) > 0.25
    ):
        return "soft tissue lies near 1000; was the rescale intercept left out?"
    return None


def load_scan(path: PathLike) -> Volume:
    """Read a CT scan in Hounsfield units: int16 where that is exact, else float32."""
    scan = read_nifti(path)
    if cause := _not_hounsfield(scan.array):
        raise InputError(f"{path}: the values are not Hounsfield units: {cause}")
    spacing = np.linalg.norm(scan.affine[:3, :3], axis=0)
    if spacing.min() < 0.02 or spacing.max() > 50:
        sizes = " x ".join(f"{size:g}" for size in spacing)
        raise InputError(f"{path}: a voxel spacing of {sizes} mm is not that of a clinical CT; check the header's unit")
    return replace(scan, array=scan.array.astype(np.promote_types(scan.array.dtype, np.int16), copy=False))


def load_label(path: PathLike, like: Volume | None = None) -> Volume:
    """Read a label map as uint8 (int16 with values past 255), placed on the grid of ``like`` if that is given."""
    label = read_nifti(path)
    values = label.array
    if values.dtype.kind == "f":
        values = np.rint(values)
        if np.abs(values - label.array).max() > 0.05:
            raise InputError(f"{path}: a label map holds whole numbers, but this has fractions; was it interpolated?")
    low, high = values.min(), values.max()
    if low < 0 or high >= 2**15:
        raise InputError(f"{path}: values run from {low:g} to {high:g}, so this is not a label map; is it the scan?")
    label = replace(label, array=values.astype(np.uint8 if high < 256 else np.int16, copy=False))
    return label if like is None else place(label, like)


def place(label: Volume, like: Volume) -> Volume:
    """``label`` on the grid of ``like``. It may be cropped, padded or in another axis order, but never resampled."""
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
    array = turned.array[tuple(map(slice, low - start, high - start))]
    if array.size < turned.array.size and np.count_nonzero(array) < np.count_nonzero(turned.array):
        raise InputError(f"{mismatch}: labelled voxels lie outside it")
    if array.shape != like.array.shape:
        array = np.pad(array, np.c_[low, target - high])
    return replace(label, array=array, affine=like.affine, header=like.header)
