"""Reference masks at full size, and predictions made from them."""

import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from scipy import ndimage

from benchmarks.scans import refined, source_scan
from medrot.io import Volume, load_label
from medrot.io.volume import bounding_box, widened


def references() -> Iterator[Volume]:
    """KiTS19's label files where ``MEDROT_TEST_DATA`` has them, else a phantom's label."""
    files = sorted(Path(os.environ.get("MEDROT_TEST_DATA", "")).glob("kidney/kits19_labels/*/*.nii.gz"))
    yield from map(load_label, files)
    if not files:
        yield refined(source_scan()[1], (512, 512, 100))


def perturbed(label: Volume, seed: int, islands: int = 3) -> np.ndarray:
    """Warped by about 1.5 mm, with stray blocks of 8 mm anywhere in the scan."""
    random, spacing = np.random.default_rng(seed), np.linalg.norm(label.affine[:3, :3], axis=0)
    box = widened(bounding_box(label.array), np.ceil(6 / spacing).astype(int))
    part, out = label.array[box], np.zeros_like(label.array)
    places = np.indices(part.shape, np.float32)
    for place, side in zip(places, spacing, strict=True):
        coarse = random.normal(0, 2 / side, np.ceil(part.shape * spacing / 20).astype(int) + 1).astype(np.float32)
        place += ndimage.zoom(coarse, np.divide(part.shape, coarse.shape), order=1)
    out[box] = ndimage.map_coordinates(part, places, order=0)
    for number in range(islands):
        start = random.integers(0, out.shape)
        out[tuple(map(slice, start, start + np.ceil(8 / spacing).astype(int), strict=True))] = 2 - number % 2
    return out


def noisy(label: Volume, voxels: int) -> np.ndarray:
    """So many voxels are switched on, anywhere in the scan."""
    out = label.array.copy(order="K")
    out[np.unravel_index(np.random.default_rng(0).choice(out.size, voxels, replace=False), out.shape)] = 1
    return out
