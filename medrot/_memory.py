"""A hint to the C library's allocator."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # glibc's malloc.h


def reuse_freed_memory() -> None:
    """Let this process keep up to 512 MB of what it frees, for the rest of its life.

    glibc otherwise hands a network's activations back to the system after every batch and faults them in again
    for the next, which costs a sixth of a training step.
    """
    if platform.system() == "Linux" and platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_MMAP_THRESHOLD, 32 << 20)
        mallopt(_TRIM_THRESHOLD, 512 << 20)
