"""Timing rivals fairly, and printing tables."""

import statistics
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TypeVar

T = TypeVar("T")


def medians(jobs: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """Median seconds of each job. They take turns, so that drift hits all alike, and each runs warm."""
    times: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(rounds):
        for name, job in jobs.items():
            job()
            times[name].append(timed(job)[0])
    return {name: statistics.median(values) for name, values in times.items()}


def timed(job: Callable[[], T]) -> tuple[float, T]:
    """Seconds and result of one call."""
    started = time.perf_counter()
    result = job()
    return time.perf_counter() - started, result


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """As Markdown."""
    print(f"\n{title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(row)} |", flush=True)
