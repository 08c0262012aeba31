"""``medrot evaluate``."""

import threading
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from medrot import __version__
from medrot.errors import InputError
from medrot.io import Case, Volume
from medrot.io.files import PathLike, check_own, make_folder, write_csv, write_json
from medrot.io.placing import place
from medrot.metrics.scorer import COMPOSITE, LESION_COLUMNS, Pair, Regions, RegionScore, Scorer
from medrot.metrics.statistics import check_seed
from medrot.metrics.summary import summarize
from medrot.progress import log
from medrot.report.error_pictures import ErrorSlice, Picture, error_slices
from medrot.report.pages import PAGE_MARK, write_evaluation_page
from medrot.report.tables import brief_table
from medrot.workflows.mask_pairs import Loaded, MaskPairs
from medrot.workflows.runner import count_workers, run_cases

FORMAT = 1
CASES, LESIONS, SUMMARY, REPORT = "cases.csv", "lesion_matches.csv", "summary.json", "report.html"
_MARKS = {CASES: b"case,patient,region,", LESIONS: b"case,region,status,", SUMMARY: b'"medrot":', REPORT: PAGE_MARK}
_FIRST = ("status", "dice", "mean_sd_mm", "median_sd_mm", "hd95_mm", "pred_ml", "ref_ml", "trained_on")  # in cases.csv
_PER_REGION, _PICTURES = 5, 20


@dataclass(frozen=True)
class Evaluation:
    """``rows`` is ``cases.csv``, ``summary`` is ``summary.json`` and ``lesions`` is ``lesion_matches.csv``."""

    rows: list[dict[str, Any]]
    summary: dict[str, Any]
    lesions: list[dict[str, Any]] = field(default_factory=list)

    def table(self) -> str:
        """The summary's main figures as text."""
        return brief_table(self.summary)


class _Scored(NamedTuple):
    regions: Mapping[str, RegionScore]
    elsewhere: Mapping[bool, RegionScore]  # for a label value that only other cases hold: with lesions, and without
    trained_on: bool | None
    error: str | None


class _Worst(NamedTuple):
    dice: float
    case: str
    region: str
    slices: list[ErrorSlice]
    grid: Volume


