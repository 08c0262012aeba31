"""``OUT/<case>/``: one segmented scan's files, which appear together or not at all."""

from __future__ import annotations

from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from medrot.errors import InputError
from medrot.io import Volume, load_label, write_mask
from medrot.io.files import atomic_folder, read_json, write_csv, write_json
from medrot.io.nifti import write_nifti
from medrot.io.shear import straightened
from medrot.lesions.measuring import COLUMNS, LESION, measure
from medrot.report import draw_overlay

if TYPE_CHECKING:
    from medrot.io.dicom.series import Series

FORMAT = 1
FORMATS = ("nifti", "dicom-seg")
MASK, OVERLAY, RECORD, SEG, SCAN = "mask.nii.gz", "overlay.png", "run.json", "seg.dcm", "straight_scan.nii.gz"
LESIONS = "lesions.csv"
_FILES = (RECORD, OVERLAY, LESIONS, SEG, SCAN, MASK)  # a record counts as finished only beside a mask
_ORIGINS = {"scan": "another scan", "bundle": "another bundle or other settings", "liver_mask": "another liver mask"}


def finished_record(
    folder: Path, origin: dict[str, Any], inputs: Collection[Path], overwrite: bool, needs_seg: bool
) -> dict[str, Any] | None:
    """The record of a finished result with this ``origin``; None if there is work to do. Guards other files."""
    present = [folder / name for name in reversed(_FILES) if (folder / name).exists()]
    for path in present:
        if path.resolve() in inputs:
            raise InputError(f"{path}: is an input, and would be overwritten; choose another output folder")
    if folder.resolve() in inputs:
        raise InputError(f"{folder}: is an input, and would be written into; choose another output folder")
    if overwrite or not present:
        return None
    remedy = "choose another output folder, or replace it with --overwrite"
    if folder / RECORD not in present:
        raise InputError(f"{present[0]}: exists, with no {RECORD} to say where it came from; {remedy}")
    record = read_json(folder / RECORD)
    if foreign := [name for name in (SEG, LESIONS) if folder / name in present and name not in record.get("files", ())]:
        raise InputError(f"{folder / foreign[0]}: was not written by medrot; {remedy}")
    if folder / MASK not in present:
        return None
    for key, meaning in _ORIGINS.items():
        if record.get("origin", {}).get(key) != origin[key]:
            raise InputError(f"{folder}: holds a result from {meaning}; {remedy}")
    return None if needs_seg and folder / SEG not in present else record


def _write_lesions(folder: Path, scan: Volume, mask: np.ndarray) -> None:
    write_csv(folder / LESIONS, [lesion.row() for lesion in measure(scan, mask)], COLUMNS)


def add_lesions(folder: Path, scan: Volume, record: dict[str, Any]) -> None:
    """Measure a finished result that has no table of lesions. Its mask stays as it is."""
    _write_lesions(folder, scan, load_label(folder / MASK, scan).array)
    write_json(folder / RECORD, record | {"files": sorted({*record.get("files", ()), LESIONS})})


def write_case(
    folder: Path,
    scan: Volume,
    mask: np.ndarray,
    legend: dict[int, str],
    record: dict[str, Any],
    source: Series | None,
) -> None:
    """Write the mask, its overlay and the record; and a SEG on the slices of ``source``, if that is given."""
    with atomic_folder(folder, _FILES) as partial:
        write_mask(partial / MASK, mask, like=scan)
        sheared = scan.header is None and straightened(scan.affine, mask.shape)
        if sheared or (scan.acquisition and scan.acquisition.origins):  # viewers misplace such a series itself
            write_nifti(partial / SCAN, scan.array, like=scan)
        if source is not None:
            from medrot.io.dicom.seg_writer import write_seg

            write_seg(partial / SEG, mask, source, record["labels"], record["bundle"])
        if LESION in record["labels"]:
            _write_lesions(partial, scan, mask)
        draw_overlay(scan, mask, legend).save(partial / OVERLAY, compress_level=1)
        write_json(
            partial / RECORD, {"format": FORMAT, **record, "files": sorted(file.name for file in partial.iterdir())}
        )


def record_of(mask: Path) -> dict[str, Any]:
    """The record beside a mask that ``segment`` wrote; empty for any other mask."""
    try:
        return read_json(mask.with_name(RECORD)) if mask.name in (MASK, SEG) else {}
    except InputError:
        return {}
