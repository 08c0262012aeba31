"""``tracks.csv`` as a user has left it."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from medrot.errors import InputError
from medrot.io.files import value_hash
from medrot.io.tables import read_table, yes_or_no
from medrot.lesions.measuring import COLUMNS as MEASURES

COLUMNS = ("patient", "visit", "date", "case", "lesion", "track", "status", "target", "organ", *MEASURES[1:])
NOT_COVERED, VANISHED = "not_covered", "vanished"
_WHOLE = re.compile(r"(\d{1,6})(?:[.,]0+)?")


def _tracks(cell: str) -> frozenset[int]:
    if cell.lower() in ("", "-", "ignore", "ignored", "none"):
        return frozenset()
    numbers = [
        _WHOLE.fullmatch(part) for part in ([cell] if _WHOLE.fullmatch(cell) else re.split(r"\s*[+&;]\s*", cell))
    ]
    if not all(numbers):
        raise InputError(f"a track is a number, or several as 1+2, or empty to leave the lesion out; got {cell!r}")
    return frozenset(int(number[1]) for number in numbers if number) - {0}


@dataclass
class Entries:
    """One case's rows.

    Attributes:
        tracks, targets, organs: by the lesion's number in its scan.
        absent: the status of each track that has no lesion here.
        notes: the cells of the user's own columns, by ``key``.
    """

    tracks: dict[int, frozenset[int]] = field(default_factory=dict)
    targets: set[int] = field(default_factory=set)
    organs: dict[int, str] = field(default_factory=dict)
    absent: dict[int, str] = field(default_factory=dict)
    notes: dict[str, dict[str, str]] = field(default_factory=dict)
    rows: list[dict[str, str]] = field(default_factory=list)

    @staticmethod
    def key(row: Mapping[str, Any]) -> str:
        """Tells a case's rows apart."""
        return re.sub(r"[.,]0+$", "", str(row.get("lesion") or f"track {row.get('track')}"))

    def add(self, row: dict[str, str]) -> None:
        tracks, status = _tracks(row.get("track", "")), re.sub(r"[ -]", "_", row.get("status", "").lower())
        self.rows.append(row)
        if notes := {
            column: cell for column, cell in row.items() if column and cell and column.replace(" ", "_") not in COLUMNS
        }:
            self.notes[self.key(row)] = notes
        if not row.get("lesion"):
            self.absent |= dict.fromkeys(tracks if status in (VANISHED, NOT_COVERED) else (), status)
            return
        if not (match := _WHOLE.fullmatch(row["lesion"])) or (number := int(match[1])) in self.tracks:
            raise InputError(f"lesion {row['lesion']!r} is not a number, or is there twice for its case")
        self.tracks[number] = tracks
        self.targets |= {number} if yes_or_no(row.get("target", ""), "target") else set()
        self.organs |= {number: row["organ"]} if row.get("organ") else {}

    def signatures(self) -> dict[str, str]:
        """Identify the matches, and all that a user can change."""
        matches = [{number: sorted(own) for number, own in self.tracks.items()}, self.absent]
        return {
            "matches": value_hash(matches),
            "rows": value_hash([matches, sorted(self.targets), self.organs, self.notes]),
        }


def entries_of(rows: Iterable[Mapping[str, Any]]) -> Entries:
    """As they will be read once they are written."""
    entries = Entries()
    for row in rows:
        entries.add({column: "" if cell is None else str(cell) for column, cell in row.items()})
    return entries


def read_entries(path: Path) -> dict[str, Entries]:
    """By case."""
    cases: dict[str, Entries] = defaultdict(Entries)
    for line, row in read_table(path, ("track",), ("case", "lesion", "track", "target", "organ", "status")):
        try:
            if "lesion" not in row and "track" in row:
                raise InputError("the lesion column is missing")
            cases[row.get("case", "")].add(row)
        except InputError as error:
            raise InputError(f"{path}, line {line}: {error}") from None
    return dict(cases)
