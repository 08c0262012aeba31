"""``medrot segment``."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from medrot import __version__
from medrot._importing import importing_monai
from medrot._memory import reuse_freed_memory
from medrot.errors import InputError
from medrot.io import Case, Volume, load_label
from medrot.io.bundles import find_bundle
from medrot.io.cohort import split_fold
from medrot.io.dicom.pixels import on_acquired_slices
from medrot.io.dicom.seg_writer import check_source
from medrot.io.discovery import find_masks, find_scans, pair_masks
from medrot.io.files import PathLike, make_folder, value_hash
from medrot.io.labels import label_hash
from medrot.io.scans import ScanFile
from medrot.io.volume import label_counts, voxel_ml
from medrot.lesions.measuring import LESION
from medrot.progress import log
from medrot.workflows.case_folder import FORMATS, LESIONS, MASK, SEG, add_lesions, finished_record, write_case
from medrot.workflows.runner import Shard, reading_ahead, run_cases, shard_of

if TYPE_CHECKING:
    from medrot.inference import Bundle

_AHEAD_BYTES = 512 << 20


@dataclass(frozen=True)
class Segmented:
    """What became of one case.

    Attributes:
        status: "done", "skipped" (it was finished before) or "failed".
        volumes_ml: by the bundle's regions; the liver's includes its lesions.
        seg: the DICOM SEG, if that format was asked for.
    """

    case: str
    status: str
    mask: Path | None = None
    volumes_ml: dict[str, float] = field(default_factory=dict)
    notices: tuple[str, ...] = ()
    error: str | None = None
    seg: Path | None = None


def _read_organ(mask: Case, scan: Volume) -> Volume:
    path = mask.label
    assert path
    organ = load_label(path, scan, mask.label_map)
    values = sorted(label_counts(organ.array))
    if organ.names and not any("liver" in name.casefold() for name in organ.names.values()) and len(values) > 1:
        raise InputError(
            f"{path}: holds {', '.join(organ.names.values())}; say which is the liver, in a table's label_map"
        )
    if len(values) > 1 and values != [1, 2]:
        raise InputError(
            f"{path}: holds the labels {values}; a liver mask has one label, or 1 and 2 (liver and lesion)"
        )
    return organ


def _open(case: Case, dicom_seg: bool) -> ScanFile:
    """Raises all that the headers alone can show."""
    assert case.image
    file = ScanFile(case.image, case.series)
    if dicom_seg:
        check_source(file.dicom, case.image)
    return file


class _Input:
    """A case's scan, whose voxels are read now if ``needed``, and else when they are asked for."""

    def __init__(self, case: Case, dicom_seg: bool, needed: bool) -> None:
        self.file = _open(case, dicom_seg)
        self.file_hash, self._loaded = self.file.hash(), self._load() if needed else None

    def _load(self) -> tuple[Volume, str]:
        scan = self.file.load_canonical()
        return scan, scan.content_hash()

    def loaded(self) -> tuple[Volume, str]:
        """The scan, and its content hash."""
        return self._loaded or self._load()

    def leaves_room(self) -> bool:
        """Whether a second scan may be held beside it."""
        return not self._loaded or self._loaded[0].array.nbytes <= _AHEAD_BYTES


def _mask_hash(mask: Case) -> str:
    assert mask.label
    return value_hash([label_hash(mask.label), mask.label_map]) if mask.label_map else label_hash(mask.label)


class _Job:
    """Segments one case after another with one bundle or ensemble."""

    def __init__(
        self, bundles: Sequence[Bundle], out: PathLike, cases: Sequence[Case], organs: dict[str, Case] | None,
        device: str | None, overwrite: bool, dicom_seg: bool,
    ) -> None:  # fmt: skip
        from medrot.inference import Segmenter

        if other := [bundle for bundle in bundles if bundle.task != "segmentation"]:
            raise InputError(f"{other[0].name} does not segment scans; use it with `medrot predict-growth`")
        if organs is not None and (single := [bundle for bundle in bundles if not bundle.config.get("first_stage")]):
            raise InputError(f"{single[0].name} has no first stage, so it has no use for a liver mask")
        stages = [stage for bundle in bundles for stage in (bundle.stages() if organs is None else bundle.members())]
        self.fingerprint = [stage.fingerprint() for stage in stages]
        self.training_scans = set().union(*(stage.training_scans() for stage in stages))
        self.bundle, self.segmenter = bundles[0], Segmenter(bundles, device)
        self.name = " + ".join(bundle.name for bundle in bundles)
        self.out, self.organs, self.overwrite, self.dicom_seg = make_folder(out), organs, overwrite, dicom_seg
        named = (*cases, *(organs or {}).values())
        self.inputs = {file.resolve() for case in named for file in (case.image, case.label) if file}

    def __call__(self, case: Case, source: _Input) -> Segmented:
        if self.organs is not None and case.name not in self.organs:
            raise InputError(f"none of the liver masks given is for case {case.name}")
        organ, folder = self.organs[case.name] if self.organs else None, self.out / case.name
        origin = {"scan": source.file_hash, "bundle": self.fingerprint, "liver_mask": organ and _mask_hash(organ)}
        finished = finished_record(folder, origin, self.inputs, self.overwrite, self.dicom_seg)
        record = finished or self._segment(source, organ, folder, origin)
        if finished and LESION in self.bundle.labels and not (folder / LESIONS).exists():
            add_lesions(folder, source.loaded()[0], record)
        seg = folder / SEG if self.dicom_seg else None
        volumes = ", ".join(f"{name} {volume:,.1f} ml" for name, volume in record["volumes_ml"].items())
        log.info(
            "%s: %s%s -> %s", case.name, "finished before, skipped: " * bool(finished), volumes, seg or folder / MASK
        )
        for notice in record["notices"]:
            log.warning("%s: %s", case.name, notice)
        status = "skipped" if finished else "done"
        return Segmented(case.name, status, folder / MASK, record["volumes_ml"], tuple(record["notices"]), seg=seg)

    def _segment(self, source: _Input, organ: Case | None, folder: Path, origin: dict[str, Any]) -> dict[str, Any]:
        started, labels, file = time.perf_counter(), self.bundle.labels, source.file
        scan, content_hash = source.loaded()
        given = None if organ is None else _read_organ(organ, scan)
        try:
            mask = self.segmenter(scan, given)
        except InputError as error:
            raise InputError(f"{file.path}: {error}") from error
        if file.dicom:
            mask = on_acquired_slices(mask, file.dicom)
        counts, notices = label_counts(mask), list(scan.notices)
        volumes = {
            name: round(sum(counts.get(value, 0) for value in values) * voxel_ml(scan.affine), 3)
            for name, values in self.bundle.config["regions"].items()
        }
        if not counts:
            notices.append(f"no {labels[1]} was found in {organ.label if organ else 'this scan'}; the mask is empty")
        elif any(np.moveaxis(mask, axis, 0)[end].any() for axis in range(3) for end in (0, -1)):
            notices.append(f"the {labels[1]} reaches the edge of the scan, so its volume may be incomplete")
        record = {
            "medrot": __version__,
            "image": str(file.path),
            "series": file.dicom and file.dicom.key,
            "bundle": self.name,
            "labels": labels,
            "volumes_ml": volumes,
            "notices": notices,
            "trained_on": content_hash in self.training_scans,
            "seconds": round(time.perf_counter() - started, 2),
            "origin": origin,
        }
        legend = {
            value: f"{name} {volumes[name]:,.1f} ml" if name in volumes else name for value, name in labels.items()
        }
        write_case(folder, scan, mask, legend, record, file.dicom if self.dicom_seg else None)
        return record


