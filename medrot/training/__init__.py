"""Training a bundle's network: the store of preprocessed scans, sampling, augmentation, the loop, metrics."""

from medrot.training.augmentation import RandDecoyd, RandIntensityd, RandMaskWarpd, RandPatchd
from medrot.training.losses import NestedDiceCELoss, PaperDiceLoss, PaperFocalLoss, SpottingLoss
from medrot.training.metrics import RegionHandler, RegionMetric, ScoresHandler
from medrot.training.muon import ConvMuon
from medrot.training.painting import RandLesiond, RandTumoursd
from medrot.training.pictures import RandTurnd
from medrot.training.sampling import SliceSampler
from medrot.training.slab_sampling import SlabSampler

__all__ = [
    "ConvMuon",
    "NestedDiceCELoss",
    "PaperDiceLoss",
    "PaperFocalLoss",
    "RandDecoyd",
    "RandIntensityd",
    "RandLesiond",
    "RandMaskWarpd",
    "RandPatchd",
    "RandTumoursd",
    "RandTurnd",
    "RegionHandler",
    "RegionMetric",
    "ScoresHandler",
    "SlabSampler",
    "SliceSampler",
    "SpottingLoss",
]
