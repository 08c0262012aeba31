"""``medrot train``."""

from __future__ import annotations

import math
import os
import shutil
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from medrot._importing import importing_monai
from medrot.errors import InputError
from medrot.io.bundles import find_bundle, task_of
from medrot.io.cohort import split_fold
from medrot.io.files import PathLike, make_folder, read_json, write_csv
from medrot.progress import log
from medrot.workflows.evaluation import Evaluation
from medrot.workflows.growth import Growth, GrowthTask
from medrot.workflows.mask_task import MaskTask
from medrot.workflows.stages import of_fold, open_stages

if TYPE_CHECKING:
    from medrot.inference import Bundle
    from medrot.training.folds import Split

FOLD_TABLE, HELD_OUT, _OWN_STORE = "folds.csv", "held_out", ".store"


@dataclass(frozen=True)
class Trained:
    """The bundle's folder, and its scores on the held-out fold, or out of fold, if there are any."""

    folder: Path
    held_out: Evaluation | Growth | None


def _check_output(out: Path, resume: bool, cv: bool) -> None:
    single, crossed = any((out / name).exists() for name in ("training.json", "first_stage")), any(out.glob("fold_*"))
    begun = single or (crossed and (out / FOLD_TABLE).exists()) or (out / _OWN_STORE).exists()
    if begun and not resume:
        raise InputError(f"{out}: holds a training run; go on with it by --resume, or choose another folder")
    if not begun and out.is_dir() and any(out.iterdir()):
        raise InputError(f"{out}: is not empty, and holds no training run; choose another folder")
    if single if cv else crossed:
        raise InputError(f"{out}: this run began {'without' if cv else 'with'} --cv; repeat the command that began it")


def _check_sides(split: Split, hashes: Mapping[str, str], trained: Sequence[Bundle]) -> None:
    """No scan may be on two sides under different names, nor be known to the weights that the run builds on."""
    earlier = list(split.training)
    for side, cases in (("validation", split.validation), ("held-out", split.held_out)):
        unseen = {hashes[case.name]: case.name for case in cases}
        if copies := [case.name for case in earlier if hashes[case.name] in unseen]:
            raise InputError(
                f"case {copies[0]} is the same scan as the {side} case {unseen[hashes[copies[0]]]}; "
                "give both one patient and fold, or leave one out"
            )
        earlier += cases
    for bundle in trained:
        if seen := sorted(unseen[scan] for scan in bundle.training_scans() if scan in unseen):
            raise InputError(f"{bundle.root}: was trained on the held-out case {seen[0]}; train without it")


class _Run:
    """Trains the stages on one split after another, of a ``MaskTask`` or a ``GrowthTask``.

    Attributes:
        work: of the trainings still to come, by which they share the time that is left.
    """

    def __init__(
        self, task: Any, stages: Sequence[Bundle], given: Bundle | None, init: PathLike | None,
        deadline: float | None, options: Mapping[str, Any],
    ) -> None:  # fmt: skip
        from medrot.inference import Bundle
        from medrot.training.loop import Schedule

        self.task, self.stages, self.given, self.deadline, self.options = task, stages, given, deadline, options
        self.init = None if init is None else Bundle.open(init, ["train.json"])
        self.schedules, self.work = [Schedule.of(stage.config) for stage in stages], list[int]()

    def _starts(self, fold: int | None) -> list[Bundle]:
        """The weights that each stage starts from."""
        if self.init is None:
            return []
        last = of_fold(self.init, fold)
        first = last.first_stage(["train.json"]) if self.stages[1:] else None
        return [last, of_fold(first, fold)] if first else [last]

    def splits(self, folds: Sequence[int | None] | None, share: float) -> list[Split]:
        """Of these folds, or of all; checked for leaks."""
        from medrot.training.folds import split, with_folds

        burden, seed = self.task.burden() if share or folds is None else {}, self.schedules[0].seed
        if folds is None:
            self.task.cases = with_folds(self.task.cases, burden, seed)
            folds = sorted({case.fold or 0 for case in self.task.cases})
        splits = [split(self.task.cases, fold, share, burden, seed) for fold in folds]
        for one in splits:
            given = [of_fold(self.given, one.fold)] if self.given else []
            _check_sides(one, self.task.hashes, given + self._starts(one.fold))
        self.work = [schedule.epochs * schedule.steps_per_epoch for schedule in self.schedules[::-1]] * len(splits)
        return splits

    def plan(self, split: Split, folder: Path) -> list[Any]:
        """Check all that can be checked for each stage, first stage first."""
        from medrot.training.run_folder import FIRST_STAGE, RunFolder

        runs, starts = [], [*self._starts(split.fold), None, None]
        for index, (stage, schedule) in enumerate(zip(self.stages, self.schedules, strict=True)):
            parts = self.task.parts(index, stage, split, schedule.seed, schedule.batch_size)
            place = folder / FIRST_STAGE if index else folder
            runs.append(RunFolder(place, stage, parts, split, self.task.hashes, starts[index], **self.options))
        return runs[::-1]

    def train(self, runs: Sequence[Any], fold: int | None) -> None:
        from medrot.training import processes
        from medrot.training.run_folder import FIRST_STAGE, copy_bundle

        if self.given and not processes.rank():
            copy_bundle(of_fold(self.given, fold), runs[-1].folder / FIRST_STAGE)
        for run in runs:
            share = self.work[0] / sum(self.work)
            run.train(self.task.progress, self.deadline and (self.deadline - time.perf_counter()) * share)
            self.work.pop(0)

    def cross_validate(self, share: float, folder: Path) -> dict[int, Path]:
        """Gives each fold's bundle."""
        from medrot.training import processes
        from medrot.training.run_folder import write_ensemble

        splits = self.splits(None, share)
        places = {split.fold or 0: folder / f"fold_{split.fold}" for split in splits}
        rows = {row["case"]: row | {"validates": ""} for row in self.task.rows(self.task.cases, folder)}
        for split in splits:
            for case in split.validation:
                rows[case.name]["validates"] = f"{rows[case.name]['validates']} fold_{split.fold}".strip()
        if all(case.patient == case.name for case in self.task.cases):
            log.warning("each case is taken as a patient of its own; if some share one, say so in a patient column")
        for number, (split, place) in enumerate(zip(splits, places.values(), strict=True)):
            runs = self.plan(split, place)
            if not processes.rank():
                log.info("fold %d: %d cases train, %d validate, %d are held out", split.fold, *map(len, split[1:]))
                if not number:
                    write_csv(make_folder(place).parent / FOLD_TABLE, list(rows.values()))
            self.train(runs, split.fold)
            if not number and not processes.rank():
                write_ensemble(folder, list(places.values()))
        return places


