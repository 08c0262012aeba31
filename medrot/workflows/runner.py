"""Doing one job for each case of a cohort."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import NamedTuple

from medrot._cores import cores
from medrot.errors import InputError
from medrot.io import Case
from medrot.progress import log, progress_bar


class Shard(NamedTuple):
    """One of ``total`` jobs that share a cohort, numbered from 0."""

    number: int = 0
    total: int = 1

    def of[T](self, items: Sequence[T]) -> list[T]:
        return list(items[self.number :: self.total])


def shard_of(shard: str | Shard | None) -> Shard:
    """From "I/N". N/N is 0/N, so that job arrays can count from 0 or from 1."""
    if shard is None or isinstance(shard, Shard):
        return shard or Shard()
    match = re.fullmatch(r"\s*(\d{1,9})\s*/\s*(\d{1,9})\s*", str(shard))
    if not match or int(match[1]) > int(match[2]) or not int(match[2]):
        raise InputError(f"shard must be I/N, with I from 1 to N or from 0 to N - 1; got {shard!r}")
    return Shard(int(match[1]) % int(match[2]), int(match[2]))


def launched_shard(shard: str | None) -> Shard:
    """For a command: its ``shard``, divided further among the processes if ``torchrun`` started it."""
    number, total = shard_of(shard)
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        return Shard(number, total)
    return Shard(number + total * int(os.environ["RANK"]), total * int(os.environ["WORLD_SIZE"]))


def count_workers(workers: int | None, cases: int) -> int:
    """By default one per core, up to 8, since each holds a scan in memory."""
    if workers is not None and workers < 1:
        raise InputError(f"workers must be at least 1, got {workers}")
    return max(1, min(workers or min(cores(), 8), cases))


@contextmanager
def reading_ahead[T](
    cases: Sequence[Case], read: Callable[[Case], T], room: Callable[[T], bool]
) -> Iterator[Callable[[], T]]:
    """Gives a function that returns, or raises, what ``read`` does for one case after another.

    A thread reads the first case at once, and each next one while the caller works, if the last left ``room``.
    """
    with ThreadPoolExecutor(1) as pool:
        started = (pool.submit(read, case) for case in cases)
        coming = list(islice(started, 1))

        def take() -> T:
            result = (coming.pop() if coming else next(started)).result()
            coming.extend(islice(started, int(room(result))))
            return result

        yield take


def each_case[T](
    cases: Sequence[Case],
    job: Callable[[Case], T],
    title: str,
    progress: bool,
    errors: dict[str, str],
    workers: int = 1,
    strict: bool = False,
    unit: str = "scan",
) -> Iterator[tuple[Case, T]]:
    """Each case with its result, in order. A failure's message goes into ``errors``, and does not stop the rest.

    Args:
        workers: threads, each with one case at a time. With one, a job starts only when its result is asked for.
        strict: raise the first failure.
    """
    pool = ThreadPoolExecutor(workers)
    try:
        outcomes = [pool.submit(job, case).result if workers > 1 else partial(job, case) for case in cases]
        with progress_bar(title, len(cases), unit, progress and len(cases) > 1) as bar:
            for case, outcome in zip(cases, outcomes, strict=True):
                try:
                    yield case, outcome()
                except Exception as error:
                    if strict:
                        raise
                    known = isinstance(error, InputError)
                    errors[case.name] = str(error) if known else f"{type(error).__name__}: {error}"
                    log.error("%s: failed: %s", case.name, errors[case.name])
                bar.update()
    finally:
        pool.shutdown(cancel_futures=True)


def run_cases[T](
    cases: Sequence[Case],
    job: Callable[[Case], T],
    title: str,
    progress: bool,
    workers: int = 1,
    strict: bool = False,
    unit: str = "scan",
) -> tuple[dict[str, T], dict[str, str]]:
    """The results and error messages of ``each_case``, by case name."""
    errors: dict[str, str] = {}
    results = {
        case.name: result for case, result in each_case(cases, job, title, progress, errors, workers, strict, unit)
    }
    return results, errors
