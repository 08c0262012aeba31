"""NIfTI-1 and NIfTI-2 files."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import nibabel as nib
import numpy as np
from isal import igzip, isal_zlib
from nibabel.spatialimages import HeaderDataError

from medrot.errors import InputError
from medrot.io.files import PathLike, atomic, existing_file
from medrot.io.volume import Volume, check_size

SUFFIXES = (".nii.gz", ".nii")
_MILLIMETRES = {1: 1000.0, 3: 0.001}  # by unit code; an unknown unit is taken as millimetres
_GEOMETRY = (
    "pixdim", "xyzt_units", "qform_code", "sform_code", "quatern_b", "quatern_c", "quatern_d",
    "qoffset_x", "qoffset_y", "qoffset_z", "srow_x", "srow_y", "srow_z",
)  # fmt: skip
_CHUNK = 1 << 22
_DAMAGE: Any = (OSError, EOFError, KeyError, ValueError, OverflowError, isal_zlib.error, HeaderDataError)


def nifti_stem(path: Path) -> str | None:
    """The file's name without .nii or .nii.gz, or None if it has neither."""
    return next((path.name[: -len(suffix)] for suffix in SUFFIXES if path.name.lower().endswith(suffix)), None)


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
        except (ValueError, HeaderDataError):
            agree = False
        notices = () if agree else ("the header's qform and sform disagree; the sform was used",)
    affine[:3] *= _MILLIMETRES.get(int(header["xyzt_units"]) & 7, 1.0)
    spacing = np.linalg.norm(affine[:3, :3], axis=0)
    if not np.isfinite(affine).all() or abs(np.linalg.det(affine[:3, :3])) <= 0.01 * spacing.prod():
        raise InputError("the header's affine is degenerate: a spacing is zero, or two axes coincide")
    return affine, notices


def _read_voxels(stream: IO[bytes], header: nib.Nifti1Header, shape: tuple[int, ...]) -> np.ndarray:
    """Scaled values: the file's uint8, or int16 where that is exact, or float32. Read in pieces, to spare memory."""
    stored = header.get_data_dtype()
    if stored.kind not in "iuf":
        raise InputError(f"voxels are {header.get_value_label('datatype')}, not single numbers")
    slope, intercept = header.get_slope_inter()
    scaled = slope is not None and (slope, intercept) != (1, 0)
    stream.seek(max(header.get_data_offset(), header.single_vox_offset))
    voxels = np.empty(math.prod(shape), np.uint8 if stored == np.uint8 and not scaled else np.int16)
    for start in range(0, voxels.size, _CHUNK):
        count = min(_CHUNK, voxels.size - start)
        raw = stream.read(count * stored.itemsize)
        if len(raw) < count * stored.itemsize:
            raise EOFError("it ends before the last voxel")
        values = np.frombuffer(raw, stored)
        with np.errstate(all="ignore"):
            if scaled:
                values = values * np.float64(slope) + intercept
            voxels[start : start + count] = values
            if not np.can_cast(values.dtype, np.int16):
                if voxels.dtype == np.int16 and not np.array_equal(voxels[start : start + count], values):
                    exact, voxels = voxels[:start], np.empty(voxels.size, np.float32)
                    voxels[:start], voxels[start : start + count] = exact, values
                if not np.isfinite(voxels[start : start + count]).all():
                    raise InputError("some voxels are NaN or infinite")
    stream.read(_CHUNK)  # gzip tests its checksum on reaching the end
    return voxels.reshape(shape, order="F")


@contextmanager
def _reading(path: PathLike) -> Iterator[IO[bytes]]:
    """The open file. Whatever goes wrong in reading it becomes a refusal that names it."""
    file = existing_file(path)
    try:
        if nifti_stem(file) is None:
            raise InputError("only NIfTI files (.nii, .nii.gz) are read")
        with _open(file, "rb") as stream:
            yield stream
    except (InputError, PermissionError) as error:
        raise InputError(f"{path}: {error}") from error
    except _DAMAGE as error:
        raise InputError(f"{path}: the file is truncated or damaged ({error})") from error


def check_header(path: PathLike) -> None:
    """Raise at once what the header alone would make ``read_nifti`` raise."""
    with _reading(path) as stream:
        header = _read_header(stream)
        _shape(header)
        _geometry(header)


def read_nifti(path: PathLike) -> Volume:
    """Read a .nii or .nii.gz file, with no check of what its values mean."""
    with _reading(path) as stream:
        header = _read_header(stream)
        shape = _shape(header)
        affine, notices = _geometry(header)
        return Volume(_read_voxels(stream, header, shape), affine, str(path), notices, header)


def write_nifti(path: PathLike, array: np.ndarray, like: Volume) -> None:
    """Write ``array`` atomically, with the geometry of ``like``. No other header field is carried over."""
    if array.shape != like.array.shape:
        raise ValueError(f"an array of shape {array.shape} is not on the {like.array.shape} grid of {like.source}")
    if nifti_stem(Path(path)) is None:
        raise InputError(f"{path}: the name must end in .nii or .nii.gz")
    if like.header is None:
        image = nib.Nifti1Image(array, like.affine)
        image.header.set_xyzt_units("mm")
    else:
        image = (nib.Nifti2Image if isinstance(like.header, nib.Nifti2Header) else nib.Nifti1Image)(array, None)
        for field in _GEOMETRY:
            image.header[field] = like.header[field]
    with atomic(Path(path)) as partial, _open(partial, "wb") as stream:
        image.to_stream(stream)


def write_mask(path: PathLike, mask: np.ndarray, like: Volume) -> None:
    """Write a label map as uint8 NIfTI, so that every viewer places it exactly where it places ``like``."""
    small = mask.astype(np.uint8, copy=False)
    if small is not mask and not np.array_equal(small, mask):
        raise ValueError("a mask must hold whole numbers from 0 to 255")
    write_nifti(path, small, like)
