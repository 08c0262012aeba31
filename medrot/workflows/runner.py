"""Doing one job for each case of a cohort."""

from collections.abc import Callable, Sequence
from typing import TypeVar

from medrot.errors import InputError
from medrot.io import Case
from medrot.progress import log, progress_bar

T = TypeVar("T")


def run_cases(
    cases: Sequence[Case], job: Callable[[Case], T], title: str, progress: bool
) -> tuple[dict[str, T], dict[str, str]]:
    """Results and error messages by case name. One case's failure does not stop the rest; a lone case's is raised."""
    results, errors = {}, {}
    with progress_bar(title, len(cases), "scan", progress and len(cases) > 1) as bar:
        for case in cases:
            try:
                results[case.name] = job(case)
            except Exception as error:
                if len(cases) == 1:
                    raise
                errors[case.name] = str(error) if isinstance(error, InputError) else f"{type(error).__name__}: {error}"
                log.error("%s: failed: %s", case.name, errors[case.name])
            bar.update()
    return results, errors
