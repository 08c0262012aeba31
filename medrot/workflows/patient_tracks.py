"""One patient's part of ``medrot track``."""

import re
from collections.abc import Mapping, Sequence
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from nibabel.affines import voxel_sizes

from medrot.errors import InputError
from medrot.io import Case
from medrot.io.files import value_hash
from medrot.io.labels import label_hash, load_known_label
from medrot.io.pairs import Pair, pair_rows, write_pair
from medrot.io.scans import ScanFile
from medrot.lesions.corrections import COLUMNS, VANISHED, Entries, entries_of
from medrot.lesions.crops import axial_crop, pair_picture
from medrot.lesions.following import Follower, Sighting, Visit
from medrot.lesions.growth import lesion_pairs
from medrot.lesions.measuring import Lesion, measure
from medrot.lesions.recist import NOT_ASSESSED, Assessment, assess, choose_targets
from medrot.report.tracking import Crop, crop_side, write_patient_page

LABELS, MOST_LESIONS, PATIENTS = {1: "liver", 2: "lesion"}, 2000, "patients"


class Earlier(NamedTuple):
    """What an earlier run left, by case: the rows of ``tracks.csv`` as they are now, and its record of them."""

    entries: Mapping[str, Entries]
    record: Mapping[str, Any]

    def corrected(self, case: str) -> list[str]:
        """What the user has changed, now or before: the case's "rows", and perhaps its "matches"."""
        now = self.entries[case].signatures() if case in self.entries else {}
        return [key for key in now if key in self.record[case]["corrected"] or now[key] != self.record[case][key]]


def _change(now: float | None, before: float | None) -> float | None:
    return round(now / before - 1, 4) if before and now is not None else None


def _row(sighting: Sighting) -> dict[str, Any]:
    row: dict[str, Any] = {"track": "+".join(map(str, sorted(sighting.tracks))), "status": sighting.status}
    if sighting.lesion:
        return row | sighting.lesion.row() | {"cut_off": not sighting.whole}
    if sighting.status == VANISHED:
        row |= dict.fromkeys(("volume_ml", "longest_mm", "perpendicular_mm"), 0)
    return row | dict(
        zip(("x_mm", "y_mm", "z_mm"), () if sighting.place is None else sighting.place.round(2).tolist(), strict=False)
    )


