"""How many threads to work with, without asking PyTorch."""

import os


def cores() -> int:
    """``OMP_NUM_THREADS`` if that is set, else the cores that this process may use."""
    if (given := os.environ.get("OMP_NUM_THREADS", "")).isdecimal() and int(given):
        return int(given)
    return os.process_cpu_count() or 1
