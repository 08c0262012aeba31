"""Training and segmenting on CUDA, beside literal layers on it and beside the same machine's CPU."""

import tempfile
import time
from pathlib import Path

import numpy as np
import torch

from benchmarks.literal import written_literally
from benchmarks.scans import on_grid, source_scan
from benchmarks.timing import MODULE, medians, print_table, process
from benchmarks.whole_scan import BUNDLES
from medrot.inference import Bundle
from medrot.inference.segmenter import Segmenter
from medrot.io import read_cohort
from medrot.io.nifti import write_nifti
from medrot.training import ConvMuon
from medrot.training.loop import Schedule, Training
from medrot.training.store import Source, Store
from medrot.workflows.phantoms import write_phantoms


def _step(bundle, scans, device, steps, literal=False):
    """Mean seconds of a whole step, loading included, over the last two thirds."""
    network, loss, sampler = bundle.build("network_def", "loss", "sampler")
    network, times = written_literally(network) if literal else network, []
    loss.register_forward_hook(lambda *_: times.append(time.perf_counter()))
    schedule = Schedule.of(bundle.config)._replace(epochs=1, steps_per_epoch=steps)
    samples = sampler.samples(scans, 0, schedule.batch_size)
    Training("", network, loss, ConvMuon(network, 0.001), samples, schedule, torch.device(device)).run()
    return np.diff(times[steps // 3 :]).mean()


def training(folder: Path) -> None:
    cases, rows = read_cohort(write_phantoms(folder, range(3))), []
    for name in BUNDLES:
        bundle = Bundle.open(name, ["train.json"])
        scans = [Store(folder, bundle).prepare(Source(case, bundle)) for case in cases]
        ours, literal = _step(bundle, scans, "cuda", 150), _step(bundle, scans, "cuda", 60, literal=True)
        times = (f"{seconds * 1000:.0f} ms" for seconds in (ours, literal, _step(bundle, scans, "cpu", 21)))
        rows.append([f"`{name}`", *times, f"{literal / ours:.1f}"])
    print_table("A training step", ["Recipe", "CUDA", "Literal layers on CUDA", "CPU", "Literal x"], rows)


def segmenting(folder: Path) -> None:
    scan, rows = on_grid(source_scan("lits_016")[0], (512, 512, 240), (0.8, 0.8, 2)), []
    write_nifti(path := folder / "usual.nii.gz", scan.array, scan)
    for name in BUNDLES:
        ways = {device: Segmenter(Bundle.open(name), device) for device in ("cuda", "cpu")}
        torch.cuda.reset_peak_memory_stats()
        changed = np.sum(ways["cuda"](scan) != (mask := ways["cpu"](scan)))
        warm = medians({device: lambda way=way: way(scan) for device, way in ways.items()}, 1)
        command = MODULE("medrot"), "segment", path, "--bundle", name, "-o", folder / "out", "--overwrite", "--device"
        times = [*(process(*command, device).seconds for device in ways), *warm.values()]
        rows.append([f"`{name}`", *(f"{seconds:.1f} s" for seconds in times)])
        rows[-1] += [f"{torch.cuda.max_memory_allocated() / 2**30:.1f} GB", f"{changed / np.count_nonzero(mask):.3%}"]
    header = ["Bundle", "Process, CUDA", "CPU", "A scan in memory, CUDA", "CPU", "GPU memory", "Voxels that differ"]
    print_table("Segmenting 512 x 512 x 240 voxels", header, rows)


def run() -> None:
    if not torch.cuda.is_available():
        print("\nThere is no CUDA device to time.")
        return
    print(f"\n{torch.cuda.get_device_name()}")
    with tempfile.TemporaryDirectory() as name:
        training(Path(name))
        segmenting(Path(name))
