"""Loading a bundle, and taking a scan to a mask on the scan's own grid."""

from medrot.inference.bundle import Bundle
from medrot.inference.inferer import SliceStackInferer
from medrot.inference.postprocessing import AddLesionsd, DropDoubtfuld, KeepOrgand, ToScanGridd
from medrot.inference.segmenter import FirstStaged, Segmenter

__all__ = [
    "AddLesionsd",
    "Bundle",
    "DropDoubtfuld",
    "FirstStaged",
    "KeepOrgand",
    "Segmenter",
    "SliceStackInferer",
    "ToScanGridd",
]
