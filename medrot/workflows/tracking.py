"""``medrot track``."""

import itertools
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Any

from medrot import __version__
from medrot._importing import importing_monai
from medrot.errors import InputError
from medrot.io import Case, read_cohort
from medrot.io.cohort import with_label_map
from medrot.io.dates import read_dates
from medrot.io.files import PathLike, check_free, file_hash, make_folder, read_json, write_csv, write_json
from medrot.lesions.corrections import COLUMNS, read_entries
from medrot.lesions.measuring import LESION
from medrot.lesions.recist import NOT_ASSESSED
from medrot.progress import log
from medrot.report.pages import write_page
from medrot.report.tables import as_text
from medrot.report.tracking import response_table
from medrot.workflows.patient_tracks import LABELS, PATIENTS, Earlier, PatientTracks
from medrot.workflows.runner import count_workers, run_cases
from medrot.workflows.segmentation import segment_cases

FORMAT = 1
TRACKS, RESPONSE, PAIRS, REPORT, RECORD, MASKS = (
    "tracks.csv",
    "response.csv",
    "pairs.csv",
    "report.html",
    "track.json",
    "masks",
)


@dataclass(frozen=True)
class Tracked:
    """The rows of ``tracks.csv``, ``response.csv`` and ``pairs.csv``; and by patient, why one failed."""

    tracks: list[dict[str, Any]]
    responses: list[dict[str, Any]]
    pairs: list[dict[str, Any]]
    errors: dict[str, str]

    def table(self) -> str:
        """The follow-ups' responses as text."""
        rows = [row for row in self.responses if row["visit"]]
        patients = ["Patient", *(row["patient"] for row in rows)]
        lines = [[patient, *line] for patient, line in zip(patients, response_table(rows), strict=True)]
        return f"{as_text(lines)}\nNot assessed: {NOT_ASSESSED}."


def _patients(cases: Sequence[Case], dates: Mapping[str, datetime]) -> dict[str, list[Case]]:
    """Each one's scans in order of date."""
    patients = defaultdict(list)
    for case in cases:
        patients[case.patient.casefold()].append(case)
    for own in patients.values():
        own.sort(key=lambda case: dates[case.name])
        for first, second in itertools.pairwise(own):
            if dates[first.name].date() == dates[second.name].date():
                raise InputError(
                    f"cases {first.name} and {second.name} are of one patient and day; keep one scan for each visit"
                )
    if len(patients) == len(cases):
        raise InputError("no patient has more than one scan; a patient's rows need the same patient")
    return {own[0].patient: own for own in patients.values()}


def _earlier(out: Path, cases: Sequence[Case], overwrite: bool) -> Earlier:
    """Guards all that a user may have made or changed."""
    if not (out / RECORD).is_file():
        check_free(out, (TRACKS, RESPONSE, PAIRS, REPORT, PATIENTS), "`medrot track` did not write it")
        return Earlier({}, {})
    if (record := read_json(out / RECORD)).get("format") != FORMAT:
        raise InputError(f"{out / RECORD}: is from a newer medrot, or is not medrot's")
    for name, written in record["files"].items() if not overwrite else ():
        if (out / name).is_file() and file_hash(out / name) != written:
            raise InputError(f"{out / name}: has been edited, and would be written anew; rename it, or delete it")
    earlier = Earlier(read_entries(out / TRACKS) if (out / TRACKS).is_file() and not overwrite else {}, record["cases"])
    for name in earlier.entries.keys() - (earlier.record.keys() & {case.name for case in cases}):
        if name not in earlier.record:
            raise InputError(f"{out / TRACKS}: case {name!r} was not tracked; has a spreadsheet changed its name?")
        if earlier.corrected(name):
            raise InputError(
                f"{out / TRACKS}: case {name} is corrected here, but is not in the cohort; delete its rows"
            )
    return earlier


def _segmented(cases: Sequence[Case], bundle: PathLike, out: Path, **options: Any) -> dict[str, Case | str]:
    """Each case with the label that the bundle gives it, or why there is none."""
    with importing_monai():
        from medrot.inference import Bundle

    if LESION not in (opened := Bundle.open(bundle)).labels:
        raise InputError(f"{opened.name} marks no lesions, so the scans need labels, or another --bundle")
    results = segment_cases(cases, opened, out, strict=False, **options)
    return {
        case.name: one.error or replace(case, label=one.mask, label_map=None)
        for case, one in zip(cases, results, strict=True)
    }


