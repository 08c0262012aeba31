"""Importing MONAI, which is the longest step of segmenting one scan."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

#: MONAI imports each of these if it is installed: for training, plots, export, ultrasound and text.
_NOT_FOR_SEGMENTING = (
    "ignite", "scipy.signal", "onnx", "onnxruntime", "matplotlib", "pandas", "sklearn", "tensorboard", "tensorboardX",
    "transformers", "huggingface_hub",
)  # fmt: skip
_left_out: set[str] = set()


class _Hiding(PathFinder):
    """Python's own finder, as if the packages that are left out were not installed."""

    @classmethod
    def find_spec(cls, fullname: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        return None if fullname in _left_out else super().find_spec(fullname, path, target)


def _swap_finder(old: type[PathFinder], new: type[PathFinder]) -> None:
    sys.meta_path[:] = [new if finder is old else finder for finder in sys.meta_path]


def only_segmenting() -> None:
    """Promise that this process needs no more of MONAI than segmenting does, which halves its import."""
    if "monai" not in sys.modules:
        _left_out.update(_NOT_FOR_SEGMENTING)


@contextmanager
def importing_monai() -> Iterator[None]:
    """Pauses the garbage collector, which would search objects that all stay. Other code can still import anything."""
    collecting = gc.isenabled()
    if _left_out:
        _swap_finder(PathFinder, _Hiding)
    gc.disable()
    try:
        yield
    finally:
        _swap_finder(_Hiding, PathFinder)
        if collecting:
            gc.enable()
