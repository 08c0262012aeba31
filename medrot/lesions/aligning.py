"""Where the places of one scan lie in another of the same patient: a shift by correlation, an affine, then demons."""

import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np
import SimpleITK as sitk
from nibabel.affines import apply_affine, voxel_sizes
from scipy import ndimage

from medrot.io.volume import Volume, check_size, voxel_ml

_MM, _MARGIN_MM, _ORGAN_WEIGHT, _FAT_HU = 4.0, 50, 0.5, -150
_LEAST_DICE, _LEAST_CORRELATION, _MOST_STRETCH = 0.75, 0.6, 1.45


def _corners(affine: np.ndarray, low: Any, high: Any) -> np.ndarray:
    return apply_affine(affine, list(itertools.product(*zip(low, high, strict=True))))


def _block_means(array: np.ndarray, factors: np.ndarray, prepare: Any) -> np.ndarray:
    """Slab by slab, so that no float copy of the whole is made."""
    x, y, z = array.shape // factors
    means = np.empty((x, y, z), np.float32, "F")
    for index in range(z):
        slab = prepare(array[: x * factors[0], : y * factors[1], index * factors[2] : (index + 1) * factors[2]].T)
        rows = slab.sum(0, np.float32).reshape(y, factors[1], -1).sum(1)
        means[..., index] = np.sum([rows[:, start :: factors[0]] for start in range(factors[0])], 0).T / factors.prod()
    return means


