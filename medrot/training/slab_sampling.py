"""Which slabs a 3D network trains on: equally many without the organ, with it, and with its lesions."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.data import Dataset

from medrot.errors import InputError
from medrot.progress import log
from medrot.training.sampling import HELD, as_classes, augmented, body
from medrot.training.store import Prepared


class SlabSampler:
    """Draws slabs of whole slices, and augments them.

    A slab's class is the last of the bundle's nested targets that it holds, or empty. Samples take the classes in
    turn, so that each batch holds equal numbers; a class that no scan has is passed over. Within a class a scan is
    drawn, then one of its slabs, then a voxel of the class (for an empty slab, of the body) as "centre".

    Args:
        augmentation: a ``Compose`` as for ``SliceSampler``. It gets each channel's slices as channels.
        slices: in a slab. A thinner scan is padded with its outermost slices.
        near: the share of empty slabs that are drawn mostly just above and below the organ, and centred in line
            with it, where its look-alikes lie.
    """

    def __init__(self, augmentation: Any, slices: int = 8, near: float = 0) -> None:
        if slices < 1:
            raise ValueError(f"slices must be at least 1, got {slices}")
        self.augmentation, self.slices, self.near = augmentation, slices, near

    def samples(self, scans: Sequence[Prepared], seed: int, batch_size: int) -> Slabs:
        """The training's data set."""
        return Slabs(scans, self, seed, batch_size)


class Slabs(Dataset[dict[str, Any]]):
    """As ``Samples``, with "image" (channels, x, y, slices) and "label" (classes, x, y, slices), which sums to 1."""

    def __init__(self, scans: Sequence[Prepared], sampler: SlabSampler, seed: int, batch_size: int) -> None:
        self.sampler, self.seed, self.targets = sampler, seed, scans[0].targets
        pools: list[list[tuple[Prepared, np.ndarray]]] = [[] for _ in range(self.targets + 1)]
        self.organs: dict[Prepared, np.ndarray] = {}  # a few of its voxels
        for scan in scans:
            held = np.array([part[-self.targets :] > HELD for part in scan.slices()])
            depths, organ = held.any((2, 3)).sum(1), np.argwhere(held[:, 0])
            self.organs[scan] = organ[:: len(organ) // 256 + 1].copy()
            kinds = np.lib.stride_tricks.sliding_window_view(depths, min(sampler.slices, len(depths))).max(1)
            for kind in np.unique(kinds):
                pools[kind].append((scan, np.flatnonzero(kinds == kind)))
        self.pools = [(kind, pool) for kind, pool in enumerate(pools) if pool]
        if not any(pools[1:]):
            raise InputError("no training scan holds the label that this bundle learns")
        if not pools[-1]:
            log.warning("no training scan holds label %d, so this run will never find it", self.targets)
        if batch_size % len(pools):
            raise InputError(f"batch_size must be a multiple of {len(pools)}, to hold each class of slab equally often")

    def __getitem__(self, index: int) -> dict[str, Any]:
        random, count = np.random.default_rng([self.seed, index]), self.sampler.slices
        kind, pool = self.pools[index % len(self.pools)]
        scan, starts = pool[random.integers(len(pool))]
        slices = scan.slices()
        organ, first = self.organs[scan], random.choice(starts)
        if near := not kind and len(organ) and random.random() < self.sampler.near:
            level, *centre = random.choice(organ)
            first = starts[np.argmin(np.abs(starts + count / 2 - level) + random.exponential(8 * count, len(starts)))]
        numbers = np.clip(first - max(count - len(slices), 0) // 2 + np.arange(count), 0, len(slices) - 1)
        slab = torch.from_numpy(slices[numbers]).transpose(0, 1).float().contiguous()
        if not near:
            wanted = slab[kind - 1 - self.targets].amax(0).numpy() > HELD if kind else body(slab[0, count // 2].numpy())
            centre = random.choice(np.argwhere(wanted)) if wanted.any() else np.array(wanted.shape) // 2
        parts = (part.flatten(0, 1) for part in (slab[: -self.targets], slab[-self.targets :]))
        data = dict(zip(("image", "label"), parts, strict=True)) | {"centre": tuple(centre)}
        image, nested = (part.unflatten(0, (-1, count)) for part in augmented(self.sampler.augmentation, data, random))
        return {"image": image.permute(0, 2, 3, 1), "label": as_classes(nested).permute(0, 2, 3, 1)}
