"""Hybrid rotation-invariant layers, capsule blocks, and the networks built from them."""

from medrot.networks.capsules import CapsuleBlock, route
from medrot.networks.classifiers import HybridClassifier, LaneAutoencoder, TwoLaneNet
from medrot.networks.converting import hybridize
from medrot.networks.hybrid import HybridConv2d, RotatedConv2d
from medrot.networks.rescap import DownBlock, ResCap, ResidualUnit, UpBlock
from medrot.networks.unet import HybridUNet

__all__ = [
    "CapsuleBlock",
    "DownBlock",
    "HybridClassifier",
    "HybridConv2d",
    "HybridUNet",
    "LaneAutoencoder",
    "ResCap",
    "ResidualUnit",
    "RotatedConv2d",
    "TwoLaneNet",
    "UpBlock",
    "hybridize",
    "route",
]
