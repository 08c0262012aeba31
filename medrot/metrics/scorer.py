"""A prediction and its reference, as label maps, to each region's row of ``cases.csv``."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

import numpy as np
from nibabel.affines import apply_affine
from nibabel.orientations import io_orientation

from medrot.errors import InputError
from medrot.io.volume import bounding_box, voxel_ml, widened
from medrot.metrics.lesions import Lesions, match_lesions
from medrot.metrics.runs import LabelRuns, Runs
from medrot.metrics.scores import Scores, score_masks, status_of

type Regions = Mapping[str, Sequence[int]]
PRESETS: dict[str, Regions] = {
    "lits": {"liver": [1, 2], "lesion": [2]},
    "kits19": {"kidney_and_tumour": [1, 2], "tumour": [2]},
}
PROTOCOLS = {"volume": None, "slice": 1, "patch": 8}  # the slices in each scored unit
SIZE_EDGES_MM = (10, 20)
COMPOSITE = "composite"
COLUMNS = (
    "status", *Scores._fields, "pred_ml", "ref_ml", "overlap_ml", "volume_error_ml", "volume_error_percent", "units",
    "ref_lesions", "found_lesions", "false_lesions",
)  # fmt: skip
LESION_COLUMNS = ("status", "diameter_mm", "volume_ml", "iou", "pred_diameter_mm", "r_mm", "a_mm", "s_mm")
_LISTED = 1000


@dataclass(frozen=True)
class RegionScore:
    """Attributes:
    row: a value, or None, for each of ``COLUMNS``.
    by_size: (3 sizes, 4): the reference's lesions, those found, the predicted ones, and the false among them.
    lesions: the reference's lesions and the false ones, at most the 1,000 largest of each.
    """

    row: dict[str, Any]
    by_size: np.ndarray | None = None
    lesions: list[dict[str, Any]] = field(default_factory=list)


class Pair:
    """Two label maps on one grid, read once. ``pred`` is None if it is missing."""

    def __init__(self, pred: np.ndarray | None, ref: np.ndarray, affine: np.ndarray) -> None:
        if ref.ndim != 3 or (pred is not None and pred.shape != ref.shape):
            raise InputError(f"expected two 3D masks of one shape, got {getattr(pred, 'shape', None)} and {ref.shape}")
        order = sorted(range(3), key=lambda axis: (ref.shape[axis] > 1, -abs(ref.strides[axis])))
        self.affine = np.asarray(affine, float)[:, [*order, 3]]
        self.steps_mm, self.voxel_ml, self.missing = self.affine[:3, :3].T, voxel_ml(np.asarray(affine)), pred is None
        self.arrays = [mask.transpose(order) for mask in (np.zeros_like(ref) if pred is None else pred, ref)]
        self.runs = [LabelRuns(array) for array in self.arrays]
        directions = io_orientation(self.affine)
        self.axial = int(np.argmax(directions[:, 0]))
        self._upward = int(directions[self.axial, 1])

    def values(self) -> list[int]:
        """The labels that either holds."""
        return sorted({value for runs in self.runs for value in runs.values()})

    def units(self, slices: int, wanted: np.ndarray) -> Iterator[tuple[list[LabelRuns], np.ndarray, float]]:
        """The masks, steps and diagonal of each stack of so many slices, from the feet, that has a ``wanted`` slice."""
        axes = [self.axial, *(axis for axis in range(3) if axis != self.axial)]
        arrays = [array.transpose(axes)[:: self._upward] for array in self.arrays]
        steps = self.steps_mm[axes] * [[self._upward], [1], [1]]
        starts = np.unique((wanted if self._upward > 0 else len(arrays[0]) - 1 - wanted) // slices) * slices
        if len(starts):
            shape, arrays = arrays[0].shape[1:], [array[starts[0] : starts[-1] + slices] for array in arrays]
            box = widened(bounding_box(arrays[0].max(0) | arrays[1].max(0)) or (), 1)  # never one pixel wide
            arrays = [np.ascontiguousarray(array[:, *box]) for array in arrays]
            for start in starts - starts[0]:
                parts = [array[start : start + slices] if slices > 1 else array[start] for array in arrays]
                own, sizes = steps[-parts[0].ndim :], (len(parts[0]), *shape)[-parts[0].ndim :]
                yield list(map(LabelRuns, parts)), own, _diagonal(own, sizes)


def _diagonal(steps_mm: np.ndarray, shape: Sequence[int]) -> float:
    return float(np.linalg.norm(shape @ np.abs(steps_mm)))


def _listed(pair: Pair, lesions: Lesions, which: np.ndarray, other: Lesions | None) -> Iterator[dict[str, Any]]:
    for index in which[np.argsort(-lesions.voxels[which], kind="stable")[:_LISTED]]:
        partner, centre = lesions.partner[index], apply_affine(pair.affine, lesions.centre[index])
        status = "false_positive" if other is None else "missed" if partner < 0 else "found"
        size = float(lesions.diameter_mm[index]), int(lesions.voxels[index]) * pair.voxel_ml
        match = (
            (float(lesions.iou[index]), float(other.diameter_mm[partner])) if other and partner >= 0 else (None,) * 2
        )
        yield dict(zip(LESION_COLUMNS, (status, *size, *match, *centre.round(1).tolist()), strict=True))


def _with_lesions(row: dict[str, Any], pair: Pair, pred: Runs, ref: Runs) -> RegionScore:
    found, real = match_lesions(pred, ref, pair.steps_mm, pair.axial)
    groups = real.diameter_mm, real.diameter_mm[real.partner >= 0], found.diameter_mm
    by_size = np.array(
        [np.bincount(np.digitize(mm, SIZE_EDGES_MM), minlength=3) for mm in (*groups, groups[2][found.partner < 0])]
    ).T
    row["ref_lesions"], row["found_lesions"], _, row["false_lesions"] = by_size.sum(0).tolist()
    listed = (real, np.arange(len(real.voxels)), found), (found, np.flatnonzero(found.partner < 0), None)
    return RegionScore(row, by_size, [lesion for side in listed for lesion in _listed(pair, *side)])


@dataclass(frozen=True)
class Scorer:
    """How to score.

    Attributes:
        regions: names for unions of label values. By default, each value that occurs.
        preset: "lits" or "kits19", whose regions come first.
        lesions: the regions to score lesion by lesion. By default, those with no other region inside them.
        protocol: score whole volumes, each "slice" that holds the reference's region, or each 8-slice "patch".
        outlier_mm: surface distances from here on are outliers.
        tolerance_mm: of surface Dice.
    """

    regions: Regions | None = None
    preset: str | None = None
    lesions: Sequence[str] | None = None
    protocol: str = "volume"
    outlier_mm: float = 50
    tolerance_mm: float = 2

    def __post_init__(self) -> None:
        for name, given, known in (("preset", self.preset or "lits", PRESETS), ("protocol", self.protocol, PROTOCOLS)):
            if given not in known:
                raise InputError(f"there is no {name} {given!r}; choose {' or '.join(known)}")
        for name, mm in (("outlier_mm", self.outlier_mm), ("tolerance_mm", self.tolerance_mm)):
            if not isinstance(mm, Real) or not math.isfinite(mm) or mm < 0 or (name == "outlier_mm" and not mm):
                raise InputError(f"{name} must be a positive number of millimetres, got {mm!r}")
        for name, values in (self.regions or {}).items():
            if not len(values) or not all(isinstance(value, Integral) and 0 < int(value) < 2**15 for value in values):
                raise InputError(f"region {name}: give one or more label values from 1 to 32767, got {values}")
            if self.preset and name in (*PRESETS[self.preset], *[COMPOSITE] * (self.preset == "kits19")):
                raise InputError(f"region {name}: the preset {self.preset} has a region of that name")
        named = self.named_regions()
        if unknown := [name for name in self.lesions or () if not (name in named if named else name.isdecimal())]:
            raise InputError(f"lesions: {unknown[0]!r} is not one of the regions: {', '.join(named) or 'label values'}")

    def named_regions(self) -> dict[str, list[int]]:
        """Empty if each label value is a region."""
        regions = {**PRESETS.get(self.preset or "", {}), **(self.regions or {})}
        return {name: [int(value) for value in values] for name, values in regions.items()}

    def has_lesions(self, name: str) -> bool:
        """Whether a region is scored lesion by lesion."""
        if self.lesions is not None:
            return name in self.lesions
        regions = self.named_regions()
        return not any(set(values) < set(regions[name]) for values in regions.values())

    def __call__(self, pred: np.ndarray | None, ref: np.ndarray, affine: np.ndarray) -> dict[str, dict[str, Any]]:
        """Each region's row, for two label maps or boolean masks on one grid. ``pred`` is None if it is missing.

        >>> ref = np.zeros((4, 4, 4), np.uint8)
        >>> ref[1, 1, 1] = 1
        >>> Scorer()(np.roll(ref, 2, axis=2), ref, np.diag([1, 1, 2.5, 1]))["1"]["hd95_mm"]
        5.0
        """
        return {name: score.row for name, score in self.score(Pair(pred, ref, affine)).items()}

    def score(self, pair: Pair) -> dict[str, RegionScore]:
        """By region. With no named regions, a value that neither mask holds is left out."""
        regions = self.named_regions() or {str(value): [value] for value in pair.values()}
        scores = {name: self.region(pair, values, self.has_lesions(name)) for name, values in regions.items()}
        if self.preset == "kits19":
            parts = [scores[name].row for name in PRESETS["kits19"] if scores[name].row["dice"] is not None]
            row = dict.fromkeys(COLUMNS) | {
                "status": scores["kidney_and_tumour"].row["status"],
                "units": len(parts[:1]),
            }
            for column in ("dice", "surface_dice") if parts else ():
                row[column] = sum(part[column] for part in parts) / len(parts)
            scores[COMPOSITE] = RegionScore(row)
        return scores

    def _units(self, pair: Pair, values: Sequence[int], pred: Runs, ref: Runs) -> Iterator[tuple[Any, ...]]:
        """The two masks, the steps and the diagonal of each unit that counts."""
        slices = PROTOCOLS[self.protocol]
        if slices is None or (slices > 1 and pair.missing and not ref.count):
            if pair.missing or pred.count or ref.count:
                yield pred, ref, pair.steps_mm, _diagonal(pair.steps_mm, ref.shape)
            return
        held = sum(mask.profile(pair.axial) for mask in ((ref, pred) if slices > 1 else (ref,)))
        for runs, steps, diagonal in pair.units(slices, np.flatnonzero(held)):
            yield *(side.select(values) for side in runs), steps, diagonal

    def region(self, pair: Pair, values: Sequence[int], lesions: bool) -> RegionScore:
        """With several units, the scores are their means and the volumes their sums."""
        pred, ref = (runs.select(values) for runs in pair.runs)
        scores, counts = [], np.zeros(3, int)
        for ours, theirs, steps, diagonal in self._units(pair, values, pred, ref):
            scores.append(score_masks(ours, theirs, steps, diagonal, self.outlier_mm, self.tolerance_mm))
            counts += ours.count, theirs.count, round(scores[-1].dice * (ours.count + theirs.count) / 2)
        predicted, actual, shared = counts.tolist()
        row: dict[str, Any] = dict.fromkeys(COLUMNS) | {
            "status": status_of(None if pair.missing else pred.count, ref.count),
            "pred_ml": predicted * pair.voxel_ml,
            "ref_ml": actual * pair.voxel_ml,
            "overlap_ml": shared * pair.voxel_ml,
            "volume_error_ml": (predicted - actual) * pair.voxel_ml,
            "volume_error_percent": 100 * (predicted - actual) / actual if actual else None,
            "units": len(scores),
        }
        if scores:
            row.update(zip(Scores._fields, np.mean(scores, axis=0).tolist(), strict=True))
        return _with_lesions(row, pair, pred, ref) if lesions else RegionScore(row)
