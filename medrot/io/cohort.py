"""The cohort table: one row per scan."""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from medrot.errors import InputError
from medrot.io.files import PathLike, atomic, existing_file, make_folder, write_csv
from medrot.io.label_map import LabelMap, format_label_map, numbered
from medrot.io.tables import SPREADSHEETS, read_table

TABLE_SUFFIXES = (".csv", ".tsv", ".txt")
#: In the table that `medrot prepare` writes, these name the files that ``image`` and ``label`` were made from.
ORIGINALS = {"image": "prepared_from_image", "label": "prepared_from_label"}
_COLUMNS = ("case", "patient", "image", "label", "fold", "label_map", "date", "mask")


@dataclass(frozen=True)
class Case:
    """One scan.

    Attributes:
        name: safe as a folder name.
        loose: the name is only that of a file given on its own.
        series: which volume, if ``image`` is a DICOM export with several.
        date: as the table spells it.
    """

    name: str
    patient: str
    image: Path | None = None
    label: Path | None = None
    fold: int | None = None
    loose: bool = False
    series: str = ""
    date: str = ""
    label_map: LabelMap | None = field(default=None, hash=False)


def is_table(path: Path) -> bool:
    """By its name. A workbook counts, so that reading it can say how to save it."""
    return path.suffix.lower() in TABLE_SUFFIXES + SPREADSHEETS and not path.is_dir()


def row_case(row: dict[str, str], folder: Path, needs: Sequence[str]) -> Case:
    """One row of a table in ``folder``."""
    row |= {column: row[original] for column, original in ORIGINALS.items() if original in row}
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
    return Case(
        name, row.get("patient") or name, image, label, int(number[1]) if number else None,
        series=row.get("series", ""), date=row.get("date", ""), label_map=numbered(row.get("label_map", "")) or None,
    )  # fmt: skip


def read_cohort(path: PathLike, needs: Sequence[str] = ("image",)) -> list[Case]:
    """Read a cohort table.

    Args:
        needs: the columns that every row must fill, besides ``case``.
    """
    return read_cases(path, lambda row, folder: row_case(row, folder, needs))


def read_cases[C: Case](path: PathLike, make: Callable[[dict[str, str], Path], C]) -> list[C]:
    """A table with a row per case, given what to ``make`` of each row and the table's folder."""
    table = existing_file(path)
    cases: dict[str, C] = {}
    for line, row in read_table(table, ("image", "label"), _COLUMNS):
        try:
            case = make(row, table.parent)
            if cases.setdefault(case.name.casefold(), case) is not case:
                raise InputError(f"case {case.name!r} appears twice")
        except InputError as error:
            raise InputError(f"{path}, line {line}: {error}") from None
    if not cases:
        raise InputError(f"{path}: the table has no cases")
    return list(cases.values())


def with_label_map(
    cases: Sequence[Case], label_map: str | Mapping[Any, Any] | None, labels: Mapping[Any, str] | None = None
) -> list[Case]:
    """``label_map``, whose targets may be names from ``labels``, for the cases that have none of their own."""
    given = numbered(label_map or {}, labels) or None
    return [replace(case, label_map=case.label_map or given) for case in cases]


def path_cell(path: Path | None, folder: Path) -> str:
    """``path`` as a table in ``folder`` gives it: relative, unless the two share nothing but the root."""
    if path is None:
        return ""
    path, folder = path.parent.resolve() / path.name, folder.resolve()
    if path.name == "..":
        path = path.resolve()
    cell = Path(os.path.relpath(path, folder) if path.parts[:2] == folder.parts[:2] else path).as_posix()
    return "./" * cell.startswith(("=", "+", "-", "@", "'", " ")) + cell


def cohort_rows(cases: Sequence[Case], folder: Path) -> list[dict[str, Any]]:
    """The table of ``cases``, for a file in ``folder``. An optional column is there only if some case fills it."""
    rows: list[dict[str, Any]] = [
        {"case": case.name, "patient": case.patient}
        | {"image": path_cell(case.image, folder), "label": path_cell(case.label, folder)}
        | {"fold": "" if case.fold is None else case.fold, "date": case.date, "series": case.series}
        | {"label_map": format_label_map(case.label_map if case.label else None)}
        for case in cases
    ]
    unused = [key for key in ("fold", "date", "series", "label_map") if all(row[key] == "" for row in rows)]
    return [{key: cell for key, cell in row.items() if key not in unused} for row in rows]


def write_cohort(path: Path, cases: Sequence[Case], overwrite: bool = False) -> None:
    """Write a cohort table. A different one there may hold a user's edits, and is replaced only if asked."""
    with atomic(make_folder(path.parent) / path.name) as partial:
        write_csv(partial, cohort_rows(cases, path.parent))
        if not overwrite and path.exists() and existing_file(path).read_bytes() != partial.read_bytes():
            raise InputError(f"{path}: exists, and is another table; choose another name, or give --overwrite")


def split_fold[C: Case](cases: Sequence[C], fold: int) -> tuple[list[C], list[C]]:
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
