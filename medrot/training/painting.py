"""Synthetic lesions, for a cohort that holds too few real ones."""

from collections.abc import Sequence

import numpy as np
import torch

from medrot.training._kernels import paint, warp
from medrot.training.augmentation import Data, _Random


class RandTumoursd(_Random):
    """Paint a few lesions into the organ of one sample, through all its neighbouring slices.

    The image is 0 for fat, and "label" has the organ first; a second channel gains the lesions. A lesion is a lumpy
    ball that darkens the tissue: an even, sharp cyst, or a mottled tumour with a faint rim about a darker core.

    Args:
        depths: each image channel's distance from the middle slice, in pixels.
        radius: the range, in pixels.
        darkening: the range of the share of the organ's level that a core loses. The largest lesions lose twice the
            least, even at the rim: anything large and fainter is how a healthy liver varies.
        most: lesions in a sample.
    """

    def __init__(
        self, prob: float, depths: Sequence[float], radius: Sequence[float], darkening: Sequence[float] = (0.15, 0.7),
        most: int = 3,
    ) -> None:  # fmt: skip
        self.prob, self.radius, self.darkening, self.most = prob, radius, darkening, most
        self.depths = np.array(depths, np.float32)

    def _field(self, cell: float, spread: float, side: int) -> np.ndarray:
        """About 1, with bumps ``cell`` pixels across."""
        coarse = 1 + 1.5 * spread * self._normal(1, *[int(side / cell) + 2] * 2).numpy()
        return warp(coarse, np.eye(2, 3) / cell, side)[0]

    def _paint(self, ct: np.ndarray, organ: np.ndarray, lesion: np.ndarray, unit: float | None = None) -> None:
        """In place. ``darkening`` counts in ``unit``, by default the organ's level."""
        if len(places := np.flatnonzero(organ - lesion > 0.9)) < 50:
            return
        levels, uniform = np.sort(ct[len(ct) // 2].ravel()[places[:: len(places) // 50]]), self.R.uniform
        level, darkening = levels[len(levels) // 2], self._log_uniform(self.darkening)
        for _ in range(self.R.randint(self.most) + 1):
            radius, own = self._log_uniform(self.radius), darkening * uniform(0.85, 1.15)
            faintest = self.darkening[0] * (0.6 + 1.4 * radius / self.radius[1]) * (unit is None)
            own = max(own, faintest)
            solid, side = unit is not None or own < 0.45 or self.R.rand() < 0.4, 2 * int(1.6 * radius) + 9
            radii = radius * self._field(radius * 0.8, uniform(0.02, 0.17 if solid else 0.07), side)
            drops = own * (unit or level) * self._field(uniform(2, 6), uniform(0, 0.3) * solid, side)
            shape = [uniform(0.8, 1.25), uniform(0.3, 0.55 + 0.04 * radius * solid), uniform(0.15, 0.5) * radius]
            shape += [
                max(uniform(0.35, 1), faintest / own) if solid and unit is None else 1,
                level,
                0.11 * abs(3 * unit if unit else level),
            ]
            x, y = divmod(places[self.R.randint(len(places))], organ.shape[1])
            heights, fields = self.depths - uniform(-0.8, 0.8) * radius, np.array([radii, drops], np.float32)
            paint(ct, organ, lesion, fields, heights, x, y, np.array(shape, np.float32))

    def _paint_sample(self, image: np.ndarray, label: np.ndarray) -> None:
        self._paint(image[: len(self.depths)], label[0], label[1] if len(label) > 1 else np.zeros_like(label[0]))

    def __call__(self, data: Data) -> Data:
        if self.R.rand() >= self.prob:
            return data
        image, label = (np.array(data[key].numpy(), np.float32, order="C") for key in ("image", "label"))
        self._paint_sample(image, label)
        return {**data, "image": torch.from_numpy(image), "label": torch.from_numpy(label)}


class RandLesiond(RandTumoursd):
    """One solid lesion, for an image on any scale: ``contrast`` is in its own units.

    Args:
        target: True if the organ is the last image channel, and the label gains the lesion. False if the label is
            the organ, and stays so.
    """

    def __init__(
        self, prob: float, depths: Sequence[float], radius: Sequence[float], contrast: Sequence[float], target: bool
    ) -> None:
        super().__init__(prob, depths, radius, contrast, most=1)
        self.target = target

    def _paint_sample(self, image: np.ndarray, label: np.ndarray) -> None:
        organ, lesion = (image[-1], label[-1]) if self.target else (label[-1], np.zeros_like(label[-1]))
        self._paint(image[: len(self.depths)], organ, lesion, unit=1)
