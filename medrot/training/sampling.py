"""Which slices a 2D network trains on."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor
from torch.utils.data import Dataset

from medrot.errors import InputError
from medrot.inference.inferer import stack_slices
from medrot.training.store import Prepared
from medrot.transforms._meta import plain

_KINDS = ("target", "target_slice", "organ", "body")
HELD = 0.25  # the share of a voxel from which it counts
_POINTS = 4096  # kept per scan and kind, so that memory hardly grows with the cohort


def body(ct: np.ndarray) -> np.ndarray:
    """Where a preprocessed CT is not nearly its darkest."""
    return ct > 0.9 * ct.min() + 0.1 * ct.max()


def augmented(augmentation: Any, data: Any, random: np.random.Generator) -> tuple[Tensor, Tensor]:
    """The image and the label after a ``Compose``, all of whose chance comes from ``random``."""
    state = np.random.RandomState(np.random.PCG64(random.integers(2**63)))
    for step in augmentation.transforms:
        data = step.set_random_state(state=state)(data) if hasattr(step, "set_random_state") else step(data)
    return plain(data["image"]), plain(data["label"])


def as_classes(nested: Tensor) -> Tensor:
    """From regions that each lie inside the one before, to classes that sum to 1, the background first."""
    return torch.cat([1 - nested[:1], nested[:-1] - nested[1:], nested[-1:]]).clamp_(min=0)


def _points(slices: np.ndarray, kind: str) -> np.ndarray:
    """Up to ``_POINTS`` rows of (slice, x, y), to be drawn from evenly."""
    random = np.random.default_rng(0)
    if kind == "body":
        mask = body(slices[:, 0].astype(np.float32))
    else:
        mask = slices[:, -2 if kind == "organ" else -1].astype(np.float32) > HELD
    points = np.argwhere(mask)
    if not len(points):
        return points
    if kind == "target":
        regions = ndimage.label(mask)[0][mask]
        weights = np.bincount(regions)[regions] ** (-2 / 3)  # each lesion by its diameter, not its volume
    else:
        weights = 1 / np.bincount(points[:, 0])[points[:, 0]]  # each slice alike
    return points[random.choice(len(points), _POINTS, p=weights / weights.sum())].astype(np.int16)


def _darken(ct: Tensor, organ: Tensor, share: float, relative: bool) -> None:
    """In place, in each slice's own organ. Noise keeps its size, and bright vessels their level."""
    if (size := float(organ.sum())) > 20 and (level := float((ct * organ).sum()) / size) > 0:
        ct.addcmul_(organ, (3.4 - ct * (2 / level)).clamp_(0, 1), value=-share * level).clamp_(min=0)
        ct.div_(max(1 - share, 0.5) if relative else 1)


class SliceSampler:
    """Draws training slices, and augments them. With several targets, "label" has a channel for each class.

    Args:
        shares: how often to draw each kind of place. "target" draws a scan, then a voxel of the target.
            "organ" (the outer of two targets, or else the last input channel) and "body" draw a scan, a slice, then
            a voxel of that kind.
            "target_slice" draws evenly from all the cohort's slices that hold the target.
        neighbours: the slice offsets that the network sees.
        augmentation: a ``Compose`` for dictionaries with "image" (channels, x, y), "label" and "centre" (x, y).
        stretch: the offsets are multiplied by a factor from this range, with either sign if ``reverse``.
        fatty: the share of samples whose organ, the first target, is darkened by 20 to 65%, as a fatty liver is.
        relative: the image is scaled to the organ's level, so that all else brightens instead, up to twice.
    """

    def __init__(
        self,
        shares: Mapping[str, float],
        neighbours: Sequence[int],
        augmentation: Any,
        stretch: Sequence[float] = (1, 1),
        reverse: bool = False,
        fatty: float = 0,
        relative: bool = False,
    ) -> None:
        if not set(shares) <= set(_KINDS) or min(shares.values()) < 0 or not any(shares.values()):
            raise ValueError(f"shares must give positive numbers for some of {', '.join(_KINDS)}; got {shares}")
        self.shares, self.neighbours, self.augmentation = shares, np.array(neighbours), augmentation
        self.stretch, self.reverse, self.fatty, self.relative = stretch, reverse, fatty, relative

    def samples(self, scans: Sequence[Prepared], seed: int, batch_size: int) -> Samples:
        """The training's data set."""
        return Samples(scans, self, seed)


class Samples(Dataset[dict[str, Any]]):
    """An endless stream of samples, of which number i depends only on the seed and i: a run can resume anywhere."""

    def __init__(self, scans: Sequence[Prepared], sampler: SliceSampler, seed: int) -> None:
        self.sampler, self.seed = sampler, seed
        self.pools: list[tuple[Prepared, np.ndarray]] = []
        weights: list[float] = []
        for kind, share in sampler.shares.items():
            pools = [(scan, points) for scan in scans if share and len(points := _points(scan.slices(), kind))]
            if share and not pools and kind.startswith("target"):
                raise InputError("no training scan holds the label that this bundle learns")
            sizes = [len(np.unique(points[:, 0])) if kind == "target_slice" else 1 for _, points in pools]
            self.pools += pools
            weights += [share * size / sum(sizes) for size in sizes]
        self.bounds = np.cumsum(weights)[:-1] / sum(weights)

    def __getitem__(self, index: int) -> dict[str, Any]:
        random, sampler = np.random.default_rng([self.seed, index]), self.sampler
        scan, points = self.pools[self.bounds.searchsorted(random.random())]
        number, x, y = points[random.integers(len(points))].tolist()
        factor = random.uniform(min(sampler.stretch), max(sampler.stretch)) * (
            -1 if sampler.reverse and random.random() < 0.5 else 1
        )
        slices, offsets = scan.slices(), np.rint(sampler.neighbours * factor).astype(int).tolist()
        stack = stack_slices(slices, number, offsets)
        if sampler.fatty and random.random() < sampler.fatty:
            organ = stack_slices(slices[:, -scan.targets, None], number, offsets)
            _darken(stack[: len(offsets)], organ, random.uniform(0.2, 0.65), sampler.relative)
        data = {"image": stack[: -scan.targets], "label": stack[-scan.targets :], "centre": (x, y)}
        image, label = augmented(sampler.augmentation, data, random)
        return {"image": image, "label": as_classes(label) if scan.targets > 1 else label}
