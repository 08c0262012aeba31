"""The share of a training step that goes to loading, by precision too; and memory by cohort size."""

import os
import tempfile
import time
from pathlib import Path

import numpy as np
import torch

from benchmarks.timing import MODULE, print_table, process
from medrot.inference import Bundle
from medrot.io import read_cohort, write_mask
from medrot.io.files import write_csv
from medrot.io.labels import load_label
from medrot.io.nifti import write_nifti
from medrot.io.scans import load_scan
from medrot.training.loop import Schedule, Training
from medrot.training.store import Source, Store
from medrot.workflows.phantoms import write_phantoms

RECIPES = [
    ("liver_mask", {}),
    ("liver_lesion", {}),
    ("kidney_rescap", {}),
    ("liver_lesion", {"network_def.hybrid": False}),
]


class _Timed(torch.utils.data.Dataset):
    def __init__(self, samples):
        self.samples, self.seconds = samples, 0

    def __getitems__(self, indices):
        started = time.perf_counter()
        batch = [self[index] for index in indices]
        torch.utils.data.default_collate(batch)  # as the loader will
        self.seconds += time.perf_counter() - started
        return batch

    def __getitem__(self, index):
        return self.samples[index]


def _step(bundle, scans, precision, steps):
    """Seconds per step, and of them loading; 0 if the network does not train in that precision."""
    network, loss, optimizer, sampler = bundle.build("network_def", "loss", "optimizer", "sampler")
    schedule = Schedule.of(bundle.config)._replace(epochs=1, steps_per_epoch=steps)
    samples = _Timed(sampler.samples(scans, 0, schedule.batch_size))
    training = Training("", network, loss, optimizer, samples, schedule, torch.device("cpu"), precision)
    return (training.run().seconds / steps, samples.seconds / steps) if training.precision == precision else (0, 0)


def _memory(case, folder):
    scan, label, rows = load_scan(case.image), load_label(case.label), []
    write_mask(folder / "label.nii.gz", label.array, label)
    for number in range(120):
        write_nifti(folder / f"{number}.nii.gz", np.roll(scan.array, number, 0), scan)
    for count in (12, 120):
        write_csv(
            folder / "t.csv", [{"case": n, "image": f"{n}.nii.gz", "label": "label.nii.gz"} for n in range(count)]
        )
        options = "--bundle", "liver_lesion", "--set", "epochs=1", "--set", "steps_per_epoch=50"
        rows.append(
            [
                str(count),
                *process(MODULE("medrot"), "train", folder / "t.csv", *options, "-o", folder / f"run{count}").cells(),
            ]
        )
    print_table("50 steps of both liver stages, whole process", ["Scans", "Time", "Peak memory"], rows)


def run() -> None:
    """On real livers where ``MEDROT_TEST_DATA`` has them. Their labels serve for the kidney's recipe too."""
    with tempfile.TemporaryDirectory() as name:
        real, folder, rows = Path(os.environ.get("MEDROT_TEST_DATA", ""), "liver/cases.csv"), Path(name), []
        cases = read_cohort(real if real.is_file() else write_phantoms(folder, range(6)))[::3]
        for recipe, settings in RECIPES:
            bundle = Bundle.open(recipe, ["train.json"]).with_settings(settings)
            scans = [Store(folder, bundle).prepare(Source(case, bundle)) for case in cases]
            _step(bundle, scans, "float32", 3)
            (step, loading), (mixed, _) = _step(bundle, scans, "float32", 60), _step(bundle, scans, "bfloat16", 10)
            title = f"`{recipe}`" + ", classic" * bool(settings)
            rows.append(
                [title, f"{step * 1000:.0f} ms", f"{loading / step:.0%}", f"{mixed * 1000:.0f} ms" if mixed else "-"]
            )
        print_table("A training step", ["Recipe", "float32", "Of that, loading", "bfloat16"], rows)
        _memory(cases[-1], folder)
