"""Volumes as MONAI's channel-first ``MetaTensor``."""

from __future__ import annotations

import json
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from medrot.io.files import PathLike
from medrot.io.labels import load_label
from medrot.io.scans import load_scan
from medrot.io.volume import Acquisition, Volume

if TYPE_CHECKING:
    from monai.data import MetaTensor


def to_tensor(volume: Volume) -> MetaTensor:
    """(1, *shape), of the volume's type, sharing its memory where PyTorch can."""
    import torch
    from monai.data import MetaTensor

    array = volume.array if min(volume.array.strides) >= 0 else volume.array.copy(order="K")
    meta = {"filename_or_obj": volume.source, "original_affine": volume.affine, "spatial_shape": np.array(array.shape)}
    if volume.acquisition:  # as text, which MONAI can collate whatever the number of slices
        meta["acquisition"] = json.dumps(volume.acquisition)
    return MetaTensor(torch.from_numpy(array)[None], affine=torch.tensor(volume.affine), meta=meta)


def to_volume(tensor: MetaTensor) -> Volume:
    """The first channel, with its affine."""
    source = str(tensor.meta.get("filename_or_obj", "the image"))
    acquisition = Acquisition(*json.loads(tensor.meta["acquisition"])) if "acquisition" in tensor.meta else None
    return Volume(tensor.as_tensor()[0].detach().cpu().numpy(), tensor.affine.numpy(), source, acquisition=acquisition)


def _announced(volume: Volume) -> MetaTensor:
    for notice in volume.notices:
        warnings.warn(f"{volume.source}: {notice}", stacklevel=3)
    return to_tensor(volume)


def read_image(path: PathLike, series: str | int | None = None) -> MetaTensor:
    """A CT scan as (1, *shape) float32 Hounsfield units, in the file's axis order, with its RAS affine in mm."""
    return _announced(load_scan(path, series)).float()  # type: ignore[return-value]


def read_label(
    path: PathLike, like: MetaTensor | None = None, label_map: Mapping[str | int, int] | None = None
) -> MetaTensor:
    """A label map as (1, *shape) integers, on the grid of the image ``like`` if that is given."""
    return _announced(load_label(path, None if like is None else to_volume(like), label_map))
