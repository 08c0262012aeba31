"""Distances between the surfaces of two masks."""

import numpy as np
from scipy.spatial import KDTree


def _surface(mask: np.ndarray) -> np.ndarray:
    """The mask's voxels with a face on the background or on the array's edge."""
    core = mask.copy(order="K")
    for axis in range(mask.ndim):
        inner, full = np.moveaxis(core, axis, 0), np.moveaxis(mask, axis, 0)
        inner[1:] &= full[:-1]
        inner[:-1] &= full[1:]
        inner[[0, -1]] = False
    return mask ^ core


def surface_distances(first: np.ndarray, second: np.ndarray, affine: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From each surface voxel of ``first`` to the nearest of ``second``, and the other way, in mm.

    The masks are boolean, three-dimensional and not empty. Distances are between voxel centres in world
    space, so they are true on sheared grids too.
    """
    order = np.argsort(np.abs(first.strides))[::-1]  # scan in memory order
    surfaces = [np.ascontiguousarray(_surface(mask.transpose(order))) for mask in (first, second)]
    voxels = [np.flatnonzero(surface) for surface in surfaces]
    points = [np.column_stack(np.unravel_index(flat, surfaces[0].shape)) @ affine[:3, order].T for flat in voxels]

    def one_way(source: int, target: int) -> np.ndarray:
        distances = np.zeros(len(voxels[source]))
        apart = ~surfaces[target].ravel()[voxels[source]]
        tree = KDTree(points[target], leafsize=32, compact_nodes=False, balanced_tree=False)
        distances[apart] = tree.query(points[source][apart], workers=-1)[0]
        return distances

    return one_way(0, 1), one_way(1, 0)
