"""What ``train`` does for a segmentation bundle: its data, its training and its scores."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from medrot.errors import InputError
from medrot.io import Case, read_cohort
from medrot.io.cohort import cohort_rows, with_label_map
from medrot.io.files import PathLike, value_hash
from medrot.io.labels import check_label
from medrot.io.scans import ScanFile
from medrot.progress import log
from medrot.workflows.evaluation import Evaluation
from medrot.workflows.runner import count_workers, run_cases
from medrot.workflows.scoring import score_folds

if TYPE_CHECKING:
    from medrot.inference import Bundle
    from medrot.training.folds import Split
    from medrot.training.run_folder import Parts
    from medrot.training.store import Prepared


class MaskTask:
    """Making it checks the table and the files' headers, without PyTorch.

    Attributes:
        hashes: each case's content hash, once ``prepare`` has run.
    """

    rows = staticmethod(cohort_rows)

    def __init__(self, cohort: PathLike, label_map: str | Mapping[Any, Any] | None, progress: bool) -> None:
        self.label_map, self.progress = label_map, progress
        self.cases = read_cohort(cohort, needs=("image", "label"))
        for case in self.cases:
            assert case.image and case.label
            ScanFile(case.image, case.series)
            check_label(case.label)
        self.hashes, self.labels = dict[str, str](), dict[str, str]()
        self.scans: dict[str, list[Prepared | None]] = {}

    def prepare(self, stages: Sequence[Bundle], fold: int | None, store: Path) -> None:
        """Preprocess the cases outside ``fold``. A scan is read once for all stages, and by one of the processes."""
        from medrot._threads import threads_shared
        from medrot.training import processes
        from medrot.training.store import Source, Store

        self.cases = with_label_map(self.cases, self.label_map, stages[0].config["label_values"])
        shelves, workers = [Store(store, stage) for stage in stages], count_workers(None, len(self.cases))

        def job(case: Case) -> None:
            source, needed = Source(case, stages[0]), fold is None or case.fold != fold
            self.scans[case.name] = scans = [shelf.prepare(source) for shelf in shelves if needed]
            self.hashes[case.name] = next((scan.scan_hash for scan in scans if scan), "") or source.scan_hash()
            self.labels[case.name] = source.identity[1]

        with threads_shared(workers):
            own = self.cases[processes.rank() :: processes.count()]
            run_cases(own, job, "preparing", self.progress and not processes.rank(), workers, strict=True)
            processes.wait()
            run_cases([case for case in self.cases if case.name not in self.scans], job, "", False, workers, True)
        for case in self.cases:
            if None in self.scans[case.name]:
                log.warning("%s: its label is empty, so %s has nothing to learn from it", case.name, stages[0].name)

    def burden(self) -> dict[str, float]:
        """How much of its innermost target each prepared case holds."""
        last = {name: scans[0] for name, scans in self.scans.items() if scans}
        return {name: float(scan.slices()[:, -1].sum(dtype=float)) if scan else 0 for name, scan in last.items()}

    def parts(self, stage: int, bundle: Bundle, split: Split, seed: int, batch_size: int) -> Parts:
        """For the ``stage``-th of the bundles that were given to ``prepare``."""
        from medrot.training.run_folder import Parts
        from medrot.training.validation import VALIDATORS

        training, validation = (
            {case: scan for case in cases if (scan := self.scans[case.name][stage])}
            for cases in (split.training, split.validation)
        )
        sampler, inferer = bundle.build("sampler", "inferer")
        if (score := bundle.config.get("validation_score", "dice")) not in VALIDATORS:
            raise InputError(f"setting validation_score must be {' or '.join(VALIDATORS)}, got {score!r}")
        validator = VALIDATORS[score](
            list(validation.values()), [case.patient.casefold() for case in validation], inferer
        )
        return Parts(
            sampler.samples(list(training.values()), seed, batch_size),
            validator if validation else None,
            value_hash([scan.file.stem for scan in (*training.values(), *validation.values())]),
            {"label_files": sorted(self.labels[case.name] for case in (*training, *validation))},
        )

    def score(self, table: Path, bundles: Mapping[int, Bundle], out: Path, device: str | None) -> Evaluation:
        """Segment each fold of ``table`` with its bundle, and score them all together."""
        options: dict[str, Any] = {"device": device, "overwrite": True, "progress": self.progress}
        return score_folds(table, bundles, out, label_map=self.label_map, **options)
