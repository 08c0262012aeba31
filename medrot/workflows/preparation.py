"""``medrot prepare``."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import batched, count, takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from medrot import __version__
from medrot._importing import importing_monai
from medrot.errors import InputError
from medrot.io import Case, Volume, write_mask
from medrot.io.cohort import ORIGINALS, cohort_rows, is_table, with_label_map
from medrot.io.discovery import find_scans
from medrot.io.files import (
    PathLike,
    atomic,
    atomic_folder,
    check_free,
    file_hash,
    make_folder,
    read_json,
    value_hash,
    write_csv,
    write_json,
)
from medrot.io.labels import check_label
from medrot.io.nifti import write_nifti
from medrot.io.scans import ScanFile
from medrot.progress import log
from medrot.report.contact_sheet import TILES_PER_SHEET, draw_contact_sheet, draw_tile
from medrot.workflows.runner import Shard, count_workers, run_cases, shard_of
from medrot.workflows.stages import open_stages

if TYPE_CHECKING:
    from medrot.inference import Bundle

FORMAT = 1
TABLE, SHEET, CASES = "cohort.csv", "contact_sheet.png", "cases"
_IMAGE, _LABEL, _TILE, _RECORD = _FILES = "image.nii.gz", "label.nii.gz", "tile.png", "record.json"


@dataclass(frozen=True)
class PreparedCohort:
    """Attributes:
    table: the cohort table of the cases that are ``done`` or were ``skipped`` as finished before.
    errors: by case name.
    """

    table: Path
    done: list[str]
    skipped: list[str]
    errors: dict[str, str]


def _label_map(data: Mapping[str, Any], bundle: Bundle) -> np.ndarray | None:
    """The pipeline's organ and target as one map, with the bundle's values."""
    from medrot.transforms._meta import inside

    values = {"organ": [min(map(int, bundle.config["label_values"]))], "label": list(map(min, bundle.targets()))}
    label = np.zeros(data["image"].shape[1:], np.uint8, order="F")
    for key in (key for key in values if key in data):
        for channel, value in enumerate(values[key]):
            np.copyto(label, value, where=inside(data[key][channel : channel + 1], data["image"])[0].numpy())
    return label if "label" in data else None


class _Job:
    """Prepares one case for every stage, and writes what the last stage's network sees. Gives whether it had to."""

    def __init__(self, stages: Sequence[Bundle], out: Path) -> None:
        from medrot.training.store import Store

        self.bundle, self.out, self.shelves = stages[0], out, [Store(out, stage) for stage in stages]

    def __call__(self, case: Case) -> bool:
        from medrot.training.store import Source
        from medrot.transforms._meta import grid_of, plain

        source, folder, data = Source(case, self.bundle), self.out / CASES / case.name, None
        key, needed = self.shelves[0].key(source), [name for name in _FILES if case.label or name != _LABEL]
        finished = all((folder / name).is_file() for name in needed) and read_json(folder / _RECORD).get("key") == key
        if not finished:
            if (data := self.shelves[0].preprocess(source)) is None:
                organ = self.bundle.labels[1]
                raise InputError(f"{case.label or case.image}: has no {organ}, and {self.bundle.name} looks only there")
            channels, label = plain(data["image"]).float().numpy(), _label_map(data, self.bundle)
            image, notices = Volume(channels[0], grid_of(data["image"]).affine), source.volumes()[0].notices
            with atomic_folder(folder, _FILES) as partial:
                write_nifti(partial / _IMAGE, channels[0] if len(channels) == 1 else np.moveaxis(channels, 0, 3), image)
                if label is not None:
                    write_mask(partial / _LABEL, label, image)
                draw_tile(image, label).save(partial / _TILE)
                write_json(partial / _RECORD, {"format": FORMAT, "key": key, "notices": notices})
        for notice in read_json(folder / _RECORD)["notices"]:
            log.warning("%s: %s", case.name, notice)
        for shelf in self.shelves if case.label else ():
            shelf.prepare(source, data)
            data = None
        return not finished


def _sheet(out: Path, page: int) -> Path:
    return out / SHEET.replace(".", f"_{page}." if page > 1 else ".")


def _claim(out: Path, record: dict[str, Any], inputs: Sequence[Path], overwrite: bool) -> None:
    """Refuse to replace anything but an earlier run's own files, then mark ``out`` as being prepared."""
    from medrot.training.store import PREPARED

    for path in map(Path.resolve, inputs):
        if path == (out / TABLE).resolve() or path.is_relative_to((out / CASES).resolve()):
            raise InputError(f"{path}: is an input, and would be overwritten; choose another output folder")
    remedy = "choose another output folder, or replace it with --overwrite"
    if not (out / PREPARED).is_file():
        check_free(out, (TABLE, SHEET, CASES), "`medrot prepare` did not write it")
    elif not overwrite:
        before = read_json(out / PREPARED)
        if before["settings"] != record["settings"]:
            raise InputError(f"{out}: was prepared with another bundle, recipe or settings; {remedy}")
        if (out / TABLE).is_file() and before.get("table", file_hash(out / TABLE)) != file_hash(out / TABLE):
            raise InputError(f"{out / TABLE}: has been edited since it was written; {remedy}")
    for stale in (out / TABLE, *takewhile(Path.is_file, (_sheet(out, page) for page in count(1)))):
        stale.unlink(missing_ok=True)
    write_json(out / PREPARED, record)


