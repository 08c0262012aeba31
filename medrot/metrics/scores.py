"""One region's scores in one case, and their summary over a cohort."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median
from typing import Any

import numpy as np

from medrot.io.volume import bounding_box, voxel_ml
from medrot.metrics.surface import surface_distances

STATUSES = ("found", "missed", "invented", "absent", "no_prediction")


@dataclass(frozen=True)
class RegionScore:
    """Dice, symmetric surface distances and volumes.

    ``status`` is "found" when both masks hold the region and "absent" when neither does, which leaves the
    scores None. "missed", "invented" and "no_prediction" get the worst scores that the grid allows: Dice 0,
    and the grid's diagonal as each distance.
    """

    status: str
    dice: float | None
    mean_sd_mm: float | None
    median_sd_mm: float | None
    hd95_mm: float | None
    pred_ml: float
    ref_ml: float


def score_region(
    pred: np.ndarray | None, ref: np.ndarray, affine: np.ndarray, shape: Sequence[int] | None = None
) -> RegionScore:
    """Score a boolean mask, or None for a missing one, against a reference on the same grid.

    Mean and median pool both directions' distances; HD95 is the larger of their 95th percentiles.
    ``shape`` is the whole grid's, if the masks were cut from it.
    """
    predicted, actual = 0 if pred is None else int(np.count_nonzero(pred)), int(np.count_nonzero(ref))
    volumes = predicted * voxel_ml(affine), actual * voxel_ml(affine)
    if pred is not None and not predicted and not actual:
        return RegionScore("absent", None, None, None, None, *volumes)
    if pred is None or not predicted or not actual:
        worst = float(np.linalg.norm(np.abs(affine[:3, :3]) @ (shape or ref.shape)))
        status = "no_prediction" if pred is None else "missed" if actual else "invented"
        return RegionScore(status, 0.0, worst, worst, worst, *volumes)
    box = bounding_box(pred | ref)
    distances = surface_distances(pred[box], ref[box], affine)
    pooled, hd95 = np.concatenate(distances), max(float(np.percentile(way, 95)) for way in distances)
    dice = 2 * int(np.count_nonzero(pred[box] & ref[box])) / (predicted + actual)
    return RegionScore("found", dice, float(pooled.mean()), float(np.median(pooled)), hd95, *volumes)


def summarize(scores: Sequence[RegionScore]) -> dict[str, Any]:
    """Counts by status, and averages over all cases but the "absent" ones; None where there is nothing to average."""

    def column(name: str) -> list[float]:
        return [getattr(score, name) for score in scores if score.status != "absent"]

    dice, present = column("dice"), [score.dice or 0.0 for score in scores if score.ref_ml]
    sizes = [a + b for a, b in zip(column("pred_ml"), column("ref_ml"), strict=True)]
    return {
        "cases": len(scores),
        **{status: sum(score.status == status for score in scores) for status in STATUSES},
        "dice_mean": fmean(dice) if dice else None,
        "dice_median": median(dice) if dice else None,
        "dice_pooled": fmean(dice, sizes) if any(sizes) else None,
        "dice_mean_where_present": fmean(present) if present else None,
        **{name: fmean(column(name)) if dice else None for name in ("mean_sd_mm", "median_sd_mm", "hd95_mm")},
    }
