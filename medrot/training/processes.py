"""Several processes that train one network, as ``torchrun`` starts them. Alone, each function does nothing."""

import gc
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta

import ignite.distributed as idist
import torch
from torch import distributed

_PATIENCE = timedelta(hours=12)  # the others wait while the first process validates and scores


def _joined() -> bool:
    return distributed.is_available() and distributed.is_initialized()


@contextmanager
def together(device: torch.device) -> Iterator[None]:
    """Join the processes of a ``torchrun`` job for the block, unless the caller has."""
    if _joined() or not (distributed.is_available() and distributed.is_torchelastic_launched()):
        yield
        return
    idist.initialize("nccl" if device.type == "cuda" else "gloo", timeout=_PATIENCE)
    try:
        yield
    finally:
        # A finished trainer lies in a reference cycle and holds the process group, whose threads would then outlive
        # the block. One that frees a tensor while Python exits aborts the process.
        gc.collect()
        idist.finalize()


def rank() -> int:
    return idist.get_rank() if _joined() else 0


def count() -> int:
    return idist.get_world_size() if _joined() else 1


def wait() -> None:
    """Until all processes are here."""
    if _joined():
        idist.barrier()


def mean(values: Sequence[float]) -> list[float]:
    """Over the processes."""
    if not _joined():
        return list(values)
    return (torch.as_tensor(idist.all_reduce(torch.tensor(values))) / count()).tolist()
