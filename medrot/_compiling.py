"""How every Numba kernel is compiled."""

from collections.abc import Callable
from typing import Any

from numba import njit


def compiled(function: Callable[..., Any], fastmath: bool | set[str] = False) -> Any:
    """Without the interpreter's lock, and kept on disk: beside the package, or else in the user's cache folder."""
    options: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": fastmath}
    try:
        return njit(cache=True, **options)(function)
    except RuntimeError:  # neither can be written to, as in many containers; each process then compiles its own
        return njit(**options)(function)
