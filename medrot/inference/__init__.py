"""Loading a bundle, and taking a scan to a mask on the scan's own grid."""

from medrot.inference.bundle import Bundle
from medrot.inference.inferer import SliceStackInferer
from medrot.inference.postprocessing import (
    AddLesionsd,
    DropDoubtfuld,
    DropStraysd,
    KeepGivenOrgand,
    KeepOrgand,
    LabelProbabilitiesd,
    MergeLabelsd,
    RefineOrgand,
    ToScanGridd,
)
from medrot.inference.segmenter import FirstStaged, Segmenter
from medrot.inference.slabs import SlabInferer

__all__ = [
    "AddLesionsd",
    "Bundle",
    "DropDoubtfuld",
    "DropStraysd",
    "FirstStaged",
    "KeepGivenOrgand",
    "KeepOrgand",
    "LabelProbabilitiesd",
    "MergeLabelsd",
    "RefineOrgand",
    "Segmenter",
    "SlabInferer",
    "SliceStackInferer",
    "ToScanGridd",
]
