"""The commands whose cost goes with a cohort's size, on a small cohort, a usual one, and ten times that."""

import tempfile
from pathlib import Path

import numpy as np

import medrot
from benchmarks.timing import MODULE, print_table, process
from medrot.io import write_mask
from medrot.io.files import write_csv
from medrot.io.nifti import write_nifti
from medrot.io.pairs import Pair, pair_rows, write_pair
from medrot.workflows.phantoms import make_phantom

SIZES = (4, 40, 400)
#: Each command's arguments, and the same call in Python. The cohort's folder is the working directory.
JOBS = {
    "inspect": ("scans", "'scans'"),
    "prepare": ("cohort.csv --bundle liver_mask -o OUT", "'cohort.csv', 'liver_mask', 'OUT'"),
    "evaluate": ("--pred pred --ref cohort.csv -o OUT", "'pred', 'cohort.csv', 'OUT'"),
    "compare": ("evaluate_cli evaluate_python -o OUT", "'evaluate_cli', 'evaluate_python', 'OUT'"),
    "predict-growth": ("pairs.csv --bundle ../growth -o OUT", "'pairs.csv', '../growth', 'OUT'"),
}


def _write_cohort(folder: Path, count: int) -> None:
    """Phantoms of 112 x 96 x 36, so that what each case costs beside its voxels shows."""
    (scan, label), random, rows, pairs = make_phantom(0), np.random.default_rng(0), [], []
    for number in range(count):
        rows.append(
            {"case": number, "image": f"scans/images/{number}.nii.gz", "label": f"scans/labels/{number}.nii.gz"}
        )
        write_nifti(folder / rows[-1]["image"], scan.array + np.int16(number % 20) - np.roll(label, number), scan)
        write_mask(folder / rows[-1]["label"], label, scan)
        write_mask(folder / f"pred/{number}.nii.gz", np.roll(label, number % 3 + 1, 0), scan)
        pairs.append(Pair(str(number), str(number), folder / f"pairs/{number}.nii.gz", grows=bool(number % 2)))
        write_pair(pairs[-1], random.normal(70, 10, (64, 64, 2)))
    write_csv(folder / "cohort.csv", rows)
    write_csv(folder / "pairs.csv", pair_rows(pairs, folder))


def run() -> None:
    """Whole processes."""
    rows = {name: [f"`{name}`"] for name in JOBS}
    with tempfile.TemporaryDirectory() as home:
        for count in SIZES:
            _write_cohort(folder := Path(home, str(count)), count)
            if count == SIZES[0]:
                brief = {"epochs": 1, "steps_per_epoch": 2}
                medrot.train(folder / "pairs.csv", "mcrc_growth", Path(home, "growth"), settings=brief, progress=False)
            enter = f"import os; os.chdir({str(folder)!r}); "
            for name, (words, arguments) in JOBS.items():
                command = process(enter + MODULE("medrot"), name, *words.replace("OUT", f"{name}_cli").split())
                call = f"import medrot; medrot.{name.replace('-', '_')}({arguments.replace('OUT', f'{name}_python')})"
                rows[name].append(
                    f"{command.seconds:.1f} s ({process(enter + call).seconds:.1f} s), {command.cells()[1]}"
                )
    print_table("By cohort size, with Python in brackets", ["Command", *(f"{n} cases" for n in SIZES)], rows.values())
