"""The steps from a network's probabilities to a mask. Each reads and replaces the entry "pred"."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from monai.transforms import Transform
from scipy import ndimage
from scipy.special import expit, logit

from medrot.inference.blending import OnScanGrid, decide
from medrot.inference.slabs import Stream
from medrot.io.volume import bounding_box, voxel_ml, widened
from medrot.metrics.runs import LabelRuns, ranges
from medrot.transforms import CropToMask
from medrot.transforms._meta import grid_of, plain, with_meta
from medrot.transforms.resampling import resample

type Data = Mapping[Hashable, Any]


class LabelProbabilitiesd(Transform):
    """From a stream of logits, with the background's first, to a channel of softmax probability for each label."""

    def __call__(self, data: Data) -> Data:
        slabs = (logits.permute(0, 3, 1, 2).softmax(0)[1:].permute(0, 2, 3, 1) for logits in data["pred"].slabs)
        return {**data, "pred": Stream(data["pred"].grid, slabs)}


class DropDoubtfuld(Transform):
    """Drop each connected region (probability over a half) of which the network is sure of too little.

    What is left is cropped to its surroundings, which spares ``ToScanGridd`` the rest of the scan.

    Args:
        least_ml: the volume of a region that must have a probability over ``sure``.
    """

    def __init__(self, least_ml: float, sure: float = 0.9) -> None:
        self.least_ml, self.sure, self.crop = least_ml, sure, CropToMask(margin_mm=10)

    def _keep(self, regions: np.ndarray, sure_ml: np.ndarray, whole_ml: np.ndarray) -> np.ndarray:
        """The voxels to keep, given numbered regions and the sure and the whole volume of each."""
        return (sure_ml >= self.least_ml)[regions]

    def cleaned(self, probability: np.ndarray, affine: np.ndarray) -> np.ndarray:
        """Soft edges stay wherever nothing changes."""
        regions, count = ndimage.label(probability > 0.5)
        counts = [np.bincount(regions[probability > level], minlength=count + 1) for level in (self.sure, 0.5)]
        volumes = np.array(counts) * voxel_ml(affine)
        volumes[:, 0] = -1  # the background
        kept = self._keep(regions, *volumes)
        return np.where(kept == (regions > 0), probability, kept)

    def __call__(self, data: Data) -> Data:
        pred = self.crop(data["pred"], data["pred"])
        probability = self.cleaned(plain(pred)[0].numpy(), grid_of(pred).affine)
        pred = with_meta(torch.from_numpy(probability)[None], pred)
        return {**data, "pred": self.crop(pred, pred)}


class KeepOrgand(DropDoubtfuld):
    """As ``DropDoubtfuld``, but keep one region at most, that with the largest sure volume, and fill its holes.

    Args:
        plenty_ml: if the network is sure of none, the largest region is kept all the same from this volume up.
            An unusual scan or a short training then gives a doubtful organ, not the claim that there is none.
    """

    def __init__(self, least_ml: float, sure: float = 0.9, plenty_ml: float = math.inf) -> None:
        super().__init__(least_ml, sure)
        self.plenty_ml = plenty_ml

    def _keep(self, regions: np.ndarray, sure_ml: np.ndarray, whole_ml: np.ndarray) -> np.ndarray:
        if sure_ml.max() < self.least_ml and whole_ml.max() < self.plenty_ml:
            return np.zeros(regions.shape, bool)
        organ = (sure_ml if sure_ml.max() >= self.least_ml else whole_ml).argmax()
        outside, _ = ndimage.label(np.pad(regions != organ, 1, constant_values=True))
        return (outside != outside[0, 0, 0])[1:-1, 1:-1, 1:-1]


def _darkening(image: np.ndarray, regions: np.ndarray) -> np.ndarray:
    """How far each numbered region's median lies below that of the voxels around it. Entry 0 is the background's."""
    count, around = regions.max(), ndimage.maximum_filter(regions, (5, 5, 3))
    near = around > 0
    groups = np.where(regions[near] > 0, regions[near], around[near] + count)
    medians = np.reshape(ndimage.median(image[near], groups, np.arange(1, 2 * count + 1)), (2, count))
    return np.r_[0, (medians[1] - medians[0]) * (np.bincount(groups, minlength=2 * count + 1)[count + 1 :] > 0)]


