"""Scores that choose a checkpoint: each with the lower end of its 95% percentile bootstrap interval."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from medrot.metrics.classification import Predictions
from medrot.metrics.statistics import resampled
from medrot.training.store import Prepared

_DRAWS, _PIXELS = 1000, 2**16


def _bounded(score: float, drawn: np.ndarray) -> tuple[float, float]:
    return score, float(np.nanquantile(drawn, 0.025))


def class_probabilities(network: nn.Module, images: Tensor) -> np.ndarray:
    """(samples, classes), from a classifier in evaluation mode."""
    device = next(network.parameters()).device
    with torch.no_grad():
        batches = images.split(max(1, _PIXELS // images[0].numel()))
        return torch.cat([network(batch.to(device)).cpu() for batch in batches]).double().softmax(1).numpy()


class AucValidator:
    """A classifier's ROC AUC, on images of at least two classes."""

    def __init__(self, images: Tensor, labels: np.ndarray, patients: Sequence[str] | None = None) -> None:
        self.images, self.labels, self.patients = images, labels, patients

    def __str__(self) -> str:
        return "AUC"

    def __call__(self, network: nn.Module) -> tuple[float, float]:
        found = Predictions(self.labels, class_probabilities(network, self.images))
        return _bounded(found.figures()["auc"], found.drawn(self.patients, _DRAWS)["auc"])


class DiceValidator:
    """Mean Dice over each target that a scan holds: of whole preprocessed scans, before any postprocessing."""

    def __init__(self, scans: Sequence[Prepared], patients: Sequence[str], inferer: Any) -> None:
        self.scans, self.patients, self.inferer = scans, patients, inferer

    def __str__(self) -> str:
        return "Dice"

    def _probabilities(self, slices: np.ndarray, targets: int, network: nn.Module) -> Tensor:
        """(slices, targets, x, y), as the store has its labels."""
        image = torch.from_numpy(slices[:, :-targets].astype(np.float32)).permute(1, 2, 3, 0)
        logits = self.inferer(image[None].to(next(network.parameters()).device), network)[0].cpu()
        nested = logits.sigmoid() if len(logits) == targets else logits.softmax(0).flip(0).cumsum(0).flip(0)[1:]
        return nested.permute(3, 0, 1, 2)

    def _scores(self, scan: Prepared, network: nn.Module) -> list[float]:
        truths = torch.from_numpy(scan.slices()[:, -scan.targets :] > 0.5)
        if not truths.any():
            return []
        found = self._probabilities(scan.slices(), scan.targets, network) > 0.5
        pairs = zip(found.unbind(1), truths.unbind(1), strict=True)
        return [float(2 * (found & true).sum() / (found.sum() + true.sum())) for found, true in pairs if true.any()]

    def __call__(self, network: nn.Module) -> tuple[float, float]:
        scores = [
            (self._scores(scan, network), patient) for scan, patient in zip(self.scans, self.patients, strict=True)
        ]
        if not (each := [(score, patient) for own, patient in scores for score in own]):
            return 0, 0  # all epochs tie, and the last is kept
        values, patients = zip(*each, strict=True)
        drawn = [np.array(values) @ weights / weights.sum(0) for weights in resampled(patients, _DRAWS)]
        return _bounded(float(np.mean(values)), np.concatenate(drawn))


class PixelAucValidator(DiceValidator):
    """Each scan's ROC AUC for its innermost target, over the pixels that are not blank in the slices that hold it."""

    def __str__(self) -> str:
        return "AUC"

    def _scores(self, scan: Prepared, network: nn.Module) -> list[float]:
        if not len(held := np.flatnonzero((scan.slices()[:, -1] > 0.5).any((1, 2)))):
            return []
        slices, own = scan.slices()[held[0] : held[-1] + 1], held - held[0]
        found, image = self._probabilities(slices, scan.targets, network).numpy()[own, -1], slices[own, 0]
        counted = image > image.min()
        auc = Predictions(slices[own, -1][counted] > 0.5, found[counted]).figures()["auc"]
        return [auc] if np.isfinite(auc) else []


VALIDATORS = {"dice": DiceValidator, "auc": PixelAucValidator}
