"""How ``liver_lesion`` does on scans unlike its training data: ``python -m benchmarks.other_scans DATA``.

DATA holds ``kidney/btcv/*/{image,liver}.nii.gz``. These are the figures of the model cards' last tables.
"""

import argparse
from pathlib import Path
from statistics import mean, median

import numpy as np
import torch
from nibabel.affines import voxel_sizes

from benchmarks.scans import refined
from benchmarks.timing import print_table
from medrot.inference import Bundle, Segmenter
from medrot.io import Volume, load_label, load_scan
from medrot.io.volume import bounding_box, voxel_ml
from medrot.metrics import Scorer

LEAST_SLICES = 8


def _copies(scan: Volume, liver: np.ndarray):
    """Each one's name, the copy, and the slices of the original that it holds."""
    torch.manual_seed(0)
    (*plane, count), step, box = scan.array.shape, voxel_sizes(scan.affine)[2], bounding_box(liver)[2]
    yield "512 x 512, with noise", refined(scan, (512, 512, count)), slice(None)
    yield "0.7 mm slices, with noise", refined(scan, (*plane, round(count * step / 0.7))), slice(None)
    yield "5 mm slices, with noise", refined(scan, (*plane, round(count * step / 5))), slice(None)
    below, above = scan.array[..., : box.start - 2], scan.array[..., min(box.stop + 1, count - 1) :]
    legs, chest = (
        np.pad(part, [(0, 0), (0, 0), ends], "reflect")
        for part, ends in ((below, (int(900 / step), 0)), (above, (0, int(400 / step))))
    )
    middle = scan.array[..., below.shape[2] : count - above.shape[2]]
    yield "Mirrored on to a body's length", Volume(np.concatenate([legs, middle, chest], 2), scan.affine), slice(None)
    half = int(np.median(np.nonzero(liver)[2]))
    for name, part in (("The upper half of the liver", slice(half, None)), ("The lower half", slice(half))):
        yield name, Volume(scan.array[..., part], scan.affine), part


def _changes(scan: Volume, liver: np.ndarray, segmenter: Segmenter) -> dict[str, float]:
    """By what share the liver's volume differs in each copy."""
    changes = {}
    for name, copy, part in _copies(scan, liver):
        volume = np.count_nonzero(segmenter(copy)) * voxel_ml(copy.affine)
        changes[name] = volume / (liver[..., part].sum() * voxel_ml(scan.affine)) - 1
    return changes


def run(data: Path, bundle: str) -> None:
    opened = Bundle.open(bundle)
    segmenter, seen = Segmenter(opened), {scan for stage in opened.stages() for scan in stage.training_scans()}
    dice, lesion_ml, invented, changes = [], [], [], {}
    for folder in sorted(data.glob("kidney/btcv/*/")):
        scan = load_scan(folder / "image.nii.gz").canonical()
        liver = load_label(folder / "liver.nii.gz", like=scan).array > 0
        if scan.content_hash() not in seen:
            mask = segmenter(scan)
            changes[folder.name] = _changes(scan, mask > 0, segmenter)
            dice.append(Scorer()(mask > 0, liver, scan.affine)["1"]["dice"])
            lesion_ml.append(np.count_nonzero(mask == 2) * voxel_ml(scan.affine))
        slices = bounding_box(liver)[2]
        for part in (scan.array[..., : max(slices.start - 1, 0)], scan.array[..., slices.stop + 1 :]):
            if part.shape[2] >= LEAST_SLICES:
                invented.append(bool(segmenter(Volume(part, scan.affine)).any()))
    rows = [
        ["Liver Dice", f"mean {mean(dice):.3f}, lowest {min(dice):.3f}"],
        ["Lesion volume found (none is labelled)", f"median {median(lesion_ml):.1f} ml, most {max(lesion_ml):.1f} ml"],
        ["Parts above or below the liver, of any scan, in which one is found", f"{sum(invented)} of {len(invented)}"],
    ]
    print_table(f"{bundle} on {len(dice)} BTCV scans that it did not train on", ["Measure", "Result"], rows)
    rows = [[copy, *(f"{own[copy]:+.1%}" for own in changes.values())] for copy in next(iter(changes.values()))]
    print_table("Change in liver volume", ["Copy", *changes], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--bundle", default="liver_lesion")
    run(**vars(parser.parse_args()))
