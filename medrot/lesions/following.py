"""One patient's lesions from scan to scan. A track is a lesion over time."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from nibabel.affines import voxel_sizes
from scipy.spatial import KDTree

from medrot.io.volume import Volume
from medrot.lesions.aligning import Alignment, Sketch, align
from medrot.lesions.corrections import NOT_COVERED, VANISHED
from medrot.lesions.matching import Cloud, link
from medrot.lesions.measuring import Lesion
from medrot.lesions.recist import Finding, Timepoint

Tracks = frozenset[int]
IGNORED, UNMATCHED = "ignored", "unmatched"
_MARGIN_MM = 3  # for the alignment's error
_WHOLE_ORGAN = 0.95


class Sighting(NamedTuple):
    """A lesion in a scan, or with ``lesion`` None the ``place`` where one of the earlier scans' would be."""

    tracks: Tracks
    status: str
    lesion: Lesion | None
    place: np.ndarray | None
    whole: bool = True


class Visit(NamedTuple):
    """Attributes:
    matched: its lesions' tracks can be relied on: it was aligned, or the user has given them.
    quality: of the alignment; None for the baseline.
    organ_covered: the share of the earlier organ that this scan covers; None if that is not known.
    """

    sightings: list[Sighting]
    matched: bool
    quality: float | None
    organ_covered: float | None

    @property
    def whole_organ(self) -> bool:
        return self.organ_covered is None or self.organ_covered >= _WHOLE_ORGAN

    def timepoint(self, organs: Mapping[int, str]) -> Timepoint | None:
        """For RECIST, given each track's organ."""
        findings = [
            Finding(one.tracks, round(one.lesion.longest_mm, 2), one.whole, organs.get(min(one.tracks), ""))
            for one in self.sightings
            if one.lesion and one.tracks
        ]
        unseen = {track for one in self.sightings if one.status == NOT_COVERED for track in one.tracks}
        return Timepoint(findings, unseen, self.whole_organ) if self.matched else None


class _Known(NamedTuple):
    """A lesion as it was last seen, in the anchor's frame."""

    tracks: Tracks
    cloud: Cloud
    present: bool = True


def _moved(known: _Known, move: Alignment, back: bool = False) -> _Known:
    points = (move.backward if back else move.forward)(known.cloud.points)
    return known._replace(cloud=known.cloud._replace(points=points))


def _parts(tracks: Tracks, cloud: Cloud, known: Sequence[_Known]) -> list[_Known]:
    """A merged lesion, shared out among those that it came from, so that they are known again if they part."""
    sources = [one for one in known if one.tracks & tracks]
    if len(tracks) > 1 and Tracks().union(*(one.tracks for one in sources)) == tracks:
        nearest = np.argmin([KDTree(one.cloud.points).query(cloud.points)[0] for one in sources], 0)
        if (shares := np.bincount(nearest, minlength=len(sources)) / len(nearest)).all():
            clouds = (Cloud(cloud.points[nearest == n], cloud.volume_ml * share) for n, share in enumerate(shares))
            return [_Known(one.tracks, part) for one, part in zip(sources, clouds, strict=True)]
    return [_Known(tracks, cloud)]


