"""``medrot predict-growth``, and what ``train`` does for a growth bundle."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from medrot import __version__
from medrot._importing import importing_monai
from medrot.errors import InputError
from medrot.io.cohort import split_fold
from medrot.io.files import PathLike, check_own, make_folder, value_hash, write_csv, write_json
from medrot.io.pairs import Pair, pair_rows, read_pairs
from medrot.io.tensors import to_tensor
from medrot.metrics.classification import FIGURES, classification_summary, roc_curve
from medrot.progress import log
from medrot.report.overlay import data_url
from medrot.report.pages import PAGE_MARK, write_page
from medrot.report.plots import Line, Plot, draw_plots
from medrot.report.tables import Table, as_text, estimate

if TYPE_CHECKING:
    from torch import Tensor

    from medrot.inference import Bundle
    from medrot.training.folds import Split
    from medrot.training.run_folder import Parts

FORMAT = 1
PREDICTIONS, SUMMARY, REPORT = "predictions.csv", "summary.json", "report.html"
_MARKS = {PREDICTIONS: b"case,patient,probability,", SUMMARY: b'"task": "growth"', REPORT: PAGE_MARK}


@dataclass(frozen=True)
class Growth:
    """``rows`` is ``predictions.csv``. ``summary`` is ``summary.json``, with figures if any pair has a label."""

    rows: list[dict[str, Any]]
    summary: dict[str, Any]

    def cells(self) -> Table:
        figures = (
            [title, estimate(self.summary[key], self.summary["intervals"][key])] for key, title in FIGURES.items()
        )
        return [["Figure", "With its 95% interval"], *figures]

    def table(self) -> str:
        """The figures as text."""
        return as_text(self.cells()) if "auc" in self.summary else "no pair has a label, so none is scored"


class _Loaded(NamedTuple):
    """By case: the network's input, (2, 64, 64), and the content hash of the pair."""

    images: dict[str, Tensor]
    hashes: dict[str, str]

    def of(self, pairs: Sequence[Any]) -> Tensor:
        import torch

        return torch.stack([self.images[pair.name] for pair in pairs])


def _load(pairs: Sequence[Pair], bundle: Bundle) -> _Loaded:
    from medrot.inference.segmenter import apply_steps
    from medrot.transforms._meta import plain

    if bundle.task != "growth":
        raise InputError(f"{bundle.name} segments scans; give a run of `medrot train PAIRS --bundle mcrc_growth`")
    steps, loaded = bundle.build("preprocessing")[0].transforms, _Loaded({}, {})
    for pair in pairs:
        image, mask = pair.load()
        data = apply_steps(steps, {"image": to_tensor(image), "mask": to_tensor(mask)})
        loaded.images[pair.name], loaded.hashes[pair.name] = (
            plain(data["image"])[0].permute(2, 0, 1).float(),
            image.content_hash(),
        )
    return loaded


def _predict(pairs: Sequence[Pair], loaded: _Loaded, bundle: Bundle, device: str | None) -> list[dict[str, Any]]:
    from medrot.inference.segmenter import choose_device
    from medrot.training.validation import class_probabilities

    members, images = bundle.members(), loaded.of(pairs)
    chances = np.mean(
        [class_probabilities(one.network().to(choose_device(device)), images)[:, 1] for one in members], 0
    )
    if not np.isfinite(chances).all():
        raise InputError(f"the network of {bundle.root} gave NaN or infinite values")
    seen = set().union(*(member.training_scans() for member in members))
    known = {pair.patient.casefold() for pair in pairs if loaded.hashes[pair.name] in seen}
    return [
        {
            "case": pair.name,
            "patient": pair.patient,
            "probability": round(chance, 6),
            "predicted": int(round(chance, 6) > 0.5),
        }
        | {"label": None if pair.grows is None else int(pair.grows), "trained_on": pair.patient.casefold() in known}
        for pair, chance in zip(pairs, chances.tolist(), strict=True)
    ]


