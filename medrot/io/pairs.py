"""The pairs table: one row for each lesion at two visits in a row."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from medrot.errors import InputError
from medrot.io.cohort import Case, cohort_rows, path_cell, read_cases, row_case
from medrot.io.files import PathLike, existing_file, reading
from medrot.io.nifti import read_nifti, write_mask, write_nifti
from medrot.io.tables import yes_or_no
from medrot.io.volume import Volume

SHAPE = (64, 64, 2)


@dataclass(frozen=True)
class Pair(Case):
    """``image`` is a NIfTI file of HU, with the baseline and the follow-up as its two slices.

    Attributes:
        mask: the lesion in both, if it is outlined.
        grows: the table's ``label``: whether it grew by 20% or more by the next visit. None if that is not known.
    """

    mask: Path | None = None
    grows: bool | None = None

    def load(self) -> tuple[Volume, Volume]:
        """The pictures and the mask, which covers all if there is none."""
        volumes = []
        for path in filter(None, (self.image, self.mask)):
            with reading(path):
                volumes.append(read_nifti(existing_file(path)))
                if volumes[-1].array.shape != SHAPE:
                    raise InputError(
                        f"a pair is {SHAPE} voxels, not {volumes[-1].array.shape}; `medrot track` makes pairs"
                    )
        mask = volumes[1].array > 0 if self.mask else np.ones(SHAPE, bool)
        return Volume(volumes[0].array, np.eye(4)), Volume(mask.view(np.uint8), np.eye(4))


def _pair(row: dict[str, str], folder: Path) -> Pair:
    label, mask = row.pop("label", ""), row.get("mask", "").replace("\\", "/")
    if label.lower().endswith((".nii", ".gz", ".nrrd", ".dcm", ".mha")):
        raise InputError("this is a table of scans; `medrot track` makes the pairs.csv that is needed here")
    case = row_case(row, folder, ("patient", "image"))
    grows = None if label.lower() in ("", "-1", "-", "na", "n/a", "nan", "?") else yes_or_no(label, "label")
    return Pair(case.name, case.patient, case.image, fold=case.fold, mask=folder / mask if mask else None, grows=grows)


def read_pairs(path: PathLike) -> list[Pair]:
    """Read a pairs table."""
    return read_cases(path, _pair)


def pair_rows(pairs: Sequence[Pair], folder: Path) -> list[dict[str, Any]]:
    """The table of ``pairs``, for a file in ``folder``."""
    return [
        row | {"label": "" if pair.grows is None else int(pair.grows), "mask": path_cell(pair.mask, folder)}
        for row, pair in zip(cohort_rows(pairs, folder), pairs, strict=True)
    ]


def write_pair(pair: Pair, hu: np.ndarray, mask: np.ndarray | None = None) -> None:
    """Write its files, from arrays of ``SHAPE`` in RAS order."""
    assert pair.image
    grid = Volume(np.rint(hu).astype(np.int16), np.eye(4))
    write_nifti(pair.image, grid.array, grid)
    if pair.mask and mask is not None:
        write_mask(pair.mask, mask, grid)
