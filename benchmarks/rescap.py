"""ResCap 32x4x32 on one slab, beside the same network written literally."""

import sys
import tempfile
from pathlib import Path

import torch

from benchmarks.literal import written_literally
from benchmarks.timing import MODULE, print_table, process, timed
from medrot.networks import ResCap
from medrot.training import PaperFocalLoss

SLAB = (256, 256, 8)


def _seconds(kind: str, job: str) -> float:
    """The best of two warm calls."""
    network, images = ResCap() if kind == "medrot" else written_literally(ResCap()), torch.randn(1, 1, *SLAB)
    optimizer, target = torch.optim.Adam(network.parameters()), torch.randn(1, 3, *SLAB).softmax(1)

    def step() -> None:
        with torch.set_grad_enabled(job == "train"):
            logits = network(images)
        if job == "train":
            PaperFocalLoss()(logits, target).backward()
            optimizer.step()
            optimizer.zero_grad()

    return min([timed(step)[0] for _ in range(3)][1:])


def run() -> None:
    """Each in a process of its own, whose peak memory includes 0.4 GB for the imports."""
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for job, title in (("infer", "Inference"), ("train", "Training step")):
            result, found = Path(folder, "seconds"), []
            for kind in ("medrot", "literal"):
                peak = process(MODULE("benchmarks.rescap"), kind, job, result).gigabytes
                found.append((float(result.read_text()), peak))
            (ours, our_peak), (theirs, their_peak) = found
            rows.append([title, f"{ours:.2f} s", f"{theirs:.1f} s", f"{theirs / ours:.1f}"])
            rows[-1] += [f"{our_peak:.2f} GB", f"{their_peak:.2f} GB", f"{their_peak / our_peak:.1f}"]
    header = ["Job", "medrot", "Literal", "Time x", "medrot's memory", "Literal's", "Memory x"]
    print_table("ResCap 32x4x32 on 256 x 256 x 8, float32", header, rows)


if __name__ == "__main__":
    Path(sys.argv[3]).write_text(str(_seconds(*sys.argv[1:3])))