def _write(rows: list[dict[str, Any]], out: Path) -> Growth:
    labelled = [row for row in rows if row["label"] is not None]
    summary: dict[str, Any] = {"format": FORMAT, "task": "growth", "medrot": __version__, "errors": {}}
    summary["trained_on"] = [row["case"] for row in rows if row["trained_on"]]
    if summary["trained_on"]:
        log.warning("not held out: the bundle was trained on the patients of %d pairs", len(summary["trained_on"]))
    (out / REPORT).unlink(missing_ok=True)
    write_csv(out / PREDICTIONS, rows)
    if labelled:
        labels, chances = ([row[key] for row in labelled] for key in ("label", "probability"))
        summary |= classification_summary(labels, chances, [row["patient"].casefold() for row in labelled])
        summary["positives"] = sum(labels)
        lines = [Line("", [0, 1], [0, 1]), Line("ROC curve", *roc_curve(labels, chances))]
        plot = draw_plots([Plot("Sensitivity", "1 - specificity", lines, {x / 5: f"{x / 5:g}" for x in range(6)})])
        write_page(
            out / REPORT,
            "growth.html",
            summary=summary,
            table=Growth(rows, summary).cells(),
            plot=data_url(plot, "PNG"),
        )
    write_json(out / SUMMARY, summary)
    log.info("%s\n%d pairs -> %s", Growth(rows, summary).table(), len(rows), out / PREDICTIONS)
    return Growth(rows, summary)


def predict_growth(
    pairs: PathLike, bundle: PathLike | Bundle, out: PathLike, *, fold: int | None = None, device: str | None = None
) -> Growth:
    """Write each pair's probability of growth to ``out/predictions.csv``, and score those that have a label.

    Args:
        pairs: a pairs table, as ``track`` writes it.
        bundle: a run of ``train`` with the bundle ``mcrc_growth``. A cross-validation's folds are averaged.
        fold: only this fold of the table.
    """
    own = read_pairs(pairs) if fold is None else split_fold(read_pairs(pairs), fold)[1]
    check_own(Path(out), _MARKS)
    with importing_monai():
        from medrot.inference import Bundle

    bundle = bundle if isinstance(bundle, Bundle) else Bundle.open(bundle)
    return _write(_predict(own, _load(own, bundle), bundle, device), make_folder(out))


class GrowthTask:
    """As ``MaskTask``, for a pairs table. Pairs without a label serve the pretraining alone."""

    rows = staticmethod(pair_rows)

    def __init__(self, table: PathLike, progress: bool) -> None:
        self.cases, self.progress = read_pairs(table), progress
        if len(kinds := {pair.grows for pair in self.cases} - {None}) < 2:
            raise InputError(
                f"{table}: training needs pairs with label 1 and with label 0"
                + "; a label needs a third visit" * (not kinds)
            )

    def prepare(self, stages: Sequence[Bundle], fold: int | None, store: Path) -> None:
        self._loaded = _load(self.cases, stages[0])
        self.hashes = self._loaded.hashes

    def burden(self) -> dict[str, float]:
        """Ranks the patients: those with growth, those without, and those with no label."""
        return {pair.name: -1e-6 if pair.grows is None else float(pair.grows) for pair in self.cases}

    def parts(self, stage: int, bundle: Bundle, split: Split, seed: int, batch_size: int) -> Parts:
        from medrot.training.pictures import Pictures
        from medrot.training.run_folder import Parts
        from medrot.training.validation import AucValidator

        grows = {pair.name: int(pair.grows) for pair in self.cases if pair.grows is not None}
        training, validation = ([pair for pair in side if pair.name in grows] for side in split[1:3])
        labels, checks = (np.array([grows[pair.name] for pair in side]) for side in (training, validation))
        if len(set(labels)) < 2:
            raise InputError(f"without fold {split.fold}, all training pairs have one label; more patients are needed")
        augmentation, balanced = bundle.build("augmentation", "balanced")
        validator = None
        if len(set(checks)) == 2:
            validator = AucValidator(
                self._loaded.of(validation), checks, [pair.patient.casefold() for pair in validation]
            )
        elif split.validation:
            log.warning("the validation pairs do not have both labels, so the last epoch's weights are kept")
        used = [(self.hashes[pair.name], grows.get(pair.name)) for pair in (*split.training, *split.validation)]
        pictures = self._loaded.of(split.training)
        return Parts(
            Pictures(self._loaded.of(training), labels, seed, augmentation, balanced), validator,
            value_hash([used, hashlib.sha256(pictures.numpy().tobytes()).hexdigest()]),
            {"labelled_pairs": len(labels), "growing_pairs": int(labels.sum())},
            Pictures(pictures, None, seed, augmentation),
        )  # fmt: skip

    def score(self, table: Path, bundles: Mapping[int, Bundle], out: Path, device: str | None) -> Growth:
        """Predict each fold with its bundle, and score them all together."""
        folds = (_predict(split_fold(self.cases, fold)[1], self._loaded, bundles[fold], device) for fold in bundles)
        rows = {row["case"]: row for own in folds for row in own}
        return _write([rows[pair.name] for pair in self.cases if pair.name in rows], make_folder(out))