class PatientTracks:
    """Making it does the work, with one scan in memory at a time, and writes the patient's own folder.

    Args:
        cases: in order of date, each with a label.
        segmented: those whose label a bundle made.

    Attributes:
        tracks, responses, pairs: the patient's rows of the three tables.
        record: by case, what the next run needs to tell a user's corrections from its own results.
    """

    def __init__(
        self, cases: Sequence[Case], dates: Mapping[str, datetime], segmented: set[str], earlier: Earlier, out: Path,
        new_mm: float,
    ) -> None:  # fmt: skip
        self.patient, self._earlier, self._out = cases[0].patient, earlier, out
        name = re.sub(r"[^\w-]+", "_", self.patient)[:40].strip("-")
        self._name = name if name == self.patient else f"{name}_{value_hash(self.patient)[:6]}"
        self.page = f"{PATIENTS}/{self._name}/report.html"
        self.record: dict[str, dict[str, Any]] = {}
        self._follower, self._key, self._slice_mm = Follower(), "", 0.0
        self._pictures: dict[tuple[int, int], tuple[np.ndarray, np.ndarray]] = {}
        self._crops, self._visits, self._entries = list[Crop](), list[Visit](), list[Entries]()
        heads = [
            {"patient": self.patient, "visit": index, "date": str(dates[case.name].date()), "case": case.name}
            for index, case in enumerate(cases)
        ]
        notices = [self._add(case, head) for case, head in zip(cases, heads, strict=True)]
        targets, organs = self._targets(cases[0].name)
        assessments = assess([visit.timepoint(organs) for visit in self._visits], targets, new_mm)
        self.tracks, self.responses = [crop.row for crop in self._crops], []
        for case, head, visit, found, notes in zip(cases, heads, self._visits, assessments, notices, strict=True):
            self.record[case.name] |= entries_of(row for row in self.tracks if row["case"] == case.name).signatures()
            notes += ["a model drew these lesions: check them"] * (case.name in segmented)
            day = (dates[case.name].date() - dates[cases[0].name].date()).days
            self.responses.append(head | {"day": day} | self._response(visit, found, targets, notes))
        self.pairs = self._write_pairs(cases)
        self.plot = write_patient_page(out / self.page, self.responses, self._crops, targets)

    def _usable(self, case: Case, lesions: Sequence[Lesion]) -> Entries | None:
        """The earlier rows of a case, unless it or one before it has changed."""
        entries, corrected = self._earlier.entries.get(case.name), self._earlier.corrected(case.name)
        self.record[case.name] = {"patient": self.patient, "key": self._key, "corrected": corrected}
        if entries and self._earlier.record[case.name]["key"] != self._key:
            if corrected:
                raise InputError(
                    f"case {case.name} is corrected in tracks.csv, but its scan or label, or an earlier one, has "
                    "changed since; delete its rows there to have it matched anew"
                )
            return None
        if entries and (unknown := entries.tracks.keys() - {lesion.number for lesion in lesions}):
            raise InputError(
                f"tracks.csv: case {case.name} has no lesion {min(unknown)}; to add one, draw it in the label"
            )
        return entries

    def _add(self, case: Case, head: dict[str, Any]) -> list[str]:
        """Gives the scan's notices."""
        assert case.image and case.label
        file = ScanFile(case.image, case.series)
        scan = file.load_canonical()
        labels, scan = load_known_label(case, scan, LABELS, "track").array, scan.canonical()
        self._key = value_hash([self._key, scan.content_hash(), label_hash(case.label), case.label_map])
        if len(lesions := measure(scan, labels)) > MOST_LESIONS:
            raise InputError(f"{case.label}: holds {len(lesions)} separate lesions; the limit is {MOST_LESIONS}")
        entries = self._usable(case, lesions)
        if entries and head["visit"] and (entries.targets or entries.organs):
            raise InputError(
                f"tracks.csv: case {case.name} is a follow-up; give target and organ in the baseline's rows"
            )
        given = [entries.tracks.get(lesion.number, frozenset()) for lesion in lesions] if entries else None
        visit = self._follower.add(
            scan,
            labels,
            lesions,
            given,
            entries.absent if entries else {},
            "matches" in self.record[case.name]["corrected"],
        )
        self._visits.append(visit)
        self._entries.append(entries or Entries())
        self._slice_mm = self._slice_mm or float(voxel_sizes(scan.affine)[2])
        for one in visit.sightings:
            row = dict.fromkeys(COLUMNS) | head | _row(one)
            side, pixels = crop_side(row["longest_mm"] or 0), None
            if one.place is not None:
                hu, mask = axial_crop(scan, one.lesion, one.place, side, 1, 1)
                pixels = hu.astype(np.int16), mask
            self._crops.append(Crop(one.tracks, row | self._entries[-1].notes.get(Entries.key(row), {}), pixels))
            if one.lesion and one.tracks:
                self._pictures[head["visit"], one.lesion.number] = pair_picture(scan, one.lesion)
        return list(scan.notices)

    def _targets(self, case: str) -> tuple[set[int], dict[int, str]]:
        """They are chosen anew unless the user has changed them. Fills them into the baseline's rows."""
        entries, own = self._entries[0], [crop for crop in self._crops if crop.row["case"] == case]
        organs = {track: entries.organs.get(crop.row["lesion"], "") for crop in own for track in crop.tracks}
        chosen = None
        if entries.rows and sorted(entries.targets) != self._earlier.record[case].get("targets"):
            chosen = {track for crop in own if crop.row["lesion"] in entries.targets for track in crop.tracks}
        baseline = self._visits[0].timepoint(organs)
        assert baseline
        targets = choose_targets(baseline.findings, self._slice_mm, chosen)
        for crop in own:
            crop.row["target"] = "no" if targets.isdisjoint(crop.tracks) else "yes"
            crop.row["organ"] = entries.organs.get(crop.row["lesion"])
        if chosen is None:
            self.record[case]["targets"] = [crop.row["lesion"] for crop in own if crop.row["target"] == "yes"]
        return targets, organs

    @staticmethod
    def _response(visit: Visit, found: Assessment, targets: set[int], notes: list[str]) -> dict[str, Any]:
        if visit.organ_covered is not None and not visit.whole_organ:
            notes.append(f"the scan covers {visit.organ_covered:.0%} of the organ; the rest is not evaluable")
        if any(one.tracks & targets and one.tracks - targets for one in visit.sightings):
            notes.append("a target has merged with another lesion, and the whole mass is measured")
        return {
            "response": found.response, "target_response": found.target_response, "sum_mm": found.sum_mm,
            "baseline_mm": found.baseline_mm, "nadir_mm": found.nadir_mm,
            "change_from_baseline": _change(found.sum_mm, found.baseline_mm),
            "change_from_nadir": _change(found.sum_mm, found.nadir_mm), "targets": len(targets),
            "new_lesions": found.new_lesions, "alignment": visit.quality and round(visit.quality, 3),
            "organ_covered": visit.organ_covered and round(visit.organ_covered, 3), "reason": found.reason,
            "notes": "; ".join(notes), "not_assessed": NOT_ASSESSED,
        }  # fmt: skip

    def _write_pairs(self, cases: Sequence[Case]) -> list[dict[str, Any]]:
        folder, rows = self._out / PATIENTS / self._name / "pairs", []
        for stale in folder.glob("track*_visit*.nii.gz"):
            stale.unlink()
        for track, visit, first, second, next_mm, grows in lesion_pairs(self._visits):
            stem = f"track{track}_visit{visit}"
            image, mask = folder / f"{stem}.nii.gz", folder / f"{stem}_mask.nii.gz"
            pair = Pair(f"{self._name}_{stem}", self.patient, image, fold=cases[visit].fold, mask=mask, grows=grows)
            both = self._pictures[visit, first.number], self._pictures[visit + 1, second.number]
            write_pair(pair, *(np.stack(part, -1) for part in zip(*both, strict=True)))
            facts = {"track": track, "baseline": cases[visit].name, "follow_up": cases[visit + 1].name}
            sizes = {"baseline_mm": first.longest_mm, "follow_up_mm": second.longest_mm, "next_mm": next_mm}
            rows.append(
                pair_rows([pair], self._out)[0] | facts | {key: mm and round(mm, 2) for key, mm in sizes.items()}
            )
        self._pictures.clear()
        return rows
