"""Made-up follow-ups, of real scans and of phantoms, whose right matches and growth are known."""

import numpy as np
from nibabel.affines import apply_affine, voxel_sizes
from scipy import ndimage
from scipy.spatial.transform import Rotation

from medrot.io import Volume, write_mask
from medrot.io.files import write_csv
from medrot.io.nifti import write_nifti
from medrot.workflows.phantoms import make_phantom


def _ball(shape, spacing, centre, radius_mm):
    axes = np.ogrid[tuple(map(slice, shape))]
    return (
        sum(((axis - middle) * step) ** 2 for axis, middle, step in zip(axes, centre, spacing, strict=True))
        < radius_mm**2
    )


def _add(hu, organ, numbers, spacing, random, count, first):
    """Balls of 8 to 24 mm, at least 6 mm from any other lesion."""
    room = ndimage.distance_transform_edt(organ & (numbers == 0), spacing)
    for number in range(first, first + count):
        radius = random.uniform(4, 12)
        if len(places := np.argwhere(room > radius + 6)):
            centre = random.choice(places)
            ball = _ball(hu.shape, spacing, centre, radius)
            hu[ball], numbers[ball] = hu[ball] - 45, number
            room[_ball(hu.shape, spacing, centre, radius + 18)] = 0


def follow_up(scan, labels, seed, bend_mm=6.0):
    """Two visits, each a scan, a label map and a map of lesion numbers that are equal where the lesion is.

    The first gains four lesions. For the second, a fifth of all are removed, the rest grow or shrink by up to 3 mm
    and two are added. The body is then turned by up to 8 degrees about each axis, stretched by up to 6%, and bent
    by a smooth field of ``bend_mm`` standard deviation per axis. It gets other voxels, contrast, noise and origin.
    """
    random, spacing, organ = np.random.default_rng(seed), voxel_sizes(scan.affine), labels > 0
    hu, (before, count) = scan.array.astype(np.float32), ndimage.label(labels == 2, np.ones((3, 3, 3)))
    _add(hu, organ, before, spacing, random, 4, count + 1)
    level, changed = np.median(hu[labels == 1]), hu.copy()
    changes = np.r_[0, random.uniform(-1.5, 3, count + 4)]
    changes[1:][random.random(count + 4) < 0.2] = -np.inf
    outside, nearest = ndimage.distance_transform_edt(before == 0, spacing, return_indices=True)
    nearest, inside = before[tuple(nearest)], ndimage.distance_transform_edt(before > 0, spacing)
    after = np.where(
        organ & (outside - inside + np.sign(inside - outside) * spacing.min() / 2 < changes[nearest]), nearest, 0
    )
    changed[(before > 0) & (after == 0)], changed[(before == 0) & (after > 0)] = level, level - 45
    taken = np.maximum(before, after)
    _add(changed, organ, taken, spacing, random, 2, count + 5)
    after = np.where(taken > count + 4, taken, after)

    step = spacing * random.uniform(0.9, 1.25, 3)
    shape = np.ceil((spacing * hu.shape + [0, 0, 40]) / step).astype(int)
    places = (np.moveaxis(np.indices(shape, np.float32), 0, -1) - shape / 2) * step
    cells = np.ceil(shape * step / 80).astype(int) + 1
    bend = np.stack(
        [ndimage.zoom(ndimage.zoom(random.normal(size=cells), 4), shape / cells / 4, order=1) for _ in range(3)], -1
    )
    turn = Rotation.from_euler("xyz", random.uniform(-8, 8, 3), True).as_matrix() * random.uniform(0.94, 1.06, 3)
    source = np.moveaxis((places @ turn + bend * (bend_mm / bend.std())) / spacing + np.array(hu.shape) / 2, -1, 0)
    moved = ndimage.map_coordinates(changed, source, order=1, cval=hu.min()) * random.uniform(0.75, 1.2)
    after, later_organ = (ndimage.map_coordinates(mask, source, order=0) for mask in (after, organ.view(np.uint8)))
    affine = np.diag([*step, 1])
    affine[:3, 3] = apply_affine(scan.affine, [0, 0, 0]) + random.uniform(-300, 300, 3)
    return (
        (Volume(hu, scan.affine), organ.astype(np.uint8) + (before > 0), before),
        (Volume(moved + random.normal(0, 8, shape).astype(np.float32), affine), later_organ + (after > 0), after),
    )


def rightly_matched(visits, numbers):
    """For each made-up lesion that either scan holds, whether its links are exactly the true ones."""
    own = [
        [(one.tracks, set(maps[tuple(one.lesion.voxels.T)].tolist())) for one in visit.sightings if one.lesion]
        for visit, maps in zip(visits, numbers, strict=True)
    ]
    verdicts = {number: True for side in own for _, held in side for number in held}
    for tracks, held in own[0]:
        for later_tracks, later_held in own[1]:
            if bool(tracks & later_tracks) != bool(held & later_held):
                verdicts |= dict.fromkeys(held & later_held or held | later_held, False)
    return verdicts


def growth_cohort(folder, patients):
    """Phantoms with three visits and six lesions each. Those with a darker core grow by 40% at the third visit."""
    rows = []
    for patient in range(patients):
        (scan, liver), random = make_phantom(patient, lesions=False), np.random.default_rng([1, patient])
        spacing, middle = voxel_sizes(scan.affine), np.array(ndimage.center_of_mass(liver))
        centres = middle + np.vstack([np.eye(3), -np.eye(3)]) * 25 / spacing
        radii, grows, contrasts = random.uniform(7, 10, 6), random.random(6) < 0.25, random.uniform(30, 55, 6)
        for visit, date in enumerate(("2020-01-10", "2020-04-02", "2020-07-15")):
            hu, label = scan.array + random.normal(0, 5, liver.shape), liver.copy()
            for centre, radius, cored, contrast in zip(centres, radii, grows, contrasts, strict=True):
                radius *= random.uniform(0.97, 1.03) * (1 if visit < 2 else 1.4 if cored else 0.9)
                ball = _ball(hu.shape, spacing, centre, radius)
                hu[ball], label[ball] = hu[ball] - contrast, 2
                hu[_ball(hu.shape, spacing, centre, radius / 2)] -= 50 * cored
            affine, name = scan.affine.copy(), f"p{patient}_{visit}"
            affine[:3, 3] += random.uniform(-100, 100, 3)
            rows.append(
                {
                    "case": name,
                    "patient": f"p{patient}",
                    "date": date,
                    "image": f"{name}.nii",
                    "label": f"{name}_label.nii",
                }
            )
            write_nifti(folder / rows[-1]["image"], hu.astype(np.int16), Volume(hu, affine))
            write_mask(folder / rows[-1]["label"], label, Volume(hu, affine))
    write_csv(folder / "cohort.csv", rows)
    return folder / "cohort.csv"
