"""Each lesion's size, density and place."""

from typing import Any, NamedTuple

import numpy as np
from nibabel.affines import apply_affine

from medrot.io.volume import Volume, voxel_ml
from medrot.metrics.lesions import longest_chords, outline_points
from medrot.metrics.runs import LabelRuns, Runs, ranges

LESION = 2
COLUMNS = ("lesion", "volume_ml", "longest_mm", "perpendicular_mm", "mean_hu", "x_mm", "y_mm", "z_mm", "cut_off")
_CUT = 0.25  # of its largest section: a lesion with less on a face of the scan only touches it


class Lesion(NamedTuple):
    """Attributes:
    number: from 1, by falling volume.
    centre: of mass, in RAS millimetres.
    widest: the middle of the section that has the longest diameter, likewise.
    cut_off: the edge of the scan goes through it, so it may be larger than measured.
    voxels: (count, 3) indices into the scan in RAS order, as ``Volume.canonical`` gives it.
    """

    number: int
    volume_ml: float
    longest_mm: float
    perpendicular_mm: float
    mean_hu: float
    centre: np.ndarray
    widest: np.ndarray
    cut_off: bool
    voxels: np.ndarray

    def row(self) -> dict[str, Any]:
        """For ``lesions.csv``."""
        lengths = (round(float(value), 2) for value in (*self[2:5], *self.centre))
        return dict(zip(COLUMNS, (self.number, round(self.volume_ml, 4), *lengths, self.cut_off), strict=True))


def _diameters(mask: Runs, steps_mm: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each component's longest diameter in a slice, the longest chord across it there, and that slice."""
    outlines, points, pixel = outline_points(mask, steps_mm, 0, ends_only=False)
    names, numbers, sizes = np.unique(outlines, return_inverse=True, return_counts=True)
    chords, lesions = longest_chords(numbers, points, numbers), names // mask.shape[0]
    order = np.lexsort((sizes, abs(chords).round(4), lesions))
    best = order[np.diff(lesions[order], append=-1) != 0]

    kept = np.isin(numbers, best)
    turned = points[kept] * np.exp(-1j * np.angle(chords))[numbers[kept]]
    along = np.rint(turned.real / pixel).astype(np.int64)
    strips, which = np.unique(np.stack([lesions[numbers[kept]], along]), axis=1, return_inverse=True)
    low, high, across = np.full(strips.shape[1], np.inf), np.full(strips.shape[1], -np.inf), np.zeros(len(best))
    np.minimum.at(low, which, turned.imag)
    np.maximum.at(high, which, turned.imag)
    np.maximum.at(across, strips[0], high - low)
    return abs(chords[best]) + pixel, across + pixel, names[best] % mask.shape[0]


def _cut_off(voxels: np.ndarray, shape: tuple[int, ...]) -> bool:
    for axis, size in enumerate(shape):
        if size > 1 and (voxels[:, axis].min() == 0 or voxels[:, axis].max() == size - 1):
            sections = np.bincount(voxels[:, axis], minlength=size)
            if max(sections[0], sections[-1]) >= _CUT * sections.max():
                return True
    return False


def measure(scan: Volume, labels: np.ndarray, value: int = LESION) -> list[Lesion]:
    """The lesions of a label map on the grid of ``scan``: voxels of ``value`` that touch, even at a corner.

    Diameters run between pixel centres, plus a pixel's width. They are the same in any axis order.

    Example:
        >>> labels = np.pad(np.full((21, 5, 3), 2, np.uint8), 2)
        >>> (lesion,) = measure(Volume(np.full(labels.shape, 40), np.diag([0.5, 0.5, 2, 1])), labels)
        >>> round(lesion.longest_mm, 1), lesion.volume_ml, lesion.mean_hu
        (10.7, 0.1575, 40.0)
    """
    ras, turned = (Volume(array, scan.affine).turned_like(np.eye(4)) for array in (scan.array, labels))
    if not len(mask := LabelRuns(turned.array.T).select([value])):
        return []
    longest, across, levels = _diameters(mask, ras.affine[:3, 2::-1].T)
    order, sizes = np.argsort(mask.components, kind="stable"), mask.component_sizes()
    parts = np.split(mask.indices(ranges(mask.starts[order], mask.stops[order]))[:, ::-1], sizes.cumsum()[:-1])
    found, ml = [], voxel_ml(ras.affine)
    for number, index in enumerate(np.argsort(-sizes, kind="stable"), 1):
        voxels = parts[index]
        centres = apply_affine(ras.affine, [voxels.mean(0), voxels[voxels[:, 2] == levels[index]].mean(0)])
        figures = map(
            float, (len(voxels) * ml, longest[index], across[index], ras.array[tuple(voxels.T)].mean(dtype=float))
        )
        found.append(Lesion._make((number, *figures, *centres, _cut_off(voxels, ras.array.shape), voxels)))
    return found
