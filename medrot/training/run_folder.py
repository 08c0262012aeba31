"""A training run's folder, which is a bundle."""

import math
import platform
import shutil
from collections.abc import Mapping, Sequence
from copy import deepcopy
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import monai
import numpy as np
import torch
from torch.utils.data import Dataset

from medrot import __version__
from medrot.errors import InputError
from medrot.inference.bundle import FORMAT, RECORD, WEIGHTS, Bundle
from medrot.io.files import atomic, read_json, write_json
from medrot.report.plots import Line, Plot, write_plots
from medrot.training import processes
from medrot.training.fine_tuning import start_from
from medrot.training.folds import Split
from medrot.training.loop import Diverged, History, Schedule, Training, Validator, save

FIRST_STAGE, CHECKPOINT, CURVES = "first_stage", Path("models/checkpoint.pt"), "curves.png"
#: Config entries that say what to run on and where, and are no part of a recipe; with the value that a run keeps.
ARGUMENTS = {
    "bundle_root": ".", "image": None, "liver_mask": None, "cohort": None, "output_dir": "out", "fold": None,
    "device": None, "overwrite": False, "resume": False, "store": None, "series": None, "format": "nifti",
    "label_map": None, "ensemble": None, "pairs": None, "shard": None, "cv": False, "validation": None,
    "minutes": None, "init": None, "precision": "auto",
}  # fmt: skip

_PACKAGES = ("monai", "pytorch-ignite", "numpy", "numba", "scipy")
_FIXED = {"data": "other scans, labels or folds", "validation_scans": "another --validation", "init": "another --init"}


def _write_card(folder: Path, bundle: Bundle, what: str, record: str) -> None:
    text = (
        f"# {bundle.name}, trained with medrot {__version__}\n\n{what}. {record} has the data's hashes, the versions "
        "and the losses, and `configs/` every setting.\nNothing is known of these weights' accuracy beyond "
        "`held_out/`, which a run with `--fold` or `--cv` writes.\n\nUse it with `--bundle THIS_FOLDER`.\n"
    )
    with atomic(folder / "docs/README.md") as partial:
        partial.write_text(text, encoding="utf-8")


def _recipe(bundle: Bundle) -> dict[str, Any]:
    config = {key: ARGUMENTS.get(key, value) for key, value in bundle.config.items() if key not in ("run", "_meta_")}
    return config | ({"first_stage": FIRST_STAGE} if config.get("first_stage") else {})


class Parts(NamedTuple):
    """What a training takes from the cohort.

    Attributes:
        data: identifies the samples' sources, in order.
        facts: for the record.
        pictures: for a recipe with an ``autoencoder``, the samples that pretrain it.
    """

    samples: Dataset
    validate: Validator | None
    data: str
    facts: dict[str, Any]
    pictures: Dataset | None = None


