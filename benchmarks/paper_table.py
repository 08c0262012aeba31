"""Table 2 of Katzmann et al. (2019) on a cohort with folds: ``python -m benchmarks.paper_table COHORT OUT``.

The paper's recipe with hybrid and with classic layers, on equal seeds and folds; then its protocol, with the reference
liver masks and on slices that hold a lesion. A stopped run goes on when repeated.
"""

import argparse
from pathlib import Path

import medrot
from medrot.io import read_cohort

#: The paper gives none of these. They make a run a quarter as long as the recipe's.
SETTINGS = {"batch_size": 4, "epochs": 25, "learning_rate": 0.003}


def run(cohort: Path, out: Path) -> None:
    for network in ("hybrid", "classic"):
        for fold in sorted({case.fold for case in read_cohort(cohort)}):
            folder, settings = out / network / f"fold_{fold}", SETTINGS | {"network_def.hybrid": network == "hybrid"}
            if not (folder / "models/model.pt").is_file():
                options = {"validation": 0.25, "precision": "float32", "first_stage": "liver_mask", "resume": True}
                medrot.train(cohort, "liver_lesion", folder, recipe="paper", fold=fold, settings=settings, **options)
            medrot.segment(cohort, folder, out / network / "masks", fold=fold, liver_mask=cohort)
    for protocol in ("slice", "volume"):
        hybrid, classic = (
            medrot.evaluate(own / "masks", cohort, own / protocol, regions={"lesion": [2]}, protocol=protocol)
            for own in (out / "hybrid", out / "classic")
        )
        print(f"\nBy {protocol}; A is hybrid, and B classic\n{medrot.compare(hybrid, classic, out / protocol).table()}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cohort", type=Path)
    parser.add_argument("out", type=Path)
    run(**vars(parser.parse_args()))