def segment(
    inputs: PathLike | Sequence[PathLike],
    bundle: PathLike | Bundle | Sequence[PathLike | Bundle],
    out: PathLike,
    *,
    liver_mask: PathLike | None = None,
    fold: int | None = None,
    series: str | int | None = None,
    format: str = "nifti",
    device: str | None = None,
    overwrite: bool = False,
    shard: str | Shard | None = None,
    progress: bool = True,
) -> list[Segmented]:
    """Segment scans, and write the mask, its overlay, its record and any lesions' table to ``out/<case>/``.

    Args:
        inputs: scans, folders of them, DICOM exports, or cohort tables.
        bundle: a shipped bundle's name, or a bundle's folder. Several with the same labels are averaged.
        liver_mask: used in place of the first stage: a file, or a folder or cohort table with a mask per case.
        fold: segment only this fold of the cohort table.
        series: which of a DICOM export's several volumes; see ``medrot.io.load_scan``.
        format: "dicom-seg" also writes ``seg.dcm``, on the slices of a DICOM scan.
        overwrite: compute again, and replace whatever result is there.
        shard: "I/N" takes every Nth case, for one of N jobs that write into the same ``out``. I counts from 0 or 1.

    Returns:
        One result per case, in order. Of several cases, a bad one is logged and marked "failed".

    Raises:
        InputError: for a bad table, bundle or option, or if the only case is bad.
    """
    if format not in FORMATS:
        raise InputError(f"format must be {' or '.join(FORMATS)}, got {format!r}")
    cases = find_scans([inputs] if isinstance(inputs, str | os.PathLike) else inputs, series)
    if fold is not None:
        cases = split_fold(cases, fold)[1]
    own = shard_of(shard).of(cases)
    if len(cases) == 1:
        _open(cases[0], format != "nifti")
    organs = None if liver_mask is None else pair_masks(cases, find_masks(liver_mask))
    return segment_cases(own, bundle, out, len(cases) == 1, organs, format != "nifti", device, overwrite, progress)


def segment_cases(
    cases: Sequence[Case], bundle: PathLike | Bundle | Sequence[PathLike | Bundle], out: PathLike, strict: bool,
    organs: dict[str, Case] | None = None, dicom_seg: bool = False, device: str | None = None, overwrite: bool = False,
    progress: bool = True,
) -> list[Segmented]:  # fmt: skip
    """``segment``, once the cases are found. With ``strict`` a failure is raised."""
    given = bundle if isinstance(bundle, Sequence) and not isinstance(bundle, str) else [bundle]
    if not (found := [find_bundle(one) if isinstance(one, str | os.PathLike) else one for one in given]):
        raise InputError("no bundle was given")

    def read(case: Case) -> _Input:
        return _Input(case, dicom_seg, overwrite or not Path(out, case.name, MASK).exists())

    reuse_freed_memory()
    import_module("scipy.ndimage")  # MONAI and the DICOM reader both will, and two threads must not at once
    with reading_ahead(cases, read, _Input.leaves_room) as take:
        with importing_monai():
            from medrot.inference import Bundle

        bundles = [one if isinstance(one, Bundle) else Bundle.open(one) for one in found]
        job = _Job(bundles, out, cases, organs, device, overwrite, dicom_seg)
        results, errors = run_cases(cases, lambda case: job(case, take()), "segmenting", progress, strict=strict)
    return [results.get(case.name) or Segmented(case.name, "failed", error=errors[case.name]) for case in cases]
