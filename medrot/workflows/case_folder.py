"""``OUT/<case>/``: one segmented scan's files, which appear together or not at all."""

import shutil
from collections.abc import Collection
from pathlib import Path
from typing import Any

import numpy as np

from medrot.errors import InputError
from medrot.io import Volume, write_mask
from medrot.io.files import make_folder, read_json, write_json
from medrot.report import draw_overlay

FORMAT = 1
MASK, OVERLAY, RECORD = "mask.nii.gz", "overlay.png", "run.json"
_ORIGINS = {"scan": "another scan", "bundle": "another bundle or other settings", "liver_mask": "another liver mask"}


def finished_record(
    folder: Path, origin: dict[str, Any], inputs: Collection[Path], overwrite: bool
) -> dict[str, Any] | None:
    """The record of a finished result with this ``origin``; None if there is work to do. Guards other files."""
    present = [folder / name for name in (MASK, OVERLAY, RECORD) if (folder / name).exists()]
    for path in present:
        if path.resolve() in inputs:
            raise InputError(f"{path}: is an input, and would be overwritten; choose another output folder")
    if overwrite or not present:
        return None
    remedy = "choose another output folder, or replace it with --overwrite"
    if folder / RECORD not in present:
        raise InputError(f"{present[0]}: exists, with no {RECORD} to say where it came from; {remedy}")
    record = read_json(folder / RECORD)
    if folder / MASK not in present:
        return None
    for key, meaning in _ORIGINS.items():
        if record.get("origin", {}).get(key) != origin[key]:
            raise InputError(f"{folder}: holds a result from {meaning}; {remedy}")
    return record


def write_case(folder: Path, scan: Volume, mask: np.ndarray, legend: dict[int, str], record: dict[str, Any]) -> None:
    """Write the mask, its overlay and the record."""
    partial = folder.with_name(f".{folder.name}.partial")
    shutil.rmtree(partial, ignore_errors=True)  # left by a killed run
    try:
        write_mask(partial / MASK, mask, like=scan)
        draw_overlay(scan, mask, legend).save(partial / OVERLAY, compress_level=1)
        write_json(partial / RECORD, {"format": FORMAT, **record})
        if not folder.exists():
            partial.rename(folder)
            return
        (make_folder(folder) / MASK).unlink(missing_ok=True)  # a record counts as finished only beside a mask
        for name in (RECORD, OVERLAY, MASK):
            (partial / name).replace(folder / name)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def was_trained_on(mask: Path) -> bool | None:
    """Whether the bundle that made this mask had trained on its scan; None if the mask has no record."""
    try:
        return read_json(mask.with_name(RECORD)).get("trained_on") if mask.name == MASK else None
    except InputError:
        return None
