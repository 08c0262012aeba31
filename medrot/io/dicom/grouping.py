"""Which slices belong together in one volume."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence

import numpy as np

from medrot.io.dicom.headers import PHASES, Slice
from medrot.io.dicom.stack import SAME_MM

#: A volume's slices in order along their normal, each with the others at its position, which should be copies.
type Levels = list[list[Slice]]


def grouped[T](items: Iterable[T], key: Callable[[T], Hashable]) -> list[list[T]]:
    """The items by key, in order of first appearance."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return list(groups.values())


def parallel(a: Slice, b: Slice) -> bool:
    """Whether two slices have one orientation, but for rounding."""
    return all(abs(x - y) < 1.5e-3 for x, y in zip(a.plane.orientation, b.plane.orientation, strict=True))


def _by_shape(slices: Sequence[Slice]) -> list[list[Slice]]:
    """By orientation, pixel size and matrix."""

    def size(item: Slice) -> Hashable:
        return item.header.layout and (item.header.layout.rows, item.header.layout.columns)

    groups: list[list[Slice]] = []
    for same in grouped(slices, lambda item: (item.plane.orientation, item.plane.spacing, size(item))):
        for group in groups[-20:]:  # a rotating projection has as many orientations as pictures
            a, b = group[0], same[0]
            if size(a) == size(b) and parallel(a, b) and np.allclose(a.plane.spacing, b.plane.spacing, rtol=1e-3):
                group += same
                break
        else:
            groups.append(same)
    return groups


def _depths(slices: Sequence[Slice]) -> np.ndarray:
    return np.array([item.plane.position for item in slices]) @ np.cross(
        *np.reshape(slices[0].plane.orientation, (2, 3))
    )


def _levels(slices: Sequence[Slice]) -> Levels:
    levels: Levels = []
    depths, last = _depths(slices), -np.inf
    for index in np.argsort(depths, kind="stable"):
        if not depths[index] - last <= SAME_MM:
            levels.append([])
        levels[-1].append(slices[index])
        last = depths[index]
    return levels


def _overlap(parts: Sequence[Sequence[Slice]]) -> bool:
    """Whether every part is a volume, and all of them cover some stretch in common."""
    if len(parts) < 2:
        return False
    lows, highs = np.array([(depths.min(), depths.max()) for depths in map(_depths, parts)]).T
    return bool((highs - lows).min() > SAME_MM and lows.max() <= highs.min() + SAME_MM)


def _phases(slices: Sequence[Slice]) -> list[Levels]:
    """One series can hold several passes over the patient. Its attributes can also change within a single pass."""
    levels = _levels(slices)
    steps = np.diff([level[0].number or 0 for level in levels])
    if len(levels) == len(slices) and ((steps > 0).all() or (steps < 0).all()):
        return [levels]
    for keyword in PHASES:
        parts = grouped(slices, lambda item: item.phases[keyword])  # noqa: B023
        if _overlap(parts):
            parts.sort(key=lambda part: (part[0].phases["AcquisitionNumber"] or 0, part[0].number or 0))
            return [volume for part in parts for volume in _phases(part)]
    repeats = [grouped(sorted(level, key=lambda item: item.number or 0), lambda item: item.number) for level in levels]
    if len(levels) > 1 and {len(level) for level in repeats} == {max(len(repeats[0]), 2)}:
        return [list(volume) for volume in zip(*repeats, strict=True)]
    runs = [sorted(slices, key=lambda item: item.number or 0)]  # numbered on from one pass to the next
    moves = np.sign(np.diff(_depths(runs[0])).round(2))
    if len(levels) == len(slices) and (steps != 0).all() and 0 < (moves != np.median(moves)).sum() < len(moves) / 4:
        ends = [0, *(np.flatnonzero(moves != np.median(moves)) + 1), len(slices)]
        runs = [runs[0][start:stop] for start, stop in itertools.pairwise(ends)]
    return [_levels(run) for run in runs] if _overlap(runs) else [levels]


def sort_into_volumes(slices: Iterable[Slice]) -> tuple[list[Levels], list[Slice]]:
    """The volumes, and the slices that are part of none."""

    def scanned(item: Slice) -> Hashable:
        return item.header.patient.id, item.header.modality, item.header.date, item.header.series_number

    def series(item: Slice) -> Hashable:
        return scanned(item), item.header.study_uid, item.header.series_uid

    found = grouped(slices, series)
    # Some anonymisers give every file a series UID of its own.
    lone = grouped((group[0] for group in found if len(group) == 1), lambda s: (scanned(s), s.header.file.path.parent))
    stacks = []
    for group in [group for group in found if len(group) > 1] + lone:
        folders = grouped(group, lambda item: item.header.file.path.parent)
        nameless = not group[0].header.series_uid and min(map(len, folders)) > 1  # only its folder tells it apart
        stacks += [
            volume for part in (folders if nameless else [group]) for s in _by_shape(part) for volume in _phases(s)
        ]
    return [levels for levels in stacks if len(levels) > 1], [levels[0][0] for levels in stacks if len(levels) == 1]
