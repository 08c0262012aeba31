"""Lesions: measuring them, following them from scan to scan, and RECIST."""

from medrot.lesions.measuring import Lesion, measure
from medrot.lesions.recist import Finding, Timepoint, assess, choose_targets

__all__ = ["Finding", "Lesion", "Timepoint", "assess", "choose_targets", "measure"]
