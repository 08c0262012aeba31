"""Synthetic lesions, for a cohort that holds too few real ones."""

from collections.abc import Sequence

import torch
from torch import Tensor

from medrot.training.augmentation import Data, _Random


class RandTumoursd(_Random):
    """Paint a few lesions into the organ of one sample, through all its neighbouring slices.

    The image is 0 for fat, and "label" has the organ first. A lesion is a lumpy ball that darkens the tissue: an even,
    sharp cyst, or a mottled tumour with a faint rim about a darker core. A second label channel gains them.

    Args:
        depths: each image channel's distance from the middle slice, in pixels.
        radius: the range, in pixels.
        darkening: the range of the share of the organ's level that a core loses.
        most: lesions in a sample.
    """

    def __init__(
        self, prob: float, depths: Sequence[float], radius: Sequence[float], darkening: Sequence[float] = (0.15, 0.7),
        most: int = 3,
    ) -> None:  # fmt: skip
        self.prob, self.radius, self.darkening, self.most = prob, radius, darkening, most
        self.depths = torch.tensor(depths, dtype=torch.float32)[:, None, None]

    def _paint(
        self, ct: Tensor, label: Tensor, centre: Sequence[int], radius: float, darkening: float, level: float
    ) -> None:
        box = [slice(max(middle - int(1.6 * radius) - 4, 0), middle + int(1.6 * radius) + 5) for middle in centre]
        ct, label = ct[:, *box], label[:, *box]
        organ, cyst = label[0], darkening > 0.45 and self.R.rand() < 0.6
        u, v = (
            torch.arange(size) + side.start - middle
            for size, side, middle in zip(organ.shape, box, centre, strict=True)
        )
        aspect, w = self.R.uniform(0.8, 1.25), self.depths - self.R.uniform(-0.8, 0.8) * radius
        lumps = self._smooth(radius * 0.8, organ) * self.R.uniform(0.02, 0.07 if cyst else 0.17) * radius
        depth = radius + lumps - ((u[:, None] * aspect) ** 2 + (v / aspect) ** 2 + w**2).sqrt()  # below the surface
        loss = torch.full_like(depth, darkening)
        if not cyst:
            rim = self.R.uniform(0.35, 1)
            loss *= rim + (1 - rim) * torch.sigmoid((depth / radius - self.R.uniform(0.15, 0.5)) * 10)
            loss *= 1 + self._smooth(self.R.uniform(2, 6), organ) * self.R.uniform(0, 0.3)
        # Only the middle slice's organ is known. In the others, what is far darker than it stays as it is.
        share = torch.sigmoid((depth - 0.1) / self.R.uniform(0.3, 0.55 + 0.04 * radius * (not cyst))) * organ
        ct.lerp_(torch.minimum(ct, (ct - level).clamp_(-0.12 * level, 0.1 * level) + level * (1 - loss)), share)
        label[1:] = label[1:].maximum((depth[len(depth) // 2] + 0.5).clamp(0, 1) * organ)

    def __call__(self, data: Data) -> Data:
        healthy = data["label"][0] - data["label"][1:].sum(0) > 0.9
        if self.R.rand() >= self.prob or len(places := healthy.nonzero()) < 50:
            return data
        image, label = data["image"].clone(), data["label"].clone()
        ct, darkening = image[: len(self.depths)], self._log_uniform(self.darkening)
        level = float(ct[len(ct) // 2][healthy].median())
        for _ in range(self.R.randint(self.most) + 1):
            centre = places[self.R.randint(len(places))].tolist()
            self._paint(
                ct, label, centre, self._log_uniform(self.radius), darkening * self.R.uniform(0.85, 1.15), level
            )
        return {**data, "image": image, "label": label}
