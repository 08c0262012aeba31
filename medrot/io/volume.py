"""An array with its place in the patient."""

import functools
import hashlib
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from nibabel import Nifti1Header, orientations

from medrot.errors import InputError

MAX_VOXELS = 2**31
MAX_SLICES = 20_000
LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])


def check_size(shape: Sequence[int], what: str) -> None:
    """Refuse a grid past the limits, before anything is allocated for it."""
    if math.prod(int(size) for size in shape) > MAX_VOXELS or max(shape) > MAX_SLICES:
        sizes = " x ".join(str(int(size)) for size in shape)
        raise InputError(f"{what} of {sizes} voxels is too large; the limits are 2^31 voxels and {MAX_SLICES:,} a side")


def check_affine(affine: np.ndarray) -> None:
    """Refuse an affine that spans no volume."""
    spacing = np.linalg.norm(affine[:3, :3], axis=0)
    if not np.isfinite(affine).all() or abs(np.linalg.det(affine[:3, :3])) <= 0.01 * spacing.prod():
        raise InputError("the header's affine is degenerate: a spacing is zero, or two axes coincide")


def voxel_ml(affine: np.ndarray) -> float:
    """One voxel's volume in millilitres."""
    return abs(float(np.linalg.det(affine[:3, :3]))) / 1000


def bounding_box(mask: np.ndarray) -> tuple[slice, ...] | None:
    """The smallest box that holds the non-zero voxels, or None if there are none."""
    box = [slice(0, size) for size in mask.shape]
    for axis in np.argsort(np.abs(mask.strides))[::-1]:  # the slowest axis in memory is the quickest to scan
        found = np.flatnonzero(mask[tuple(box)].any(axis=tuple(a for a in range(mask.ndim) if a != axis)))
        if not found.size:
            return None
        box[axis] = slice(int(found[0]), int(found[-1]) + 1)
    return tuple(box)


def widened(box: Sequence[slice], margins: int | np.ndarray) -> tuple[slice, ...]:
    """A box with a margin of voxels, one for all axes or one for each. It may end past the array, as a slice may."""
    sides = zip(box, np.broadcast_to(margins, len(box)).tolist(), strict=True)
    return tuple(slice(max(side.start - margin, 0), side.stop + margin) for side, margin in sides)


def label_counts(labels: np.ndarray) -> dict[int, int]:
    """The number of voxels with each value above 0."""
    box = bounding_box(labels)
    values = labels[box].ravel("K") if box else labels[:0].ravel()
    return {value: int(count) for value, count in enumerate(np.bincount(values[values > 0])) if count}


def select_labels(labels: np.ndarray, values: Sequence[int]) -> np.ndarray:
    """Where ``labels`` has one of a few ``values``: ``np.isin``, faster and in the same memory order."""
    return functools.reduce(np.logical_or, (labels == value for value in values))


class Acquisition(NamedTuple):
    """What DICOM labels need to know of the series that a scan was read from.

    Attributes:
        origins: the RAS position of each acquired slice's first pixel, if the steps between them were uneven.
    """

    frame_uid: str
    series_uid: str
    origins: list[list[float]] | None


@dataclass(frozen=True, eq=False)
class Volume:
    """A scan in Hounsfield units, or a label map.

    Attributes:
        array: three axes, in the file's own order.
        affine: voxel indices to RAS millimetres.
        source: where it came from, for messages.
        notices: what the user should know about how it was read.
        header: the file's NIfTI header, whose geometry a mask on this grid is written with.
        acquisition: for a scan read from DICOM.
        names: of a label map's values, where its file names them.
    """

    array: np.ndarray
    affine: np.ndarray
    source: str = "volume"
    notices: tuple[str, ...] = ()
    header: Nifti1Header | None = None
    acquisition: Acquisition | None = None
    names: Mapping[int, str] = field(default_factory=dict)

    def turned_like(self, affine: np.ndarray) -> Volume:
        """A view with the axes swapped and flipped to run as those of ``affine`` do."""
        turn = orientations.io_orientation(np.linalg.inv(affine) @ self.affine)
        turned = self.affine @ orientations.inv_ornt_aff(turn, self.array.shape)
        return replace(self, array=orientations.apply_orientation(self.array, turn), affine=turned, header=None)

    def canonical(self) -> Volume:
        """In RAS order, slice after slice in memory: the same array however the file stored it."""
        turned = self.turned_like(np.eye(4))
        return replace(turned, array=np.asfortranarray(turned.array))

    def without_voxels(self) -> Volume:
        """The grid alone, which takes no memory and serves wherever a label is placed ``like`` a scan."""
        return replace(self, array=np.broadcast_to(np.uint8(0), self.array.shape))

    def content_hash(self) -> str:
        """Identifies the voxels, whatever the file's name, compression and axis order."""
        return hashlib.sha256(self.canonical().array.T.data).hexdigest()
