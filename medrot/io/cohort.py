"""The cohort table: one row per scan."""

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from medrot.errors import InputError
from medrot.io.files import PathLike, existing_file

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
_COLUMNS = ("case", "patient", "image", "label", "fold")
_MAX_BYTES = 64 << 20


@dataclass(frozen=True)
class Case:
    """One scan. ``name`` is safe as a folder name; ``loose`` means it is only the name of a file given on its own."""

    name: str
    patient: str
    image: Path | None = None
    label: Path | None = None
    fold: int | None = None
    loose: bool = False


def _as_header(cells: list[str]) -> list[str]:
    """Column names in lower case. "Patient ID" is the patient too: ignoring it would hide a leak between folds."""
    names = [cell.lower() for cell in cells]
    short = [re.sub(r"^(case|patient)[ _-]?id$", r"\1", name) for name in names]
    return [name if plain in names else plain for name, plain in zip(names, short, strict=True)]


def _rows(path: Path) -> list[tuple[int, dict[str, str]]]:
    """Line number and cells of each row under the header, which is the first row to name ``case`` and a file column."""
    if path.stat().st_size > _MAX_BYTES:
        raise InputError(f"{path}: too large for a cohort table (over {_MAX_BYTES >> 20} MB)")
    try:
        text = path.read_text(encoding="utf-8-sig")
        for delimiter in ",;\t|":
            reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
            lines = ((reader.line_num, [cell.strip() for cell in cells]) for cells in reader)
            for _, cells in lines:
                header = _as_header(cells)
                if "case" in header and {"image", "label"} & set(header):
                    return _under(path, header, [line for line in lines if any(line[1])])
    except (UnicodeError, csv.Error) as error:
        raise InputError(f"{path}: not UTF-8 text; save the table as 'CSV UTF-8'") from error
    raise InputError(f"{path}: no header row; a cohort table has the columns case, patient, image, label")


def _under(path: Path, header: list[str], lines: list[tuple[int, list[str]]]) -> list[tuple[int, dict[str, str]]]:
    for column in _COLUMNS:
        if header.count(column) > 1:
            raise InputError(f"{path}: there are two columns named {column}")
    rows = []
    for line, cells in lines:
        if any(cells[len(header) :]):
            raise InputError(
                f"{path}, line {line}: more cells than the header has; put a cell with a separator in quotes"
            )
        if _as_header(cells) != header:  # pasted tables repeat it
            rows.append((line, dict(zip(header, cells, strict=False))))
    return rows


def _case(row: dict[str, str], folder: Path, needs: Sequence[str]) -> Case:
    for column in ("case", *needs):
        if not row.get(column):
            raise InputError(f"the {column} is missing")
    name, fold = row["case"], row.get("fold", "")
    if re.search(r"[/\\\x00-\x1f]|^\.", name) or len(name.encode()) > 200:
        raise InputError(
            f"case {name!r} cannot name a folder: it has a slash, control character or leading dot, or is too long"
        )
    number = re.fullmatch(r"(\d{1,6})([.,]0{1,2})?([eE]\+?0+)?", fold)
    if fold and not number:
        raise InputError(f"fold {fold!r} is not a whole number")
    image, label = (folder / row[key].replace("\\", "/") if row.get(key) else None for key in ("image", "label"))
    return Case(name, row.get("patient") or name, image, label, int(number[1]) if number else None)


def read_cohort(path: PathLike, needs: Sequence[str] = ("image",)) -> list[Case]:
    """Read a cohort table as spreadsheets save it: any usual separator, letter case, title or empty rows.

    Args:
        needs: the columns that every row must fill, besides ``case``.
    """
    table = existing_file(path)
    cases: dict[str, Case] = {}
    for line, row in _rows(table):
        try:
            case = _case(row, table.parent, needs)
            if cases.setdefault(case.name.casefold(), case) is not case:
                raise InputError(f"case {case.name!r} appears twice")
        except InputError as error:
            raise InputError(f"{path}, line {line}: {error}") from None
    if not cases:
        raise InputError(f"{path}: the table has no cases")
    return list(cases.values())


def split_fold(cases: Sequence[Case], fold: int) -> tuple[list[Case], list[Case]]:
    """The cases outside ``fold`` and those in it. No patient may be on both sides."""
    if unassigned := [case.name for case in cases if case.fold is None]:
        raise InputError(f"fold {fold} was asked for, but the cohort table gives no fold for case {unassigned[0]}")
    rest, held = [case for case in cases if case.fold != fold], [case for case in cases if case.fold == fold]
    if not held:
        raise InputError(f"no case is in fold {fold}; the folds are {sorted({case.fold or 0 for case in cases})}")
    patients = {case.patient.casefold(): case for case in held}
    for case in rest:
        if twin := patients.get(case.patient.casefold()):
            raise InputError(
                f"patient {case.patient} is in fold {fold} (case {twin.name}) and in fold {case.fold} "
                f"(case {case.name}); keep each patient's scans in one fold"
            )
    return rest, held