class Sketch:
    """A scan on an upright grid of 4 mm, with what alignment needs of its labels.

    The organ is brightened and its lesions are painted over, so that their changes do not pull the alignment.

    Attributes:
        organ: points that fill the organ; none if only lesions are labelled.
    """

    def __init__(self, scan: Volume, labels: np.ndarray) -> None:
        """Both in RAS order."""
        self.affine, self.shape = scan.affine, np.array(scan.array.shape)
        factors = np.clip((_MM / voxel_sizes(scan.affine)).astype(int), 1, self.shape)
        blocks = scan.affine @ np.vstack([np.c_[np.diag(factors), (factors - 1) / 2], [0, 0, 0, 1]])
        corners = _corners(scan.affine, [0, 0, 0], self.shape - 1)
        self.origin, size = corners.min(0), (np.ptp(corners, axis=0) // _MM).astype(int) + 1
        check_size(size * 2, "the grid for aligning")
        upright = np.linalg.inv(blocks) @ np.vstack([np.c_[_MM * np.eye(3), self.origin], [0, 0, 0, 1]])

        def coarse(array: np.ndarray, prepare: Any) -> np.ndarray:
            means = _block_means(array, factors, prepare)
            return ndimage.affine_transform(means, upright, output_shape=tuple(size), order=1, mode="nearest")

        self.hu, healthy = (
            coarse(scan.array, lambda slab: slab.clip(_FAT_HU, 400)),
            coarse(labels, lambda slab: slab == 1),
        )
        self.share = coarse(labels, lambda slab: slab > 0)
        self.organ = np.argwhere(self.share > (0.5 if healthy.any() else 1)) * _MM + self.origin
        self.organ_ml = len(self.organ) * voxel_ml(np.eye(4) * _MM)
        self.level = float(np.median(self.hu[healthy > 0.9])) if (healthy > 0.9).any() else 100.0
        self.lesions = (self.share - healthy).clip(0, 1)
        self.valid = self.covers(np.moveaxis(np.indices(size), 0, -1) * _MM + self.origin).astype(np.float32)

    def covers(self, points: np.ndarray, margin_mm: float = 0) -> np.ndarray:
        """Whether each point lies at least ``margin_mm`` inside the scan."""
        places, room = apply_affine(np.linalg.inv(self.affine), points), margin_mm / voxel_sizes(self.affine) - 0.5
        return ((places >= room) & (places <= self.shape - 1 - room)).all(-1)

    def images(self, with_organ: bool, around: np.ndarray | None = None) -> list[sitk.Image]:
        """The picture to align, where it is valid, and the organ; cut to the surroundings of some points."""
        picture = (self.hu - _FAT_HU) / (max(self.level if with_organ else 100, 30) - _FAT_HU)
        if with_organ:
            picture = picture + np.minimum(2 * self.lesions, 1) * (1 - picture) + _ORGAN_WEIGHT * self.share
        box = [slice(0, size) for size in picture.shape]
        if around is not None and len(around):
            low, high = (
                (around.min(0) - _MARGIN_MM - self.origin) // _MM,
                (around.max(0) + _MARGIN_MM - self.origin) // _MM,
            )
            box = [slice(max(int(a), 0), max(int(b), 0) + 1) for a, b in zip(low, high, strict=True)]
        images = [sitk.GetImageFromArray(a[*box].T.astype("f4")) for a in (picture.clip(0, 2), self.valid, self.share)]
        for image in images:
            image.SetSpacing([_MM] * 3)
            image.SetOrigin((self.origin + [side.start * _MM for side in box]).tolist())
        return images


@dataclass(frozen=True)
class Alignment:
    """Attributes:
    field: displacements in mm on the earlier scan's coarse grid, which come before ``matrix``.
    quality: after the affine step, where both scans reach: the organs' Dice, or without them the pictures' correlation.
    """

    matrix: np.ndarray
    field: np.ndarray
    origin: np.ndarray
    quality: float
    trusted: bool

    def _moves(self, points: np.ndarray) -> np.ndarray:
        places = ((points - self.origin) / _MM).T
        return np.stack([ndimage.map_coordinates(part, places, order=1, mode="nearest") for part in self.field], 1)

    def forward(self, points: np.ndarray) -> np.ndarray:
        """(count, 3) RAS millimetres of the earlier scan, in the later."""
        return apply_affine(self.matrix, points + self._moves(points))

    def backward(self, points: np.ndarray) -> np.ndarray:
        """The inverse."""
        found = goal = apply_affine(np.linalg.inv(self.matrix), points)
        for _ in range(8):
            found = goal - self._moves(found)
        return found


def _halved(image: sitk.Image) -> sitk.Image:
    return sitk.BinShrink(image, [1 + (size >= 8) for size in image.GetSize()])


def _shift(fixed: list[sitk.Image], moving: list[sitk.Image]) -> np.ndarray:
    """The best of all shifts at once, so the scans' origins need not agree."""
    ours, our_mask, theirs, their_mask = small = [sitk.BinShrink(image, [2] * 3) for image in (*fixed[:2], *moving[:2])]
    offset = np.subtract(theirs.GetOrigin(), ours.GetOrigin())
    for image in small:
        image.SetOrigin((0, 0, 0))
    their_mask, our_mask = (sitk.Cast(mask > 0.5, sitk.sitkFloat32) for mask in (their_mask, our_mask))
    scores = sitk.GetArrayFromImage(sitk.MaskedFFTNormalizedCorrelation(theirs, ours, their_mask, our_mask, 0, 0.35)).T
    return offset + (np.unravel_index(scores.argmax(), scores.shape) - np.subtract(ours.GetSize(), 1)) * 2 * _MM


def _affine(fixed: list[sitk.Image], moving: list[sitk.Image]) -> sitk.AffineTransform:
    start = sitk.AffineTransform(3)
    start.SetCenter(fixed[0].TransformContinuousIndexToPhysicalPoint([size / 2 for size in fixed[0].GetSize()]))
    start.SetTranslation(_shift(fixed, moving).tolist())
    method = sitk.ImageRegistrationMethod()
    method.SetNumberOfWorkUnits(1)  # the order of its sums would change the result
    method.SetMetricAsCorrelation()
    method.SetMetricFixedMask(fixed[1] > 0.5)
    method.SetMetricMovingMask(moving[1] > 0.5)
    method.SetMetricSamplingStrategy(method.RANDOM)
    method.SetMetricSamplingPercentage(min(1, 8000 * 8 / fixed[0].GetNumberOfPixels()), seed=1)
    method.SetOptimizerAsRegularStepGradientDescent(4, 0.05, 120, 0.6, 1e-9)
    method.SetOptimizerScalesFromPhysicalShift()
    method.SetInitialTransform(start, inPlace=True)
    method.Execute(_halved(fixed[0]), _halved(moving[0]))
    return start


def _demons(ours: sitk.Image, theirs: sitk.Image) -> np.ndarray:
    field, demons = sitk.Image([1] * 3, sitk.sitkVectorFloat64), sitk.FastSymmetricForcesDemonsRegistrationFilter()
    demons.SetSmoothUpdateField(True)
    demons.SetUpdateFieldStandardDeviations(2)
    for pair, rounds, sigma in (((_halved(ours), _halved(theirs)), 80, 0.6), ((ours, theirs), 25, 0.7)):
        demons.SetNumberOfIterations(rounds)
        demons.SetStandardDeviations(sigma)
        demons.SetMaximumRMSError(0)
        field = demons.Execute(*pair, sitk.Resample(field, pair[0], useNearestNeighborExtrapolator=True))
    return np.ascontiguousarray(sitk.GetArrayFromImage(field).T)


def align(earlier: Sketch, later: Sketch, focus: np.ndarray) -> Alignment:
    """Align the surroundings of the earlier scan's organ and of the points ``focus``. A failure is not ``trusted``."""
    with_organ = bool(earlier.organ_ml and later.organ_ml)
    fixed, moving = earlier.images(with_organ, np.vstack([earlier.organ, focus])), later.images(with_organ)
    try:
        transform = _affine(fixed, moving)
        moved = [sitk.GetArrayFromImage(sitk.Resample(image, fixed[0], transform)) for image in moving]
        own = list(map(sitk.GetArrayFromImage, fixed))
        both = (own[1] > 0.5) & (moved[1] > 0.99)
        filled = sitk.GetImageFromArray(np.where(both, moved[0], own[0]))  # nothing pulls where either scan ends
        filled.CopyInformation(fixed[0])
        field = _demons(fixed[0], filled)
    except RuntimeError:  # as when a scan is a few slices, or the two do not overlap
        return Alignment(np.eye(4), np.zeros((3, 1, 1, 1)), np.zeros(3), 0, False)
    with np.errstate(all="ignore"):
        if with_organ:
            quality = 2 * np.minimum(own[2], moved[2])[both].sum() / (own[2] + moved[2])[both].sum()
        else:
            quality = np.corrcoef(own[0][both], moved[0][both])[0, 1] if both.sum() > 1 else 0
    matrix = np.eye(4)
    matrix[:3] = np.c_[np.reshape(transform.GetMatrix(), (3, 3)), transform.TransformPoint((0, 0, 0))]
    plausible = abs(np.log(np.linalg.svdvals(matrix[:3, :3]))).max() < np.log(_MOST_STRETCH)
    unlabelled = earlier.organ_ml and not later.organ_ml  # its lesions would seem to have vanished
    trusted = plausible and not unlabelled and quality >= (_LEAST_DICE if with_organ else _LEAST_CORRELATION)
    return Alignment(matrix, field, np.array(fixed[0].GetOrigin()), float(np.nan_to_num(quality)), bool(trusted))