def _write(path: Path, rows: Sequence[Mapping[str, Any]], first: Sequence[str]) -> None:
    header = list(dict.fromkeys([*first, *(column for row in rows for column in row)]))
    write_csv(path, [{column: row.get(column) for column in header} for row in rows], header)


def track(
    cohort: PathLike,
    out: PathLike,
    *,
    bundle: PathLike = "liver_lesion",
    new_mm: float = 5,
    label_map: str | Mapping[Any, Any] | None = None,
    device: str | None = None,
    workers: int | None = None,
    overwrite: bool = False,
    progress: bool = True,
) -> Tracked:
    """Follow each patient's lesions over time, and write the three tables and ``report.html`` into ``out``.

    A second call with the same ``out`` takes the matches from ``tracks.csv``, with any corrections made there.

    Args:
        cohort: a table with ``patient`` and ``date``. In a label, 2 is lesion and 1 the rest of the organ.
        bundle: segments the scans that have no label, into ``out/masks``.
        new_mm: a smaller new lesion is equivocal, and not progression.
        label_map, workers: as for ``evaluate``. A worker takes a patient.
        overwrite: segment and match anew, and drop any corrections.
    """
    if not 0 <= new_mm < math.inf:
        raise InputError(f"new_mm must be 0 or more, got {new_mm}")
    cases, folder = with_label_map(read_cohort(cohort, ("image", "patient", "date")), label_map, LABELS), Path(out)
    try:
        dates = read_dates({case.name: case.date for case in cases})
        patients = _patients(cases, dates)
    except InputError as error:
        raise InputError(f"{cohort}: {error}") from None
    workers, earlier = count_workers(workers, len(patients)), _earlier(folder, cases, overwrite)
    unlabelled, options = [case for case in cases if not case.label], {"device": device, "overwrite": overwrite}
    made = _segmented(unlabelled, bundle, folder / MASKS, progress=progress, **options) if unlabelled else {}
    record: dict[str, Any] = {"format": FORMAT, "medrot": __version__, "new_mm": new_mm, "files": {}}
    if not (make_folder(folder) / RECORD).is_file():
        write_json(folder / RECORD, record | {"cases": {}})

    def job(patient: Case) -> PatientTracks:
        own = [made.get(case.name, case) for case in patients[patient.name]]
        if failed := [case for case in own if isinstance(case, str)]:
            raise InputError(failed[0])
        return PatientTracks(
            [case for case in own if isinstance(case, Case)], dates, set(made), earlier, folder, new_mm
        )

    named = [Case(name, name) for name in patients]
    done, errors = run_cases(named, job, "tracking", progress, workers, strict=len(named) == 1, unit="patient")
    tracks, responses, pairs = (
        [row for one in done.values() for row in getattr(one, rows)] for rows in ("tracks", "responses", "pairs")
    )
    if not done:
        raise InputError(f"none of the {len(patients)} patients could be tracked")
    if not tracks and not made:
        raise InputError(f"no label holds a lesion, which is the value {LESION}; if yours is 1, give --label-map 1=2")
    kept = [case.name for name in errors for case in patients[name] if case.name in earlier.entries]  # for next time
    _write(folder / TRACKS, tracks + [row for name in kept for row in earlier.entries[name].rows], COLUMNS)
    record["cases"] = {name: earlier.record[name] for name in kept}
    record["cases"] |= {name: facts for one in done.values() for name, facts in one.record.items()}
    write_json(folder / RECORD, record)
    _write(folder / RESPONSE, responses, ())
    _write(folder / PAIRS, pairs, ("case", "patient", "image", "mask", "label"))
    write_json(folder / RECORD, record | {"files": {name: file_hash(folder / name) for name in (RESPONSE, PAIRS)}})
    pages = [(one.patient, one.page, response_table(one.responses), one.plot) for one in done.values()]
    write_page(folder / REPORT, "tracking.html", patients=pages, errors=errors, not_assessed=NOT_ASSESSED)
    log.info("Check the matches in %s, and correct them in %s", folder / REPORT, folder / TRACKS)
    return Tracked(tracks, responses, pairs, errors)
