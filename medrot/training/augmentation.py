"""Augmentation of one training slice: a dictionary of plain (channels, x, y) tensors, "image" and "label".

MONAI's equivalents track metadata and treat all channels alike; ours take a fraction of a millisecond,
and leave the mask channels that follow the CT's alone.
"""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from monai.transforms import Randomizable, Transform
from torch import Tensor

Data = Mapping[Hashable, Any]


class _Random(Randomizable, Transform):
    def _log_uniform(self, bounds: Sequence[float]) -> float:
        return math.exp(self.R.uniform(math.log(bounds[0]), math.log(bounds[1])))

    def _normal(self, *shape: int) -> Tensor:
        return torch.randn(shape, generator=torch.Generator().manual_seed(int(self.R.randint(2**31))))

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
        both = torch.cat([data["image"], data["label"]])
        angle, step = math.radians(self.R.uniform(-self.degrees, self.degrees)), 1 / self._log_uniform(self.zoom)
        aspect = self._log_uniform(self.zoom) ** 0.25
        offsets = (torch.arange(self.size) - (self.size - 1) / 2) * step
        u, v = (offsets + self.R.uniform(-1, 1) * self.shift * self.size * step for _ in range(2))
        u, v = u[:, None] * aspect * (self.R.choice((-1, 1)) if self.mirror else 1), v / aspect
        x = data["centre"][0] + u * math.cos(angle) - v * math.sin(angle)
        y = data["centre"][1] + u * math.sin(angle) + v * math.cos(angle)
        grid = torch.stack([(2 * y + 1) / both.shape[2] - 1, (2 * x + 1) / both.shape[1] - 1], -1)
        patch = F.grid_sample(both[None], grid[None], align_corners=False)[0]
        return {**data, "image": patch[: len(data["image"])], "label": patch[len(data["image"]) :]}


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
        image = data["image"].clone()
        ct = image[: self.channels]
        tissue = (ct * 20).clamp_(0, 1) if self.gamma else None
        if self.gamma:
            ct.clamp_(min=1e-6).log_().mul_(self._log_uniform(self.gamma)).exp_()
        ct.mul_(self._log_uniform(self.gain)).add_(self.R.uniform(-self.shift, self.shift))
        if self.noise and self.R.rand() < 0.5:
            ct.add_(self._normal(*ct.shape), alpha=self.R.uniform(0, self.noise))
        if tissue is not None:
            ct.clamp_(0, self._log_uniform(self.ceiling) if self.ceiling else 1).mul_(tissue)
        return {**data, "image": image}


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


class RandLesiond(_Random):
    """Paint a dark, lumpy ball into the organ, through all the neighbouring slices.

    Args:
        depths: each CT channel's distance from the middle slice, in pixels.
        radius, contrast: ranges, in pixels and in the image's units.
        target: True if lesions are what is learnt: the organ is the last image channel, and the label gains
            the lesion. False if the organ is: it is the label, and stays so.
    """

    def __init__(
        self, prob: float, depths: Sequence[float], radius: Sequence[float], contrast: Sequence[float], target: bool
    ) -> None:
        self.prob, self.radius, self.contrast, self.target = prob, radius, contrast, target
        self.depths = torch.tensor(depths, dtype=torch.float32)[:, None, None]

    def __call__(self, data: Data) -> Data:
        organ = data["image" if self.target else "label"][-1]
        if self.R.rand() >= self.prob or not len(places := (organ > 0.9).nonzero()):
            return data
        x, y = places[self.R.randint(len(places))]
        radius, angle = self._log_uniform(self.radius), self.R.uniform(0, math.pi)
        u, v = (torch.arange(organ.shape[0]) - x)[:, None], torch.arange(organ.shape[1]) - y
        u, v = u * math.cos(angle) - v * math.sin(angle), u * math.sin(angle) + v * math.cos(angle)
        aspect, w = self.R.uniform(1, 1.25), self.depths - self.R.uniform(-0.85, 0.85) * radius
        lumps = self._smooth(radius, organ) * self.R.uniform(0.03, 0.15) * radius
        depth = radius + lumps - ((u * aspect) ** 2 + (v / aspect) ** 2 + w**2).sqrt()  # pixels below the surface
        share = torch.sigmoid(depth / self.R.uniform(0.3, 0.5 + 0.05 * radius)) * organ
        darkening = self._log_uniform(self.contrast) * (
            1 + self._smooth(self.R.uniform(2, 8), organ) * self.R.uniform(0, 0.3)
        )
        image = data["image"].clone()
        ct, level = image[: len(depth)], image[len(depth) // 2][organ > 0.9].median()
        lesion = torch.minimum(ct, level + (ct - level) / 2) - darkening  # vessels fade inside it
        ct.lerp_(lesion, share)
        if not self.target:
            return {**data, "image": image}
        return {
            **data,
            "image": image,
            "label": data["label"].maximum((depth[len(depth) // 2] + 0.5).clamp(0, 1) * organ),
        }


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
