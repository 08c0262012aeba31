"""From stored pixels to a volume of Hounsfield units.

imagecodecs decodes, since it lets threads run side by side; pydicom's own decoders hold the interpreter's lock.
"""

import io
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import batched
from typing import IO, Any

import imagecodecs
import numpy as np
import pydicom
from pydicom import uid
from pydicom.encaps import generate_frames
from pydicom.pixels.utils import get_j2k_parameters

from medrot._cores import cores
from medrot.errors import InputError
from medrot.io.dicom.files import Opener
from medrot.io.dicom.grouping import grouped
from medrot.io.dicom.headers import Layout, Slice
from medrot.io.dicom.series import Series
from medrot.io.dicom.stack import nearest_slices, origins
from medrot.io.files import reading
from medrot.io.volume import Acquisition, Volume

AIR_HU = -1024
_HU_NAMES = ("", "HU", "US", "HU_MOD", "HOUNSFIELD", "HOUNSFIELD UNIT", "HOUNSFIELD UNITS", "UNSPECIFIED")


def stored_frames(stream: IO[bytes], layout: Layout) -> Iterator[bytes]:
    """Each frame's bytes, from a stream that stands at the start of the pixel data."""
    if layout.syntax not in uid.AllTransferSyntaxes or layout.syntax in uid.MPEGTransferSyntaxes:
        raise InputError(f"the transfer syntax {layout.syntax} is not read; export it uncompressed")
    if layout.syntax.is_encapsulated:
        return generate_frames(stream, number_of_frames=layout.frames)
    return (stream.read(layout.rows * layout.columns * layout.bits_allocated // 8) for _ in range(layout.frames))


def _in_bits(values: np.ndarray, bits: int) -> np.ndarray:
    """Without the unused high bits, which may hold anything."""
    spare = 8 * values.itemsize - bits
    return (values << spare) >> spare if spare > 0 else values


def decode(data: bytes, layout: Layout) -> np.ndarray:
    """One frame's stored values, as (rows, columns)."""
    syntax, bits = layout.syntax, layout.bits_stored
    kind = np.dtype(f"{'<' if syntax.is_little_endian else '>'}{'ui'[layout.signed]}{layout.bits_allocated // 8}")
    values: Any
    if syntax == uid.RLELossless:
        values = np.frombuffer(imagecodecs.dicomrle_decode(data, kind), kind)
    elif not syntax.is_encapsulated:
        values = np.frombuffer(data, kind, len(data) // kind.itemsize)
    elif b"\xff\xd9" not in data[-16:]:  # the decoders would make up the rest
        raise EOFError("a compressed frame has no end")
    elif syntax in uid.JPEG2000TransferSyntaxes:
        values, coded = imagecodecs.jpeg2k_decode(data), get_j2k_parameters(data)
        if coded.get("is_signed", layout.signed) != layout.signed:
            bits = min(bits, int(coded["precision"]))
    elif syntax in uid.JPEGLSTransferSyntaxes:
        values = imagecodecs.jpegls_decode(data)
    else:
        values = imagecodecs.jpeg8_decode(data)
    if values.size != layout.rows * layout.columns:
        raise EOFError(f"a frame has {values.size} pixels of {layout.rows} x {layout.columns}")
    return _in_bits(values.astype(kind.newbyteorder("="), copy=False), bits).reshape(layout.rows, layout.columns)


def _padding(stored: np.ndarray, item: Slice, bits: int) -> np.ndarray | None:
    """Where the frame lies outside the scanner's field."""
    limits = _in_bits(np.array(item.header.padding, np.int64).astype(stored.dtype), bits)
    if not limits.size:  # an undeclared negative padding, stored unsigned
        return stored == stored[0, 0] if int(stored[0, 0]) * item.slope + item.intercept >= 2**15 else None
    low, high = sorted(int(limit) * item.slope + item.intercept for limit in limits[[0, -1]])
    if low == high == AIR_HU:
        return None
    padded = stored == limits[0] if low == high else (stored >= limits.min()) & (stored <= limits.max())
    if high > -1000 and low <= 3071 and padded.any():  # tissue can have this value too
        from scipy import ndimage

        regions = ndimage.label(padded)[0]
        padded &= np.isin(regions, regions[[0, 0, -1, -1], [0, -1, 0, -1]])
    return padded


def _rescale(stored: np.ndarray, item: Slice, bits: int, out: np.ndarray) -> None:
    values: np.ndarray = stored.astype(np.float32 if stored.itemsize < 4 else np.float64)
    if item.slope != 1:
        values *= item.slope
    values += item.intercept
    if (padded := _padding(stored, item, bits)) is not None:
        np.copyto(values, AIR_HU, where=padded)
    if not (values.min() >= -(2**15) and values.max() < 2**15):
        raise InputError(f"the values are not Hounsfield units: they run from {values.min():g} to {values.max():g}")
    out[:] = values


def _read_file(opener: Opener, wanted: list[tuple[Slice, np.ndarray]], each: Callable, ct: bool) -> None:
    """Put frames of one file into their arrays."""
    header, frames = wanted[0][0].header, {item.index: (item, out) for item, out in wanted}
    layout = header.layout
    assert layout

    def put(numbered: tuple[int, bytes]) -> None:
        (item, out), stored = frames[numbered[0]], decode(numbered[1], layout)
        if ct:
            _rescale(stored, item, layout.bits_stored, out)
        else:
            out[:] = stored

    with reading(header.file.path), opener.open(header.file) as stream:
        pixels = stream if layout.offset else io.BytesIO(pydicom.dcmread(stream).PixelData)
        pixels.seek(layout.offset or 0)
        chosen = (numbered for numbered in enumerate(stored_frames(pixels, layout)) if numbered[0] in frames)
        if len(list((each if layout.syntax.is_encapsulated else map)(put, chosen))) < len(frames):
            raise EOFError("it ends before its last frame")
        while header.file.archive and stream.read(1 << 20):  # a zip tests its checksum on reaching the end
            pass


def _read_slices(slices: list[Slice], out: np.ndarray, ct: bool) -> None:
    files = grouped(zip(slices, out, strict=True), lambda pair: pair[0].header)
    with Opener() as opener, ThreadPoolExecutor(cores()) as pool:
        if len(files) < len(slices):
            for wanted in files:
                _read_file(opener, wanted, pool.map, ct)
        else:
            list(pool.map(lambda wanted: _read_file(opener, wanted, map, ct), files))


def _check_copies(series: Series, voxels: np.ndarray, ct: bool) -> None:
    repeats = [(item, number) for number, level in enumerate(series.levels) for item in level[1:]]
    for batch in batched(repeats, 64, strict=False):
        copies = np.empty((len(batch), *voxels.shape[1:]), voxels.dtype)
        _read_slices([item for item, _ in batch], copies, ct)
        for (item, number), copy in zip(batch, copies, strict=True):
            if not np.array_equal(copy, voxels[number]):
                raise InputError(
                    f"{item.header.file.path} and {series.levels[number][0].header.file.path} are different slices at "
                    "one position, and no acquisition number tells the two volumes apart; put each in its own folder"
                )


def _evenly(voxels: np.ndarray, places: np.ndarray, count: int, nearest: bool) -> np.ndarray:
    """Slices at ``places``, interpolated at 0, 1, 2, ..."""
    if nearest:
        return voxels[nearest_slices(places, count)]
    out = np.empty((count, *voxels.shape[1:]), voxels.dtype)
    for result, at in zip(out, np.interp(range(count), places, range(len(places))), strict=True):
        if abs(at - round(at)) < 1e-3:
            result[:] = voxels[round(at)]
        else:
            mixed = voxels[int(at)] * np.float32(1 - at % 1) + voxels[int(at) + 1] * np.float32(at % 1)
            result[:] = mixed if voxels.dtype.kind == "f" else np.rint(mixed)
    return out


def on_acquired_slices(mask: np.ndarray, series: Series) -> np.ndarray:
    """A mask of an uneven series in which each slice repeats the nearest acquired one, as its SEG does when read."""
    places = series.stack().places
    return mask if places is None else _evenly(mask.T[np.rint(places).astype(int)], places, mask.shape[2], True).T


def read_series(series: Series, source: str, ct: bool = True) -> Volume:
    """A volume of columns, rows and slices: in Hounsfield units, or with ``ct`` off a label's stored values."""
    with reading(source):
        stack, slices, header = series.stack(), series.slices, series.header
        assert header.layout
        if ct and (units := sorted({item.unit for item in slices if item.unit.upper() not in _HU_NAMES})):
            raise InputError(f"the values are not Hounsfield units: they are given as {units[0]}")
        if ct and 0 < len(bare := [item for item in slices if not item.rescaled]) < len(slices):
            raise InputError(f"{bare[0].header.file.path} lacks the RescaleIntercept that the other slices have")
        whole = all(item.slope.is_integer() and item.intercept.is_integer() for item in slices)
        voxels = np.empty((len(slices), header.layout.rows, header.layout.columns), np.int16 if whole else np.float32)
        _read_slices(slices, voxels, ct)
        _check_copies(series, voxels, ct)
    acquired = None
    if stack.places is not None:
        voxels, acquired = (
            _evenly(voxels, stack.places, stack.length, not ct),
            origins([s.plane for s in slices]).tolist(),
        )
    notices = stack.notices + ("it has been through lossy compression",) * any(item.header.lossy for item in slices)
    acquisition = Acquisition(header.frame_uid, header.series_uid, acquired)
    return Volume(voxels.T, stack.affine, source, notices, acquisition=acquisition)
