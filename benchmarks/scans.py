"""Full-size scans, made from a small real one."""

import os
from pathlib import Path

import numpy as np
import torch
from nibabel.affines import voxel_sizes
from numpy.typing import ArrayLike

from medrot.io import Volume, load_label, load_scan
from medrot.transforms.resampling import Grid, resample
from medrot.workflows.phantoms import make_phantom


def source_scan(case: str = "lits_047") -> tuple[Volume, Volume]:
    """A real scan and its label where ``MEDROT_TEST_DATA`` has them, else a phantom's."""
    real = Path(os.environ.get("MEDROT_TEST_DATA", ""), "liver", case)
    if real.is_dir():
        return load_scan(real / "image.nii.gz"), load_label(real / "label.nii.gz")
    scan, label = make_phantom(0)
    return scan, Volume(label, scan.affine)


def refined(source: Volume, shape: tuple[int, int, int]) -> Volume:
    """On a finer grid over the same part of the body."""
    return on_grid(source, shape, voxel_sizes(source.affine) * source.array.shape / shape)


def on_grid(source: Volume, shape: tuple[int, int, int], spacing_mm: ArrayLike) -> Volume:
    """With the same middle. A scan gets noise, so that it compresses as a real one does."""
    grid, scale = Grid(source.affine, source.array.shape), spacing_mm / voxel_sizes(source.affine)
    start = (np.subtract(grid.shape, 1) - scale * np.subtract(shape, 1)) / 2
    target, is_label = grid.remapped(scale, start, shape), source.array.dtype == np.uint8
    fine = resample(torch.from_numpy(source.array)[None], grid, target, "label" if is_label else "area")[0]
    return Volume((fine if is_label else fine.add_(torch.randn_like(fine), alpha=12).short()).numpy(), target.affine)
