"""Training a bundle's network: the store of preprocessed scans, sampling, augmentation and the loop."""

from medrot.training.augmentation import RandDecoyd, RandIntensityd, RandLesiond, RandMaskWarpd, RandPatchd
from medrot.training.sampling import SliceSampler

__all__ = ["RandDecoyd", "RandIntensityd", "RandLesiond", "RandMaskWarpd", "RandPatchd", "SliceSampler"]
