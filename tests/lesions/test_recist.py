import pytest

from medrot import InputError
from medrot.lesions import Finding, Timepoint, assess, choose_targets


def visit(*diameters, **options):
    """Tracks 1, 2, ...; 0 has vanished, and None is not covered."""
    findings = [Finding(frozenset([track]), mm) for track, mm in enumerate(diameters, 1) if mm]
    return Timepoint(findings, {track for track, mm in enumerate(diameters, 1) if mm is None}, **options)


@pytest.mark.parametrize(
    ("visits", "expected"),
    [
        ([(60, 40), (42, 28)], "PR"),  # exactly -30%
        ([(60, 40), (42, 28.01)], "SD"),
        ([(13.3, 10.7), (9.31, 7.49)], "PR"),  # the same, where floats round
        ([(60, 40), (72, 48)], "PD"),  # exactly +20%
        ([(60, 40), (72, 47.99)], "SD"),
        ([(10, 10), (12.5, 12.5)], "PD"),  # +25% and exactly 5 mm
        ([(10, 10), (12.5, 12.49)], "SD"),
        ([(60, 40), (30, 20), (35.9, 24), (36, 24)], "PR PR PD"),  # from the nadir, though 40% under baseline
        ([(60, 40), (40, 25), (45, 30)], "PR SD"),
        ([(60, 40), (66, 44), (72, 48)], "SD PD"),  # the baseline stays the nadir
        ([(60, 40), (0, 0), (0, 0)], "CR CR"),
        ([(60, 40), (0, 2)], "PR"),
        ([(60, 40), (0, 0), (2, 0)], "CR PD"),  # back after a complete response
        ([(60, 40, 8), (0, 0, 0), (0, 0, 3)], "CR PD"),
        ([(60, 40), (30, 0), (30, 4)], "PR PR"),  # back, but only added to the sum
        ([(60, 40, 8), (0, 0, 8)], "PR"),  # a non-target remains
        ([(60, 40, 8), (0, 0, None)], "PR"),
        ([(60, 40, 8), (60, 40, 50)], "SD"),  # non-targets are not summed
        ([(60, 40), (10, 10, 5)], "PD"),  # a new lesion
        ([(60, 40), (10, 10, 4.9), (10, 10, 0)], "PR PR"),
        ([(60, 40), (10, 10, 4), (10, 10, 9)], "PD PD"),  # dated to its first sight
        ([(60, 40), (0, 0, 3)], "PR"),
        ([(60, 40), (5, None), (60, 40)], "NE SD"),  # a partial sum is no nadir
        ([(60, 40), (0, None)], "NE"),
        ([(60, 40), (120, None)], "PD"),  # whatever the other has done
        ([(9.9,), (0,), (0, 12)], "NE PD"),  # nothing measurable
    ],
)
def test_hand_worked_cases(visits, expected):
    timepoints = [visit(*diameters) for diameters in visits]
    found = assess(timepoints, choose_targets(timepoints[0].findings, 2.5))
    assert [one.response for one in found] == ["NE", *expected.split()]


def test_split_merged_cut_and_unaligned():
    one, two = frozenset([1]), frozenset([2])
    split = Timepoint([Finding(one, 20), Finding(one, 15), Finding(two, 30)])
    cut = Timepoint([Finding(one, 10, whole=False), Finding(two, 10)])
    found = assess(
        [visit(40, 30), split, Timepoint([Finding(one | two, 60)]), cut, None, visit(0, 0, whole_organ=False)], {1, 2}
    )
    assert [(a.response, a.sum_mm) for a in found[1:]] == [
        ("SD", 65),
        ("SD", 60),
        ("NE", None),
        ("NE", None),
        ("PR", 0),
    ]
    assert found[-1].nadir_mm == 60 and found[-1].target_response == "CR"


def test_targets_are_the_longest_measurable_within_the_limits():
    sizes = [(50, "liver"), (45, "Liver"), (40, "liver"), (30, "lung"), (25, "lung"), (20, "spleen"), (15, "adrenal")]
    findings = [Finding(frozenset([track]), mm, organ=organ) for track, (mm, organ) in enumerate(sizes, 1)]
    assert choose_targets(findings, 5) == {1, 2, 4, 5, 6} and choose_targets(findings, 5, {3, 7}) == {3, 7}
    assert choose_targets(visit(10, 9.99).findings, 5) == {1} and choose_targets(visit(15.9, 16).findings, 8) == {2}
    assert choose_targets([Finding(frozenset([1]), 50, whole=False)], 5) == set()
    with pytest.raises(InputError, match="target 3 is one too many"):
        choose_targets(findings, 5, {1, 2, 3})
    with pytest.raises(InputError, match="target 7 is under 16 mm"):
        choose_targets(findings, 8, {7})
