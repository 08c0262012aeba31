"""A classifier's figures, and their bootstrap intervals. A patient's samples are drawn together."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, sparse, special

from medrot.errors import InputError
from medrot.metrics.statistics import DRAWS, exact_interval, resampled, widened_tail

FIGURES = {
    "accuracy": "Accuracy", "f1": "F1", "sensitivity": "Sensitivity", "specificity": "Specificity",
    "matthews": "Matthews", "auc": "AUC",
}  # fmt: skip


def _summing(bins: np.ndarray, count: int, chosen: np.ndarray | slice = slice(None)) -> sparse.csr_array:
    """The matrix that sums the chosen samples' weights into their bins."""
    samples = np.arange(len(bins))[chosen]
    return sparse.csr_array((np.ones(len(samples), np.float32), (bins[samples], samples)), (count, len(bins)))


def _known_mean(values: ArrayLike) -> np.ndarray:
    array = np.asarray(values)
    return np.nansum(array, 0) / np.isfinite(array).sum(0)


class Predictions:
    """Labels and predicted probabilities. With two classes the figures are those of class 1, else means over classes.

    Args:
        labels: whole numbers from 0.
        probabilities: (samples, classes), or of class 1 alone. The likeliest class is the prediction.

    Example:
        >>> Predictions([0, 0, 1, 1], [0.1, 0.6, 0.4, 0.9]).figures()["auc"]
        0.75
    """

    def __init__(self, labels: ArrayLike, probabilities: ArrayLike) -> None:
        given, scores = np.asarray(labels), np.asarray(probabilities, float)
        scores = np.stack([1 - scores, scores], 1) if scores.ndim == 1 else scores
        if scores.ndim != 2 or given.shape != scores.shape[:1] or not given.size or not np.isfinite(scores).all():
            raise InputError(f"expected a row of finite probabilities per label, got {scores.shape} for {given.shape}")
        count, self.labels, self.predicted = scores.shape[1], given.astype(int), scores.argmax(1)
        if not np.isin(given, range(count)).all():
            raise InputError(f"labels must be whole numbers from 0 to {count - 1}")
        self.classes = [1] if count == 2 else np.unique(self.labels).tolist()
        right = self.labels == self.predicted
        self._counts = [
            _summing(self.labels, count),
            _summing(self.predicted, count),
            _summing(self.labels, count, right),
        ]
        self._ranks = [self._ranked(scores[:, index], self.labels == index) for index in self.classes]

    @staticmethod
    def _ranked(scores: np.ndarray, positive: np.ndarray) -> tuple[sparse.csr_array, sparse.csr_array]:
        """Sums of the positives by their score, and of the others by their place between or at those scores."""
        levels = np.unique(scores[positive])
        places = np.searchsorted(levels, scores) + np.searchsorted(levels, scores, "right")
        return _summing(places // 2, len(levels), positive), _summing(places, 2 * len(levels) + 1, ~positive)

    def weighted(self, weights: np.ndarray) -> dict[str, np.ndarray]:
        """Each figure for each column of (samples, draws) weights; NaN where it is not defined."""
        true, predicted, right = ((summing @ weights).astype(float) for summing in self._counts)
        total, areas, own = true.sum(0), [], self.classes
        with np.errstate(invalid="ignore", divide="ignore"):
            for positives, negatives in self._ranks:
                above, below = positives @ weights, negatives @ weights
                beaten = (below.cumsum(0) - below / 2)[1::2]
                areas.append((above * beaten).sum(0, float) / above.sum(0, float) / below.sum(0, float))
            spread = np.sqrt((total**2 - (true**2).sum(0)) * (total**2 - (predicted**2).sum(0)))
            return {
                "accuracy": right.sum(0) / total,
                "f1": _known_mean((2 * right / (true + predicted))[own]),
                "sensitivity": _known_mean((right / true)[own]),
                "specificity": _known_mean((1 - (predicted - right) / (total - true))[own]),
                "matthews": (right.sum(0) * total - (true * predicted).sum(0)) / np.where(spread > 0, spread, np.inf),
                "auc": _known_mean(areas),
            }

    def figures(self) -> dict[str, float]:
        """Of the samples as they are."""
        return {key: float(value[0]) for key, value in self.weighted(np.ones((len(self.labels), 1))).items()}

    def drawn(self, patients: ArrayLike | None = None, draws: int = DRAWS, seed: int = 0) -> dict[str, np.ndarray]:
        """Each figure in each bootstrap draw. Equal patients and seeds give equal draws, so these can be paired."""
        units = np.arange(len(self.labels)) if patients is None else patients
        parts = [self.weighted(weights) for weights in resampled(units, draws, seed)]
        return {key: np.concatenate([part[key] for part in parts]) for key in FIGURES}


def roc_curve(labels: ArrayLike, scores: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """The rates of false and of true positives, as the threshold falls past each score."""
    ranks = np.unique(-np.asarray(scores), return_inverse=True)[1]
    false, true = (np.r_[0, np.bincount(ranks, np.asarray(labels) == label).cumsum()] for label in (0, 1))
    return false / max(false[-1], 1), true / max(true[-1], 1)


def _auc_limits(auc: float, positives: int, negatives: int, level: float) -> tuple[float, float]:
    """Newcombe's score interval, which unlike a bootstrap keeps its width when the classes happen not to overlap."""
    more = (positives + negatives) / 2 - 1

    def excess(area: float) -> float:
        variance = area * (1 - area) * (1 + more * (1 - area) / (2 - area) + more * area / (1 + area))
        return (auc - area) ** 2 - special.ndtri((1 + level) / 2) ** 2 * variance / (positives * negatives)

    inner = float(np.clip(auc, 1e-9, 1 - 1e-9))
    low, high = (optimize.brentq(excess, end, inner) if end != auc else end for end in (0.0, 1.0))
    return low, high


def _table_limits(summary: Mapping[str, Any], positives: int, negatives: int) -> dict[str, np.ndarray]:
    """The figures with sensitivity, and then specificity, at each end of its interval."""
    ends, sensitivity, specificity = summary["intervals"], summary["sensitivity"], summary["specificity"]
    found, cleared = np.array(
        [[*ends["sensitivity"], sensitivity, sensitivity], [specificity, specificity, *ends["specificity"]]]
    )
    table = np.array([positives * found, positives * (1 - found), negatives * cleared, negatives * (1 - cleared)])
    return Predictions([1, 1, 0, 0], [1, 0, 0, 1]).weighted(table)


def classification_summary(
    labels: ArrayLike,
    probabilities: ArrayLike,
    patients: Sequence[Any] | None = None,
    level: float = 0.95,
    seed: int = 0,
) -> dict[str, Any]:
    """Accuracy, F1, sensitivity, specificity, Matthews correlation and ROC AUC, and under "intervals" their ends.

    An interval is the percentile bootstrap's, widened for few patients. With two classes it is never narrower than
    that of independent samples: Clopper and Pearson's for a proportion, Newcombe's for the AUC, and what the former
    imply for F1 and Matthews. A figure that is not defined, and an interval from one patient, are None.

    Args:
        labels, probabilities: as for ``Predictions``.
        patients: each sample's; by default all are independent.
    """
    found = Predictions(labels, probabilities)
    if patients is not None and len(patients) != len(found.labels):
        raise InputError(f"there are {len(patients)} patients for {len(found.labels)} labels; give one for each")
    values, count = found.figures(), len(found.labels) if patients is None else len(set(patients))
    summary: dict[str, Any] = {key: value if np.isfinite(value) else None for key, value in values.items()}
    trials, intervals = {"accuracy": len(found.labels)}, dict.fromkeys(FIGURES)
    if binary := found.classes == [1]:
        trials |= {"sensitivity": int((found.labels == 1).sum()), "specificity": int((found.labels != 1).sum())}
    for key, drawn in found.drawn(patients, seed=seed).items() if count > 1 else ():
        if summary[key] is not None:
            tail = widened_tail(count, level)
            ends = [*np.nanquantile(drawn, [tail, 1 - tail])]
            if key in trials:
                ends += exact_interval(round(values[key] * trials[key]), trials[key], level=level)
            elif key == "auc" and binary:
                ends += _auc_limits(values[key], trials["sensitivity"], trials["specificity"], level)
            intervals[key] = [float(min(ends)), float(max(ends))]
    summary["intervals"] = intervals
    if binary and intervals["auc"]:
        limits = _table_limits(summary, trials["sensitivity"], trials["specificity"])
        for key in ("f1", "matthews"):
            ends = [*(intervals[key] or ()), *limits[key]]
            intervals[key] = [float(min(ends)), float(max(ends))]
    return {"samples": len(found.labels), "patients": count} | summary
