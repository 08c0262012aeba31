"""Pairs tables from an .npz file of DeepLesion crops: ``python -m medrot.data_prep.deeplesion FILE -o OUT``.

The file has ``hu`` (pairs, 2, 64, 64) at 1 mm with rows running to the back, ``patient``, and the labels ``grows_next``
and ``grew_between``, -1 where unknown. Each label gets a table. DeepLesion has no outlines, so the pairs have no mask.
"""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np

from medrot.cli import exit_status
from medrot.io.files import existing_file, make_folder, reading, write_csv
from medrot.io.pairs import Pair, pair_rows, write_pair
from medrot.progress import log, show_messages

LABELS = ("grows_next", "grew_between")


def convert(file: Path, out: Path) -> list[str]:
    """Write the pairs, and a table for each label. No case fails."""
    with reading(file), np.load(existing_file(file)) as arrays:
        crops, patients, *labels = (arrays[key] for key in ("hu", "patient", *LABELS))
    pairs = [
        Pair(f"pair_{n:03d}", f"p{who}", make_folder(out) / f"pairs/{n:03d}.nii.gz") for n, who in enumerate(patients)
    ]
    for pair, hu in zip(pairs, crops, strict=True):
        write_pair(pair, hu[:, ::-1, ::-1].T)
    for name, values in zip(LABELS, labels, strict=True):
        own = [
            replace(pair, grows=None if value < 0 else bool(value)) for pair, value in zip(pairs, values, strict=True)
        ]
        write_csv(out / f"{name}.csv", pair_rows(own, out))
        log.info("%d pairs, %d labelled -> %s", len(own), (values >= 0).sum(), out / f"{name}.csv")
    return []


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m medrot.data_prep.deeplesion", description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("-o", "--out", type=Path, required=True)
    show_messages()
    sys.exit(exit_status(lambda: convert(**vars(parser.parse_args()))))