@dataclass(eq=False)
class RefineOrgand(Transform):
    """From logits of background, organ and lesion, to the probabilities of the last two, with the entry "organ".

    The first stage sees the whole body, coarsely, and the second fine detail; each mends the other's mistakes.

    Args:
        trust: what the first stage's mask adds to the organ's logit, or takes from it. A user's mask decides alone.
        least_ml, sure: for the lesions, as in ``DropDoubtfuld``.
        least_inside: the share of a lesion that must lie in the first stage's mask. With less it is taken for a
            neighbour, such as the stomach, and its outer part leaves the organ too.
        least_share: of a lesion that must be sure too, unless ``plenty_ml`` of it are.
        clear: a lesion that is this much darker than its surroundings in "image" need not be sure. Below that, the
            logit asked of it rises evenly to that of ``sure``. Most false lesions look like the tissue about them.
    """

    trust: float = 1
    least_ml: float = 0.05
    sure: float = 0.9
    least_inside: float = 0.3
    least_share: float = 0
    plenty_ml: float = math.inf
    clear: float | None = None

    def _believed(self, data: Data, box: tuple[slice, ...], lesion: np.ndarray, regions: np.ndarray) -> np.ndarray:
        """Whether the network is sure enough of each numbered region of ``lesion``, which is cut to ``box``."""
        held, ml = regions > 0, voxel_ml(grid_of(data["pred"]).affine)
        sizes = np.bincount(numbers := regions[held])
        doubt = np.ones(len(sizes))
        if self.clear:
            doubt = (1 - _darkening(plain(data["image"])[0].numpy()[box], regions) / self.clear).clip(0, 1)
        asked = expit(np.where(doubt > 0, logit(self.sure), 0) * doubt)  # the logit may be infinite
        sure_ml = np.bincount(numbers, lesion[held] > asked[numbers]) * ml
        return sure_ml >= np.minimum(self.least_share * sizes * ml, self.plenty_ml).clip(self.least_ml)

    def __call__(self, data: Data) -> Data:
        logits, given = plain(data["pred"]).clone(), "given_organ" in data
        first = plain(data["organ"])[0].float()
        logits[0] -= (30 if given else self.trust) * (2 * first - 1)
        background, _, lesion = logits.softmax(0).numpy()
        organ, kept, outside = 1 - background, np.zeros_like(lesion), first.numpy() < 0.5
        if found := bounding_box(lesion > 0.5):
            box = widened(found, 2)
            regions, _ = ndimage.label(held := lesion[box] > 0.5)
            numbers = regions[held]
            stray = np.bincount(numbers, outside[box][held]) > (1 - self.least_inside) * np.bincount(numbers)
            organ[box] -= lesion[box] * (stray[regions] & outside[box])
            own = (self._believed(data, box, lesion[box], regions) & ~stray)[regions] & held
            kept[box] = lesion[box] * (own == held) * ndimage.maximum_filter(own, 3)  # with a soft edge
        organ = organ if given else KeepOrgand(0).cleaned(organ, grid_of(data["pred"]).affine)
        kept = np.minimum(kept, organ)
        return {**data, "pred": with_meta(torch.from_numpy(np.stack([organ - kept, kept])), data["pred"])}


class KeepGivenOrgand(Transform):
    """If the user gave the organ's mask, make the finished mask's outline exactly that."""

    def __call__(self, data: Data) -> Data:
        if "given_organ" in data:
            plain(data["pred"]).clamp_(min=1).mul_(plain(data["given_organ"]))
        return data


class ToScanGridd(Transform):
    """Interpolate the probability linearly onto the grid of the entry "scan", and threshold it there, to uint8.

    With a channel for each label, their sum is thresholded, and the likeliest gives the value.
    """

    def __init__(self, threshold: float = 0.5) -> None:
        self.threshold = threshold

    def __call__(self, data: Data) -> Data:
        pred, scan = data["pred"], data["scan"]
        if isinstance(pred, Stream) or len(pred) > 1:
            mask = decide([OnScanGrid(pred, grid_of(scan))], scan.shape[1:], self.threshold)
        else:
            mask = resample(plain(pred), grid_of(pred), grid_of(scan), "linear", fill=0, above=self.threshold)
        return {**data, "pred": with_meta(mask, scan)}


class DropStraysd(Transform):
    """Drop a finished mask's small connected parts, and lesions that belong to no organ. It suits paired organs.

    Args:
        least_share: of the largest part's volume.
        least_ml: asked only of a part that neither end of the scan cuts off.
        organs: beyond so many parts with most of label 1, a part needs ``least_share`` of that label too.
    """

    def __init__(self, least_share: float, least_ml: float, organs: int = 2) -> None:
        self.least_share, self.least_ml, self.organs = least_share, least_ml, organs

    def __call__(self, data: Data) -> Data:
        mask = plain(data["pred"])[0].numpy().T
        labels = LabelRuns(mask)
        if len(runs := labels.select(range(1, 256))):
            volumes, organ = runs.component_sizes() * voxel_ml(grid_of(data["pred"]).affine), labels.select([1])
            cut = np.bincount(runs.components, np.isin(runs.indices(runs.starts)[:, 0], (0, len(mask) - 1))) > 0
            stray = (volumes < self.least_share * volumes.max()) | (volumes < self.least_ml) & ~cut
            own = np.bincount(runs.component_of(organ.starts), organ.stops - organ.starts, len(volumes))
            further = np.lexsort((-own, stray))[self.organs :]
            stray[further] |= own[further] < self.least_share * own.max()
            gone = stray[runs.components]
            mask[tuple(runs.indices(ranges(runs.starts[gone], runs.stops[gone])).T)] = 0
        return data


class MergeLabelsd(Transform):
    """Count the labels above ``highest`` as that one, for weights that do not tell them apart well enough."""

    def __init__(self, highest: int) -> None:
        self.highest = highest

    def __call__(self, data: Data) -> Data:
        mask = plain(data["pred"])
        if box := bounding_box(mask.numpy()):  # the zeros around it take no memory until they are written
            mask[box].clamp_(max=self.highest)
        return data


class AddLesionsd(Transform):
    """Make the final label map: 1 for the organ, 2 where "pred" is set inside it."""

    def __init__(self, organ_key: str = "scan_organ") -> None:
        self.organ_key = organ_key

    def __call__(self, data: Data) -> Data:
        return {**data, "pred": with_meta(plain(data["pred"]).add_(1).mul_(plain(data[self.organ_key])), data["scan"])}
