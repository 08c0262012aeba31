"""Moving an array from one voxel grid to another.

Between grids with parallel axes, interpolation is three banded matrix products. They run a few output
slices at a time, so only the input and the output are ever held whole. Other grids go through a kernel.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy import ndimage
from torch import Tensor

from medrot._threads import split_rows
from medrot.io.volume import bounding_box, check_size
from medrot.transforms._affine_kernel import sample_rows

MODES = ("cubic", "linear", "area", "nearest", "label")
_SLAB, _BLOCK = 16, 32  # output slices, and output rows, per matrix product
_SPLINE_REACH = 12  # the interpolating cubic spline has fallen to 1e-7 here
type Clip = Callable[[Tensor], Tensor]


def unchanged(values: Tensor) -> Tensor:
    return values


class Grid(NamedTuple):
    """Voxel indices to RAS millimetres, and the number of voxels along each axis."""

    affine: np.ndarray
    shape: tuple[int, ...]

    def remapped(self, scale: Iterable[float], start: Iterable[float], shape: Iterable[float]) -> Grid:
        """The grid whose voxel i lies at this one's ``start + scale * i``."""
        matrix = np.diag([*scale, 1.0])
        matrix[:3, 3] = list(start)
        return Grid(self.affine @ matrix, tuple(int(size) for size in shape))

    def part(self, box: Sequence[slice]) -> Grid:
        """The grid of a box of voxels."""
        return self.remapped((1, 1, 1), [side.start for side in box], [side.stop - side.start for side in box])


def _cardinal_spline(distance: np.ndarray) -> np.ndarray:
    """The cubic B-spline with its prefilter folded in, which is 1 at 0 and 0 at the other integers."""
    weight = np.zeros_like(distance)
    for step in (-1, 0, 1, 2):
        knot = np.floor(distance) + step
        apart = np.abs(distance - knot)
        basis = np.where(apart < 1, 2 / 3 - apart**2 + apart**3 / 2, (2 - apart) ** 3 / 6)
        weight += math.sqrt(3) * (math.sqrt(3) - 2) ** np.abs(knot) * basis
    return weight


def _taps(positions: np.ndarray, size: int, step: float, mode: str) -> tuple[np.ndarray, np.ndarray]:
    """For each position along an axis of ``size`` voxels, the voxels it reads and their weights."""
    positions = np.clip(positions, 0, size - 1)
    if mode == "nearest" or (step <= 1 + 1e-9 and np.allclose(positions, np.rint(positions), rtol=0, atol=1e-9)):
        return np.floor(positions + 0.5).astype(int)[:, None], np.ones((len(positions), 1))
    overlap = (1 + (min(max(step, 1), size) if mode == "area" else 1)) / 2  # voxels this far apart just touch
    reach = _SPLINE_REACH if mode == "cubic" else math.ceil(overlap)
    indices = np.floor(positions).astype(int)[:, None] + np.arange(1 - reach, reach + 1)
    distances = indices - positions[:, None]
    weights = _cardinal_spline(distances) if mode == "cubic" else np.clip(overlap - np.abs(distances), 0, 1)
    indices %= max(2 * size - 2, 1)  # mirrored about the first and the last voxel
    return np.minimum(indices, 2 * size - 2 - indices), weights / weights.sum(1, keepdims=True)


def _bands(indices: np.ndarray, weights: np.ndarray, rows: int, like: Tensor) -> Iterator[tuple[slice, slice, Tensor]]:
    """The interpolation matrix as dense blocks: output range, input range, weights."""
    for start in range(0, len(indices), rows):
        read = indices[start : start + rows]
        block = np.zeros((len(read), np.ptp(read) + 1), np.float32)
        np.add.at(block, (np.arange(len(read))[:, None], read - read.min()), weights[start : start + rows])
        yield (
            slice(start, start + len(read)),
            slice(read.min(), read.max() + 1),
            torch.from_numpy(block).to(like.device),
        )


def _margins(matrix: np.ndarray) -> np.ndarray:
    """How far past the outermost voxel centres an output voxel still counts as inside the input."""
    return 0.5 * np.maximum(np.linalg.norm(matrix[:3, :3], axis=1), 1) + 1e-6


