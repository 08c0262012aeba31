"""Copy ``RUN/fold_0``, ``fold_1``, ... of ``liver_lesion`` into the members of the two shipped bundles."""

import argparse
import shutil
from pathlib import Path

from medrot.inference.bundle import RECORD, SHIPPED, WEIGHTS, Bundle
from medrot.training.loop import save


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
    parser.add_argument("run", type=Path)
    ship(parser.parse_args().run)