class RunFolder:
    """Where one stage is trained. Making it checks all that can be checked.

    Args:
        hashes: the content hash of each case.
        start: the bundle whose weights it starts from.
    """

    def __init__(
        self, folder: Path, bundle: Bundle, parts: Parts, split: Split, hashes: Mapping[str, str], start: Bundle | None,
        device: torch.device, precision: str,
    ) -> None:  # fmt: skip
        self.folder, self.bundle, schedule = folder, bundle, Schedule.of(bundle.config)
        scans, validation = (sorted(hashes[case.name] for case in side) for side in (split.training, split.validation))
        self.record: dict[str, Any] = {
            "format": FORMAT, "medrot": __version__, "labels": bundle.labels, "fold": split.fold, "data": parts.data,
            "scans": scans, "validation_scans": validation, **parts.facts,
            "init": start and start.fingerprint(), "inherited_scans": sorted(start.training_scans()) if start else [],
        }  # fmt: skip
        self._check_unchanged()
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(schedule.seed)
            further = [key for key in ("autoencoder",) if key in bundle.config]
            network, loss, optimizer, *autoencoder = bundle.build("network_def", "loss", "optimizer", *further)
        if start:
            start_from(start, bundle, network)
        self.pretraining = None
        if autoencoder and parts.pictures and not start and (share := bundle.config["pretraining_share"]) > 0:
            self.pretraining = Training(
                f"{bundle.name}'s autoencoder", autoencoder[0], torch.nn.MSELoss(),
                torch.optim.Adam(autoencoder[0].parameters(), bundle.config["learning_rate"]), parts.pictures,
                schedule._replace(epochs=math.ceil(share * schedule.epochs)), device, precision,
            )  # fmt: skip
        self.training = Training(
            bundle.name, network, loss, optimizer, parts.samples, schedule, device, precision, parts.validate
        )
        environment = {
            "python": platform.python_version(), **{name: version(name) for name in _PACKAGES},
            "torch": str(torch.__version__),  # this names the build too
            "device": device.type, "precision": self.training.precision,
            "threads": torch.get_num_threads(), "processes": processes.count(),
        }  # fmt: skip
        self.record.setdefault("environment", environment)

    def _check_unchanged(self) -> None:
        """A begun run goes on only with the settings and scans that it began with, though for more epochs if asked."""
        if not (self.folder / RECORD).is_file():
            return
        before, now = _recipe(Bundle.open(self.folder, ["train.json"])), _recipe(self.bundle)
        record: dict[str, Any] = {"validation_scans": [], "init": None, **read_json(self.folder / RECORD)}
        finished = record.get("shortened") or len(record.get("epoch_losses", ())) >= now["epochs"]
        kept = ["pretraining_losses", *["environment"] * finished]  # a resume that trains nothing made no weights
        self.record |= {key: record[key] for key in kept if key in record}
        free = {"epochs", *ARGUMENTS, *["learning_rate"] * record.get("diverged", False)}
        changed = [f"another {key}" for key in before | now if key not in free and before.get(key) != now.get(key)]
        changed += [what for key, what in _FIXED.items() if record[key] != self.record[key]]
        if changed:
            raise InputError(
                f"{self.folder}: this run began with {changed[0]}; resume it with the command that began it"
            )
        if self._cannot_go_on() and before["epochs"] != now["epochs"]:
            raise InputError(f"{self.folder}: has no {CHECKPOINT} to go on from; train anew in another folder")

    def _cannot_go_on(self) -> bool:
        """It is finished, and its checkpoint was deleted."""
        return (self.folder / WEIGHTS).is_file() and not (self.folder / CHECKPOINT).is_file()

    def _note(self, history: History) -> None:
        """Bring the record and the curves up to date."""
        self.record |= {"epoch_losses": [round(loss, 5) for loss in history.losses], "validations": history.validations}
        self.record |= {"chosen_epoch": history.chosen_epoch(), "seconds": round(history.seconds, 1)}
        write_json(self.folder / RECORD, self.record | {"shortened": history.hurried >= 1})
        plots = [Plot("Training loss", "Epoch", [Line("", np.arange(len(history.losses)) + 1, history.losses)])]
        if history.validations:
            epochs, scores, bounds = zip(*(one.values() for one in history.validations), strict=True)
            lines = [Line("score", epochs, scores), Line("lower end of its 95% interval", epochs, bounds)]
            title = f"Validation {self.training.validate}: epoch {history.chosen_epoch()} is kept"
            plots.append(Plot(title, "Epoch", lines, mark=history.chosen_epoch()))
        write_plots(self.folder / CURVES, plots)

    def train(self, progress: bool, seconds: float | None) -> None:
        """Write the bundle's configs and record, train, and write the weights last. One process writes."""
        if self._cannot_go_on():
            return
        if writes := not processes.rank():
            self._write_configs(self.training)
            fold = f", without fold {self.record['fold']}" * (self.record["fold"] is not None)
            _write_card(
                self.folder, self.bundle, f"Trained on {len(self.record['scans'])} cases{fold}", "`training.json`"
            )
            write_json(self.folder / RECORD, self.record)
        try:
            if self.pretraining and not (self.folder / CHECKPOINT).is_file():
                share = self.pretraining.schedule.epochs / self.training.schedule.epochs
                before = self.pretraining.run(None, progress, seconds and seconds * share / (1 + share))
                self.record["pretraining_losses"] = [round(loss, 5) for loss in before.losses]
                seconds = seconds and seconds / (1 + share)
            history = self.training.run(self.folder / CHECKPOINT, progress, seconds, self._note)
        except Diverged:
            if writes:
                write_json(self.folder / RECORD, self.record | {"diverged": True})
            raise
        if writes:
            self._note(history)
            save({key: value.cpu() for key, value in self.training.network.state_dict().items()}, self.folder / WEIGHTS)

    def _write_configs(self, training: Training) -> None:
        source, target, recipe = self.bundle.root / "configs", self.folder / "configs", _recipe(self.bundle)
        inference, train = read_json(source / "inference.json"), read_json(source / "train.json")
        write_json(
            target / "train.json", {k: v for k, v in recipe.items() if k not in inference} | {"run": train["run"]}
        )
        write_json(target / "evaluate.json", read_json(source / "evaluate.json"))
        metadata: dict[str, Any] = deepcopy(self.bundle.metadata) | {
            "labels": self.bundle.labels,
            "monai_version": monai.__version__,
            "pytorch_version": torch.__version__.split("+")[0],
            "numpy_version": np.__version__,
            "data_source": "The cohort that this run was trained on",
            "copyright": "Whoever trained this run",
        }
        formats = metadata["network_data_format"]
        for entry, channels in zip(
            (formats["inputs"]["image"], formats["outputs"]["pred"]), training.channels, strict=True
        ):
            if channels != entry["num_channels"]:
                entry.update(num_channels=channels, channel_def={str(i): "see the configs" for i in range(channels)})
        write_json(target / "metadata.json", metadata)
        write_json(
            target / "inference.json", {key: recipe.get(key, inference[key]) for key in inference if key != "members"}
        )


def write_ensemble(folder: Path, members: Sequence[Path]) -> None:
    """Make ``folder`` the bundle that averages the runs inside it, of which the first is trained."""
    first = Bundle.open(members[0])
    _write_card(folder, first, f"The ensemble of {len(members)} folds' networks", "Each fold's `training.json`")
    for name in ("metadata.json", "train.json", "evaluate.json"):
        write_json(folder / "configs" / name, read_json(first.root / "configs" / name))
    write_json(folder / "configs/inference.json", first.config | {"members": [member.name for member in members]})


def copy_bundle(bundle: Bundle, folder: Path) -> None:
    """Copy a trained bundle, without what its own training left behind."""
    if (folder / CHECKPOINT).is_file() or (folder / WEIGHTS).is_file():
        if Bundle.open(folder).fingerprint() != bundle.fingerprint():
            raise InputError(f"{folder}: holds another first stage; resume the run with the command that began it")
        return
    home = bundle.root if (bundle.root / "configs").is_dir() else bundle.root.parent  # a shipped member has no configs
    files = {file.relative_to(home): file for file in (*home.glob("configs/*"), *home.glob("docs/*.md"))}
    for name, file in (files | {RECORD: bundle.root / RECORD, WEIGHTS: bundle.weights()}).items():
        if name == Path("configs/inference.json"):
            write_json(folder / name, bundle.config)
        elif file.is_file():
            with atomic(folder / name) as partial:
                shutil.copyfile(file, partial)
