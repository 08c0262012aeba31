"""Which lesions of a later scan continue which of an earlier one, once both are in one frame."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from nibabel.affines import apply_affine
from scipy.optimize import linear_sum_assignment
from scipy.spatial import KDTree
from scipy.spatial.distance import cdist

from medrot.io.volume import voxel_ml
from medrot.lesions.measuring import Lesion

_POINTS = 3000
_SLACK_MM = 10  # how far apart the centres of a small lesion may be left by the alignment
_NEIGHBOURS_MM = 35
_INSIDE = 0.5  # the share of a lesion that must lie in another, to have merged into it or split from it


class Cloud(NamedTuple):
    """A lesion as points that fill it evenly."""

    points: np.ndarray
    volume_ml: float

    @classmethod
    def of(cls, lesion: Lesion, affine: np.ndarray) -> Cloud:
        chosen = np.random.default_rng(0).choice(len(lesion.voxels), min(len(lesion.voxels), _POINTS), replace=False)
        return cls(apply_affine(affine, lesion.voxels[chosen]), len(lesion.voxels) * voxel_ml(affine))

    @property
    def centre(self) -> np.ndarray:
        return self.points.mean(0)

    @property
    def radius_mm(self) -> float:
        """Of a ball of its volume."""
        return float(np.cbrt(750 / np.pi * self.volume_ml))


def _shares(ours: Sequence[Cloud], theirs: Sequence[Cloud], reach_mm: float) -> np.ndarray:
    """The share of each of ours that lies in each of theirs, or within ``reach_mm`` of it."""
    owners, others = (np.repeat(range(len(side)), [len(one.points) for one in side]) for side in (ours, theirs))
    reach = np.array([max(reach_mm, np.cbrt(1000 * one.volume_ml / len(one.points))) for one in theirs])
    tree = KDTree(np.vstack([one.points for one in theirs]))
    gaps, nearest = tree.query(np.vstack([one.points for one in ours]), distance_upper_bound=reach.max())
    nearest = others[np.minimum(nearest, len(others) - 1)]
    counts, near = np.zeros((len(ours), len(theirs))), gaps <= reach[nearest]
    np.add.at(counts, (owners[near], nearest[near]), 1)
    return counts / np.bincount(owners)[:, None]


def _paired(earlier: Sequence[Cloud], later: Sequence[Cloud], overlap: np.ndarray) -> tuple[np.ndarray, ...]:
    """One to one, by distance, overlap and size: the earlier's indices, the later's, and how well each pair fits."""
    ours, theirs = (np.array([one.radius_mm for one in side]) for side in (earlier, later))
    apart = cdist(*([one.centre for one in side] for side in (earlier, later)))
    apart /= _SLACK_MM + (ours[:, None] + theirs) / 2
    gain = 1 - np.minimum(apart, 1) + overlap / 2
    gain *= np.minimum.outer(ours + 2, theirs + 2) / np.maximum.outer(ours + 2, theirs + 2)
    gain[(apart >= 1) & (overlap < 0.25)] = 0
    old, new = linear_sum_assignment(gain, maximize=True)
    return tuple(part[gain[old, new] > 0] for part in (old, new, gain[old, new]))


def _nudged(earlier: Sequence[Cloud], later: Sequence[Cloud]) -> list[Cloud]:
    """Lesions are the best landmarks inside an organ: each moves as its small, paired neighbours had to."""
    old, new, fit = _paired(earlier, later, np.zeros(1))
    centres = np.array([one.centre for one in earlier])
    weights = np.exp(-((cdist(centres, centres[old]) / _NEIGHBOURS_MM) ** 2)) * fit
    weights *= [max(earlier[a].radius_mm, later[b].radius_mm) < 15 for a, b in zip(old, new, strict=True)]
    moves = np.array([one.centre for one in later])[new] - centres[old]
    shifts = weights @ moves / (weights.sum(1, keepdims=True) + 0.5)
    return [one._replace(points=one.points + shift) for one, shift in zip(earlier, shifts, strict=True)]


def link(earlier: Sequence[Cloud], later: Sequence[Cloud], voxel_mm: float) -> list[tuple[int, int]]:
    """Pairs of an earlier and a later lesion's index. One with several partners has split, or they have merged.

    Lesions are first paired one to one by distance, overlap and size. One left over joins a lesion that it lies in.
    """
    if not earlier or not later:
        return []
    earlier, reach_mm = _nudged(earlier, later), max(2, 0.6 * voxel_mm)
    forth, back = _shares(earlier, later, reach_mm), _shares(later, earlier, reach_mm).T
    used, found, _ = _paired(earlier, later, np.maximum(forth, back))
    pairs = set(zip(used.tolist(), found.tolist(), strict=True))
    pairs |= {(a, int(own.argmax())) for a, own in enumerate(forth) if a not in used and own.max() >= _INSIDE}
    pairs |= {(int(own.argmax()), b) for b, own in enumerate(back.T) if b not in found and own.max() >= _INSIDE}
    return sorted(pairs)
