"""RECIST 1.1 (Eisenhauer et al., 2009), from diameters."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from medrot.errors import InputError

MOST_TARGETS, MOST_PER_ORGAN = 5, 2
NOT_ASSESSED = (
    "unlabelled organs and lesions; lymph nodes by their short axis; progression of non-target lesions; "
    "tumour markers; confirmation of response"
)
_ROUNDING = 1e-6  # millimetres, so that a sum on a boundary falls on its proper side


class Finding(NamedTuple):
    """One lesion at one visit.

    Attributes:
        tracks: which lesion it is over time. Lesions that have merged are one finding with all their tracks, and the
            fragments of one that has split are findings with the same track.
        whole: False if the scan shows only a part, so that ``longest_mm`` is a lower bound.
    """

    tracks: frozenset[int]
    longest_mm: float
    whole: bool = True
    organ: str = ""


class Timepoint(NamedTuple):
    """Attributes:
    unseen: the tracks whose place the scan does not cover. Any other track without a finding has vanished.
    whole_organ: whether the scan covers the organ, which a complete response needs.
    """

    findings: Sequence[Finding]
    unseen: Collection[int] = ()
    whole_organ: bool = True


class Assessment(NamedTuple):
    """``target_response`` is that of the sum alone; ``response`` adds new and remaining lesions. Sums are in mm."""

    response: str
    target_response: str
    sum_mm: float | None
    baseline_mm: float | None
    nadir_mm: float | None
    new_lesions: int
    reason: str


def measurable_mm(slice_mm: float) -> float:
    """The least diameter of a target: 10 mm, or two slices if those are thicker than 5 mm."""
    return max(10, round(2 * slice_mm, 2))


def choose_targets(baseline: Sequence[Finding], slice_mm: float, chosen: Collection[int] | None = None) -> set[int]:
    """The tracks of the longest measurable lesions: five at most, and two to an organ. Or check those ``chosen``."""
    targets, organs, least = set[int](), Counter[str](), measurable_mm(slice_mm)
    for finding in sorted(baseline, key=lambda finding: -finding.longest_mm):
        if chosen is not None and finding.tracks.isdisjoint(chosen):
            continue
        organ, problem = finding.organ.casefold(), ""
        if finding.longest_mm < least - _ROUNDING or not finding.whole:
            problem = (
                f"is under {least:g} mm at baseline" if finding.whole else "is cut off by the baseline scan's edge"
            )
        elif organs[organ] == MOST_PER_ORGAN or organs.total() == MOST_TARGETS:
            problem = f"is one too many: RECIST allows {MOST_TARGETS} in all, and {MOST_PER_ORGAN} to an organ"
        if problem and chosen is not None:
            raise InputError(f"target {min(finding.tracks)} {problem}")
        if not problem:
            targets |= finding.tracks
            organs[organ] += 1
    return targets


def _target_response(total: float, complete: bool, baseline: float, nadir: float) -> tuple[str, str]:
    """Even part of the targets can show progression."""
    if total >= max(1.2 * nadir, nadir + 5) - _ROUNDING:
        return "PD", "the sum is at least 20% and 5 mm above its nadir"
    if not complete:
        return "NE", "the scan does not cover every target"
    if total == 0:
        return "CR", "all targets have vanished"
    if total <= 0.7 * baseline + _ROUNDING:
        return "PR", "the sum is at least 30% below baseline"
    return "SD", "the sum is neither 30% below baseline, nor 20% and 5 mm above its nadir"


def _largest(visits: Sequence[Timepoint | None]) -> Mapping[int, float]:
    findings = sorted((one for visit in visits if visit for one in visit.findings), key=lambda one: one.longest_mm)
    return {track: one.longest_mm for one in findings if len(one.tracks) == 1 for track in one.tracks}


def assess(visits: Sequence[Timepoint | None], targets: Collection[int], new_mm: float = 5) -> list[Assessment]:
    """Each visit's response. The first is the baseline, and None is a scan whose lesions could not be matched.

    Args:
        new_mm: a smaller new lesion is equivocal. If it reaches this size later, it counts from its first visit.

    Example:
        >>> visits = [Timepoint([Finding(frozenset([1]), mm)]) for mm in (40, 28, 33, 34)]
        >>> [visit.response for visit in assess(visits, {1})]
        ['NE', 'PR', 'SD', 'PD']
    """

    def total(visit: Timepoint) -> float:
        return round(sum(one.longest_mm for one in visit.findings if not one.tracks.isdisjoint(targets)), 6)

    assert visits[0] is not None
    known, largest = {track for one in visits[0].findings for track in one.tracks}, _largest(visits)
    baseline = nadir = total(visits[0])
    results, was_clear = [Assessment("NE", "NE", baseline or None, baseline or None, None, 0, "baseline")], False
    for visit in visits[1:]:
        if visit is None:
            reason = "the scan could not be aligned with the earlier ones"
            results.append(Assessment("NE", "NE", None, baseline or None, nadir if targets else None, 0, reason))
            continue
        partial = {track for one in visit.findings if not one.whole for track in one.tracks}
        complete = bool(targets) and set(targets).isdisjoint({*visit.unseen, *partial})
        own, reason = _target_response(total(visit), complete, baseline, nadir)
        response, reason = own, reason if targets else "no lesion was measurable at baseline"
        fresh = [one for one in visit.findings if one.tracks.isdisjoint(known)]
        new = sum(max(one.longest_mm, *(largest.get(t, 0) for t in one.tracks)) >= new_mm - _ROUNDING for one in fresh)
        if new:
            response, reason = "PD", f"{new} new lesion{'s' * (new > 1)}" + f", and {reason}" * (own == "PD")
        elif was_clear and len(fresh) < len(visit.findings):
            response, own, reason = "PD", "PD" if total(visit) else own, "a lesion is back after a complete response"
        elif own == "CR" and visit.findings:
            response, reason = "PR", f"{reason}, but other lesions remain"
        elif own == "CR" and (visit.unseen or not visit.whole_organ):
            response, reason = "PR", f"{reason}, but the scan does not cover the whole organ and all other lesions"
        if len(fresh) > new:
            reason += f"; {len(fresh) - new} new under {new_mm:g} mm, taken as equivocal"
        sums = total(visit) if complete else None, baseline or None, nadir if targets else None
        results.append(Assessment(response, own, *sums, new, reason))
        nadir, was_clear = min(nadir, total(visit)) if complete else nadir, was_clear or response == "CR"
    return results
