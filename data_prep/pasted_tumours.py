"""Real tumours' shapes, painted into kidneys that have none."""

import numpy as np
from nibabel.affines import voxel_sizes
from scipy import ndimage
from scipy.spatial.transform import Rotation

from medrot.io import Volume
from medrot.io.volume import bounding_box

_DIAMETER_MM = (14, 80)
_TRIES = 4  # of which the place with most room is taken
_CONTRAST = (0.15, 1.05)  # of the kidney's own level


def tumour_shape(label: Volume) -> Volume:
    """The largest region of label 2, smoothed, with its centre at the origin and the volume of a ball of diameter 1."""
    parts = ndimage.label(label.array[bounding_box(label.array == 2) or ()] == 2)[0]
    mask = parts == np.bincount(parts[parts > 0]).argmax()
    mask, spacing = np.pad(mask[bounding_box(mask) or ()], 4), voxel_sizes(label.affine)
    steps = spacing / (6 / np.pi * mask.sum() * spacing.prod()) ** (1 / 3)
    affine = np.diag([*steps, 1.0])
    affine[:3, 3] = -steps * ndimage.center_of_mass(mask)
    return Volume(ndimage.gaussian_filter(mask.astype(np.float32), 0.8), affine)


def _field(random: np.random.Generator, shape: tuple[int, ...], sigma: np.ndarray) -> np.ndarray:
    smooth = ndimage.gaussian_filter(random.normal(size=shape), sigma)
    return smooth / smooth.std()


def paint_tumour(
    hu: np.ndarray, label: np.ndarray, spacing: np.ndarray, shape: Volume, random: np.random.Generator
) -> None:
    """In place: a mass near a kidney's surface, which pushes its surroundings aside and becomes label 2."""
    kidney, diameter = label == 1, np.exp(random.uniform(*np.log(_DIAMETER_MM)))
    level, inner = np.percentile(hu[kidney], 60), ndimage.binary_erosion(kidney)
    places = (
        random.choice(np.argwhere(kidney & ~inner), _TRIES) + random.normal(0, 0.12 * diameter, (_TRIES, 3)) / spacing
    )
    firmness = np.where(label > 0, 2 * (label == 2), np.digitize(hu, (0, 170)) ** 3)  # fat, soft tissue, bone
    probes = places[:, None] + random.normal(0, diameter / 3.5, (500, 3)) / spacing
    edge = places[ndimage.map_coordinates(firmness, probes.T, order=0, cval=4).sum(0).argmin()]
    low, high = np.clip([edge - 1.6 * diameter / spacing, edge + 1.6 * diameter / spacing + 1], 0, hu.shape).astype(int)
    box = tuple(map(slice, low, high, strict=True))
    offsets = (np.moveaxis(np.indices(high - low), 0, -1) + low - edge) * spacing

    radii = np.linalg.norm(offsets, axis=-1, keepdims=True) / (diameter / 2)
    pushed = offsets * (1 - random.uniform(0.3, 0.9) * np.exp(-(radii**2) / 1.7)) / spacing + edge
    around = ndimage.map_coordinates(hu, np.moveaxis(pushed, -1, 0), float, order=1, mode="nearest")
    classes = [ndimage.map_coordinates(label == value, np.moveaxis(pushed, -1, 0), float, 1) for value in (1, 2)]

    turned = offsets @ Rotation.random(random_state=random).as_matrix() / (diameter * random.uniform(0.9, 1.1, 3))
    within = (turned - shape.affine[:3, 3]) / shape.affine.diagonal()[:3]
    inside = ndimage.map_coordinates(shape.array, np.moveaxis(within, -1, 0), order=1) > 0.5
    share = ndimage.gaussian_filter(inside.astype(float), random.uniform(0.6, 1.3) / spacing)

    enhancing = max(level, 35) * random.uniform(*_CONTRAST) + random.uniform(0, 12)
    mottle = _field(random, share.shape, random.uniform(1, 3) / spacing) * random.uniform(0.02, 0.3) * enhancing
    patches = _field(random, share.shape, random.uniform(0.05, 0.15) * diameter / spacing)
    dead = np.clip(patches * 0.7 - radii[..., 0] + random.uniform(-0.8, 1.3), 0, 1)  # more so towards the middle
    grain = np.median(np.abs(np.diff(hu, axis=0))[inner[1:]]) * random.uniform(0.4, 0.9)
    tumour = (enhancing + mottle) * (1 - dead) + min(enhancing, 20) * dead + random.normal(0, grain, share.shape)
    hu[box] = np.rint(around + share * (tumour - around))
    label[box] = np.where(inside | (classes[1] > 0.5), 2, sum(classes) > 0.5)
