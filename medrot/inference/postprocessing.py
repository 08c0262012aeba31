"""The steps from a network's probabilities to a mask. Each reads and replaces the entry "pred"."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import torch
from monai.transforms import Transform
from scipy import ndimage

from medrot.io.volume import voxel_ml
from medrot.transforms import CropToMask
from medrot.transforms._meta import grid_of, plain, with_meta
from medrot.transforms.resampling import resample

Data = Mapping[Hashable, Any]


class KeepOrgand(Transform):
    """Keep the largest connected region, with its holes filled; keep nothing if it is too small or too doubtful.

    Args:
        least_ml: the volume that the network must be sure of (probability over ``sure``).
    """

    def __init__(self, least_ml: float, sure: float = 0.9) -> None:
        self.least_ml, self.sure = least_ml, sure

    def __call__(self, data: Data) -> Data:
        pred = CropToMask(margin_mm=10)(data["pred"], data["pred"])
        probability = plain(pred)[0].numpy()
        regions, count = ndimage.label(probability > 0.5)
        certain = np.bincount(regions[probability > self.sure], minlength=count + 1) * voxel_ml(grid_of(pred).affine)
        kept = np.zeros_like(probability)
        if count and certain.max() >= self.least_ml:
            organ = regions == certain.argmax()
            outside, _ = ndimage.label(np.pad(~organ, 1, constant_values=True))
            filled = (outside != outside[0, 0, 0])[1:-1, 1:-1, 1:-1]
            kept[...] = np.where(filled & ~organ, 1, probability * (organ | (regions == 0)))
        return {**data, "pred": CropToMask(margin_mm=10)(*[with_meta(torch.from_numpy(kept)[None], pred)] * 2)}


class ToScanGridd(Transform):
    """Interpolate the probability linearly onto the grid of the entry "scan", and threshold it there, to uint8."""

    def __init__(self, threshold: float = 0.5) -> None:
        self.threshold = threshold

    def __call__(self, data: Data) -> Data:
        pred, scan = data["pred"], data["scan"]
        mask = resample(plain(pred), grid_of(pred), grid_of(scan), "linear", fill=0, above=self.threshold)
        return {**data, "pred": with_meta(mask, scan)}


class AddLesionsd(Transform):
    """Make the final label map: 1 for the organ, 2 where "pred" is set inside it."""

    def __init__(self, organ_key: str = "scan_organ") -> None:
        self.organ_key = organ_key

    def __call__(self, data: Data) -> Data:
        return {**data, "pred": with_meta(plain(data["pred"]).add_(1).mul_(plain(data[self.organ_key])), data["scan"])}
