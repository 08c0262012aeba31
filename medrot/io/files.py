"""Writing files whole or not at all, and telling files apart."""

import csv
import hashlib
import json
import os
import shutil
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from medrot.errors import InputError

type PathLike = str | os.PathLike[str]


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Give a temporary path beside ``path``, which takes its place once the block has finished."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{os.getpid()}.{threading.get_native_id()}.{path.name}")
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def atomic_folder(folder: Path, names: Sequence[str]) -> Iterator[Path]:
    """Give a temporary folder, whose files appear in ``folder`` once the block has finished.

    Args:
        names: all that may be written; earlier files of these names go. The last is never there beside a mixture
            of old and new files.
    """
    partial = folder.with_name(f".{folder.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)  # left by a killed run
    try:
        yield make_folder(partial)
        if not folder.exists():
            partial.rename(folder)
            return
        for name in reversed(names):
            (make_folder(folder) / name).unlink(missing_ok=True)
        for name in names:
            if (partial / name).exists():
                (partial / name).replace(folder / name)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def make_folder(path: PathLike) -> Path:
    """Create an output folder, or say why it cannot be."""
    try:
        Path(path).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"{path}: cannot be used as an output folder ({error.strerror})") from error
    return Path(path)


def existing_file(path: PathLike) -> Path:
    """``path``, if it is a file."""
    if not Path(path).is_file():
        raise InputError(f"{path}: " + ("is a folder, not a file" if Path(path).is_dir() else "no such file"))
    return Path(path)


@contextmanager
def reading(source: object) -> Iterator[None]:
    """Whatever goes wrong in the block becomes a refusal that names ``source``, once."""
    try:
        yield
    except MemoryError:
        raise
    except (InputError, PermissionError) as error:
        named = isinstance(error, InputError) and str(error).startswith(str(source))
        raise InputError(str(error) if named else f"{source}: {error}") from error
    except Exception as error:  # parsers and decoders raise nearly anything on junk
        detail = " ".join(str(error).split())[:200] or type(error).__name__
        raise InputError(f"{source}: the file is truncated or damaged ({detail})") from error


def file_hash(path: PathLike) -> str:
    """SHA-256 of a file's bytes."""
    with existing_file(path).open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def value_hash(value: Any) -> str:
    """SHA-256 of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()


def read_json(path: Path) -> dict[str, Any]:
    """A JSON object from a file."""
    try:
        return {**json.loads(existing_file(path).read_bytes())}
    except (json.JSONDecodeError, UnicodeError, TypeError) as error:
        raise InputError(f"{path}: damaged JSON ({error})") from error


def write_json(path: Path, value: Any) -> None:
    """Write strict JSON, atomically."""
    with atomic(path) as partial:
        partial.write_text(json.dumps(value, indent=2, allow_nan=False) + "\n", encoding="utf-8")


def check_free(folder: Path, names: Iterable[str], cause: str) -> None:
    """Refuse to go on if any of these is in ``folder``."""
    if present := [folder / name for name in names if (folder / name).exists()]:
        raise InputError(f"{present[0]}: exists, and {cause}; choose another output folder")


def check_own(folder: Path, marks: Mapping[str, bytes]) -> None:
    """Refuse to replace a file that does not begin with its mark, as those that medrot wrote there do."""
    for path in (folder / name for name in marks if (folder / name).exists()):
        with existing_file(path).open("rb") as stream:
            if marks[path.name] not in stream.read(200):
                raise InputError(
                    f"{path}: is not an earlier result, and would be overwritten; choose another output folder"
                )


def write_csv(path: Path, rows: Sequence[Mapping[str, Any]], header: Sequence[str] = ()) -> None:
    """Write rows atomically. Text that a spreadsheet would run as a formula gets a leading apostrophe."""

    def inert(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and cell.startswith(("=", "+", "-", "@", "\t", "\r")) else cell

    with atomic(path) as partial, partial.open("w", newline="", encoding="utf-8") as stream:
        writer = csv.writer(stream)
        writer.writerow(header or rows[0])
        writer.writerows(map(inert, row.values()) for row in rows)
