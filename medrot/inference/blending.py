"""From the labels' probabilities, of one bundle or several, to a mask on the scan's grid, a slab at a time."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from medrot.inference.slabs import Stream
from medrot.io.volume import bounding_box
from medrot.transforms._meta import grid_of, plain
from medrot.transforms.resampling import Grid, extent, resample

_SLAB = 16
_NEGLIGIBLE = 0.01
#: For a box of the scan's slices, in order: each label's probability there, or None where all are negligible.
type Reader = Callable[[slice], Tensor | None]


class OnScanGrid:
    """Reads probabilities onto the grid ``scan``, from the feet up, keeping only the slices that are still needed.

    Both grids have z last, running towards the head.
    """

    def __init__(self, pred: Tensor | Stream, scan: Grid) -> None:
        self.grid, self.scan = pred.grid if isinstance(pred, Stream) else grid_of(pred), scan
        self._coming: Iterator[Tensor] = pred.slabs if isinstance(pred, Stream) else iter([plain(pred)])
        self._held, self._first = next(self._coming), 0

    def __call__(self, slices: slice) -> Tensor | None:
        target = self.scan.part([slice(0, self.scan.shape[0]), slice(0, self.scan.shape[1]), slices])
        low, high = extent(np.linalg.inv(self.grid.affine) @ target.affine, [0, 0, 0], np.subtract(target.shape, 1))
        start, last = np.clip([np.floor(low[2]) - 1, np.ceil(high[2]) + 1], 0, self.grid.shape[2] - 1).astype(int)
        parts, stop = [self._held], self._first + self._held.shape[3]
        while stop <= last:
            parts.append(next(self._coming))
            stop += parts[-1].shape[3]
        self._held = (torch.cat(parts, 3) if len(parts) > 1 else parts[0])[..., start - self._first :]
        self._first, held = start, self._held[..., : last + 1 - start]
        if float(held.sum(0).amax()) < _NEGLIGIBLE:
            return None
        source = self.grid.part([slice(0, self.grid.shape[0]), slice(0, self.grid.shape[1]), slice(start, last + 1)])
        return resample(held.permute(0, 3, 2, 1).contiguous().permute(0, 3, 2, 1), source, target, "linear", fill=0)


def decide(readers: Sequence[Reader], shape: Sequence[int], threshold: float) -> Tensor:
    """(1, *shape) uint8: the likeliest label wherever the labels' mean probabilities sum to over ``threshold``."""
    mask = torch.from_numpy(np.zeros(shape, np.uint8, "F"))
    for start in range(0, shape[2], _SLAB):
        slices = slice(start, min(start + _SLAB, shape[2]))
        if found := [part for read in readers if (part := read(slices)) is not None]:
            total, *others = sorted(found, key=len, reverse=True)
            for other in others:
                total[: len(other)] += other
            labelled = sum(total[1:], total[0]) > threshold * len(readers)
            if box := bounding_box(labelled.numpy()):
                likeliest = total[:, *box].max(0).indices + 1
                mask[..., slices][box] = likeliest * labelled[box]
    return mask[None]
