"""A region's rows to its figures over the cohort, and two methods' rows to their paired differences."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from medrot.metrics.scorer import SIZE_EDGES_MM
from medrot.metrics.scores import STATUSES, Scores
from medrot.metrics.statistics import Kind, Ratio, difference_interval, interval, median_interval, swap_p_value

type Rows = Sequence[Mapping[str, Any]]
_Column = Callable[[str], np.ndarray]
_SMALL, _LARGE = SIZE_EDGES_MM
SIZES = {
    "all": slice(0, 3),
    f"under_{_SMALL}_mm": slice(0, 1),
    f"{_SMALL}_to_{_LARGE}_mm": slice(1, 2),
    f"{_LARGE}_mm_or_more": slice(2, 3),
    f"{_SMALL}_mm_or_more": slice(1, 3),
}


class Figure(NamedTuple):
    """Attributes:
    parts: each scan's numerator and denominator, from the rows' columns. Scans where either is NaN do not count.
    needs_all: it has no worst case to charge a missing prediction with, and so is not given if one is missing.
    """

    title: str
    kind: Kind
    parts: Callable[[_Column], tuple[np.ndarray, np.ndarray | float]]
    needs_all: bool = False


def _mean(title: str, column: str, kind: Kind) -> Figure:
    return Figure(title, kind, lambda of: (of(column) * of("units"), of("units")))


FIGURES = {
    "dice_mean": _mean("Dice, mean", "dice", "share"),
    "dice_pooled": Figure("Dice, pooled", "share", lambda of: (2 * of("overlap_ml"), of("pred_ml") + of("ref_ml"))),
    "dice_mean_where_present": Figure(
        "Dice, mean where present", "share",
        lambda of: (of("dice") * of("units"), np.where(of("ref_ml") > 0, of("units"), np.nan)),
    ),
    "surface_dice": _mean("Surface Dice", "surface_dice", "share"),
    "mean_sd_mm": _mean("Mean surface distance (mm)", "mean_sd_mm", "size"),
    "median_sd_mm": _mean("Median surface distance (mm)", "median_sd_mm", "size"),
    "hd95_mm": _mean("HD95 (mm)", "hd95_mm", "size"),
    "dice_outliers_removed": _mean("Dice, outliers removed", "dice_outliers_removed", "share"),
    "outlier_volume_share": _mean("Share of volume removed", "outlier_volume_share", "share"),
    "mean_sd_mm_outliers_removed": _mean("Mean distance, outliers removed (mm)", "mean_sd_mm_outliers_removed", "size"),
    "median_sd_mm_outliers_removed": _mean(
        "Median distance, outliers removed (mm)", "median_sd_mm_outliers_removed", "size"
    ),
    "outlier_share": _mean("Share of distances removed", "outlier_share", "share"),
    "ref_ml": Figure("Reference volume (ml)", "size", lambda of: (of("ref_ml"), 1)),
    "volume_error_ml": Figure("Volume error (ml)", "signed", lambda of: (of("pred_ml") - of("ref_ml"), 1), True),
    "abs_volume_error_ml": Figure(
        "Absolute volume error (ml)", "size", lambda of: (abs(of("pred_ml") - of("ref_ml")), 1), True
    ),
}  # fmt: skip
LESION_FIGURES = {
    "recall": Figure("Lesion recall", "proportion", lambda of: (of("found_lesions"), of("ref_lesions"))),
    "precision": Figure(
        "Lesion precision", "proportion",
        lambda of: (of("pred_lesions") - of("false_lesions"), of("pred_lesions")), True,
    ),
    "false_positives_per_scan": Figure("False positives per scan", "rate", lambda of: (of("false_lesions"), 1), True),
}  # fmt: skip
_COUNTS = ("ref_lesions", "found_lesions", "pred_lesions", "false_lesions")


def _columns(rows: Rows) -> _Column:
    def column(name: str) -> np.ndarray:
        if name == "pred_lesions":
            return column("found_lesions") + column("false_lesions")
        return np.array([row.get(name) for row in rows], float)

    return column


def _patients(rows: Rows) -> np.ndarray:
    return np.unique([row["patient"].casefold() for row in rows], return_inverse=True)[1]


def _ratio(figure: Figure, column: _Column, rows: Rows) -> Ratio:
    parts = np.array(np.broadcast_arrays(*figure.parts(column)), float)
    withheld = figure.needs_all and any(row["status"] == "no_prediction" for row in rows)
    return Ratio(*np.where(np.isnan(parts).any(0) | withheld, 0, parts))


def _estimates(figures: Mapping[str, Figure], column: _Column, rows: Rows, seed: int | None) -> dict[str, Any]:
    ratios = {key: _ratio(figure, column, rows) for key, figure in figures.items()}
    found: dict[str, Any] = {key: ratio.value() for key, ratio in ratios.items()}
    if seed is not None:
        patients = _patients(rows)
        ends = {key: interval(ratios[key], patients, figure.kind, seed) for key, figure in figures.items()}
        found["intervals"] = {key: pair and list(pair) for key, pair in ends.items()}
    return found


def summarize(rows: Rows, by_size: Sequence[np.ndarray] | None = None, seed: int | None = 0) -> dict[str, Any]:
    """One region's entry in ``summary.json``. A figure is None where there is nothing to average.

    Args:
        rows: of ``cases.csv``.
        by_size: each row's ``RegionScore.by_size``, for the lesion-wise figures.
        seed: of the intervals. With None there are none, and the rows need no ``patient``.
    """
    column = _columns(rows)
    summary: dict[str, Any] = {"cases": len(rows), "units": int(column("units").sum())}
    summary |= {status: sum(row["status"] == status for row in rows) for status in STATUSES}
    summary |= _estimates(FIGURES, column, rows, seed)
    intervals = summary.pop("intervals", None)
    for name in Scores._fields:
        scored = ~np.isnan(values := column(name))
        summary[f"{name}_median"] = float(np.median(values[scored])) if scored.any() else None
        if intervals is not None:
            ends = median_interval(values[scored], _patients(rows)[scored], seed or 0)
            intervals[f"{name}_median"] = ends and list(ends)
    if intervals is not None:
        summary |= {"patients": len(set(_patients(rows))), "intervals": intervals}
    for size, bins in SIZES.items() if by_size else ():
        counts = dict(zip(_COUNTS, np.array(by_size)[:, bins].sum(1).T, strict=True))
        totals = {name: int(values.sum()) for name, values in counts.items()}
        summary.setdefault("lesions", {})[size] = totals | _estimates(LESION_FIGURES, counts.__getitem__, rows, seed)
    return summary


def _credited(row: Mapping[str, Any], other: Mapping[str, Any]) -> Mapping[str, Any]:
    """A rightly empty mask has no score of its own. Beside a wrong one it is perfect, so that the pair counts."""
    if row["status"] != "absent":
        return row
    scores = [name for name in Scores._fields if other.get(name) is not None and name in row]
    return {**row, "units": other["units"], **{name: float("dice" in name) for name in scores}}


def differences(first: Rows, second: Rows, seed: int = 0) -> Iterator[dict[str, Any]]:
    """Each figure that both have, and the first's minus the second's. The rows are the same cases', in one order."""
    sides = list(map(_credited, first, second, strict=True)), list(map(_credited, second, first, strict=True))
    patients = _patients(first)
    for key, figure in (FIGURES | LESION_FIGURES).items():
        ours, theirs = (_ratio(figure, _columns(rows), rows) for rows in sides)
        a, b = ours.value(), theirs.value()
        if a is None or b is None or key == "ref_ml":
            continue
        ends = difference_interval(ours, theirs, patients, seed)
        limit = 1 if figure.kind in ("share", "proportion") else np.inf
        low, high = np.clip(ends, -limit, limit).tolist() if ends else (None, None)
        counted = (ours.bottom > 0) | (theirs.bottom > 0)
        yield {
            "figure": key, "cases": int(counted.sum()), "patients": len(set(patients[counted])), "a": a, "b": b,
            "difference": a - b, "low": low, "high": high, "p_value": swap_p_value(ours, theirs, patients, seed),
        }  # fmt: skip