def extent(matrix: np.ndarray, low: ArrayLike, high: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """The lowest and the highest coordinates of a box, once ``matrix`` has mapped it."""
    ends = matrix[:3, :3, None] * np.c_[low, high]
    return ends.min(2).sum(1) + matrix[:3, 3], ends.max(2).sum(1) + matrix[:3, 3]


def _separable(data: Tensor, matrix: np.ndarray, mode: str, out: Tensor, above: float | None, clip: Clip) -> None:
    """Fill the part of ``out`` that lies inside ``data``. Slowest axes come first; ``matrix`` is diagonal."""
    taps = []
    for axis, margin in enumerate(_margins(matrix)):
        positions = np.round(matrix[axis, axis] * np.arange(out.shape[axis]) + matrix[axis, 3], 9)
        inside = np.flatnonzero((positions >= -margin) & (positions <= data.shape[axis] - 1 + margin))
        if not inside.size:
            return
        out = out.narrow(axis, int(inside[0]), inside.size)
        indices, weights = _taps(positions[inside], data.shape[axis], round(abs(matrix[axis, axis]), 9), mode)
        data = data.narrow(axis, indices.min(), np.ptp(indices) + 1)
        taps.append((indices - indices.min(), weights))
    down, across = list(_bands(*taps[1], _BLOCK, data)), list(_bands(*taps[2], _BLOCK, data))
    for slices, source, band in _bands(*taps[0], _SLAB, data):
        slab = clip(data[source]).to(torch.float32, memory_format=torch.contiguous_format)
        slab = (band @ slab.flatten(1)).view(-1, *slab.shape[1:])
        slab = torch.cat([block @ slab[:, read] for _, read, block in down], 1).flatten(0, 1)
        for columns, read, block in across:
            values = (slab[:, read] @ block.T).view(-1, out.shape[1], len(block))
            out[slices, :, columns] = values if above is None else values > above


def _general(data: Tensor, matrix: np.ndarray, mode: str, out: Tensor, above: float | None, clip: Clip) -> None:
    """As ``_separable``, for any ``matrix``."""
    array, order = clip(data).float().cpu().contiguous().numpy(), {"cubic": 3, "nearest": 0}.get(mode, 1)
    if mode == "cubic":
        array = ndimage.spline_filter(array, output=np.float32, mode="mirror")
    for first in range(0, len(out), _SLAB):
        slab = out[first : first + _SLAB]
        values = slab.to("cpu", torch.float32)  # what lies outside keeps its fill
        if above is not None:
            values.sub_(0.5).add_(above)  # a fill of 0 or 1 is already thresholded, and must come out the same
        kernel = partial(
            sample_rows, array, np.ascontiguousarray(matrix), _margins(matrix), order, first, values.numpy()
        )
        split_rows(kernel, len(slab) * slab.shape[1])
        slab.copy_(values if above is None else values > above)


def _labels(data: Tensor, source: Grid, target: Grid) -> Tensor:
    """``_vote``, on only that part of the target which the labels can reach."""
    array, matrix = data.cpu().numpy(), np.linalg.inv(target.affine) @ source.affine
    out = torch.from_numpy(np.zeros((len(data), *target.shape), array.dtype, "F" if array[0].flags.fnc else "C"))
    if (box := bounding_box(array)) is not None:
        found = np.unique(array[box][array[box] != 0])
        if len(found) > 1000 or (found % 1).any():
            raise ValueError('mode "label" is for a few whole numbers; give another mode for images and probabilities')
        low, high = extent(matrix, [side.start - 1 for side in box[1:]], [side.stop for side in box[1:]])
        start, stop = np.clip([(low - 1) // 2 * 2, np.ceil(high) + 2], 0, target.shape).astype(int)
        if (stop > start).all():
            reached = list(map(slice, start, stop, strict=True))
            out[:, *reached] = _vote(data, found.tolist(), source, target.part(reached))
    return out.to(data.device)


def _vote(data: Tensor, values: list[float], source: Grid, target: Grid) -> Tensor:
    """An output voxel that is more than half labelled takes the label that covers most of it."""
    best = _interpolate(data != 0, source, target, "area", 0, None)
    for x, y, z in ((0, 0, 0), (0, 1, 1), (1, 0, 1), (1, 1, 0)):
        best[:, x::2, y::2, z::2] += 1e-3  # ties go in and out as on a chessboard: labels neither shift nor shrink
    labelled = (best > 0.5005).to(data.dtype)
    if len(values) == 1:
        return labelled * data.new_tensor(values[0])
    best, out = best.zero_(), torch.zeros_like(labelled)
    for value in values:
        share = _interpolate(data == value, source, target, "area", 0, None)
        out.masked_fill_(share > best, value)
        torch.maximum(best, share, out=best)
    return out * labelled


def _interpolate(
    data: Tensor, source: Grid, target: Grid, mode: str, fill: float | None, above: float | None, clip: Clip = unchanged
) -> Tensor:
    matrix = np.linalg.inv(source.affine) @ target.affine
    steps = np.linalg.norm(matrix[:3, :3], axis=1)
    reads = sorted(range(3), key=lambda axis: -data.stride(1 + axis))  # input axes, slowest in memory first
    writes = [int(np.abs(matrix[axis, :3]).argmax()) for axis in reads]
    if len(set(writes)) < 3:
        writes = reads
    matrix = matrix[np.ix_([*reads, 3], [*writes, 3])]
    shape = [target.shape[axis] for axis in writes]
    drift = np.abs(matrix[:3, :3] - np.diag(matrix.diagonal()[:3])) @ shape
    fill_inside = _separable if drift.max() < 1e-4 else _general
    if fill_inside is _general and mode == "area" and steps.max() > 1.25:  # average along the source's own axes first
        sizes = np.where(steps > 1.25, np.ceil(source.shape / steps), source.shape)
        coarse = source.remapped(source.shape / sizes, (source.shape / sizes - 1) / 2, sizes)
        return _interpolate(
            _interpolate(data, source, coarse, mode, fill, None, clip), coarse, target, "linear", fill, above
        )

    zeros = np.zeros((len(data), *shape), np.float32 if above is None else np.uint8)  # these cost nothing until used
    out = torch.from_numpy(zeros).to(data.device)
    low, high = extent(matrix, [0, 0, 0], np.array(shape) - 1)
    for channel, result in zip(data.permute(0, *(1 + axis for axis in reads)), out, strict=True):
        if fill != 0 and (np.maximum(-low, high + 1 - channel.shape) > _margins(matrix)).any():
            outside = float(clip(channel.amin())) if fill is None else fill
            result.fill_(outside if above is None else outside > above)
        fill_inside(channel, matrix, mode, result, above, clip)
    return out.permute(0, *(1 + writes.index(axis) for axis in range(3)))


def resample(
    data: Tensor,
    source: Grid,
    target: Grid,
    mode: str,
    fill: float | None = None,
    above: float | None = None,
    clip: Clip = unchanged,
) -> Tensor:
    """``data``, a plain (channels, *source.shape) tensor, on the grid ``target``. No gradient flows through.

    Args:
        mode: "cubic" (B-spline), "linear", "area" (linear, averaging when it shrinks), "nearest", or "label".
            The last two keep the data's type; the others give float32.
        fill: the value outside the source. By default each channel's lowest, which is air in a CT; 0 for labels.
        above: if given, return ``result > above`` as uint8, without ever holding the result.
        clip: limits an image's values first, a few slices at a time.
    """
    if mode not in MODES:
        raise ValueError(f"mode must be one of {', '.join(MODES)}; got {mode!r}")
    check_size(target.shape, "the resampled grid (is the header's spacing right?)")
    with torch.autocast(data.device.type, enabled=False):
        if mode == "label":
            return _labels(clip(data.detach()), source, target)
        out = _interpolate(data.detach(), source, target, mode, fill, above, clip)
    return out.to(data.dtype) if mode == "nearest" and above is None else out
