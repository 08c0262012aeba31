"""Copy a cross-validation of ``liver_lesion`` into the two shipped bundles: ``python tools/ship_liver.py RUN``."""

import argparse
import shutil
from pathlib import Path

from medrot.inference.bundle import RECORD, SHIPPED, WEIGHTS, Bundle
from medrot.training.loop import save


def ship(run: Path) -> None:
    """Filters are kept as float16, which halves the files; they load as float32."""
    trained = Bundle.open(run)
    for name, stage in (("liver_lesion", trained), ("liver_mask", trained.first_stage())):
        for source, target in zip(stage.members(), Bundle.open(SHIPPED / name).members(), strict=True):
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
