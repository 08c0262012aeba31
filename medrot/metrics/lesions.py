"""Lesions one by one: their sizes, and which predicted lesion is which of the reference's."""

import itertools
from typing import NamedTuple

import numpy as np

from medrot.metrics.runs import Runs

LEAST_IOU = 0.1


def outline_points(
    mask: Runs, steps_mm: np.ndarray, axial: int, ends_only: bool = True
) -> tuple[np.ndarray, np.ndarray, float]:
    """The surface's voxels by outline (component x slices + slice), as complex mm in the slice; and a pixel's width.

    Args:
        steps_mm: (3, 3), the move that a step along each axis makes.
        axial: the axis that numbers the slices.
        ends_only: of each row, since only those can be farthest apart.
    """
    plane, indices = [axis for axis in range(3) if axis != axial], mask.indices(mask.surface)
    outlines = mask.component_of(mask.surface).astype(np.int64) * mask.shape[axial] + indices[:, axial]
    order = np.argsort(outlines, kind="stable")
    outlines, pixels = outlines[order], indices[order][:, plane]
    inner = (outlines[2:] == outlines[:-2]) & (pixels[2:, 0] == pixels[:-2, 0]) & ends_only
    ends, gram = np.flatnonzero(np.r_[True, ~inner, True][: len(outlines)]), steps_mm[plane] @ steps_mm[plane].T
    points = (np.ascontiguousarray(pixels[ends], float) @ np.linalg.cholesky(gram)).view(complex)[:, 0]
    return outlines[ends], points, float(np.linalg.det(gram) ** 0.25)


def longest_chords(outlines: np.ndarray, points: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """For each group of outlines, numbered in order from 0, the longest step between two points of one outline."""
    longest, chords = np.zeros(groups[-1] + 1), np.zeros(groups[-1] + 1, complex)

    def offer(owners: np.ndarray, steps: np.ndarray) -> None:
        np.maximum.at(longest, owners, lengths := abs(steps))
        best = lengths == longest[owners]
        chords[owners[best]] = steps[best]

    # A sweep from each outline's outermost point gives a lower bound, which rules out the points near its middle.
    starts = np.flatnonzero(np.diff(outlines, prepend=-1))
    sizes = np.diff(starts, append=len(points))
    radii = abs(points - np.repeat(np.add.reduceat(points, starts) / sizes, sizes))
    reach = np.repeat(np.maximum.reduceat(radii, starts), sizes)
    outermost = np.maximum.reduceat(np.where(radii == reach, np.arange(len(points)), 0), starts)
    offer(groups, points - np.repeat(points[outermost], sizes))
    kept = radii + reach > longest[groups]
    outlines, points, groups = np.append(outlines[kept], -1), points[kept], groups[kept]

    active = np.arange(len(points))
    for gap in itertools.count(1):  # all pairs of one outline, for all outlines at once
        active = active[outlines[active] == outlines[active + gap]]
        if not len(active):
            break
        offer(groups[active], points[active + gap] - points[active])
    return chords


def axial_diameters(mask: Runs, steps_mm: np.ndarray, axial: int) -> np.ndarray:
    """Each component's longest diameter within one slice: from centre to centre, plus a pixel's width."""
    outlines, points, pixel = outline_points(mask, steps_mm, axial)
    return (abs(longest_chords(outlines, points, outlines // mask.shape[axial])) + pixel).round(4)


def _one_to_one(refs: np.ndarray, preds: np.ndarray, ious: np.ndarray) -> np.ndarray:
    """Which of these pairs to keep: as many as can be, and then those with most overlap."""
    from scipy.sparse import csr_array
    from scipy.sparse.csgraph import min_weight_full_bipartite_matching

    kept = (np.bincount(refs)[refs] == 1) & (np.bincount(preds)[preds] == 1)
    if not kept.all():
        rows, columns = (np.unique(side[~kept], return_inverse=True)[1].astype(np.int32) for side in (refs, preds))
        alone = np.arange(rows.max() + 1, dtype=np.int32)  # a column for each lesion to stay unmatched in
        costs = np.r_[2e6 - np.rint(1e6 * ious[~kept]), np.full(len(alone), 1e6 * (len(alone) + 2))]
        graph = csr_array((costs, (np.r_[rows, alone], np.r_[columns, columns.max() + 1 + alone])))
        kept[~kept] = min_weight_full_bipartite_matching(graph)[1][rows] == columns
    return kept


class Lesions(NamedTuple):
    """One mask's lesions. ``partner`` numbers the other mask's lesion, or is -1 with an ``iou`` of 0."""

    diameter_mm: np.ndarray
    voxels: np.ndarray
    centre: np.ndarray
    partner: np.ndarray
    iou: np.ndarray


def _measured(mask: Runs, steps_mm: np.ndarray, axial: int) -> Lesions:
    voxels, lengths = mask.component_sizes(), mask.stops - mask.starts
    middles = mask.indices(mask.starts).T + np.outer([0, 0, 0.5], lengths - 1)
    centre = np.array([np.bincount(mask.components, lengths * axis) / voxels for axis in middles]).T
    diameters = axial_diameters(mask, steps_mm, axial) if len(mask) else np.zeros(0)
    return Lesions(diameters, voxels, centre, np.full(len(voxels), -1), np.zeros(len(voxels)))


def match_lesions(pred: Runs, ref: Runs, steps_mm: np.ndarray, axial: int) -> tuple[Lesions, Lesions]:
    """The predicted and the reference lesions, 26-connected, matched one to one at an IoU of 0.1 or more."""
    found, real = (_measured(mask, steps_mm, axial) for mask in (pred, ref))
    if len(shared := pred & ref):
        keys = ref.component_of(shared.starts).astype(np.int64) * len(found.voxels) + pred.component_of(shared.starts)
        pairs, which = np.unique(keys, return_inverse=True)
        (refs, preds), overlaps = divmod(pairs, len(found.voxels)), np.bincount(which, shared.stops - shared.starts)
        ious = overlaps / (real.voxels[refs] + found.voxels[preds] - overlaps)
        kept = np.flatnonzero(ious >= LEAST_IOU)
        kept = kept[_one_to_one(refs[kept], preds[kept], ious[kept])]
        for lesions, own, other in ((found, preds, refs), (real, refs, preds)):
            lesions.partner[own[kept]], lesions.iou[own[kept]] = other[kept], ious[kept]
    return found, real
