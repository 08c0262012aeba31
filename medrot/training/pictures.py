"""Whole pictures with a class each, as a classifier trains on them."""

from collections.abc import Hashable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from monai.transforms import Randomizable, Transform
from torch import Tensor
from torch.utils.data import Dataset

from medrot.training.sampling import augmented


class RandTurnd(Randomizable, Transform):
    """Turn all channels of "image" about its middle, by up to ``degrees`` either way. Corners are mirrored in."""

    def __init__(self, degrees: float = 180, mirror: bool = False) -> None:
        self.degrees, self.mirror = degrees, mirror

    def __call__(self, data: Mapping[Hashable, Any]) -> Mapping[Hashable, Any]:
        image, angle = data["image"][None], np.radians(self.R.uniform(-self.degrees, self.degrees))
        aspect, side = image.shape[2] / image.shape[3], self.R.choice((-1, 1)) if self.mirror else 1
        turn = [[side * np.cos(angle), -np.sin(angle) * aspect, 0], [side * np.sin(angle) / aspect, np.cos(angle), 0]]
        grid = F.affine_grid(torch.tensor([turn], dtype=image.dtype), list(image.shape), align_corners=False)
        return {**data, "image": F.grid_sample(image, grid, "bicubic", "reflection", align_corners=False)[0]}


@lru_cache(256)
def _shuffled(count: int, *seeds: int) -> np.ndarray:
    return np.random.default_rng(seeds).permutation(count)


class Pictures(Dataset[dict[str, Any]]):
    """An endless stream that passes over the pictures again and again, each time in a new order.

    Args:
        labels: None makes each picture its own label, for an autoencoder.
        augmentation: a ``Compose`` for dictionaries with "image".
        balanced: the classes take turns, so that a rare one is seen as often as any.
    """

    def __init__(
        self, images: Tensor, labels: np.ndarray | None, seed: int, augmentation: Any = None, balanced: bool = False
    ) -> None:
        self.images, self.labels, self.seed, self.augmentation = images, labels, seed, augmentation
        self.pools = [np.arange(len(images))]
        if balanced and labels is not None:
            self.pools = [np.flatnonzero(labels == label) for label in np.unique(labels)]

    def __getitem__(self, index: int) -> dict[str, Any]:
        turn, kind = divmod(index, len(self.pools))
        passes, place = divmod(turn, len(self.pools[kind]))
        number = self.pools[kind][_shuffled(len(self.pools[kind]), self.seed, kind, passes)[place]]
        image = self.images[number]
        if self.augmentation:
            random = np.random.default_rng([self.seed, index])
            image = augmented(self.augmentation, {"image": image, "label": image}, random)[0]
        return {"image": image, "label": image if self.labels is None else torch.tensor(int(self.labels[number]))}
