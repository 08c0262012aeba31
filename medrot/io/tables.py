"""Reading a table of cases as spreadsheets save it: any usual separator, letter case, title or empty rows."""

import csv
import io
import re
from collections.abc import Collection, Sequence
from pathlib import Path

from medrot.errors import InputError

SPREADSHEETS = (".xlsx", ".xls", ".ods", ".numbers")
_MAX_BYTES = 64 << 20


def yes_or_no(cell: str, column: str) -> bool:
    """An empty cell is no."""
    word = re.sub(r"[.,]0+$", "", cell.lower())
    if word not in ("1", "yes", "y", "true", "x", "0", "no", "n", "false", ""):
        raise InputError(f"{column} must be yes or no, or 1 or 0; got {cell!r}")
    return word in ("1", "yes", "y", "true", "x")


def _as_header(cells: list[str]) -> list[str]:
    """Column names in lower case. "Patient ID" is the patient too: ignoring it would hide a leak between folds."""
    names = [re.sub(r"^label[ -]?map$", "label_map", cell.lower()) for cell in cells]
    short = [re.sub(r"^(case|patient)[ _-]?id$|^(?:scan|study|exam)[ _-]?(date)$", r"\1\2", name) for name in names]
    return [name if plain in names else plain for name, plain in zip(names, short, strict=True)]


def read_table(path: Path, telling: Collection[str], columns: Sequence[str]) -> list[tuple[int, dict[str, str]]]:
    """Line number and cells of each row under the header, which is the first row to name ``case`` and a ``telling``.

    Args:
        columns: those that are read, and so may not be there twice. Messages name the first four.
    """
    if path.suffix.lower() in SPREADSHEETS:
        raise InputError(f"{path}: is a workbook; save the table as 'CSV UTF-8'")
    if path.stat().st_size > _MAX_BYTES:
        raise InputError(f"{path}: too large for a table (over {_MAX_BYTES >> 20} MB)")
    try:
        text = path.read_text(encoding="utf-8-sig")
        for delimiter in ",;\t|":
            reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
            lines = ((reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
            for _, cells in lines:
                header = _as_header(cells)
                if "case" in header and set(telling) & set(header):
                    return _under(path, header, columns, [line for line in lines if any(line[1])])
    except (UnicodeError, csv.Error) as error:
        raise InputError(f"{path}: not UTF-8 text; save the table as 'CSV UTF-8'") from error
    raise InputError(f"{path}: no header row; expected the columns {', '.join(columns[:4])}")


def _under(
    path: Path, header: list[str], columns: Sequence[str], lines: list[tuple[int, list[str]]]
) -> list[tuple[int, dict[str, str]]]:
    for column in columns:
        if header.count(column) > 1:
            raise InputError(f"{path}: there are two columns named {column}")
    rows = []
    for line, cells in lines:
        if any(cells[len(header) :]):
            raise InputError(
                f"{path}, line {line}: more cells than the header has; put a cell with a separator in quotes"
            )
        if _as_header(cells) != header:  # pasted tables repeat it
            typed = (re.sub(r"^'(?=[=+@-])", "", cell) for cell in cells)  # see write_csv
            rows.append((line, dict(zip(header, typed, strict=False))))
    return rows
