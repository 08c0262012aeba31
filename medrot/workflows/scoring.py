"""A bundle's score on a labelled cohort: segmentation, then evaluation over the bundle's own regions."""

from typing import TYPE_CHECKING

from medrot.io import read_cohort
from medrot.io.files import PathLike
from medrot.progress import log
from medrot.workflows.evaluation import Evaluation, evaluate
from medrot.workflows.segmentation import segment

if TYPE_CHECKING:
    from medrot.inference import Bundle


def score_bundle(
    cohort: PathLike,
    bundle: "Bundle",
    out: PathLike,
    *,
    liver_mask: PathLike | None = None,
    fold: int | None = None,
    device: str | None = None,
    overwrite: bool = False,
    progress: bool = True,
) -> Evaluation:
    """Write each case's folder, ``cases.csv`` and ``summary.json`` into ``out``."""
    read_cohort(cohort, needs=("image", "label"))
    results = segment(
        cohort, bundle, out, liver_mask=liver_mask, fold=fold, device=device, overwrite=overwrite, progress=progress
    )
    masks = {result.case: result.mask for result in results if result.mask}  # not whatever else lies in ``out``
    evaluation = evaluate(masks, cohort, out, regions=bundle.config["regions"], fold=fold, progress=progress)
    log.info("%s", evaluation.table())
    return evaluation
