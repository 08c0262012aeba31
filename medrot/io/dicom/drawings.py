"""What SEG and RTSTRUCT share: structures drawn slice by slice on some series, put on a scan's grid."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace

import numpy as np
import pydicom
from nibabel.affines import apply_affine, voxel_sizes
from pydicom.dataelem import RawDataElement

from medrot.errors import InputError
from medrot.io.dicom.files import Opener
from medrot.io.dicom.headers import Header
from medrot.io.dicom.rtstruct import Contours
from medrot.io.dicom.seg import Segments
from medrot.io.dicom.stack import nearest_slices
from medrot.io.files import reading
from medrot.io.label_map import LabelMap
from medrot.io.structures import Piece, paint
from medrot.io.volume import Volume, bounding_box

_CLOSE = 0.2  # of a step between slices


def open_drawing(header: Header) -> Contours | Segments:
    """Read the whole file, and work out nothing from it yet."""
    with reading(header.file.path), Opener() as opener, opener.open(header.file) as stream:
        dataset = pydicom.dcmread(stream, force=True)
        last = dataset.get_item(max(dataset.keys()), keep_deferred=True)
        if isinstance(last, RawDataElement) and len(last.value or b"") < last.length < 2**32 - 1:
            raise EOFError("it ends early")
        return Segments(dataset) if header.modality == "SEG" else Contours(dataset)


class _Slices:
    """The acquired slices of a grid, along its last axis. With uneven steps, each stands for those nearest to it."""

    def __init__(self, grid: Volume) -> None:
        self.grid, self.count = grid, grid.array.shape[2]
        self.places = np.arange(float(self.count))
        if grid.acquisition and grid.acquisition.origins:
            places = apply_affine(np.linalg.inv(grid.affine), grid.acquisition.origins)[:, 2]
            self.places = np.sort(places) if np.ptp(places) > 0.5 else self.places
        self.nearest = nearest_slices(self.places, self.count)

    def find(self, depth: float) -> int:
        """The number of the slice at this index along the last axis."""
        number = int(np.abs(self.places - depth).argmin())
        if (apart := abs(self.places[number] - depth)) > _CLOSE:
            where = "between its slices" if -0.5 < depth < self.count - 0.5 else "outside it"
            millimetres = apart * voxel_sizes(self.grid.affine)[2]
            raise InputError(f"not on the grid of {self.grid.source}: it is drawn {millimetres:.1f} mm {where}")
        return number

    def span(self, number: int) -> slice:
        return slice(*np.searchsorted(self.nearest, [number, number + 1]))


def _check_unbroken(name: str, numbers: Collection[int], least: int) -> None:
    """A structure on every second or third slice was drawn on a thicker series, or never interpolated."""
    steps = np.diff(sorted(numbers))
    for start in range(len(steps) - least + 2):
        if 1 < steps[start] <= 10 and (steps[start : start + least - 1] == steps[start]).all():
            raise InputError(
                f"{name} is drawn on only one slice in {steps[start]} of this grid; "
                "give the series that it was drawn on, or fill in the slices between"
            )


def read_drawing(header: Header, like: Volume | None, label_map: LabelMap | None) -> Volume:
    """A SEG or RTSTRUCT on the grid of ``like``, though perhaps in another axis order."""
    drawing, notices = open_drawing(header), list[str]()
    like = like or drawing.own_grid()
    scan = like.acquisition
    own = bool(scan and scan.series_uid in drawing.series_uids)
    if scan and not own:
        if scan.frame_uid and drawing.frame_uids and scan.frame_uid not in drawing.frame_uids:
            raise InputError(f"was drawn on another scan than {like.source}: its series and frame of reference differ")
        if scan.series_uid and drawing.series_uids:
            notices.append("was drawn on another series of the same examination; the patient may have moved")
    grid = drawing.facing(like.without_voxels())
    slices = _Slices(grid)

    def pieces(wanted: Collection[int]) -> Iterator[Piece]:
        drawn = defaultdict(set)
        for number, corner, mask in drawing.masks(grid, wanted):
            if (box := bounding_box(mask)) is None:
                drawn[number].add(int(np.abs(slices.places - corner[2]).argmin()))
                continue
            start = np.rint(corner[:2]).astype(int) + [side.start for side in box]
            stop, level = start + mask[box].shape, slices.find(corner[2])
            if np.abs(corner[:2] - np.rint(corner[:2])).max() > _CLOSE:
                raise InputError(f"not on the grid of {like.source}: its pixels lie between the scan's")
            if start.min() < 0 or (stop > grid.array.shape[:2]).any():
                raise InputError(f"not on the grid of {like.source}: labelled voxels lie outside it")
            drawn[number].add(level)
            yield Piece(
                number, (*map(slice, start, stop, strict=True), slices.span(level)), mask[box].copy("F")[..., None]
            )
        for number, levels in drawn.items():
            if not own or isinstance(drawing, Contours):
                _check_unbroken(drawing.names[number], levels, least=5 if own else 3)

    return paint(replace(grid, notices=tuple(notices)), drawing.names, pieces, label_map)
