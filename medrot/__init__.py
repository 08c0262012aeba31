"""From hospital CT to masks and measurements.

Importing this package is instant: PyTorch and MONAI load when a function first needs them.
"""

from typing import TYPE_CHECKING, Any

from medrot.errors import InputError

if TYPE_CHECKING:
    from medrot.workflows.comparison import compare
    from medrot.workflows.curves import curve
    from medrot.workflows.evaluation import evaluate
    from medrot.workflows.exporting import export
    from medrot.workflows.growth import predict_growth
    from medrot.workflows.inspection import inspect
    from medrot.workflows.preparation import prepare
    from medrot.workflows.segmentation import segment
    from medrot.workflows.tracking import track
    from medrot.workflows.training import train

__version__ = "0.1.0"
__all__ = [
    "InputError",
    "compare",
    "curve",
    "evaluate",
    "export",
    "inspect",
    "predict_growth",
    "prepare",
    "segment",
    "track",
    "train",
]

_WORKFLOWS = {
    "compare": "comparison", "evaluate": "evaluation", "inspect": "inspection", "prepare": "preparation",
    "segment": "segmentation", "train": "training", "curve": "curves", "track": "tracking", "predict_growth": "growth",
    "export": "exporting",
}  # fmt: skip
_PACKAGES = ("inference", "io", "lesions", "metrics", "networks", "report", "training", "transforms", "workflows")


def __getattr__(name: str) -> Any:
    from importlib import import_module

    if name in _WORKFLOWS:
        return getattr(import_module(f"medrot.workflows.{_WORKFLOWS[name]}"), name)
    if name in _PACKAGES:
        return import_module(f"medrot.{name}")
    raise AttributeError(f"module 'medrot' has no attribute {name!r}")
