"""A bundle's score on a labelled cohort: segmentation, then evaluation over the bundle's own regions."""

from typing import TYPE_CHECKING, Any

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
    fold: int | None = None,
    progress: bool = True,
    **options: Any,
) -> Evaluation:
    """Write each case's folder, ``cases.csv`` and ``summary.json`` into ``out``. ``options`` go to ``segment``."""
    read_cohort(cohort, needs=("image", "label"))
    results = segment(cohort, bundle, out, fold=fold, progress=progress, **options)
    masks = {result.case: result.mask for result in results if result.mask}  # not whatever else lies in ``out``
    evaluation = evaluate(masks, cohort, out, regions=bundle.config["regions"], fold=fold, progress=progress)
    log.info("%s", evaluation.table())
    return evaluation
