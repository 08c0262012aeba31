"""A bundle's score on a labelled cohort: segmentation, then evaluation over the bundle's own regions."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from medrot.io import read_cohort
from medrot.io.files import PathLike
from medrot.io.label_map import numbered
from medrot.io.tensors import to_tensor
from medrot.progress import log
from medrot.workflows.evaluation import Evaluation, Scoresheet
from medrot.workflows.mask_pairs import MaskPairs
from medrot.workflows.runner import each_case
from medrot.workflows.segmentation import segment

if TYPE_CHECKING:
    from medrot.inference import Bundle


def score_bundle(
    cohort: PathLike, bundle: Bundle, out: PathLike, *, fold: int | None = None, **options: Any
) -> Evaluation:
    """``score_folds`` for one bundle, on one fold or on all cases."""
    return score_folds(cohort, {fold: bundle}, out, **options)


def score_folds(
    cohort: PathLike,
    bundles: Mapping[Any, Bundle],
    out: PathLike,
    *,
    label_map: str | Mapping[Any, Any] | None = None,
    progress: bool = True,
    **options: Any,
) -> Evaluation:
    """Segment each fold with its bundle, and write each case's folder and what ``evaluate`` writes into ``out``.

    ``options`` go to ``segment``. The scores are those of the config's ``metric``, a ``ScoresHandler``;
    by default one for the bundle's regions.
    """
    from ignite.engine import Engine, Events

    from medrot.training import ScoresHandler

    read_cohort(cohort, needs=("image", "label"))
    fold, bundle = next(iter(bundles.items()))
    handler = bundle.build("metric")[0] if "metric" in bundle.config else ScoresHandler(bundle.config["regions"])
    sheet = Scoresheet(handler.scorer, out)
    results = [one for k in bundles for one in segment(cohort, bundles[k], out, fold=k, progress=progress, **options)]
    masks = {result.case: result.mask for result in results if result.mask}  # not whatever else lies in ``out``
    labels = bundle.config.get("label_values", bundle.labels)
    pairs = MaskPairs(masks, cohort, fold if len(bundles) == 1 else None, numbered(label_map or {}, labels))
    errors: dict[str, str] = {}

    def step(_: Engine, batch: Any) -> dict[str, list[Any]]:
        return {"pred": [batch[1].pred and to_tensor(batch[1].pred)], "label": [to_tensor(batch[1].ref)]}

    engine = Engine(step)
    handler.attach(engine, "scores")
    engine.add_event_handler(Events.ITERATION_COMPLETED, lambda e: sheet.add(*e.state.batch, *handler.latest))
    engine.run(each_case(pairs.cases, pairs.load, "scoring", progress, errors, strict=len(pairs.cases) == 1))
    evaluation = sheet.finish(pairs, errors)
    log.info("%s", evaluation.table())
    return evaluation