class Scoresheet:
    """Collects the cases' scores, from any thread, and writes the results."""

    def __init__(self, scorer: Scorer, out: PathLike | None, seed: int = 0, report: bool = True) -> None:
        check_seed(seed)
        self.scorer, self.seed, self.report = scorer, seed, report and out is not None
        self.out = None if out is None else make_folder(out)
        if self.out:
            check_own(self.out, _MARKS)
        self._scored: dict[str, _Scored] = {}
        self._worst: dict[str, list[_Worst]] = defaultdict(list)
        self._lock = threading.Lock()

    def _values(self, name: str) -> list[int]:
        """A composite has none."""
        return self.scorer.named_regions().get(name) or ([] if name == COMPOSITE else [int(name)])

    def add(self, case: Case, loaded: Loaded, pair: Pair, scores: Mapping[str, RegionScore]) -> None:
        """Of the masks, only a few slices of the worst cases so far are kept."""
        kinds = () if self.scorer.named_regions() else (False, True)  # every case has each named region
        elsewhere = {lesions: self.scorer.region(pair, [-1], lesions) for lesions in kinds}
        self._scored[case.name] = _Scored(scores, elsewhere, loaded.trained_on, loaded.error)
        for name, score in scores.items() if self.report and not pair.missing else ():
            if score.row["status"] == "absent" or not self._values(name):
                continue
            with self._lock:
                rank, worst = (score.row["dice"] or 0.0, case.name, name), self._worst[name]
                if len(worst) < _PER_REGION or rank < worst[-1][:3]:
                    worst.append(_Worst(*rank, error_slices(pair, self._values(name)), loaded.ref.without_voxels()))
                    worst[:] = sorted(worst)[:_PER_REGION]

    def _pictures(self, pairs: MaskPairs, workers: int) -> dict[str, list[Picture]]:
        """By region, worst first. Only these cases' scans are read."""
        each = max(1, _PICTURES // max(len(self._worst), 1))
        chosen = sorted(entry for worst in self._worst.values() for entry in worst[:each])[:_PICTURES]

        def draw(case: Case) -> dict[str, Picture]:
            own, note = [entry for entry in chosen if entry.case == case.name], ""
            try:
                if scan := pairs.scan(case):
                    place(own[0].grid, scan)
            except InputError as error:
                log.warning("%s: drawn without its CT: %s", case.name, error)
                scan, note = None, "Its CT could not be read, or is on another grid."
            return {entry.region: Picture.of(case.name, entry.slices, scan, note) for entry in own}

        cases = [case for case in pairs.cases if any(entry.case == case.name for entry in chosen)]
        drawn = run_cases(cases, draw, "drawing", False, workers, strict=True)[0]
        return {name: [drawn[entry.case][name] for entry in chosen if entry.region == name] for name in self._worst}

    def finish(self, pairs: MaskPairs, errors: Mapping[str, str], workers: int = 1) -> Evaluation:
        """``errors`` are the unreadable references."""
        cases = [(case, self._scored[case.name]) for case in pairs.cases if case.name in self._scored]
        if not cases:
            raise InputError(f"{pairs.ref}: none of the references could be read")
        names = list(dict.fromkeys(name for _, scored in cases for name in scored.regions))
        names = names if self.scorer.named_regions() else sorted(names, key=int) or ["1"]
        rows, lesions, by_size = [], [], defaultdict[str, list](list)
        for case, scored in cases:
            for name in names:
                score = scored.regions.get(name) or scored.elsewhere[self.scorer.has_lesions(name)]
                own = {"case": case.name, "patient": case.patient, "region": name}
                rows.append(own | {**dict.fromkeys(_FIRST), **score.row, "trained_on": scored.trained_on})
                lesions += [{"case": case.name, "region": name} | lesion for lesion in score.lesions]
                by_size[name] += [] if score.by_size is None else [score.by_size]
        settings = {key: getattr(self.scorer, key) for key in ("protocol", "outlier_mm", "tolerance_mm")}
        summary: dict[str, Any] = {
            "format": FORMAT,
            "medrot": __version__,
            "settings": settings | {"seed": self.seed},
            "regions": {
                name: {"values": self._values(name)} | summarize(rows[index :: len(names)], by_size[name], self.seed)
                for index, name in enumerate(names)
            },
            "trained_on": [case.name for case, scored in cases if scored.trained_on],
            "without_reference": pairs.unpaired,
            "errors": {**errors, **{case.name: scored.error for case, scored in cases if scored.error}},
        }
        if summary["trained_on"]:
            log.warning("not held out: the bundle was trained on %s", ", ".join(summary["trained_on"]))
        if pairs.unpaired:
            log.warning("not scored, for want of a reference: %s", ", ".join(pairs.unpaired))
        if self.out:
            pictures = self._pictures(pairs, workers)
            for name in (SUMMARY, REPORT):  # so that a stopped run leaves no summary of other rows
                (self.out / name).unlink(missing_ok=True)
            write_csv(self.out / CASES, rows)
            write_csv(self.out / LESIONS, lesions, ("case", "region", *LESION_COLUMNS))
            write_json(self.out / SUMMARY, summary)
            if self.report:
                write_evaluation_page(self.out / REPORT, rows, summary, pictures)
        return Evaluation(rows, summary, lesions)


def evaluate(
    pred: PathLike | Mapping[str, PathLike],
    ref: PathLike,
    out: PathLike | None = None,
    *,
    regions: Regions | None = None,
    preset: str | None = None,
    lesions: Sequence[str] | None = None,
    protocol: str = "volume",
    outlier_mm: float = 50,
    tolerance_mm: float = 2,
    fold: int | None = None,
    label_map: str | Mapping[Any, Any] | None = None,
    images: PathLike | None = None,
    report: bool = True,
    seed: int = 0,
    workers: int | None = None,
    progress: bool = True,
) -> Evaluation:
    """Score masks against references. ``out``, if given, gets ``cases.csv``, ``summary.json`` and ``report.html``.

    Args:
        pred, ref: each a mask, a folder of masks or a cohort table. They are paired by case name.
            ``pred`` may also map case names to files.
        regions: names for unions of label values, as ``{"liver": [1, 2], "lesion": [2]}``. By default, each value.
        preset, lesions, protocol, outlier_mm, tolerance_mm: see ``medrot.metrics.Scorer``.
        fold: score only this fold of the cohort table ``ref``.
        label_map: the label for each of the references' values or structure names; see ``medrot.io.load_label``.
        images: the CT to draw on where no table names it: a scan, a folder of them or a table.
        seed: of the bootstrap.
        workers: cases at a time; by default one per core, up to 8.

    Returns:
        The scores. Every reference counts: a missing or unreadable prediction is scored as the worst case.
        Such cases, and unreadable references, are named in ``summary["errors"]``.
    """
    scorer = Scorer(regions, preset, lesions, protocol, outlier_mm, tolerance_mm)
    pairs = MaskPairs(pred, ref, fold, label_map, images)
    workers, sheet = count_workers(workers, len(pairs.cases)), Scoresheet(scorer, out, seed, report)

    def score(case: Case) -> None:
        loaded = pairs.load(case)
        pair = Pair(loaded.pred.array if loaded.pred else None, loaded.ref.array, loaded.ref.affine)
        sheet.add(case, loaded, pair, scorer.score(pair))

    errors = run_cases(pairs.cases, score, "scoring", progress, workers, strict=len(pairs.cases) == 1)[1]
    return sheet.finish(pairs, errors, workers)
