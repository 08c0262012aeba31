"""Where a prediction is right and wrong, drawn on the CT."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from nibabel.affines import apply_affine, voxel_sizes
from PIL import Image

from medrot.io.volume import Volume, bounding_box, select_labels
from medrot.metrics.scorer import Pair
from medrot.report.overlay import WINDOW_HU, data_url, outline

#: By code: 1 for the prediction alone, 2 for the reference alone, 3 for both.
COLOURS = {"false positive": (60, 160, 255), "false negative": (255, 70, 30), "true positive": (0, 200, 130)}
_OPACITY = np.array([0, 0.55, 0.55, 0.22])
_SIDE, _LEAST_MM = 360, 120


class ErrorSlice(NamedTuple):
    """Why it is shown, and the codes of ``COLOURS`` on a piece of one axial slice, in RAS order."""

    reason: str
    codes: Volume


def _cut(volume: Volume, box: Sequence[slice]) -> Volume:
    affine = volume.affine.copy()
    affine[:3, 3] = apply_affine(affine, [side.start or 0 for side in box])
    return Volume(volume.array[tuple(box)], affine)


def error_slices(pair: Pair, values: Sequence[int]) -> list[ErrorSlice]:
    """The slices with most false negatives, most false positives and most overlap, each once."""
    pred, ref = (runs.select(values) for runs in pair.runs)
    ours, theirs, shared = (mask.profile(pair.axial) for mask in (pred, ref, pred & ref))
    chosen: dict[int, list[str]] = {}
    for reason, areas in (
        ("false negatives", theirs - shared),
        ("false positives", ours - shared),
        ("overlap", shared),
    ):
        if areas.any():
            chosen.setdefault(int(areas.argmax()), []).append(f"most {reason}")
    slices = []
    for index, reasons in chosen.items():
        box = [slice(index, index + 1) if axis == pair.axial else slice(None) for axis in range(3)]
        first, second = (_cut(Volume(array, pair.affine), box).turned_like(np.eye(4)) for array in pair.arrays)
        codes = select_labels(first.array, values) + np.uint8(2) * select_labels(second.array, values)
        slices.append(ErrorSlice(", ".join(reasons), _cut(Volume(codes, first.affine), bounding_box(codes) or ())))
    return slices


def draw_errors(codes: Volume, scan: Volume | None) -> Image.Image:
    """A square about the codes, as a radiologist sees it: front up, the patient's right on the left."""
    from scipy.ndimage import map_coordinates

    spacing, shape = voxel_sizes(codes.affine)[:2], np.array(codes.array.shape[:2])
    offsets = np.linspace(0.5, -0.5, _SIDE) * max(_LEAST_MM, 1.25 * (shape * spacing).max())
    across, down = np.meshgrid(*((shape - 1) / 2 + offsets[:, None] / spacing).T)
    places = np.stack([across, down, np.zeros_like(across)])
    shown = map_coordinates(codes.array, places, order=0, mode="grid-constant")
    grey = np.full(shown.shape, 25.0)
    if scan is not None:
        places = np.moveaxis(apply_affine(np.linalg.inv(scan.affine) @ codes.affine, np.moveaxis(places, 0, -1)), -1, 0)
        hu = map_coordinates(scan.array, places, float, order=1, mode="grid-constant", cval=WINDOW_HU[0])
        grey = np.interp(hu, WINDOW_HU, (0, 255))
    edges = outline(np.isin(shown, (1, 2))) | (outline(shown > 0))
    opacity, colours = np.where(edges, 1, _OPACITY[shown])[..., None], np.array([(0, 0, 0), *COLOURS.values()])
    return Image.fromarray((grey[..., None] * (1 - opacity) + colours[shown] * opacity).astype(np.uint8))


class Picture(NamedTuple):
    """One case and region. ``panels`` are captions with JPEG data URLs."""

    case: str
    panels: list[tuple[str, str]]
    note: str

    @classmethod
    def of(cls, case: str, slices: Sequence[ErrorSlice], scan: Volume | None, note: str = "") -> Picture:
        panels = []
        for reason, codes in slices:
            level = apply_affine(codes.affine, (np.array(codes.array.shape) - 1) / 2)[2]
            panels.append((f"z = {round(level)} mm: {reason}", data_url(draw_errors(codes, scan))))
        return cls(case, panels, note)
