"""A user's wait for ``medrot segment``: beside its peers, by interface and size, over a cohort, and on a first run."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import breakdown, nnunet
from benchmarks.scans import on_grid, source_scan
from benchmarks.timing import MODULE, Cost, medians, print_table, process
from medrot.inference.bundle import SHIPPED
from medrot.io import Volume, load_label
from medrot.io.nifti import write_nifti

BUNDLES = ("liver_lesion", "liver_mask", "kidney_rescap")
COHORT = 6


def _command(scan: Path, bundle: str, out: Path, **environment: object) -> Cost:
    return process(MODULE("medrot"), "segment", scan, "--bundle", bundle, "-o", out, "--overwrite", **environment)


def _python(scan: Path, bundle: str, out: Path) -> Cost:
    return process("import medrot, sys; medrot.segment(*sys.argv[1:], overwrite=True)", scan, bundle, out)


def _monai(scan: Path, bundle: str, out: Path) -> Cost:
    options = "--image", scan, "--output_dir", out, "--overwrite", True
    return process(
        MODULE("monai.bundle"), "run", "--config_file", SHIPPED / bundle / "configs/inference.json", *options
    )


INTERFACES = {"`medrot segment`": _command, "`medrot.segment()`": _python, "`monai.bundle run`": _monai}


def _agreement(ours: Path, theirs: Path) -> str:
    a, b = load_label(ours).array, load_label(theirs).array
    pairs = ((a >= value, b >= value) for value in range(1, a.max() + 1))
    return ", ".join(f"{2 * np.sum(x & y) / (x.sum() + y.sum()):.3f}" for x, y in pairs)


def _peers(scan: Path, folder: Path) -> dict[str, Cost]:
    """Gives medrot's costs, each the median of three."""
    costs = {name: sorted(_command(scan, name, folder / name) for _ in range(3))[1] for name in BUNDLES}
    peer, rows = nnunet.predict(scan, folder / "nnunet"), []
    for name, ours in costs.items():
        stock = process(MODULE("benchmarks.stock_segment"), name, scan, folder / "stock")
        rows.append([f"`{name}`", *ours.cells(), f"{peer.seconds / ours.seconds:.1f}" if peer else "-", *stock.cells()])
        masks = folder / name / "usual/mask.nii.gz", folder / "stock.nii.gz"
        rows[-1] += [f"{stock.seconds / ours.seconds:.1f}", _agreement(*masks)]
    title = "Beside its peers; nnU-Net " + (f"takes {' and '.join(peer.cells())}" if peer else "was not run")
    print_table(title, ["Bundle", "Time", "Memory", "nnU-Net x", "Stock", "Its memory", "Stock x", "Dice"], rows)
    return costs


def _sizes(scans: dict[str, Path], usual: dict[str, Cost], out: Path) -> None:
    rows = []
    for size, scan in scans.items():
        for name, way in INTERFACES.items():
            known = usual if way is _command and scan.name == "usual.nii.gz" else {}
            costs = (known.get(bundle) or way(scan, bundle, out) for bundle in BUNDLES)
            rows.append([size, name, *(", ".join(cost.cells()) for cost in costs)])
    print_table("By size and interface", ["Scan", "Interface", *(f"`{name}`" for name in BUNDLES)], rows)


def _start_up(scan: Path, usual: dict[str, Cost], folder: Path) -> None:
    (folder / "cohort").mkdir()
    for number in range(COHORT):
        shutil.copyfile(scan, folder / f"cohort/{number}.nii.gz")
    rows = []
    for name, one in usual.items():
        first = _command(scan, name, folder / name, NUMBA_CACHE_DIR=folder / f"cache_{name}")
        cohort = _command(folder / "cohort", name, folder / name)
        extra = first.seconds - one.seconds, (cohort.seconds - one.seconds) / (COHORT - 1)
        rows.append([f"`{name}`", *(f"{seconds:.1f} s" for seconds in extra), cohort.cells()[1]])
    print_table("Start-up", ["Bundle", "Compiling, once", f"Each further scan of {COHORT}", "Their memory"], rows)

    def answer(*arguments: object):
        return lambda: subprocess.run([sys.executable, "-m", "medrot", *arguments], capture_output=True)

    jobs = {"`medrot --help`": answer("--help"), "A usage error": answer("segment")}
    seconds = medians(jobs | {"`medrot inspect` of that scan": answer("inspect", scan)}, 3)
    print_table("Without PyTorch", ["Command", "Time"], ([name, f"{value:.2f} s"] for name, value in seconds.items()))


def run() -> None:
    """Whole processes, on a real scan where ``MEDROT_TEST_DATA`` has it and else on a phantom."""
    source = source_scan("lits_016")[0]
    usual = on_grid(source, (512, 512, 240), (0.8, 0.8, 2))
    volumes = {
        "small": on_grid(source, (256, 256, 90), (1.6, 1.6, 5)),
        "usual": usual,
        "long": Volume(np.tile(usual.array.T, (10, 1, 1)).T, usual.affine),
    }
    with tempfile.TemporaryDirectory() as name:
        folder, scans = Path(name), {}
        for size, volume in volumes.items():
            scans[" x ".join(map(str, volume.array.shape))] = folder / f"{size}.nii.gz"
            write_nifti(folder / f"{size}.nii.gz", volume.array, volume)
        costs = _peers(folder / "usual.nii.gz", folder)
        _sizes(scans, costs, folder / "out")
        _start_up(folder / "usual.nii.gz", costs, folder)
        breakdown.run(folder / "usual.nii.gz", BUNDLES, folder / "out")