class Follower:
    """Takes a patient's scans in order of date.

    Each is aligned with the anchor: the latest that covered the organ. Lesions that have vanished or were not covered
    are carried along, so that they are known again.
    """

    def __init__(self) -> None:
        self._anchor: Sketch | None = None
        self._known: list[_Known] = []
        self._free = 1

    def _tracks(self, known: Sequence[_Known], clouds: Sequence[Cloud], voxel_mm: float) -> list[Tracks]:
        """Lesions that were there last time choose first."""
        tracks = [Tracks() for _ in clouds]
        for present in (True, False):
            earlier, free = (
                [one for one in known if one.present == present],
                [n for n, own in enumerate(tracks) if not own],
            )
            for old, new in link([one.cloud for one in earlier], [clouds[n] for n in free], voxel_mm):
                tracks[free[new]] |= earlier[old].tracks
        for index in (index for index, own in enumerate(tracks) if not own):
            tracks[index], self._free = Tracks([self._free]), self._free + 1
        return tracks

    def _status(self, own: Tracks, uses: Counter[int], matched: bool) -> str:
        earlier = [one for one in self._known if one.tracks & own]
        if not own or not matched:
            return UNMATCHED if own else IGNORED
        if not earlier:
            return "new" if self._anchor else "baseline"
        if len(own) > 1 or any(uses[track] > 1 for track in own):
            return "merged" if len(own) > 1 else "split"
        return "matched" if any(one.present for one in earlier) else "reappeared"

    def add(
        self, scan: Volume, labels: np.ndarray, lesions: Sequence[Lesion], given: Sequence[Tracks] | None = None,
        absent: Mapping[int, str] | None = None, vouched: bool = False,
    ) -> Visit:  # fmt: skip
        """The next scan, with its label map, both in RAS order.

        Args:
            given: each lesion's tracks, in place of matching them. None at all leaves a lesion out.
            absent: likewise, for tracks without a lesion here: ``VANISHED`` or ``NOT_COVERED``.
            vouched: rely on ``given`` even if the scan cannot be aligned.
        """
        sketch, clouds = Sketch(scan, labels), [Cloud.of(lesion, scan.affine) for lesion in lesions]
        focus = np.vstack([np.zeros((0, 3)), *(one.cloud.points[:50] for one in self._known)])
        move = align(self._anchor, sketch, focus) if self._anchor else None
        aligned = move is None or move.trusted
        known = [_moved(one, move) for one in self._known] if move and aligned else []
        tracks = list(given) if given is not None else self._tracks(known, clouds, voxel_sizes(scan.affine).max())
        uses, matched = Counter(track for own in tracks for track in own), aligned or vouched
        self._free = max([self._free, *(track + 1 for track in uses)])

        shown, places = dict[int, float](), dict[int, np.ndarray]()  # the least share of a track that the scan shows
        for one in known:
            share = float(sketch.covers(one.cloud.points, 0 if uses.keys() & one.tracks else _MARGIN_MM).mean())
            for track in one.tracks:
                shown[track], places[track] = min(share, shown.get(track, 1)), one.cloud.centre
        sightings, gone = [], set[int]()
        for own, lesion in zip(tracks, lesions, strict=True):
            whole = not lesion.cut_off and all(shown.get(track, 1) > 0.5 for track in own)
            sightings.append(Sighting(own, self._status(own, uses, matched), lesion, lesion.widest, whole))
        for track in sorted({track for one in self._known for track in one.tracks} - uses.keys()):
            status = (absent or {}).get(track) or (VANISHED if shown.get(track, 0) >= 0.9 else NOT_COVERED)
            sightings.append(Sighting(Tracks([track]), status, None, places.get(track)))
            gone |= {track} if status == VANISHED else set()

        covered = None
        if move and aligned and self._anchor and len(organ := np.vstack([self._anchor.organ[::7], focus])):
            covered = float(sketch.covers(move.forward(organ)).mean())
        fresh = [one for own, cloud in zip(tracks, clouds, strict=True) if own for one in _parts(own, cloud, known)]
        visit = Visit(sightings, matched, move.quality if move else None, covered)
        if aligned:
            self._remember(sketch, move, known, fresh, gone, visit.whole_organ)
        return visit

    def _remember(
        self,
        sketch: Sketch,
        move: Alignment | None,
        moved: list[_Known],
        fresh: list[_Known],
        gone: set[int],
        anchor: bool,
    ) -> None:
        seen = {track for one in fresh for track in one.tracks}
        rest = [
            one._replace(tracks=one.tracks - seen, present=one.present and not one.tracks - seen <= gone)
            for one in (moved if anchor else self._known)
            if one.tracks - seen
        ]
        self._known = rest + (fresh if anchor or not move else [_moved(one, move, back=True) for one in fresh])
        self._anchor = sketch if anchor else self._anchor
