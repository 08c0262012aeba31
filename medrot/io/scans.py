"""Reading a CT scan from any format, and what its values must be to count as one."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from medrot.errors import InputError
from medrot.io.files import PathLike, file_hash, reading, value_hash
from medrot.io.formats import read_volume, volume_files, volume_stem
from medrot.io.volume import Volume

if TYPE_CHECKING:
    from medrot.io.dicom.series import Series


def _not_hounsfield(array: np.ndarray) -> str | None:
    """Why these cannot be Hounsfield units, clipped or not; None if they can. A blank volume passes."""
    step = max(1, round((array.size / 1e6) ** (1 / 3)))
    sample = array[::step, ::step, ::step]
    low, high = float(sample.min()), float(sample.max())
    if array.flat[0] == low == high and array.min() == array.max():
        return None
    if np.mean(sample < -10) < 0.002 or (low > -30 and high < 30):
        return f"they run from {low:g} to {high:g}, with no fat or air; is it MR, a label map or a rescaled picture?"
    tissue = sample[sample > -200]
    if (
        tissue.size > 0.05 * sample.size
        and np.mean(tissue > 700) > 0.35
        and np.mean(np.abs(tissue - 1024) < 150) > 0.25
    ):
        return "soft tissue lies near 1000; was the rescale intercept left out?"
    return None


def as_scan(volume: Volume) -> Volume:
    """``volume`` as int16 or float32, if its values and spacing are those of a CT."""
    if cause := _not_hounsfield(volume.array):
        raise InputError(f"{volume.source}: the values are not Hounsfield units: {cause}")
    spacing = np.linalg.norm(volume.affine[:3, :3], axis=0)
    if spacing.min() < 0.02 or spacing.max() > 50:
        sizes = " x ".join(f"{size:g}" for size in spacing)
        raise InputError(
            f"{volume.source}: a voxel spacing of {sizes} mm is not that of a clinical CT; check the header's unit"
        )
    return replace(volume, array=volume.array.astype(np.promote_types(volume.array.dtype, np.int16), copy=False))


class ScanFile:
    """A scan whose headers have been checked, and whose voxels are not yet read.

    Attributes:
        dicom: its slices, if it is DICOM.
    """

    def __init__(self, path: PathLike, series: str | int | Series | None = None) -> None:
        self.path = Path(path)
        self.dicom: Series | None = None
        if volume_stem(self.path) is not None and not self.path.is_dir():
            self._files = volume_files(self.path)
            return
        from medrot.io.dicom.series import choose

        self.dicom = choose(self.path, series) if isinstance(series, str | int | None) else series
        with reading(self.path):
            self.dicom.stack()

    def hash(self) -> str:
        """Identifies the bytes that it is read from."""
        if self.dicom:
            return self.dicom.file_hash()
        hashes = [file_hash(file) for file in self._files]
        return hashes[0] if len(hashes) == 1 else value_hash(hashes)

    def read(self) -> Volume:
        """With no check of what its values mean."""
        if self.dicom is None:
            return read_volume(self.path)[0][0]
        from medrot.io.dicom.pixels import read_series

        return read_series(self.dicom, str(self.path))

    def load(self) -> Volume:
        """In Hounsfield units: int16 where that is exact, else float32."""
        return as_scan(self.read())

    def load_canonical(self) -> Volume:
        """As ``load``, in the file's own axis order, but as a view of the array that ``Volume.canonical`` gives."""
        scan = self.load()
        ras = scan.turned_like(np.eye(4))
        stored = np.flip(ras.array, tuple(axis for axis in range(3) if ras.array.strides[axis] < 0))
        if stored.flags.f_contiguous and stored.flags.writeable:  # only mirrored: a long scan is not held twice
            count = stored.shape[2]
            for low in range((count + 1) // 2 if min(ras.array.strides) < 0 else 0):
                ends = low, count - 1 - low
                stored[..., ends[0]], stored[..., ends[1]] = (ras.array[..., end].copy("F") for end in ends)
            ras = replace(ras, array=stored)
        return replace(scan, array=ras.canonical().turned_like(scan.affine).array)


def load_scan(path: PathLike, series: str | int | None = None) -> Volume:
    """Read a CT scan in Hounsfield units: int16 where that is exact, else float32.

    Args:
        path: a NIfTI, NRRD or MetaImage file; or DICOM as a folder tree, a zip, an enhanced file or any one slice.
        series: which of several DICOM volumes: a series number, UID or description, or a key such as "3b".
    """
    return ScanFile(path, series).load()
