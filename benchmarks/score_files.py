"""Scores pairs of mask files with one package: ``PACKAGE RESULT.json REGIONS PRED REF [PRED REF ...]``."""

import json
import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.timing import timed
from medrot.io import load_label
from medrot.io.volume import select_labels


def _medrot(regions: dict[str, list[int]]) -> Callable:
    """Every score, and the lesion-wise ones of the innermost region."""
    from medrot.metrics import Scorer

    def score(pred: np.ndarray, ref: np.ndarray, affine: np.ndarray) -> list[list[float]]:
        rows = Scorer(regions)(pred, ref, affine).values()
        return [[row[key] for key in ("mean_sd_mm", "hd95_mm", "surface_dice")] for row in rows]

    return score


def _monai(pred: np.ndarray, ref: np.ndarray, spacing: list[float]) -> list[float]:
    pair = [torch.from_numpy(mask)[None, None] for mask in (pred, ref)]
    return [
        metrics.compute_average_surface_distance(*pair, True, symmetric=True, spacing=spacing).item(),
        metrics.compute_hausdorff_distance(*pair, True, percentile=95, spacing=spacing).item(),
        metrics.compute_surface_dice(*pair, [2], True, spacing=spacing).item(),
    ]


def _surface_distance(pred: np.ndarray, ref: np.ndarray, spacing: list[float]) -> list[float]:
    found = surface_distance.compute_surface_distances(ref, pred, spacing)
    return [
        float(np.mean(surface_distance.compute_average_surface_distance(found))),
        float(surface_distance.compute_robust_hausdorff(found, 95)),
        float(surface_distance.compute_surface_dice_at_tolerance(found, 2)),
    ]


def _by_region(peer: Callable, regions: dict[str, list[int]]) -> Callable:
    """A peer gets boolean masks in the memory order that it is fastest on."""

    def score(pred: np.ndarray, ref: np.ndarray, affine: np.ndarray) -> list[list[float]]:
        spacing = np.linalg.norm(affine[:3, 2::-1], axis=0).tolist()
        return [peer(select_labels(pred.T, own), select_labels(ref.T, own), spacing) for own in regions.values()]

    return score


if __name__ == "__main__":
    package, result, regions, *files = sys.argv[1:]
    if package == "MONAI":
        import torch
        from monai import metrics
    elif package == "surface-distance":
        import surface_distance
    peer = {"MONAI": _monai, "surface-distance": _surface_distance}.get(package)
    score = _by_region(peer, json.loads(regions)) if peer else _medrot(json.loads(regions))

    def one(pred_file: str, ref_file: str) -> tuple[float, list[list[float]]]:
        pred, ref = load_label(pred_file), load_label(ref_file)
        return timed(lambda: score(pred.array, ref.array, ref.affine))

    Path(result).write_text(json.dumps(list(map(one, files[::2], files[1::2], strict=True))))
