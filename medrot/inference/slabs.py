"""A 3D network slid through a volume, whose output comes a few slices at a time."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from monai.data.utils import compute_importance_map, dense_patch_slices
from monai.inferers import Inferer
from monai.utils import ensure_tuple_rep
from torch import Tensor

from medrot.transforms._meta import plain, with_meta
from medrot.transforms.resampling import Grid


class Stream(NamedTuple):
    """A (channels, x, y, z) volume that is computed as it is read: ``slabs`` follow one another along z."""

    grid: Grid
    slabs: Iterator[Tensor]


class SlabInferer(Inferer):
    """MONAI's ``SlidingWindowInferer`` with Gaussian blending, holding no more output than one window's slices.

    Args:
        roi_size: the window, as (x, y, z). The first axis must run left to right, as it does in a bundle.
        overlap, sigma_scale: for all axes, or for each.
        padding_mode: for a volume smaller than the window: "constant" pads with 0, and "replicate" with its edge.
        flip: average with the output for the mirrored window.
    """

    def __init__(
        self,
        roi_size: Sequence[int],
        sw_batch_size: int = 1,
        overlap: float | Sequence[float] = 0.25,
        sigma_scale: float | Sequence[float] = 0.25,
        padding_mode: str = "constant",
        flip: bool = False,
    ) -> None:
        super().__init__()
        self.roi_size, self.overlap = ensure_tuple_rep(roi_size, 3), ensure_tuple_rep(overlap, 3)
        if min(*self.roi_size, sw_batch_size) < 1 or not 0 <= min(self.overlap) <= max(self.overlap) < 1:
            raise ValueError("roi_size and sw_batch_size must be positive, and overlap at least 0 and under 1")
        self.batch_size, self.padding_mode, self.flip = sw_batch_size, padding_mode, flip
        self.weights = compute_importance_map(self.roi_size, "gaussian", sigma_scale)

    def _predict(self, windows: Tensor, network: Callable[[Tensor], Tensor]) -> Tensor:
        return (network(windows) + network(windows.flip(2)).flip(2)) / 2 if self.flip else network(windows)

    def stream(self, volume: Tensor, network: Callable[[Tensor], Tensor]) -> Iterator[Tensor]:
        """The (outputs, x, y, some slices) that follow one another, for a (channels, x, y, z) volume."""
        sizes, depth, weights = volume.shape[1:], self.roi_size[2], self.weights.to(volume.device)
        padded = [max(pair) for pair in zip(sizes, self.roi_size, strict=True)]
        before = [(whole - size) // 2 for whole, size in zip(padded, sizes, strict=True)]
        padding = [side for axis in (2, 1, 0) for side in (before[axis], padded[axis] - sizes[axis] - before[axis])]
        steps = [max(1, int(side * (1 - share))) for side, share in zip(self.roi_size, self.overlap, strict=True)]
        places = dense_patch_slices(padded[:2], self.roi_size[:2], steps[:2])
        starts = [window.start for (window,) in dense_patch_slices(padded[2:], [depth], steps[2:])]
        x, y, z = (slice(low, low + size) for low, size in zip(before, sizes, strict=True))
        held: Any = None  # the weighted sums, then the weights
        for start, following in itertools.pairwise([*starts, padded[2]]):
            slab = F.pad(volume[None, ..., start : start + depth].float(), padding, self.padding_mode)[0]
            for batch in itertools.batched(places, self.batch_size, strict=False):
                outputs = self._predict(torch.stack([slab[:, *place] for place in batch]), network)
                if held is None:
                    held = outputs.new_zeros(outputs.shape[1] + 1, depth, *padded[:2]).permute(0, 2, 3, 1)
                for place, output in zip(batch, outputs, strict=True):
                    held[:-1, *place].addcmul_(output, weights)
                    held[-1, *place] += weights
            done = held[..., : following - start]
            yield (done[:-1] / done[-1])[:, x, y, z]
            held[..., : depth - done.shape[3]] = held[..., done.shape[3] :].clone()
            held[..., depth - done.shape[3] :] = 0

    def __call__(self, inputs: Tensor, network: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Tensor:
        """The whole output, from (batch, channels, x, y, z) to (batch, outputs, x, y, z)."""
        streams = (self.stream(volume, lambda part: network(part, *args, **kwargs)) for volume in plain(inputs))
        return with_meta(torch.stack([torch.cat(list(slabs), 3) for slabs in streams]), inputs)
