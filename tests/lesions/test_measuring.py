import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nibabel import orientations
from nibabel.affines import apply_affine

from medrot.io import Volume
from medrot.lesions import measure
from medrot.lesions.crops import pair_picture


def ellipsoid(long, short, height, angle, spacing, centre):
    affine = np.diag([*spacing, 1.0])
    shape = np.ceil(np.array([long + 8, long + 8, height + 16]) / spacing).astype(int)
    affine[:3, 3] = np.array([30, -70, 400]) - shape * spacing / 2
    x, y, z = np.moveaxis(apply_affine(affine, np.moveaxis(np.indices(shape), 0, -1)) - [30, -70, 400] - centre, -1, 0)
    u, v = x * np.cos(angle) + y * np.sin(angle), y * np.cos(angle) - x * np.sin(angle)
    return 2 * ((u / long) ** 2 + (v / short) ** 2 + (z / height) ** 2 <= 0.25).astype(np.uint8), affine


@given(st.integers(0, 9999), st.sampled_from(list(itertools.permutations(range(3)))))
def test_ellipsoids_are_right_to_a_voxel_in_any_axis_order(seed, order):
    random = np.random.default_rng(seed)
    long, pixel, centre = random.uniform(10, 60), random.uniform(0.6, 1.6), random.uniform(-1, 1, 3)
    short, height = max(long * random.uniform(0.4, 1), 8), random.uniform(20, 80)
    labels, affine = ellipsoid(
        long, short, height, random.uniform(0, np.pi), [pixel, pixel, random.uniform(1, 3)], centre
    )
    turn = np.c_[order, random.choice((-1, 1), 3)]
    turned = orientations.apply_orientation(labels, turn)
    scan = Volume(turned * np.int16(30), affine @ orientations.inv_ornt_aff(turn, labels.shape))
    (lesion,), (same,) = measure(scan, turned), measure(Volume(labels * np.int16(30), affine), labels)
    assert (lesion.longest_mm, lesion.perpendicular_mm) == pytest.approx((long, short), abs=pixel)
    assert lesion.volume_ml == pytest.approx(np.pi / 6000 * long * short * height, rel=0.05)
    assert lesion.centre == pytest.approx(centre + [30, -70, 400], abs=0.5)  # noqa: RUF005
    assert lesion.row() == same.row() and lesion.mean_hu == 60 and not lesion.cut_off


def test_lesions_are_numbered_by_volume_and_one_at_the_edge_is_cut_off():
    labels = np.ones((12, 12, 8), np.uint8)
    labels[1, 1, 3], labels[2, 2, 4], labels[5:9, 5:8, :2] = 2, 2, 2
    found = measure(Volume(labels, np.eye(4)), labels)
    assert [(one.number, one.volume_ml, one.cut_off) for one in found] == [
        (1, pytest.approx(0.024), True),
        (2, 0.002, False),
    ]
    assert found[1].longest_mm == found[1].perpendicular_mm == 1 and measure(Volume(labels, np.eye(4)), labels, 3) == []


def test_a_pairs_picture_is_the_middle_slice_at_one_millimetre():
    labels, affine = ellipsoid(40, 20, 30, 0, [0.7, 0.7, 2.5], np.zeros(3))
    scan = Volume(apply_affine(affine, np.moveaxis(np.indices(labels.shape), 0, -1)) @ [2, 0, 1], affine)
    hu, mask = pair_picture(scan, measure(scan, labels)[0])
    assert hu[mask] == pytest.approx((460 + 2 * (np.indices((64, 64))[0] - 31.5))[mask], abs=0.3)
    assert (mask.any(1).sum(), mask.any(0).sum()) == pytest.approx((40, 20), abs=1) and hu[0, 0] == -1000
