"""``medrot demo``."""

from pathlib import Path

from medrot.errors import InputError
from medrot.io.files import PathLike, make_folder
from medrot.progress import log
from medrot.workflows.evaluation import Evaluation
from medrot.workflows.phantoms import write_phantoms
from medrot.workflows.scoring import score_bundle
from medrot.workflows.training import train

SETTINGS = {"epochs": 6, "steps_per_epoch": 60, "patch_size": 64}


def demo(out: PathLike = "demo", progress: bool = True) -> Evaluation:
    """Make a phantom cohort, train both stages of ``liver_lesion`` on it, then segment and score an unseen phantom."""
    folder = make_folder(out)
    if any(folder.iterdir()) and not (folder / "phantoms/phantom_00.nii.gz").is_file():
        raise InputError(f"{folder}: is not empty, and holds no earlier demo; choose another folder")
    log.info("1. Making nine phantom scans in %s", folder)
    cohort, unseen = write_phantoms(folder / "phantoms", range(8)), write_phantoms(folder / "unseen", range(8, 9))
    log.info("2. medrot train %s --bundle liver_lesion -o %s (briefly)", cohort, folder / "run")
    run = train(cohort, "liver_lesion", folder / "run", resume=True, settings=SETTINGS, progress=progress).folder
    log.info("3. medrot segment, then medrot evaluate, on the ninth")

    from medrot.inference import Bundle

    scores = score_bundle(unseen, Bundle.open(run), folder / "result", overwrite=True, progress=progress)
    log.info("Look at %s", next(Path(folder, "result").glob("*/overlay.png")))
    return scores
