"""``medrot segment``."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from medrot import __version__
from medrot._memory import collector_paused
from medrot.errors import InputError
from medrot.io import Case, Volume, load_label, load_scan
from medrot.io.cohort import split_fold
from medrot.io.discovery import find_masks, find_scans, pair_masks
from medrot.io.files import PathLike, file_hash, make_folder
from medrot.io.nifti import check_header
from medrot.io.volume import label_counts, voxel_ml
from medrot.progress import log
from medrot.workflows.case_folder import MASK, finished_record, write_case
from medrot.workflows.runner import run_cases

if TYPE_CHECKING:
    from medrot.inference import Bundle


@dataclass(frozen=True)
class Segmented:
    """What became of one case.

    Attributes:
        status: "done", "skipped" (it was finished before) or "failed".
        volumes_ml: by the bundle's regions; the liver's includes its lesions.
    """

    case: str
    status: str
    mask: Path | None = None
    volumes_ml: dict[str, float] = field(default_factory=dict)
    notices: tuple[str, ...] = ()
    error: str | None = None


def _read_organ(path: Path, scan: Volume) -> Volume:
    organ = load_label(path, like=scan)
    values = sorted(label_counts(organ.array))
    if len(values) > 1 and values != [1, 2]:
        raise InputError(
            f"{path}: holds the labels {values}; a liver mask has one label, or 1 and 2 (liver and lesion)"
        )
    return organ


class _Job:
    """Segments one case after another with one bundle."""

    def __init__(
        self, bundle: "Bundle", out: PathLike, cases: Sequence[Case], organs: dict[str, Path] | None,
        device: str | None, overwrite: bool,
    ) -> None:  # fmt: skip
        from medrot.inference import Segmenter

        if organs is not None and not bundle.config.get("first_stage"):
            raise InputError(f"{bundle.name} has no first stage, so it has no use for a liver mask")
        stages = bundle.stages() if organs is None else [bundle]
        self.fingerprint = [stage.fingerprint() for stage in stages]
        self.training_scans = set().union(*(stage.training_scans() for stage in stages))
        self.bundle, self.segmenter = bundle, Segmenter(bundle, device)
        self.out, self.organs, self.overwrite = make_folder(out), organs, overwrite
        files = [file for case in cases for file in (case.image, case.label) if file]
        self.inputs = {file.resolve() for file in (*files, *(organs or {}).values())}

    def __call__(self, case: Case) -> Segmented:
        assert case.image
        if self.organs is not None and case.name not in self.organs:
            raise InputError(f"none of the liver masks given is for case {case.name}")
        organ, folder = self.organs[case.name] if self.organs else None, self.out / case.name
        origin = {"scan": file_hash(case.image), "bundle": self.fingerprint, "liver_mask": organ and file_hash(organ)}
        finished = finished_record(folder, origin, self.inputs, self.overwrite)
        record = finished or self._segment(case.image, organ, folder, origin)
        volumes = ", ".join(f"{name} {volume:,.1f} ml" for name, volume in record["volumes_ml"].items())
        log.info("%s: %s%s -> %s", case.name, "finished before, skipped: " * bool(finished), volumes, folder / MASK)
        for notice in record["notices"]:
            log.warning("%s: %s", case.name, notice)
        status = "skipped" if finished else "done"
        return Segmented(case.name, status, folder / MASK, record["volumes_ml"], tuple(record["notices"]))

    def _segment(self, image: Path, organ: Path | None, folder: Path, origin: dict[str, Any]) -> dict[str, Any]:
        started, labels = time.perf_counter(), self.bundle.labels
        scan = load_scan(image).backed_by_canonical()
        given = None if organ is None else _read_organ(organ, scan)
        try:
            mask = self.segmenter(scan, given)
        except InputError as error:
            raise InputError(f"{image}: {error}") from error
        counts, notices = label_counts(mask), list(scan.notices)
        volumes = {
            name: round(sum(counts.get(value, 0) for value in values) * voxel_ml(scan.affine), 3)
            for name, values in self.bundle.config["regions"].items()
        }
        if not counts:
            notices.append(f"no {labels[1]} was found in {organ or 'this scan'}; the mask is empty")
        elif any(np.moveaxis(mask, axis, 0)[end].any() for axis in range(3) for end in (0, -1)):
            notices.append(f"the {labels[1]} reaches the edge of the scan, so its volume may be incomplete")
        record = {
            "medrot": __version__,
            "image": str(image),
            "bundle": self.bundle.name,
            "labels": labels,
            "volumes_ml": volumes,
            "notices": notices,
            "trained_on": scan.content_hash() in self.training_scans,
            "seconds": round(time.perf_counter() - started, 2),
            "origin": origin,
        }
        legend = {
            value: f"{name} {volumes[name]:,.1f} ml" if name in volumes else name for value, name in labels.items()
        }
        write_case(folder, scan, mask, legend, record)
        return record


def segment(
    inputs: PathLike | Sequence[PathLike],
    bundle: "PathLike | Bundle",
    out: PathLike,
    *,
    liver_mask: PathLike | None = None,
    fold: int | None = None,
    device: str | None = None,
    overwrite: bool = False,
    progress: bool = True,
) -> list[Segmented]:
    """Segment scans, and write ``mask.nii.gz``, ``overlay.png`` and ``run.json`` into ``out/<case>/`` for each.

    Args:
        inputs: NIfTI scans, folders of them, or cohort tables.
        bundle: a shipped bundle's name, or a bundle's folder.
        liver_mask: used in place of the first stage: a file, or a folder or cohort table with a mask per case.
        fold: segment only this fold of the cohort table.
        overwrite: compute again, and replace whatever result is there.

    Returns:
        One result per case, in order. Of several cases, a bad one is logged and marked "failed".

    Raises:
        InputError: for a bad table, bundle or option, or if the only case is bad.
    """
    cases = find_scans([inputs] if isinstance(inputs, str | os.PathLike) else inputs)
    if fold is not None:
        cases = split_fold(cases, fold)[1]
    if len(cases) == 1 and cases[0].image:
        check_header(cases[0].image)
    organs = None if liver_mask is None else pair_masks(cases, find_masks(liver_mask))

    with collector_paused():
        from medrot.inference import Bundle

    job = _Job(bundle if isinstance(bundle, Bundle) else Bundle.open(bundle), out, cases, organs, device, overwrite)
    results, errors = run_cases(cases, job, "segmenting", progress)
    return [results.get(case.name) or Segmented(case.name, "failed", error=errors[case.name]) for case in cases]