def _write_sheets(out: Path, cases: Sequence[Case], errors: Mapping[str, str]) -> None:
    for page, names in enumerate(batched((case.name for case in cases), TILES_PER_SHEET, strict=False), 1):
        tiles = {name: None if name in errors else Image.open(out / CASES / name / _TILE).copy() for name in names}
        with atomic(_sheet(out, page)) as partial:
            draw_contact_sheet(tiles).save(partial, compress_level=1)


def _write_table(out: Path, cases: Sequence[Case]) -> None:
    rows = cohort_rows(cases, out)
    for row in rows:
        for column, name in (("image", _IMAGE), ("label", _LABEL)):
            row[ORIGINALS[column]], row[column] = row[column], row[column] and f"{CASES}/{row['case']}/{name}"
    write_csv(out / TABLE, rows)


def _all_errors(
    out: Path, shard: Shard, cases: Sequence[Case], record: Mapping[str, Any], errors: dict[str, str]
) -> dict[str, str] | None:
    """Leave this shard's errors for the others to read. Gives those of all, or None while one is still to finish."""
    if shard.total == 1:
        return errors
    notes = out / ".store" / value_hash([record, cohort_rows(cases, out), shard.total])
    write_json(notes / f"{shard.number}.json", errors)
    if len(files := list(notes.glob("[0-9]*.json"))) < shard.total:
        return None
    found = {name: error for file in files for name, error in read_json(file).items()}
    return {case.name: found[case.name] for case in cases if case.name in found}


def prepare(
    cohort: PathLike | Sequence[PathLike],
    bundle: PathLike | Bundle,
    out: PathLike,
    *,
    recipe: str = "default",
    settings: Mapping[str, Any] | None = None,
    label_map: str | Mapping[Any, Any] | None = None,
    series: str | int | None = None,
    workers: int | None = None,
    overwrite: bool = False,
    shard: str | Shard | None = None,
    progress: bool = True,
) -> PreparedCohort:
    """Run a bundle's preprocessing over a cohort. A stopped run goes on when it is repeated.

    ``out`` gets each case as NIfTI, their ``cohort.csv``, a contact sheet, and the store that training reads.

    Args:
        cohort: a cohort table, or anything else that ``segment`` takes.
        recipe, settings, label_map: as for ``train``.
        series: as for ``segment``.
        workers: scans at a time; by default one per core, up to 8.
        overwrite: replace what was prepared there with other settings.
        shard: as for ``segment``. The last job to finish writes the table and the sheets.

    Raises:
        InputError: for a bad table, bundle or option, or if no case could be prepared.
    """
    inputs, folder = [Path(cohort)] if isinstance(cohort, str | os.PathLike) else list(map(Path, cohort)), Path(out)
    cases = find_scans(inputs, series)
    part, workers = shard_of(shard), count_workers(workers, len(cases))
    if len(cases) == 1 and cases[0].image:
        ScanFile(cases[0].image, cases[0].series)
        if cases[0].label:
            check_label(cases[0].label)

    with importing_monai():
        from medrot._threads import threads_shared
        from medrot.training.store import PREPARED, settings_of

    stages = open_stages(bundle, recipe, settings or {}, None)[0]
    if stages[0].task != "segmentation":
        raise InputError(f"{stages[0].name} takes pairs of lesions, which `medrot track` prepares")
    cases = with_label_map(cases, label_map, stages[0].config["label_values"])
    stages[0].build("preprocessing")
    record = {"format": FORMAT, "medrot": __version__, "bundle": stages[0].name, "settings": settings_of(stages[0])}
    named = [file for case in cases for file in (case.image, case.label) if file]
    _claim(make_folder(folder), record, [*filter(is_table, inputs), *named], overwrite)
    with threads_shared(workers):
        fresh, errors = run_cases(part.of(cases), _Job(stages, folder), "preparing", progress, workers, len(cases) == 1)
    done, skipped = ([name for name in fresh if fresh[name] == computed] for computed in (True, False))
    if (failed := _all_errors(folder, part, cases, record, errors)) is None:
        log.info("%d prepared, %d finished before; the last shard writes %s", len(done), len(skipped), folder / TABLE)
        return PreparedCohort(folder / TABLE, done, skipped, errors)
    if len(failed) == len(cases):
        raise InputError(f"none of the {len(cases)} cases could be prepared")
    _write_sheets(folder, cases, failed)
    _write_table(folder, [case for case in cases if case.name not in failed])
    write_json(folder / PREPARED, record | {"table": file_hash(folder / TABLE), "errors": failed})
    log.info(
        "%d prepared, %d finished before -> %s. Look at %s", len(done), len(skipped), folder / TABLE, folder / SHEET
    )
    return PreparedCohort(folder / TABLE, done, skipped, errors)
