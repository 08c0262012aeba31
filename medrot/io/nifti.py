"""NIfTI-1 and NIfTI-2 files."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import nibabel as nib
import numpy as np
from isal import igzip
from nibabel.spatialimages import HeaderDataError

from medrot.errors import InputError
from medrot.io.files import PathLike, atomic
from medrot.io.shear import straighten
from medrot.io.volume import Volume, check_affine, check_size
from medrot.io.voxels import read_voxels

SUFFIXES = (".nii.gz", ".nii")
_MILLIMETRES = {1: 1000.0, 3: 0.001}  # by unit code; an unknown unit is taken as millimetres
_GEOMETRY = (
    "pixdim", "xyzt_units", "qform_code", "sform_code", "quatern_b", "quatern_c", "quatern_d",
    "qoffset_x", "qoffset_y", "qoffset_z", "srow_x", "srow_y", "srow_z",
)  # fmt: skip


@contextmanager
def _open(path: Path, mode: str) -> Iterator[Any]:
    """With no name or time in the gzip header, equal volumes give equal files."""
    zipped = path.suffix.lower() == ".gz"
    with path.open(mode) as file, igzip.IGzipFile("", mode, 1, file, mtime=0) if zipped else file as stream:
        yield stream


def _read_header(stream: IO[bytes]) -> nib.Nifti1Header:
    block = stream.read(nib.Nifti2Header.sizeof_hdr)
    for kind in (nib.Nifti1Header, nib.Nifti2Header):
        if kind.may_contain_header(block):
            return kind(block[: kind.sizeof_hdr], check=False)
    raise InputError("the file is empty" if not block else "no NIfTI header: the file is damaged or of another format")


def _shape(header: nib.Nifti1Header) -> tuple[int, ...]:
    shape = tuple(int(size) for size in header.get_data_shape())
    if len(shape) < 3 or min(shape) < 1 or math.prod(shape[3:]) != 1:
        raise InputError(f"expected one 3D volume, found shape {shape}")
    check_size(shape[:3], "the declared size")
    return shape[:3]


def _geometry(header: nib.Nifti1Header) -> tuple[np.ndarray, tuple[str, ...]]:
    """The affine in millimetres, and a notice if the header holds a second, different one."""
    if not header["sform_code"] and not header["qform_code"]:
        raise InputError("the header has neither sform nor qform, so the patient's orientation is unknown")
    header["pixdim"][0] = -1 if header["pixdim"][0] < 0 else 1  # the standard reads 0 as 1
    affine = header.get_best_affine()
    notices: tuple[str, ...] = ()
    if header["sform_code"] and header["qform_code"]:
        try:
            agree = np.allclose(affine, header.get_qform(), atol=0.05 * np.abs(affine[:3, :3]).max())
        except ValueError, HeaderDataError:
            agree = False
        notices = () if agree else ("the header's qform and sform disagree; the sform was used",)
    affine[:3] *= _MILLIMETRES.get(int(header["xyzt_units"]) & 7, 1.0)
    check_affine(affine)
    return affine, notices


def check_nifti(path: Path) -> None:
    """Raise at once what the header alone would make ``read_nifti`` raise."""
    with _open(path, "rb") as stream:
        header = _read_header(stream)
        _shape(header)
        _geometry(header)


def read_nifti(path: Path) -> Volume:
    """Read a .nii or .nii.gz file, with no check of what its values mean."""
    with _open(path, "rb") as stream:
        header = _read_header(stream)
        shape = _shape(header)
        affine, notices = _geometry(header)
        if header.get_data_dtype().kind not in "iuf":
            raise InputError(f"voxels are {header.get_value_label('datatype')}, not single numbers")
        slope, intercept = header.get_slope_inter()
        stream.seek(max(header.get_data_offset(), header.single_vox_offset))
        voxels = read_voxels(stream.read, header.get_data_dtype(), shape, slope or 1, intercept or 0)
    return Volume(voxels, affine, str(path), notices, header)


def write_nifti(path: PathLike, array: np.ndarray, like: Volume) -> None:
    """Write ``array`` atomically, with the geometry of ``like``. No other header field is carried over.

    A sheared grid that did not come from a NIfTI file is written straightened: see ``medrot.io.shear``.
    """
    if array.shape[:3] != like.array.shape:
        raise ValueError(f"an array of shape {array.shape} is not on the {like.array.shape} grid of {like.source}")
    if not Path(path).name.lower().endswith(SUFFIXES):
        raise InputError(f"{path}: the name must end in .nii or .nii.gz")
    if like.header is None:
        image = nib.Nifti1Image(*straighten(array, like.affine))
        image.header.set_xyzt_units("mm")
    else:
        image = (nib.Nifti2Image if isinstance(like.header, nib.Nifti2Header) else nib.Nifti1Image)(array, None)
        for field in _GEOMETRY:
            image.header[field] = like.header[field]
    with atomic(Path(path)) as partial, _open(partial, "wb") as stream:
        image.to_stream(stream)


def write_mask(path: PathLike, mask: np.ndarray, like: Volume) -> None:
    """Write a label map as uint8 NIfTI, so that every viewer places it on ``like``."""
    small = mask.astype(np.uint8, copy=False)
    if small is not mask and not np.array_equal(small, mask):
        raise ValueError("a mask must hold whole numbers from 0 to 255")
    write_nifti(path, small, like)
