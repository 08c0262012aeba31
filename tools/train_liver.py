"""Train and score the weights of ``liver_mask`` and ``liver_lesion``. Repeat the command to resume.

DATA holds ``liver/cases.csv``, with four folds, and ``kidney/btcv/*/{image,liver}.nii.gz``.
"""

import argparse
import shutil
from pathlib import Path

import medrot
from medrot.inference.bundle import RECORD, SHIPPED, WEIGHTS, Bundle
from medrot.io import Case, read_cohort
from medrot.io.cohort import write_cohort
from medrot.training.loop import save

FOLDS = range(4)
#: BTCV marks no lesions. In these scans, networks that were trained on LiTS alone find none.
HEALTHY = [f"btcv_{number:04d}" for number in (6, 9, 21, 23, 24, 30, 33, 34, 40)]


def train(data: Path, run: Path) -> None:
    """The healthy livers train the second stage, from a fold of their own that is never left out."""
    lits, btcv, first = data / "liver/cases.csv", data / "kidney/btcv", run / "first_stages"
    medrot.train(lits, "liver_mask", first, cv=True, validation=0, resume=True)
    cases = read_cohort(lits)
    more = [
        Case(name, name, btcv / name / "image.nii.gz", btcv / name / "liver.nii.gz", len(FOLDS)) for name in HEALTHY
    ]
    write_cohort(table := run / "cohort.csv", cases + more, overwrite=True)
    for fold in FOLDS:
        medrot.train(table, "liver_lesion", run / f"fold_{fold}", fold=fold, first_stage=first, resume=True)
    masks = {case.name: run / f"fold_{case.fold}/held_out/{case.name}/mask.nii.gz" for case in cases}
    print(medrot.evaluate(masks, lits, out=run / "held_out", preset="lits").table())


def ship(run: Path) -> None:
    """Filters are kept as float16, which halves the files; they load as float32."""
    for name, stage in (("liver_lesion", "."), ("liver_mask", "first_stage")):
        for fold, target in enumerate(Bundle.open(SHIPPED / name).members()):
            source = Bundle.open(run / f"fold_{fold}" / stage)
            if source.settings_hash("preprocessing", "network_def") != target.settings_hash(
                "preprocessing", "network_def"
            ):
                raise SystemExit(f"{source.root} was not trained with the configs of {name}")
            state = source.network().state_dict()
            save(
                {key: value.half() if value.ndim == 4 else value for key, value in state.items()}, target.root / WEIGHTS
            )
            shutil.copyfile(source.root / RECORD, target.root / RECORD)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("run", type=Path)
    parser.add_argument("--ship", action="store_true", help="copy the weights into the two bundles")
    arguments = parser.parse_args()
    train(arguments.data, arguments.run)
    if arguments.ship:
        ship(arguments.run)
