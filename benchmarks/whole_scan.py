"""A user's wait for one scan, through each interface."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch

from benchmarks.timing import print_table, timed
from medrot.inference.bundle import SHIPPED
from medrot.io import Volume, load_scan
from medrot.io.nifti import write_nifti
from medrot.transforms.resampling import Grid, resample
from medrot.workflows.phantoms import make_phantom

_PEAK = "import atexit; atexit.register(lambda: print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]))"


def _source() -> Volume:
    """A real scan where ``MEDROT_TEST_DATA`` has one, else a phantom."""
    real = Path(os.environ.get("MEDROT_TEST_DATA", ""), "liver/lits_047/image.nii.gz")
    return load_scan(real) if real.is_file() else make_phantom(0)[0]


def _write_scan(path: Path, source: Volume, shape: tuple[int, int, int]) -> None:
    """The source on a finer grid, with noise, so that it compresses as a real scan does."""
    grid, scale = Grid(source.affine, source.array.shape), np.divide(source.array.shape, shape)
    target = grid.remapped(scale, (scale - 1) / 2, shape)
    fine = resample(torch.from_numpy(source.array)[None], grid, target, "linear")[0]
    array = fine.add_(torch.randn_like(fine), alpha=12).short().numpy()
    write_nifti(path, array, Volume(array, target.affine))


def _process(code: str, *arguments: object) -> list[str]:
    """Wall time and peak memory (Linux) of a new Python process."""
    command = [sys.executable, "-c", f"{_PEAK}; {code}", *map(str, arguments)]
    seconds, done = timed(lambda: subprocess.run(command, capture_output=True, text=True, check=True))
    return [f"{seconds:.1f} s", f"{int(done.stdout.split()[-1]) / 2**20:.2f} GB"]


def run() -> None:
    """Whole processes, with the kernel already compiled."""
    source, config = _source(), SHIPPED / "liver_lesion/configs/inference.json"
    module = "import runpy; runpy.run_module('{}', run_name='__main__')".format
    rows = [["", "importing MONAI alone", *_process("import monai")]]
    with tempfile.TemporaryDirectory() as folder:
        for shape in ((256, 256, 90), (512, 512, 240), (512, 512, 1200)):
            scan, out = Path(folder, "scan.nii.gz"), Path(folder, str(shape[2]))
            _write_scan(scan, source, shape)
            cli, python = module("medrot"), "import medrot, sys; medrot.segment(*sys.argv[1:])"
            monai = module("monai.bundle"), "run", "--config_file", config
            ways = {
                "`medrot segment`": (cli, "segment", scan, "--bundle", "liver_lesion", "-o", out / "a"),
                "`medrot.segment()`": (python, scan, "liver_lesion", out / "b"),
                "`monai.bundle run`": (*monai, "--image", scan, "--output_dir", out / "c"),
                "`medrot evaluate`": (cli, "evaluate", "--pred", out / "a", "--ref", out / "b", "-o", out / "d"),
            }
            rows += [[" x ".join(map(str, shape)), name, *_process(*way)] for name, way in ways.items()]
    print_table(
        f"`liver_lesion` on a {'phantom' if 'phantom' in source.source else 'real scan'}, whole process",
        ["Scan", "Interface", "Time", "Peak memory"],
        rows,
    )
