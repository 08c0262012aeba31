"""Importing MONAI, which is the longest step of segmenting one scan."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

#: MONAI imports each of these if it is installed: for training, plots, export, ultrasound and text.
_NOT_FOR_SEGMENTING = (
    "ignite", "scipy.signal", "onnx", "onnxruntime", "matplotlib", "pandas", "sklearn", "tensorboard", "tensorboardX",
    "transformers", "huggingface_hub",
)  # fmt: skip
_left_out: set[str] = set()


def only_segmenting() -> None:
    """Promise that this process needs no more of MONAI than segmenting does, which halves its import."""
    if "monai" not in sys.modules:
        _left_out.update(_NOT_FOR_SEGMENTING)


@contextmanager
def importing_monai() -> Iterator[None]:
    """Pauses the garbage collector, which would search objects that all stay. Other code can still import anything."""
    hidden, collecting = [name for name in _left_out if name not in sys.modules], gc.isenabled()
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    gc.disable()
    try:
        yield
    finally:
        for name in hidden:
            del sys.modules[name]
        if collecting:
            gc.enable()
