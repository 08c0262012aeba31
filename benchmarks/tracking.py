"""How often ``track`` matches rightly, and how long it takes; and growth prediction from scans on."""

import os
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

import medrot
from benchmarks.follow_ups import follow_up, growth_cohort, rightly_matched
from benchmarks.scans import refined, source_scan
from benchmarks.timing import MODULE, print_table, process, timed
from data_prep import deeplesion
from medrot.io import Volume, write_mask
from medrot.io.files import write_csv
from medrot.io.nifti import write_nifti
from medrot.io.pairs import pair_rows, read_pairs
from medrot.lesions import measure
from medrot.lesions.following import Follower

#: LiTS cases that played no part in setting the matching.
CASES = (0, 2, 6, 11, 16, 23, 30, 35, 36, 43, 48, 50)


def _made(case):
    scan, label = source_scan(f"lits_{case:03d}")
    return follow_up(scan.canonical(), label.canonical().array, case)


def _accuracy():
    tallies = {"Organ and lesions": ([], []), "Lesions alone": ([], [])}
    for made in map(_made, CASES):
        for name, (verdicts, seconds) in tallies.items():
            follower, kept = Follower(), [labels * (labels > (name == "Lesions alone")) for _, labels, _ in made]
            jobs = [
                lambda s=scan, own=own, f=follower: f.add(s, own, measure(s, own))
                for (scan, *_), own in zip(made, kept, strict=True)
            ]
            times, visits = zip(*map(timed, jobs), strict=True)
            verdicts += rightly_matched(visits, [numbers for *_, numbers in made]).values()
            seconds.append(sum(times))
    rows = [
        [
            name,
            f"{sum(right)} of {len(right)} ({np.mean(right):.1%})",
            f"{np.median(times):.1f} s",
            f"{max(times):.1f} s",
        ]
        for name, (right, times) in tallies.items()
    ]
    print_table(f"{len(CASES)} scans with made-up follow-ups", ["Labels", "Rightly matched", "Median", "Slowest"], rows)


def _wait(folder):
    made, rows = _made(16), []
    for shape in ((256, 256, 90), (512, 512, 240), (512, 512, 1200)):
        for n, (scan, labels, _) in enumerate(made):
            fine = refined(scan, shape)
            write_nifti(folder / f"{n}.nii.gz", fine.array, fine)
            write_mask(
                folder / f"l{n}.nii.gz", refined(Volume(labels.astype(np.uint8), scan.affine), shape).array, fine
            )
        table = [
            {"case": n, "patient": "p", "date": f"202{n}-01-01", "image": f"{n}.nii.gz", "label": f"l{n}.nii.gz"}
            for n in (0, 1)
        ]
        write_csv(folder / "pair.csv", table)
        command = process(MODULE("medrot"), "track", folder / "pair.csv", "-o", folder / f"a{shape[2]}")
        python = process(
            "import medrot, sys; medrot.track(*sys.argv[1:])", folder / "pair.csv", folder / f"b{shape[2]}"
        )
        rows.append([" x ".join(map(str, shape)), *command.cells(), *python.cells()])
    print_table(
        "Two scans, whole process", ["Scans", "`medrot track`", "Peak memory", "`medrot.track()`", "Peak memory"], rows
    )


def run() -> None:
    _accuracy()
    with tempfile.TemporaryDirectory() as folder:
        _wait(Path(folder))


def growth() -> None:
    """Each row is ``medrot train TABLE --bundle mcrc_growth --cv``."""
    with tempfile.TemporaryDirectory() as name:
        folder, rows = Path(name), []
        medrot.track(growth_cohort(folder, 24), folder / "tracked", progress=False)
        pairs = [pair for pair in read_pairs(folder / "tracked/pairs.csv") if pair.grows is not None]
        labels = np.random.default_rng(0).permutation([pair.grows for pair in pairs]).tolist()
        shuffled = [replace(pair, grows=grows) for pair, grows in zip(pairs, labels, strict=True)]
        write_csv(folder / "shuffled.csv", pair_rows(shuffled, folder))
        runs = [("Phantoms", "tracked/pairs", "default"), ("Phantoms, labels shuffled", "shuffled", "default")]
        if (real := Path(os.environ.get("MEDROT_TEST_DATA", ""), "longitudinal/deeplesion_growth_pairs.npz")).is_file():
            deeplesion.convert(real, folder)
            runs += [(f"DeepLesion, `{label}`", label, "default") for label in deeplesion.LABELS]
            runs += [("DeepLesion, `grows_next`", "grows_next", "paper")]
        for number, (title, table, recipe) in enumerate(runs):
            options = {"cv": True, "recipe": recipe, "progress": False}
            scores = medrot.train(folder / f"{table}.csv", "mcrc_growth", folder / f"run{number}", **options).held_out
            counts = "{positives} of {samples}".format(**scores.summary)
            rows.append([title, recipe, counts, *(cell for _, cell in scores.cells()[1:])])
        print_table("Out of fold", ["Pairs", "Recipe", "Grew", *(title for title, _ in scores.cells()[1:])], rows)
