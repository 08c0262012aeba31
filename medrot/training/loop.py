"""The training loop, on MONAI's ignite engine."""

import math
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from copy import deepcopy
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from ignite.engine import Events
from monai.engines import SupervisedTrainer
from torch import Tensor, nn
from torch.utils.data import DataLoader, Dataset, default_collate

from medrot._cores import cores
from medrot._memory import reuse_freed_memory
from medrot.errors import InputError
from medrot.io.files import atomic
from medrot.progress import log, progress_bar
from medrot.training import processes
from medrot.training.precision import Autocast, choose_precision

VALIDATIONS = 10
#: Given the network in evaluation mode: its validation score, and the lower bound of that score's 95% interval.
type Validator = Callable[[nn.Module], tuple[float, float]]


class Diverged(InputError):
    """The loss or the weights are no longer finite."""


def whole_number(config: Mapping[str, Any], key: str, least: int = 1) -> int:
    """A setting that counts something."""
    if not isinstance(value := config[key], int) or value < least:
        raise InputError(f"setting {key} must be a whole number of at least {least}, got {value!r}")
    return value


class Schedule(NamedTuple):
    """``batch_size`` counts the samples of all processes together."""

    epochs: int
    steps_per_epoch: int
    batch_size: int
    seed: int
    cosine_decay: bool = True

    @classmethod
    def of(cls, config: Mapping[str, Any]) -> Schedule:
        epochs, steps, batch_size = (whole_number(config, key) for key in cls._fields[:3])
        return cls(epochs, steps, batch_size, whole_number(config, "seed", 0), config["cosine_decay"])


@dataclass
class History:
    """What a training has done so far.

    Attributes:
        losses: each epoch's mean.
        validations: the "epoch", "score" and "lower_bound" of each.
        hurried: how far through its schedule a time budget has pushed it; at 1 it is over.
    """

    losses: list[float] = field(default_factory=list)
    validations: list[dict[str, Any]] = field(default_factory=list)
    seconds: float = 0
    hurried: float = 0

    def chosen_epoch(self) -> int:
        """That with the highest lower bound, the later of equals. Without validation, the last."""
        ranks = ((one["lower_bound"], one["epoch"]) for one in self.validations)
        return max(ranks, default=(0, len(self.losses)))[1]


def save(state: Any, path: Path) -> None:
    """``torch.save``, atomically."""
    with atomic(path) as partial, partial.open("wb") as stream:
        torch.save(state, stream)


def _loader(samples: Dataset, batches: Any, device: torch.device) -> DataLoader:
    """On Linux its workers are forked. Python's default would run the caller's script, and all imports, in each."""
    workers = 0 if device.type == "cpu" else min(cores() - 1, 8)  # on a CPU they would only take its cores
    context = "fork" if workers and sys.platform == "linux" else None
    return DataLoader(samples, batch_sampler=batches, num_workers=workers, multiprocessing_context=context)


