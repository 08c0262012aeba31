"""95% intervals and p-values, with the patient as the unit: a patient's scans are drawn together.

With a few dozen patients the plain percentile bootstrap is too narrow, so means and other ratios are studentized,
and the median's percentiles are widened.
"""

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from medrot.errors import InputError

DRAWS = 4000
_TAIL = 0.025
_EXACT_PATIENTS = 14
_LEAST_SPREAD = 0.25  # of the cohort's, in a draw: one that happens to hold equal values would give an infinite t
type Interval = tuple[float, float]
#: From 0 to 1; 0 or more; any; events among trials; events per scan.
type Kind = Literal["share", "size", "signed", "proportion", "rate"]


class Ratio(NamedTuple):
    """sum(top) / sum(bottom), with an entry for each scan. A mean has ones below."""

    top: np.ndarray
    bottom: np.ndarray

    def value(self) -> float | None:
        return float(self.top.sum() / self.bottom.sum()) if self.bottom.any() else None


@lru_cache(2)
def _draws(patients: int, seed: int) -> np.ndarray:
    """How often each draw holds each patient."""
    return np.random.default_rng(seed).multinomial(patients, np.full(patients, 1 / patients), DRAWS).astype(float)


def resampled(patients: ArrayLike, draws: int = DRAWS, seed: int = 0) -> Iterator[np.ndarray]:
    """How often each bootstrap draw holds each sample, as (samples, draws), a few draws at a time."""
    numbers = np.unique(np.asarray(patients), return_inverse=True)[1]
    count, random, most = int(numbers.max()) + 1, np.random.default_rng(seed), max(1, 2**19 // len(numbers))
    for size in np.diff([*range(0, draws, most), draws]):
        picks = random.integers(count, size=(size, count)) * size + np.arange(size)[:, None]
        yield np.bincount(picks.ravel(), minlength=count * size).astype(np.float32).reshape(count, size)[numbers]


def _by_patient(ratios: Sequence[Ratio], patients: ArrayLike) -> np.ndarray:
    """(top or bottom, ratio, patient), without the patients who add nothing."""
    numbers = np.unique(np.asarray(patients), return_inverse=True)[1]
    sums = np.array([[np.bincount(numbers, part) for part in ratio] for ratio in ratios]).swapaxes(0, 1)
    return sums[..., sums[1].any(0)]


def _student(patients: float, tail: float = _TAIL) -> float:
    return float(special.stdtrit(patients - 1, 1 - tail))


def widened_tail(patients: int, level: float = 0.95) -> float:
    """The share to cut off each end of a percentile bootstrap, for it to be as wide as Student's t would have it."""
    return float(special.ndtr(-_student(patients, (1 - level) / 2) * np.sqrt(patients / (patients - 1))))


class _Margins(NamedTuple):
    """Student's t with a jackknife error holds when one patient dominates. The bootstrap-t follows skew."""

    value: float
    jackknife: float
    below: float
    above: float
    patients: float


def _margins(ratio: Ratio, patients: ArrayLike, seed: int, minus: Ratio | None = None) -> _Margins | None:
    tops, bottoms = _by_patient([ratio] if minus is None else [ratio, minus], patients)
    count, signs = tops.shape[1], np.array([1.0, -1.0])[: len(tops)]
    if np.count_nonzero(bottoms, axis=1).min() < 2:
        return None
    totals = bottoms.sum(1, keepdims=True)
    values = tops.sum(1, keepdims=True) / totals
    residuals, value = tops - values * bottoms, float(signs @ values[:, 0])
    error = np.linalg.norm(signs @ (residuals / totals))
    effective = max(2, np.min(totals[:, 0] ** 2 / (bottoms**2).sum(1)))  # Kish's: fewer where some weigh more
    if error <= 1e-12 * np.abs(values).max():
        return _Margins(value, 0, 0, 0, effective)
    jackknife = _student(effective) * np.std(signs @ (residuals / (totals - bottoms))) * np.sqrt(count - 1)

    draws = _draws(count, seed)
    draws = draws[(draws @ bottoms.T > 0).all(1)] if not bottoms.all() else draws
    drawn = draws @ bottoms.T
    shifts = draws @ residuals.T / drawn
    parts, weights = np.vstack([residuals, bottoms]), np.hstack([signs / drawn, -signs * shifts / drawn])
    moments = (draws @ (parts[:, None] * parts).reshape(-1, count).T).reshape(-1, len(parts), len(parts))
    variances = np.einsum("di,dij,dj->d", weights, moments, weights)
    t = shifts @ signs / np.sqrt(np.maximum(variances, (_LEAST_SPREAD * error) ** 2))
    below, above = np.quantile(t, [1 - _TAIL, _TAIL]) * error
    return _Margins(value, float(jackknife), float(below), float(-above), effective)


def difference_interval(first: Ratio, second: Ratio, patients: ArrayLike, seed: int = 0) -> Interval | None:
    """Of a paired difference: at each end the wider of the two margins. None with under two patients."""
    if (found := _margins(first, patients, seed, second)) is None:
        return None
    return found.value - max(found.jackknife, found.below), found.value + max(found.jackknife, found.above)


def median_interval(values: ArrayLike, patients: ArrayLike, seed: int = 0) -> Interval | None:
    """The percentile bootstrap, with its tails narrowed as Student's t would have them. None with one patient."""
    order = np.argsort(values)
    ordered, numbers = np.asarray(values)[order], np.unique(np.asarray(patients), return_inverse=True)[1][order]
    if (count := int(numbers.max(initial=0)) + 1) < 2:
        return None
    middles = []
    for draws in np.array_split(_draws(count, seed), 1 + DRAWS * len(ordered) // 2**21):
        below = draws[:, numbers].cumsum(1)
        half = below[:, -1:] / 2
        middles.append([(below < half).sum(1), (below <= half).sum(1)])
    lower, upper = ordered[np.hstack(middles)]
    tail = widened_tail(count)
    return float(np.quantile(lower, tail, method="lower")), float(np.quantile(upper, 1 - tail, method="higher"))


def exact_interval(events: float, trials: float, bounded: bool = True, level: float = 0.95) -> Interval:
    """Clopper and Pearson's interval for independent events, or else the Poisson one."""
    shapes, tails = [events, events + 1], [(1 - level) / 2, (1 + level) / 2]
    if bounded:
        low, high = special.betaincinv(shapes, [trials - events + 1, trials - events], tails)
    else:
        low, high = special.gammaincinv(shapes, tails) / trials
    return float(np.fmax(low, 0)), float(np.fmin(high, 1 if bounded else np.inf))


def interval(ratio: Ratio, patients: ArrayLike, kind: Kind, seed: int = 0) -> Interval | None:
    """At each end the wider of the two margins, with what is known of such a figure. None with under two patients."""
    if (found := _margins(ratio, patients, seed)) is None:
        return None
    value, student, bounded = found.value, found.jackknife, kind in ("share", "proportion")
    downward = bounded and value > 0.5  # the long tail, which a small cohort seldom shows, leads away from the bound
    room = np.inf if kind == "signed" else 1 - value if downward else value
    margin = student if bounded else max(student, found.above)
    stretched = margin * (1 + margin / max(margin, room, 1e-300) / 2)
    below = max(found.below, stretched if downward else student)
    above = max(found.above, student if downward else stretched)
    low, high = value - below, value + above
    if bounded:  # nothing from 0 to 1 varies more than if each patient scored all or nothing
        least, most = exact_interval(min(value, 1) * found.patients, found.patients)
        low, high = max(low, least), min(high, most)
    elif kind != "signed" and below > 0.75 * value > 0:  # drawn in, so as never to reach 0
        low = value * float(np.exp(3 - 4 * below / value)) / 4
    if kind in ("proportion", "rate"):  # a bootstrap cannot see what never happened
        least, most = exact_interval(float(ratio.top.sum()), float(ratio.bottom.sum()), bounded)
        low, high = min(low, least), max(high, most)
    return low, high


def swap_p_value(first: Ratio, second: Ratio, patients: ArrayLike, seed: int = 0) -> float:
    """Two-sided: how often swapping the two methods within patients gives as large a difference.

    Every swap is tried where up to 14 patients differ, and a seeded sample of them otherwise.
    """
    sums = _by_patient([first, second], patients)
    changes = sums[:, 1] - sums[:, 0]
    changes = changes[:, changes.any(0)].T
    if (count := len(changes)) <= _EXACT_PATIENTS:
        moved = (np.arange(2**count)[:, None] >> np.arange(count) & 1) @ changes
    else:
        random = np.random.default_rng(seed)
        moved = np.vstack([[0, 0], *(random.integers(0, 2, (500, count)) @ changes for _ in range(40))])
    ours, theirs = sums[:, 0].sum(1) + moved, sums[:, 1].sum(1) - moved
    with np.errstate(all="ignore"):
        gaps = np.abs(ours[:, 0] / ours[:, 1] - theirs[:, 0] / theirs[:, 1])
    return float(np.mean(~(gaps < gaps[0] * (1 - 1e-9))))


def check_seed(seed: int) -> None:
    """Refuse a bad one before the work is done."""
    if not isinstance(seed, int) or seed < 0:
        raise InputError(f"the seed must be a whole number from 0, got {seed!r}")


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjusted for their number."""
    order, adjusted = np.argsort(p_values), np.zeros(len(p_values))
    adjusted[order] = np.maximum.accumulate(np.sort(p_values) * np.arange(len(order), 0, -1))
    return np.minimum(adjusted, 1).tolist()
