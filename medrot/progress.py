"""Progress bars and messages, which share standard error."""

import logging
import sys
from collections.abc import Callable, Sequence

from tqdm import tqdm

log = logging.getLogger("medrot")


def progress_bar(title: str, total: int, unit: str, show: bool, done: int = 0) -> tqdm:
    """A bar that redraws only now and then when it goes to a file."""
    interval = 0.1 if sys.stderr.isatty() else 10
    return tqdm(desc=title, total=total, unit=unit, initial=done, disable=not show, mininterval=interval, miniters=1)


def aligned(lines: Sequence[Sequence[str]], justify: Callable[[str, int], str] = str.ljust) -> str:
    """Rows of cells as a text table."""
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(justify, line, widths, strict=True)).rstrip() for line in lines)


class _AboveBars(logging.Handler):
    """Prints messages without tearing a progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        stream = sys.stderr if record.levelno >= logging.WARNING else sys.stdout
        encoding = stream.encoding or "utf-8"
        tqdm.write(record.getMessage().encode(encoding, "backslashreplace").decode(encoding), stream)


def show_messages() -> None:
    """For a command line: results on standard output, warnings and errors on standard error."""
    log.handlers, log.propagate = [_AboveBars()], False
    log.setLevel(logging.INFO)
