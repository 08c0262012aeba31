"""Runs a serial ``nogil`` kernel on as many threads as PyTorch uses.

After each operation PyTorch's OpenMP threads spin for milliseconds, and take the cores from any other
pool: a third of a hybrid U-Net's time. So the kernel runs on those very threads where their runtime has
the GNU entry point, and on a pool elsewhere and after a fork, which OpenMP does not survive.
Numba's own ``parallel=True`` would kill forked data-loader workers.
"""

import ctypes
import os
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache

import torch

_Task = ctypes.CFUNCTYPE(None, ctypes.c_void_p)
_PROCESS = os.getpid()
_openmp_parallel = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)  # found in what PyTorch links to


@cache
def _pool(process: int, workers: int) -> ThreadPoolExecutor:
    """One pool per process: a forked child inherits none of its parent's threads."""
    return ThreadPoolExecutor(workers, thread_name_prefix="medrot")


@contextmanager
def threads_shared(workers: int) -> Iterator[None]:
    """Divide PyTorch's threads among the worker threads that are started in the block."""
    threads = torch.get_num_threads()
    torch.set_num_threads(max(1, threads // workers))
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def split_rows[T](kernel: Callable[[int, int], T], rows: int, least: int = 16) -> list[T]:
    """Call ``kernel(begin, end)`` on equal shares of ``rows``, of ``least`` or more each; give the results in order."""
    threads = torch.get_num_threads()
    shares = min(threads, rows // least)
    if shares < 2:
        return [kernel(0, rows)]
    spans = [(rows * share // shares, rows * (share + 1) // shares) for share in range(shares)]
    if _openmp_parallel is None or os.getpid() != _PROCESS:
        return list(_pool(os.getpid(), threads).map(lambda span: kernel(*span), spans))

    results: list[Future[T]] = [Future() for _ in spans]
    waiting = iter(list(zip(spans, results, strict=True)))

    def work(_: object) -> None:
        for span, result in waiting:
            try:
                result.set_result(kernel(*span))
            except BaseException as error:  # cannot pass through C; raised again below
                result.set_exception(error)

    _openmp_parallel(_Task(work), None, threads, 0)
    return [result.result(timeout=0) for result in results]