class Training:
    """One network's training. Making it checks that the parts fit; ``run`` does the work.

    Args:
        samples: an endless data set of "image" and "label", whose item i depends on nothing but i.
        validate: run after each tenth of the training, to choose the weights that are kept.
    """

    def __init__(
        self, name: str, network: nn.Module, loss: Any, optimizer: torch.optim.Optimizer, samples: Dataset,
        schedule: Schedule, device: torch.device, precision: str = "auto", validate: Validator | None = None,
    ) -> None:  # fmt: skip
        self.name, self.network, self.loss, self.optimizer = name, network.to(device), loss, optimizer
        self.samples, self.schedule, self.device, self.validate = samples, schedule, device, validate
        self.precision = choose_precision(precision, device, network)
        self.rates = [group["lr"] for group in optimizer.param_groups]
        self.history, self._best = History(), dict[str, Tensor]()
        if schedule.batch_size < processes.count():
            raise InputError(f"the {processes.count()} processes share each batch, so batch_size cannot be less")
        try:
            batch = default_collate(
                [samples[index] for index in range(min(schedule.batch_size // processes.count(), 2))]
            )
            with torch.no_grad(), torch.random.fork_rng(devices=[]):
                loss(output := deepcopy(network)(batch["image"].to(device)), batch["label"].to(device))
        except (RuntimeError, ValueError, TypeError, AssertionError) as error:
            raise InputError(f"the settings of {name} do not fit together: {error}") from error
        self.channels = batch["image"].shape[1], output.shape[1]

    def _set_rate(self, step: int) -> None:
        """Warm up over the first 3% of the training, then fall to zero along a cosine."""
        share = max(step / (self.schedule.epochs * self.schedule.steps_per_epoch + 1), self.history.hurried)
        factor = min(share / 0.03, (1 + math.cos(math.pi * share)) / 2) if self.schedule.cosine_decay else 1
        for group, rate in zip(self.optimizer.param_groups, self.rates, strict=True):
            group["lr"] = rate * factor

    def _batches(self, first: int) -> Iterator[range]:
        """This process's sample numbers, for each step from ``first`` on."""
        epochs, steps, size = self.schedule[:3]
        for step in range(first, epochs * steps):
            yield range(step * size + processes.rank(), (step + 1) * size, processes.count())

    def _trainer(self, first: int) -> SupervisedTrainer:
        loader = _loader(self.samples, self._batches(first), self.device)
        network: nn.Module = Autocast(self.network, self.precision)
        if processes.count() > 1:
            network = nn.parallel.DistributedDataParallel(network)
        trainer = SupervisedTrainer(
            self.device, self.schedule.epochs - len(self.history.losses), loader, network, self.optimizer, self.loss,
            self.schedule.steps_per_epoch, decollate=False, optim_set_to_none=True,
            amp=self.precision == "float16",  # for its loss scaling
        )  # fmt: skip
        trainer.logger.disabled = True
        return trainer

    def _load(self, checkpoint: Path) -> None:
        state = torch.load(checkpoint, map_location="cpu", weights_only=True)
        self.network.load_state_dict(state.pop("network"))
        self.optimizer.load_state_dict(state.pop("optimizer"))
        self._best, self.history = state.pop("best", {}), History(**state)
        if (done := len(self.history.losses)) > self.schedule.epochs:
            raise InputError(
                f"{checkpoint}: already holds {done} epochs, more than the {self.schedule.epochs} asked for"
            )

    def _diverged(self, checkpoint: Path | None) -> Diverged:
        epoch = len(self.history.losses)
        kept = f"{checkpoint} holds epoch {epoch}; " if checkpoint and epoch else ""
        return Diverged(
            f"the loss of {self.name} is no longer finite in epoch {epoch + 1}; {kept}"
            f"{'add --resume and ' * bool(checkpoint)}set a lower learning_rate"
        )

    def _validate(self) -> None:
        history, epoch = self.history, len(self.history.losses)
        share = max(epoch / self.schedule.epochs, history.hurried)
        if self.validate and (share >= 1 or int(share * VALIDATIONS + 1e-9) > len(history.validations)):
            with torch.no_grad():
                score, bound = self.validate(self.network.eval())
            history.validations.append({"epoch": epoch, "score": round(score, 5), "lower_bound": round(bound, 5)})
            if history.chosen_epoch() == epoch:
                self._best = deepcopy(self.network.state_dict())

    def run(
        self,
        checkpoint: Path | None = None,
        progress: bool = False,
        seconds: float | None = None,
        each_epoch: Callable[[History], None] = lambda history: None,
    ) -> History:
        """Train, going on from ``checkpoint`` if it exists and rewriting it each epoch. Ends with the chosen weights.

        Args:
            seconds: if the steps would take longer, the learning rate falls faster, and training ends then.
        """
        if checkpoint and checkpoint.is_file():
            self._load(checkpoint)
        processes.wait()
        if len(self.history.losses) < self.schedule.epochs and self.history.hurried < 1:
            with torch.random.fork_rng(devices=[]):
                self._train(checkpoint, progress and not processes.rank(), seconds, each_epoch)
        if self._best:
            self.network.load_state_dict(self._best)
        return self.history

    def _train(
        self, checkpoint: Path | None, progress: bool, seconds: float | None, each_epoch: Callable[[History], None]
    ) -> None:
        reuse_freed_memory()
        history, (epochs, steps) = self.history, self.schedule[:2]
        done, recent, earlier = len(history.losses) * steps, list[float](), history.seconds
        start = max(done / (epochs * steps), history.hurried)
        trainer, started = self._trainer(done), time.perf_counter()
        bar = progress_bar(f"training {self.name}", epochs * steps, "step", progress, done)

        @trainer.on(Events.ITERATION_STARTED)
        def before_step() -> None:
            if not recent:  # for dropout
                seeds = np.random.SeedSequence([self.schedule.seed, len(history.losses), processes.rank()])
                torch.manual_seed(int(seeds.generate_state(1)[0]))
            self._set_rate(done + trainer.state.iteration)

        @trainer.on(Events.ITERATION_COMPLETED)
        def after_step(engine: Any) -> None:
            loss, spent = processes.mean([engine.state.output["loss"].item(), time.perf_counter() - started])
            if not math.isfinite(loss):
                raise self._diverged(checkpoint)
            recent.append(loss)
            if seconds is not None:
                history.hurried = min(1, start + (1 - start) * spent / max(seconds, 1e-9))
                bar.total = min(epochs * steps, done + math.ceil(engine.state.iteration * max(seconds / spent, 1)))
            bar.update()
            if len(recent) == steps or history.hurried >= 1:
                after_epoch()
            if history.hurried >= 1:
                trainer.terminate()

        def after_epoch() -> None:
            if not all(value.isfinite().all() for value in self.network.state_dict().values()):
                raise self._diverged(checkpoint)
            history.losses.append(sum(recent) / len(recent))
            recent.clear()
            if processes.rank():
                return
            self._validate()
            history.seconds = earlier + time.perf_counter() - started
            latest = {"validation": f"{history.validations[-1]['score']:.3f}"} if history.validations else {}
            bar.set_postfix({"loss": f"{history.losses[-1]:.4f}"} | latest, refresh=False)
            if checkpoint:
                state = {"network": self.network.state_dict(), "optimizer": self.optimizer.state_dict()}
                save(state | {"best": self._best} | asdict(history), checkpoint)
                each_epoch(history)

        with bar:
            trainer.run()
        if (taken := done + trainer.state.iteration) < epochs * steps and not processes.rank():
            log.warning("%s: the time budget allowed %d of its %d steps", self.name, taken, epochs * steps)
