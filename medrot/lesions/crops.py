"""A lesion's surroundings on an upright axial grid."""

import numpy as np
from nibabel.affines import apply_affine
from scipy import ndimage

from medrot.io.volume import Volume
from medrot.lesions.measuring import Lesion

PAIR_SIDE = 64


def axial_crop(
    scan: Volume, lesion: Lesion | None, centre: np.ndarray, side: int, pixel_mm: float, order: int
) -> tuple[np.ndarray, np.ndarray]:
    """HU and the lesion's mask, each (side, side) in RAS order, of a ``scan`` in that order. Outside it is air."""
    offsets = (np.indices((side, side, 1)).reshape(3, -1).T - [(side - 1) / 2, (side - 1) / 2, 0]) * pixel_mm
    places = apply_affine(np.linalg.inv(scan.affine), centre + offsets)
    last, margin = np.subtract(scan.array.shape, 1), 2 * order
    low, high = (np.clip(end, 0, last).astype(int) for end in (places.min(0) - margin, places.max(0) + margin + 1))
    block = scan.array[*map(slice, low, high + 1, strict=True)].astype(np.float32)
    mask, inside = np.zeros(block.shape, np.float32), (abs(places - last / 2) <= last / 2 + 0.5).all(1)
    if lesion:
        mask[tuple((lesion.voxels[((lesion.voxels >= low) & (lesion.voxels <= high)).all(1)] - low).T)] = 1
    hu = ndimage.map_coordinates(block, (places - low).T, order=order, mode="mirror")
    share = ndimage.map_coordinates(mask, (places - low).T, order=1, mode="nearest") * inside
    return np.where(inside, hu, -1000).reshape(side, side), (share > share.max() / 2).reshape(side, side)


def pair_picture(scan: Volume, lesion: Lesion) -> tuple[np.ndarray, np.ndarray]:
    """The middle slice of a 64 mm cube about the lesion, at 1 mm, cubic (Katzmann et al., 2019, Appendix A.1)."""
    hu, mask = axial_crop(scan, lesion, lesion.centre, PAIR_SIDE, 1, 3)
    return (hu, mask) if mask.any() else axial_crop(scan, lesion, lesion.widest, PAIR_SIDE, 1, 3)
