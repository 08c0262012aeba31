"""Running a pipeline's steps together, without building the volumes between them."""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from medrot.io.volume import bounding_box, check_size
from medrot.transforms._meta import grid_of, inside, plain, with_meta
from medrot.transforms.intensity import ClipHUd, MaskLiverd
from medrot.transforms.resampling import Grid, extent, resample, unchanged
from medrot.transforms.spatial import PadOrCropd, Regrid, Resampled, ResizeSlicesd

_Box = Sequence[slice]


def _needed(source: Grid, part: Grid, mode: str) -> _Box:
    """The voxels of ``source`` that interpolation onto ``part`` reads."""
    low, high = extent(np.linalg.inv(source.affine) @ part.affine, [-1, -1, -1], part.shape)
    reach = 13 if mode == "cubic" else 2
    start = np.clip(np.floor(low) - reach, 0, np.array(source.shape) - 1).astype(int)
    return list(map(slice, start, np.clip(np.ceil(high) + reach + 1, start + 1, source.shape).astype(int), strict=True))


def _masked(image: Tensor, chain: Sequence[tuple[Regrid, str | None]], mask: Tensor, fill: float) -> Tensor:
    """``image`` through each change of grid, then set to ``fill`` outside ``mask``: computed only near the mask."""
    grids, modes, blank = [grid_of(image)], [], image
    for regrid, mode in chain:
        grids.append(regrid.target(blank))
        check_size(grids[-1].shape, "the resampled grid (is the header's spacing right?)")
        modes.append(regrid.mode_for(image, mode))
        shaped = torch.zeros(()).expand(len(image), *grids[-1].shape)
        blank = regrid.traced(with_meta(shaped, blank, grids[-1]), grids[-2], modes[-1])
    kept = inside(mask, blank)
    out = torch.full((len(image), *grids[-1].shape[::-1]), float(fill), device=image.device).permute(0, 3, 2, 1)
    if box := bounding_box(kept[0].cpu().numpy()):
        boxes: list[_Box] = [box]
        for index in reversed(range(len(chain))):
            boxes.insert(0, _needed(grids[index], grids[index + 1].part(boxes[0]), modes[index]))
        values, parts = plain(image)[:, *boxes[0]], list(map(Grid.part, grids, boxes, strict=True))
        lowest = float(plain(image).amin())
        for index, (regrid, _) in enumerate(chain):
            outside = lowest if regrid.fill is None else regrid.fill
            values = resample(values, parts[index], parts[index + 1], modes[index], outside)
        out[:, *box] = torch.where(kept[:, *box], values, fill)
    return with_meta(out, blank)


class _Composed:
    def __init__(self, regrids: Sequence[Any], masking: Any) -> None:
        self.regrids, self.masking = regrids, masking

    def __call__(self, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
        out, chains = dict(data), defaultdict(list)
        for step in self.regrids:
            for key, mode in step.key_iterator(data, step.modes):
                if key in self.masking.keys and key != self.masking.mask_key:
                    chains[key].append((step.regrid, mode))
                else:
                    out[key] = step.regrid(out[key], mode)
        mask, fill = out[self.masking.mask_key], self.masking.transform.fill
        return out | {key: _masked(out[key], chains[key], mask, fill) for key in self.masking.key_iterator(out)}


def _clipped(clip: ClipHUd, step: Resampled, data: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
    out = dict(data)
    for key, mode in step.key_iterator(data, step.modes):
        out[key] = step.regrid(data[key], mode, clip.transform if key in clip.keys else unchanged)
    return out


def compose_geometry(steps: Sequence[Any]) -> list[Any]:
    """The same pipeline, in less time and memory.

    Changes of grid just before a ``MaskLiverd`` skip what it would blank, and a ``Resampled`` does the work of a
    ``ClipHUd`` just before it, as it reads.
    """
    composed: list[Any] = []
    for step in steps:
        regrids: list[Any] = []
        while type(step) is MaskLiverd and composed and type(composed[-1]) in (Resampled, PadOrCropd, ResizeSlicesd):
            regrids.insert(0, composed.pop())
        composed.append(_Composed(regrids, step) if regrids else step)
    for index in reversed(range(len(composed) - 1)):
        clip, step = composed[index : index + 2]
        if type(clip) is ClipHUd and type(step) is Resampled and set(clip.keys) <= set(step.keys):
            composed[index : index + 2] = [partial(_clipped, clip, step)]
    return composed