def _share(validation: float | None, cv: bool, fold: int | None, minutes: float | None) -> float:
    if cv and fold is not None:
        raise InputError("--cv trains every fold, and --fold only one; give one of the two")
    if minutes is not None and not 0 < minutes < math.inf:
        raise InputError(f"minutes must be above 0, got {minutes}")
    if validation is not None and not 0 <= validation <= 0.5:
        raise InputError(f"validation is the share of patients that validate, from 0 to 0.5; got {validation}")
    return 0.25 * cv if validation is None else validation


def train(
    cohort: PathLike,
    bundle: PathLike | Bundle,
    out: PathLike,
    *,
    fold: int | None = None,
    cv: bool = False,
    validation: float | None = None,
    minutes: float | None = None,
    init: PathLike | None = None,
    resume: bool = False,
    recipe: str = "default",
    settings: Mapping[str, Any] | None = None,
    first_stage: PathLike | None = None,
    store: PathLike | None = None,
    label_map: str | Mapping[Any, Any] | None = None,
    device: str | None = None,
    precision: str = "auto",
    progress: bool = True,
) -> Trained:
    """Train a bundle's recipe on a cohort. ``out`` becomes a bundle. Under ``torchrun`` the processes train together.

    A cascade's first stage is trained too, on the same cases, into ``out/first_stage``.

    Args:
        fold: leave this fold of the table out of both stages, and score it into ``out/held_out``.
        cv: do so for every fold: the table's, or else four that are grouped by patient and stratified.
            ``out`` becomes their ensemble.
        validation: the share of the training patients on whom the checkpoint is chosen: by default a quarter with
            ``cv``, and otherwise none, so that the last weights are kept.
        minutes: shorten the trainings, if need be, to end within this time.
        init: a trained bundle whose weights to start from. A head for other labels is replaced.
        resume: go on from the last finished epoch in ``out``, if there is one.
        recipe: "default", or "paper" where the bundle has one. Several are laid over each other, as "paper+z".
        settings: config values to replace, as ``{"epochs": 10, "network_def.hybrid": False}``.
        first_stage: a trained bundle to copy in, in place of training one. It must not have seen the held-out scans.
        store: a folder in which to keep the preprocessed scans for later runs. By default they are deleted at the
            end, unless ``cohort`` is a table that ``prepare`` wrote, whose store is then used.
        label_map: the bundle's label for each of your values or structure names; see ``medrot.io.load_label``.
        precision: "auto", "float32", "bfloat16" or "float16".
    """
    share, folder = _share(validation, cv, fold, minutes), Path(out)
    deadline = minutes and time.perf_counter() + 60 * minutes
    metadata = (
        read_json(find_bundle(bundle) / "configs/metadata.json")
        if isinstance(bundle, str | os.PathLike)
        else bundle.metadata
    )
    task = GrowthTask(cohort, progress) if task_of(metadata) == "growth" else MaskTask(cohort, label_map, progress)
    if fold is not None and not split_fold(task.cases, fold)[0]:
        raise InputError(f"{cohort}: every case is in fold {fold}, which leaves none to train on")
    _check_output(folder, resume, cv)

    with importing_monai():
        from medrot.inference import Bundle
        from medrot.inference.segmenter import choose_device
        from medrot.training import processes
        from medrot.training.store import is_prepared

    chosen = choose_device(device)
    stages, given = open_stages(bundle, recipe, settings or {}, first_stage)
    run = _Run(task, stages, given, init, deadline, {"device": chosen, "precision": precision})
    store = store or (Path(cohort).parent if is_prepared(Path(cohort).parent) else folder / _OWN_STORE)
    with processes.together(chosen):
        processes.wait()  # until all have checked the folder
        first = not processes.rank()
        try:
            make_folder(folder)
            task.prepare(stages, fold, Path(store))
            if cv:
                places = run.cross_validate(share, folder)
            else:
                run.train(run.plan(run.splits([fold], share)[0], folder), fold)
                places = {} if fold is None else {fold: folder}
            processes.wait()
        finally:  # the run may be passed on, and these are patients' images
            if first:
                shutil.rmtree(folder / _OWN_STORE, ignore_errors=True)
    if first:
        log.info("trained: use it with --bundle %s", folder)
    if not (first and places):
        return Trained(folder, None)
    bundles = {number: Bundle.open(place, ["train.json"]) for number, place in places.items()}
    return Trained(folder, task.score(folder / FOLD_TABLE if cv else Path(cohort), bundles, folder / HELD_OUT, device))
