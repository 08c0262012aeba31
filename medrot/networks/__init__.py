"""Hybrid rotation-invariant layers and the networks built from them."""

from medrot.networks.hybrid import HybridConv2d, RotatedConv2d
from medrot.networks.unet import HybridUNet

__all__ = ["HybridConv2d", "HybridUNet", "RotatedConv2d"]
