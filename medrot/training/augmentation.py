"""Augmentation of one training slice: a dictionary of plain (channels, x, y) tensors, "image" and "label".

MONAI's equivalents track metadata and treat all channels alike; ours take a fraction of a millisecond,
and leave the mask channels that follow the CT's alone.
"""

import math
from collections.abc import Hashable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from monai.transforms import Randomizable, Transform
from torch import Tensor

from medrot.training._kernels import power, vary, warp

type Data = Mapping[Hashable, Any]


@cache
def _noise(size: int) -> Tensor:
    return torch.randn(size, generator=torch.Generator().manual_seed(0))


class _Random(Randomizable, Transform):
    def _log_uniform(self, bounds: Sequence[float]) -> float:
        return math.exp(self.R.uniform(math.log(bounds[0]), math.log(bounds[1])))

    def _normal(self, *shape: int) -> Tensor:
        """Not to be written to. Drawing fresh numbers would cost more than all the rest of a sample."""
        size = math.prod(shape)
        bank = _noise(2 ** max(20, size.bit_length() + 2))
        start = self.R.randint(len(bank) - size)
        return bank[start : start + size].view(shape)

    def _smooth(self, cell: float, like: Tensor) -> Tensor:
        """A field of about unit spread, with bumps ``cell`` pixels across."""
        coarse = self._normal(1, 1, *(int(size / cell) + 2 for size in like.shape))
        return F.interpolate(coarse, like.shape, mode="bilinear")[0, 0] * 1.5


class RandPatchd(_Random):
    """Cut a square patch near "centre", turned, zoomed and perhaps mirrored in one interpolation. Outside is 0.

    Args:
        size: the patch's side in pixels.
        shift: how far "centre" may lie from the patch's own, as a share of ``size``.
    """

    def __init__(
        self, size: int, shift: float = 0.3, degrees: float = 0, zoom: Sequence[float] = (1, 1), mirror: bool = False
    ) -> None:
        self.size, self.shift, self.degrees, self.zoom, self.mirror = size, shift, degrees, zoom, mirror

    def __call__(self, data: Data) -> Data:
        angle, step = math.radians(self.R.uniform(-self.degrees, self.degrees)), 1 / self._log_uniform(self.zoom)
        aspect = self._log_uniform(self.zoom) ** 0.25
        first = self.R.uniform(-1, 1, 2) * self.shift * self.size - (self.size - 1) / 2
        scales = [step * aspect * (-1 if self.mirror and self.R.rand() < 0.5 else 1), step / aspect]
        turn = np.array([[math.cos(angle), -math.sin(angle)], [math.sin(angle), math.cos(angle)]]) * scales
        matrix = np.column_stack([turn, turn @ first + data["centre"]])
        patches = {key: warp(data[key].numpy(), matrix, self.size) for key in ("image", "label")}
        return {**data, **{key: torch.from_numpy(patch) for key, patch in patches.items()}}


class RandIntensityd(_Random):
    """Vary the contrast of the first ``channels`` image channels, and add noise to half of the samples.

    Args:
        gain, shift, noise: the range of a factor, the largest offset, and the largest standard deviation.
        gamma: for an image scaled to 0..1, the range of an exponent. It moves the soft tissues' level, as
            contrast agent does. The result is then clipped to 0..1 again, and air stays 0.
        ceiling: the range from which that upper limit is drawn, if it is not 1.
    """

    def __init__(
        self,
        channels: int,
        gain: Sequence[float] = (1, 1),
        shift: float = 0,
        noise: float = 0,
        gamma: Sequence[float] | None = None,
        ceiling: Sequence[float] | None = None,
    ) -> None:
        self.ceiling = ceiling
        self.channels, self.gain, self.shift, self.noise, self.gamma = channels, gain, shift, noise, gamma

    def __call__(self, data: Data) -> Data:
        image = np.ascontiguousarray(data["image"].numpy(), np.float32)
        out, size = np.empty_like(image), self.channels * image[0].size
        out[self.channels :] = image[self.channels :]
        curve, settings = power(self._log_uniform(self.gamma) if self.gamma else None), [self._log_uniform(self.gain)]
        settings += [self.R.uniform(-self.shift, self.shift), self.R.uniform(0, self.noise) * (self.R.rand() < 0.5)]
        settings += [self._log_uniform(self.ceiling) if self.ceiling else 1]
        vary(
            image.reshape(-1), curve, self._normal(size).numpy(), out.reshape(-1)[:size], np.array(settings, np.float32)
        )
        return {**data, "image": torch.from_numpy(out)}


class RandMaskWarpd(_Random):
    """Move the edge of the last image channel, a reference organ mask, as a first stage's errors would.

    Args:
        pixels: the standard deviation of a smooth displacement is drawn from 0 up to this.
    """

    def __init__(self, pixels: float) -> None:
        self.pixels = pixels

    def __call__(self, data: Data) -> Data:
        image = data["image"]
        width, height = image.shape[1:]
        field = F.interpolate(self._normal(1, 2, 6, 6), (width, height), mode="bilinear").permute(0, 2, 3, 1)
        grid = F.affine_grid(torch.eye(2, 3)[None], [1, 1, width, height], align_corners=False)
        grid += field * (2 * self.R.uniform(0, self.pixels) / width)
        mask = F.grid_sample(image[None, -1:], grid, padding_mode="border", align_corners=False)[0]
        return {**data, "image": torch.cat([image[:-1], mask])}


class RandDecoyd(_Random):
    """Replace the sample, for an image scaled to 0..1, by a drawn object that holds no organ.

    Abdominal scans never show the network that smooth soft tissue can be anything but liver, so it would
    find one in every head and every water phantom. A decoy is an oval of such tissue, from a limb's size to
    more than the patch's, often inside a skull and a scalp.
    """

    def __init__(self, prob: float, depths: Sequence[float]) -> None:
        self.prob, self.depths = prob, torch.tensor(depths, dtype=torch.float32)[:, None, None]

    def __call__(self, data: Data) -> Data:
        if self.R.rand() >= self.prob:
            return data
        plane, skull = data["label"][0], self.R.rand() < 0.6
        radius = self.R.uniform(15, 36) if skull else self._log_uniform((15, 120))
        u, v = (torch.arange(size) - size * self.R.uniform(0.3, 0.7) for size in plane.shape)
        aspect, w = self.R.uniform(0.8, 1.25), (self.depths + self.R.uniform(-0.8, 0.8) * radius) * skull
        lumps = self._smooth(radius / 2, plane) * self.R.uniform(0, 1.5)
        depth = radius + lumps - ((u[:, None] * aspect) ** 2 + (v / aspect) ** 2 + w**2).sqrt()
        level = self.R.uniform(0.3, 0.5) if skull else self.R.uniform(0.15, 0.85)
        tissue = level + self._smooth(self.R.uniform(2, 8), plane) * self.R.uniform(0, 0.04)
        if skull:
            fluid = torch.sigmoid(4 * (self._smooth(self.R.uniform(2, 10), plane) - self.R.uniform(1, 3)))
            bone = (depth.clamp(max=0) + self.R.uniform(1.5, 4)).clamp(0, 1) * (1 - depth.clamp(0, 1))
            tissue = torch.lerp(tissue - 0.15 * fluid, torch.ones_like(depth), bone)
            depth = depth + self.R.uniform(3, 6)
        return {**data, "image": tissue * depth.clamp(0, 1), "label": torch.zeros_like(data["label"])}
