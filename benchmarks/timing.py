"""Timing rivals fairly, and printing tables."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import NamedTuple

MODULE = "import runpy; runpy.run_module('{}', run_name='__main__')".format
_PEAK = "import atexit; atexit.register(lambda: print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]))"


class Cost(NamedTuple):
    """Wall time and peak memory."""

    seconds: float
    gigabytes: float

    def cells(self) -> list[str]:
        return [f"{self.seconds:.1f} s", f"{self.gigabytes:.2f} GB"]


def process(code: str, *arguments: object, python: object = sys.executable, **environment: object) -> Cost:
    """Of a new Python process, on Linux."""
    variables = os.environ | {name: str(value) for name, value in environment.items()}
    command = [str(python), "-c", f"{_PEAK}; {code}", *map(str, arguments)]
    seconds, done = timed(lambda: subprocess.run(command, capture_output=True, text=True, check=True, env=variables))
    return Cost(seconds, int(done.stdout.split()[-1]) / 2**20)


def medians(jobs: Mapping[str, Callable[[], object]], rounds: int) -> dict[str, float]:
    """Median seconds of each job. They take turns, so that drift hits all alike, and each runs warm."""
    times: dict[str, list[float]] = {name: [] for name in jobs}
    for _ in range(rounds):
        for name, job in jobs.items():
            job()
            times[name].append(timed(job)[0])
    return {name: statistics.median(values) for name, values in times.items()}


def timed[T](job: Callable[[], T]) -> tuple[float, T]:
    """Seconds and result of one call."""
    started = time.perf_counter()
    result = job()
    return time.perf_counter() - started, result


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    """As Markdown."""
    print(f"\n{title}\n")
    for row in (header, ["---"] * len(header), *rows):
        print(f"| {' | '.join(row)} |", flush=True)
