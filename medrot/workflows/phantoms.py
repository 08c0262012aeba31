"""Synthetic abdominal CT with a liver and lesions, for the demo and the tests."""

from pathlib import Path

import numpy as np
from scipy import ndimage

from medrot.io import Volume, write_mask
from medrot.io.files import write_csv
from medrot.io.nifti import write_nifti


def make_phantom(seed: int, lesions: bool = True) -> tuple[Volume, np.ndarray]:
    """A scan in LPS order, and its label map: 1 liver, 2 lesion. A spleen of the liver's density lies opposite."""
    random = np.random.default_rng(seed)
    shape = (112, 96, 36)
    spacing = np.array([-1, -1, 0]) * random.uniform(2.3, 2.7) + [0, 0, random.uniform(3.6, 4.4)]
    affine = np.diag([*spacing, 1.0])
    affine[:3, 3] = -spacing * (np.array(shape) - 1) / 2
    world = np.indices(shape).transpose(1, 2, 3, 0) * spacing + affine[:3, 3]
    bumps = ndimage.gaussian_filter(random.normal(size=shape), 5)
    bumps *= 0.06 / bumps.std()

    def blob(centre: object, radii: object, rough: float = 1) -> np.ndarray:
        return np.linalg.norm((world - np.asarray(centre)) / np.asarray(radii), axis=-1) + rough * bumps < 1

    hu = np.full(shape, -1000.0)
    for outline, value in (((122, 100, np.inf), -100), ((112, 90, np.inf), 45), ((104, 82, np.inf), -80)):
        hu[blob((0, 0, 0), outline, 0)] = value  # fat under the skin, muscle, fat
    level = random.uniform(85, 125)
    hu[blob((0, -62, 0), (16, 16, np.inf), 0)] = 500  # spine
    hu[blob((-20, -35, 0), (9, 9, np.inf), 0)] = 200  # aorta
    hu[blob((-50, 30, 10), (28, 24, 35))] = 20  # stomach
    hu[blob(random.normal((-68, -25, 5), 3), (20, 26, 32))] = level + random.uniform(-10, 10)
    centre, radii = random.normal((42, 8, 0), 4), random.uniform((44, 48, 42), (54, 58, 54))
    liver = blob(centre, radii)
    label = liver.astype(np.uint8)
    hu[liver] = level
    for _ in range(random.integers(2, 5) * lesions):
        lesion = liver & blob(
            centre + random.uniform(-0.45, 0.45, 3) * radii, random.uniform(8, 16) * random.uniform(0.85, 1.15, 3)
        )
        hu[lesion], label[lesion] = level - random.uniform(35, 60), 2
    hu = ndimage.gaussian_filter(hu, (0.5, 0.5, 0.3)) + random.normal(0, 10, shape)
    return Volume(np.rint(hu).astype(np.int16), affine, f"phantom {seed}"), label


def write_phantoms(folder: Path, seeds: range, folds: int = 4) -> Path:
    """Write a phantom per seed, and return the path of their cohort table."""
    rows = []
    for seed in seeds:
        name, (scan, label) = f"phantom_{seed:02d}", make_phantom(seed)
        row = {"case": name, "patient": name, "image": f"{name}.nii.gz", "label": f"labels/{name}.nii.gz"}
        write_nifti(folder / row["image"], scan.array, like=scan)
        write_mask(folder / row["label"], label, like=scan)
        rows.append(row | {"fold": str(seed % folds)})
    write_csv(folder / "cohort.csv", rows)
    return folder / "cohort.csv"
