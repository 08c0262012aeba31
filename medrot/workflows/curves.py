"""``medrot curve``: hybrid against classic convolutions by training-set size (Katzmann et al., 2019, Section 2.3)."""

import hashlib
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from medrot import __version__
from medrot._importing import importing_monai
from medrot.errors import InputError
from medrot.io.files import PathLike, atomic, check_free, make_folder, read_json, write_csv, write_json
from medrot.io.picture_sets import PictureSet, read_pictures
from medrot.metrics.classification import FIGURES, Predictions
from medrot.progress import aligned, log, progress_bar
from medrot.report.plots import Line, Plot, write_plots
from medrot.report.tables import estimate
from medrot.workflows.runner import Shard, shard_of

FORMAT = 1
RECORD, TABLE, FIGURE, RUNS = "curve.json", "curve.csv", "curve.png", "runs"
NETWORKS = ("hybrid", "classic", "classic_turned", "hybrid_turned")
_SMALLEST, _MOST_VALIDATING, _BATCH, _RATE, _DRAWS, _TAIL = 128, 512, 32, 0.001, 2000, 0.005


@dataclass(frozen=True)
class Curves:
    """``rows`` is ``curve.csv``: for each size, each network and then each difference from the hybrid one."""

    rows: list[dict[str, Any]]

    def table(self) -> str:
        """Test accuracy as text."""
        names = list(dict.fromkeys(row["network"] for row in self.rows))
        lines = [
            [str(size), *(estimate(row["accuracy"], (row["accuracy_low"], row["accuracy_high"])) for row in rows)]
            for size, rows in itertools.groupby(self.rows, lambda row: row["size"])
        ]
        return aligned([["Accuracy at size", *names], *lines]) if lines else ""


class _Run(NamedTuple):
    size: int
    seed: int
    network: str

    def file(self, out: Path) -> Path:
        return out / RUNS / f"{self.network}_{self.size}_{self.seed}.npz"


def _stratified(numbers: np.ndarray, labels: np.ndarray, seed: int) -> np.ndarray:
    """Shuffled so that any first few have the classes in the proportions of the whole."""
    numbers = np.random.default_rng(seed).permutation(numbers)
    places = np.zeros(len(numbers))
    for label in np.unique(labels[numbers]):
        own = labels[numbers] == label
        places[own] = (np.arange(own.sum()) + 0.5) / own.sum()
    return numbers[np.argsort(places, kind="stable")]


