"""MONAI transforms for channel-first volumes, each as an array class and a dictionary class ending in ``d``."""

from medrot.transforms.flip import LeftRightFlip, LeftRightFlipd, RandLeftRightFlip, RandLeftRightFlipd
from medrot.transforms.intensity import (
    CentreOnOrgan,
    CentreOnOrgand,
    ClipHU,
    ClipHUd,
    EqualizeHistogram,
    EqualizeHistogramd,
    MaskLiver,
    MaskLiverd,
    ScaleToOrgan,
    ScaleToOrgand,
)
from medrot.transforms.position import AddZChannel, AddZChanneld
from medrot.transforms.spatial import (
    CropToMask,
    CropToMaskd,
    PadOrCrop,
    PadOrCropd,
    Resample,
    Resampled,
    ResizeSlices,
    ResizeSlicesd,
)

__all__ = [
    "AddZChannel",
    "AddZChanneld",
    "CentreOnOrgan",
    "CentreOnOrgand",
    "ClipHU",
    "ClipHUd",
    "CropToMask",
    "CropToMaskd",
    "EqualizeHistogram",
    "EqualizeHistogramd",
    "LeftRightFlip",
    "LeftRightFlipd",
    "MaskLiver",
    "MaskLiverd",
    "PadOrCrop",
    "PadOrCropd",
    "RandLeftRightFlip",
    "RandLeftRightFlipd",
    "Resample",
    "Resampled",
    "ResizeSlices",
    "ResizeSlicesd",
    "ScaleToOrgan",
    "ScaleToOrgand",
]
