"""Masks as runs of voxels, so that after one pass the cost goes with a mask's surface and not with its grid."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

_CHUNK = 1 << 21


def ranges(starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """``arange(start, stop)`` for each pair, joined."""
    lengths = stops - starts
    return np.arange(lengths.sum()) + np.repeat(stops - lengths.cumsum(), lengths)


@dataclass(frozen=True, eq=False)
class Runs:
    """A mask with two or three axes. Runs go along the last, and are sorted.

    Attributes:
        starts, stops: flat indices into a grid that is one larger than ``shape``, so that no row touches the next.
    """

    starts: np.ndarray
    stops: np.ndarray
    shape: tuple[int, ...]

    def __len__(self) -> int:
        return len(self.starts)

    @cached_property
    def count(self) -> int:
        """Of voxels."""
        return int((self.stops - self.starts).sum())

    @property
    def _strides(self) -> np.ndarray:
        """Of all axes but the last."""
        return np.cumprod(np.add(self.shape[:0:-1], 1))[::-1]

    def indices(self, flat: np.ndarray) -> np.ndarray:
        """(voxels, axes) from flat indices."""
        indices = np.empty((len(self.shape), len(flat)), np.int32)
        for axis, stride in enumerate(self._strides):
            indices[axis] = whole = flat // stride
            flat = flat - whole * stride
        indices[-1] = flat
        return indices.T

    def profile(self, axis: int) -> np.ndarray:
        """The voxels at each index of an axis."""
        places, lengths, size = self.indices(self.starts)[:, axis], self.stops - self.starts, self.shape[axis]
        if axis < len(self.shape) - 1:
            return np.bincount(places, lengths, size)
        return (np.bincount(places, None, size) - np.bincount(places + lengths, None, size + 1)[:-1]).cumsum()

    def _meeting(self, starts: np.ndarray, stops: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each pair of a given stretch and an own run that share a voxel, by their numbers."""
        first, last = np.searchsorted(self.stops, starts, "right"), np.searchsorted(self.starts, stops)
        return np.repeat(np.arange(len(first)), last - first), ranges(first, last)

    def __and__(self, other: Runs) -> Runs:
        theirs, ours = self._meeting(other.starts, other.stops)
        starts, stops = (
            np.maximum(self.starts[ours], other.starts[theirs]),
            np.minimum(self.stops[ours], other.stops[theirs]),
        )
        return Runs(starts, stops, self.shape)

    @cached_property
    def surface(self) -> np.ndarray:
        """The sorted flat indices of the voxels with a face on the background or on the grid's edge.

        A grid of one slice has no faces above and below, so that its surface is an outline.
        """
        long = self.stops - self.starts > 2
        core = Runs(self.starts[long] + 1, self.stops[long] - 1, self.shape)
        strides = self._strides[np.array(self.shape[:-1]) > 1]
        for shift in (*strides, *-strides):
            core = self & replace(core, starts=core.starts + shift, stops=core.stops + shift)
            core = replace(core, starts=core.starts - shift, stops=core.stops - shift)
        starts, stops = np.concatenate([self.starts, core.stops]), np.concatenate([self.stops, core.starts])
        return ranges(np.sort(starts), np.sort(stops))

    @cached_property
    def components(self) -> np.ndarray:
        """Each run's component, numbered from 0. Voxels that touch even at a corner are connected."""
        from scipy.sparse import coo_array
        from scipy.sparse.csgraph import connected_components

        shifts = np.array(list(itertools.product((-1, 0, 1), repeat=len(self.shape) - 1))) @ self._strides
        links = np.hstack(
            [self._meeting(self.starts + shift - 1, self.stops + shift + 1) for shift in shifts[shifts > 0]]
        )
        graph = coo_array((np.ones(links.shape[1]), tuple(links.astype(np.int32))), (len(self), len(self)))
        return connected_components(graph, directed=False)[1]

    def component_sizes(self) -> np.ndarray:
        """In voxels."""
        return np.bincount(self.components, self.stops - self.starts).astype(np.int64)

    def component_of(self, flat: np.ndarray) -> np.ndarray:
        """The component that holds each of these voxels of the mask."""
        return self.components[np.searchsorted(self.starts, flat, "right") - 1]


class LabelRuns:
    """A label map or boolean mask as runs of equal values. It is quickest if the last axis is the fastest in memory."""

    def __init__(self, labels: np.ndarray) -> None:
        self.shape = labels.shape
        labels = (labels.view(np.uint8) if labels.dtype == bool else labels)[(None,) * (3 - labels.ndim)]
        height, width = labels.shape[1] + 1, labels.shape[2] + 1
        planes, step = np.flatnonzero(labels.max((1, 2))), max(1, _CHUNK // (height * width))
        edges, values = [np.zeros(0, np.int64)], [np.zeros(0, labels.dtype)]
        for group in np.split(planes, np.flatnonzero(np.diff(planes // step)) + 1) if len(planes) else ():
            block = labels[group[0] : group[-1] + 1]
            rows = np.flatnonzero(block.max(0).max(1))
            numbers = np.add.outer(np.arange(group[0], group[-1] + 1) * height, rows).ravel()
            flat = np.zeros(1 + len(numbers) * width, labels.dtype)
            flat[1:].reshape(len(block), -1, width)[..., :-1] = block[:, rows]
            changes = np.flatnonzero(flat[1:] != flat[:-1])
            row = changes // width
            edges.append(changes + (numbers[row] - row) * width)
            values.append(flat[1:][changes])
        self._edges, self._values = np.concatenate(edges), np.concatenate(values)

    def values(self) -> list[int]:
        """Those above 0 that occur."""
        return (np.flatnonzero(np.bincount(self._values)[1:]) + 1).tolist()

    def select(self, values: Sequence[int]) -> Runs:
        """The voxels with one of ``values``."""
        edges = self._edges[np.diff(np.isin(self._values, values), prepend=False)]
        return Runs(edges[::2].copy(), edges[1::2].copy(), self.shape)
