"""1 mm cubic resampling, beside MONAI's and SimpleITK's."""

from functools import partial

import numpy as np
import SimpleITK as sitk
import torch
from monai.data import MetaTensor
from monai.transforms import Spacing

from benchmarks.timing import medians, print_table, timed
from medrot.transforms import Resample

BORDER = 8  # voxels: the three differ in what they assume beyond the scan


def _compare(title: str, shape: tuple[int, int, int], axes: np.ndarray) -> None:
    """The scan is white noise over the whole range of HU: the hardest case for agreement."""
    array = np.random.default_rng(0).integers(-1000, 1500, shape[::-1], np.int16).astype(np.float32).T
    affine = np.eye(4)
    affine[:3, :3] = axes
    image = MetaTensor(torch.from_numpy(array)[None], affine=torch.from_numpy(affine))
    ours, seconds = Resample()(image), medians({"medrot": partial(Resample(), image)}, 3)["medrot"]
    target, spacing = ours.affine.numpy(), np.linalg.norm(axes, axis=0)

    itk = sitk.GetImageFromArray(array.T)
    itk.SetSpacing(spacing.tolist())
    itk.SetDirection((axes / spacing).ravel().tolist())
    grid = {"outputOrigin": target[:3, 3].tolist(), "outputDirection": target[:3, :3].ravel().tolist()}
    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(torch.get_num_threads())
    itk_seconds, theirs = timed(lambda: sitk.Resample(itk, list(ours.shape[1:]), interpolator=sitk.sitkBSpline, **grid))
    monai_seconds, spaced = timed(lambda: Spacing((1, 1, 1), mode=3)(image))

    away = np.zeros(shape, np.uint8)
    away[(slice(BORDER, -BORDER),) * 3] = 1
    away = Resample(mode="nearest")(MetaTensor(away[None], affine=image.affine))[0].numpy() > 0
    rows = [["medrot `Resample`", f"{seconds:.3f} s", "1", ""]]
    for name, taken, result in (
        ("MONAI `Spacing(mode=3)`", monai_seconds, spaced[0].numpy()),
        ("SimpleITK B-spline", itk_seconds, sitk.GetArrayFromImage(theirs).T),
    ):
        difference = np.abs(result - ours[0].numpy())[away].max()
        rows.append([name, f"{taken:.2f} s", f"{taken / seconds:.1f}", f"{difference:.3f} HU"])
    print_table(f"1 mm cubic resampling, {title}", ["Method", "Time", "x medrot", "Largest difference"], rows)


def run() -> None:
    """The target's size, a small scan, and a sheared one."""
    _compare("512 x 512 x 300 at 0.7 x 0.7 x 1.5 mm", (512, 512, 300), np.diag([0.7, 0.7, 1.5]))
    _compare("150 x 130 x 25 at 1.3 x 1.3 x 5 mm", (150, 130, 25), np.diag([1.3, 1.3, 5]))
    tilted = np.array([[0.9, 0, 0], [0, 0.9 * np.cos(0.3), 0], [0, 0.9 * np.sin(0.3), 3]])
    _compare("256 x 256 x 60 with 17 degrees of gantry tilt", (256, 256, 60), tilted)
