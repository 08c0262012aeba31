"""Pairs of visits of one lesion, labelled by what it does next (Katzmann et al., 2019, Appendix A.1)."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from medrot.lesions.following import Visit
from medrot.lesions.measuring import Lesion
from medrot.lesions.recist import Timepoint

GROWTH = 1.2


class LesionPair(NamedTuple):
    """``visit`` is that of ``baseline``. ``next_mm`` and ``grows`` are None if the visit after the pair cannot tell."""

    track: int
    visit: int
    baseline: Lesion
    follow_up: Lesion
    next_mm: float | None
    grows: bool | None


def _single(visit: Visit) -> dict[int, Lesion]:
    """The tracks that are exactly one whole lesion."""
    uses = Counter(track for one in visit.sightings for track in one.tracks)
    own = ((min(one.tracks), one.lesion) for one in visit.sightings if len(one.tracks) == 1 and one.whole)
    return {track: lesion for track, lesion in own if lesion and uses[track] == 1 and visit.matched}


def _diameter(track: int, visit: Timepoint | None) -> float | None:
    """0 if it has vanished, and the sum of its fragments if it has split."""
    if visit is None or track in visit.unseen:
        return None
    findings = [one for one in visit.findings if track in one.tracks]
    return (
        sum(one.longest_mm for one in findings) if all(one.whole and len(one.tracks) == 1 for one in findings) else None
    )


def lesion_pairs(visits: Sequence[Visit]) -> Iterator[LesionPair]:
    """Of each two visits in a row. A label is growth by 20% or more from the second to the one straight after."""
    singles = list(map(_single, visits))
    for index in range(len(visits) - 1):
        after = visits[index + 2].timepoint({}) if visits[index + 2 :] else None
        for track in sorted(singles[index].keys() & singles[index + 1].keys()):
            first, second, next_mm = singles[index][track], singles[index + 1][track], _diameter(track, after)
            grows = None if next_mm is None else next_mm >= GROWTH * round(second.longest_mm, 2) - 1e-6
            yield LesionPair(track, index, first, second, next_mm, grows)