def _split(data: PictureSet) -> dict[str, np.ndarray]:
    """The pictures that train, validate and test. Of equal pictures only one is used, so none is on two sides."""
    order = np.concatenate([np.flatnonzero(data.split == name) for name in ("test", "val", "train")])
    digests = [hashlib.sha256(data.images[number].tobytes()).hexdigest() for number in order]
    used = np.sort(order[np.unique(digests, return_index=True)[1]])
    if len(used) < len(order):
        log.warning("left out %d pictures that are copies of others", len(order) - len(used))
    parts = {name: used[data.split[used] == name] for name in ("test", "val", "train")}
    for name, most in (("test", len(used)), ("val", _MOST_VALIDATING)):
        if not len(parts[name]):
            pool = _stratified(parts["train"], data.labels, 0)
            parts[name], parts["train"] = np.split(pool, [min(len(pool) // 4, most)])
    if any(len(set(data.labels[part])) < 2 for part in parts.values()):
        raise InputError("there are too few pictures: training, validation and test each need two classes")
    return parts


def _sizes(available: int, asked: Sequence[int] | None) -> list[int]:
    """By default Eq. 6."""
    if asked and not all(2 <= size <= available for size in asked):
        raise InputError(f"sizes must be from 2 to {available}, the pictures left after test and validation")
    doubling = itertools.takewhile(available.__gt__, (_SMALLEST << power for power in itertools.count()))
    return sorted(set(asked or [*doubling, available]))


def _train(
    run: _Run, data: PictureSet, parts: Mapping[str, np.ndarray], settings: Mapping[str, Any], device: str | None
) -> dict[str, Any]:
    """One network's test probabilities, and how they came about."""
    with importing_monai():
        import torch
        from monai.transforms import Compose

    from medrot.inference.segmenter import choose_device
    from medrot.networks import HybridClassifier
    from medrot.training.loop import Schedule, Training
    from medrot.training.pictures import Pictures, RandTurnd
    from medrot.training.validation import AucValidator, class_probabilities

    own, turned = _stratified(parts["train"], data.labels, run.seed)[: run.size], run.network.endswith("_turned")
    train, validation, test = (
        torch.from_numpy(data.images[n].astype("f4")) for n in (own, parts["val"], parts["test"])
    )
    spread, level = torch.std_mean(train, (0, 2, 3), keepdim=True)
    for images in (train, validation, test):
        images.sub_(level).div_(spread.where(spread > 0, 1))
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(run.seed)
        network = HybridClassifier(train.shape[1], len(data.classes), train.shape[2:], run.network.startswith("hybrid"))
    samples = Pictures(train, data.labels[own], run.seed, Compose([RandTurnd(settings["degrees"])]) if turned else None)
    training = Training(
        run.network, network, torch.nn.CrossEntropyLoss(), torch.optim.Adam(network.parameters(), _RATE, fused=True),
        samples, Schedule(settings["epochs"] * (1 + turned), -(-run.size // _BATCH), min(_BATCH, run.size), run.seed),
        choose_device(device), settings["precision"], AucValidator(validation, data.labels[parts["val"]]),
    )  # fmt: skip
    history = training.run()
    return {
        "probabilities": class_probabilities(network.eval(), test).astype(np.float32),
        "labels": data.labels[parts["test"]],
        "parameters": sum(part.numel() for part in network.parameters()), "chosen_epoch": history.chosen_epoch(),
        "seconds": history.seconds, "precision": training.precision,
    }  # fmt: skip


def _rows(out: Path, size: int, networks: Sequence[str], seeds: int) -> list[dict[str, Any]]:
    """Means over the seeds. Each bootstrap draw takes test pictures and seeds anew, the same for all networks."""
    weights = np.random.default_rng(0).multinomial(seeds, np.full(seeds, 1 / seeds), _DRAWS).T / seeds
    values, drawn, parameters, rows = {}, {}, {}, []
    for name in networks:
        runs = [dict(np.load(_Run(size, seed, name).file(out))) for seed in range(seeds)]
        found = [Predictions(run["labels"], run["probabilities"]) for run in runs]
        values[name] = np.mean([list(one.figures().values()) for one in found], 0)
        drawn[name] = np.einsum("sfd,sd->fd", [list(one.drawn(draws=_DRAWS).values()) for one in found], weights)
        parameters[name] = int(runs[0]["parameters"])
    for other in (name for name in networks if name != "hybrid" and "hybrid" in networks):
        for figures in (values, drawn):
            figures[f"hybrid - {other}"] = figures["hybrid"] - figures[other]
    for name in values:
        rows.append({"size": size, "network": name, "parameters": parameters.get(name), "seeds": seeds})
        for key, *ends in zip(FIGURES, values[name], *np.nanquantile(drawn[name], [_TAIL, 1 - _TAIL], 1), strict=True):
            rows[-1] |= {key + end: round(float(x), 5) for end, x in zip(("", "_low", "_high"), ends, strict=True)}
    return rows


def _plot(rows: Sequence[Mapping[str, Any]], networks: Sequence[str], key: str) -> Plot:
    lines = []
    for name in networks:
        own = [
            [row[column] for column in ("size", key, f"{key}_low", f"{key}_high")]
            for row in rows
            if row["network"] == name
        ]
        sizes, values, low, high = np.transpose(own)
        lines.append(Line(name, np.log2(sizes), values, (low, high)))
    ticks = {float(np.log2(row["size"])): str(row["size"]) for row in rows}
    return Plot(f"{FIGURES[key]} on the test set, with 99% intervals", "Training pictures", lines, ticks)


def _check_output(out: Path, record: Mapping[str, Any]) -> None:
    """Finished runs are reused, so the folder must be new or begun with the same data and settings."""
    if (out / RECORD).is_file():
        before = read_json(out / RECORD)
        if changed := [key for key in record if key != "medrot" and before.get(key) != record[key]]:
            raise InputError(f"{out}: was begun with other {changed[0]}; choose another output folder")
    else:
        check_free(out, (TABLE, FIGURE, RUNS), "is not an earlier result")
    make_folder(out)


def curve(
    data: PathLike,
    out: PathLike,
    *,
    sizes: Sequence[int] | None = None,
    seeds: int = 3,
    networks: Sequence[str] | None = None,
    epochs: int = 15,
    degrees: float = 180,
    side: int | None = None,
    device: str | None = None,
    precision: str = "auto",
    shard: str | Shard | None = None,
    progress: bool = True,
) -> Curves:
    """Train Table 3's classifier on ever more pictures, and write ``curve.csv`` and ``curve.png``.

    A stopped call goes on when it is repeated, and so does one with more sizes, seeds or networks.

    Args:
        data: an ``.npz`` file, or a folder of class folders.
        sizes: numbers of training pictures; by default 128, 256, ... and all.
        networks: of ``NETWORKS``; by default the first three.
        epochs: passes over the pictures. A "turned" network, which trains on rotated ones, gets twice as many.
        degrees: the largest such rotation, either way.
        side: crop the pictures to squares and resize them to this.
        precision: as for ``train``.
        shard: train only this share of the networks, as for ``segment``. The last to finish writes the results.
    """
    folder, networks, part = Path(out), list(dict.fromkeys(networks or NETWORKS[:3])), shard_of(shard)
    if not set(networks) <= set(NETWORKS):
        raise InputError(f"networks must be among {', '.join(NETWORKS)}; got {', '.join(networks)}")
    if min(seeds, epochs) < 1 or not 0 < degrees <= 180:
        raise InputError("seeds and epochs must be at least 1, and degrees above 0 and at most 180")
    pictures = read_pictures(data, side)
    parts = _split(pictures)
    sizes = _sizes(len(parts["train"]), sizes)
    settings = {"epochs": epochs, "degrees": degrees, "precision": precision}
    record = {"format": FORMAT, "medrot": __version__, "data": pictures.hash(), **settings, "classes": pictures.classes}
    runs = list(itertools.starmap(_Run, itertools.product(sizes, range(seeds), networks)))
    record["pictures"] = {name: len(own) for name, own in parts.items()}
    _check_output(folder, record)
    waiting = [run for run in part.of(runs) if not run.file(folder).is_file()]
    work = {run: run.size * epochs * (1 + run.network.endswith("_turned")) for run in waiting}
    with progress_bar("training", sum(work.values()), "picture", progress and bool(waiting)) as bar:
        for run in waiting:
            bar.set_postfix_str(f"{run.network} on {run.size}, seed {run.seed}")
            result = _train(run, pictures, parts, settings, device)
            write_json(folder / RECORD, record)
            with atomic(run.file(folder)) as partial:
                np.savez(partial, **result)
            bar.update(work[run])
    if not all(run.file(folder).is_file() for run in runs):
        log.info("this shard is done; the last one writes %s", folder / TABLE)
        return Curves([])
    rows = [row for size in sizes for row in _rows(folder, size, networks, seeds)]
    write_csv(folder / TABLE, rows)
    write_plots(folder / FIGURE, [_plot(rows, networks, key) for key in ("accuracy", "matthews", "auc")])
    log.info("Look at %s", folder / FIGURE)
    return Curves(rows)
