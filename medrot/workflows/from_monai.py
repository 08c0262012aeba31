"""What a config's ``run`` entry calls under ``python -m monai.bundle run``: the functions that the CLI calls."""

import inspect
import re
from pathlib import Path
from typing import Any

from monai.bundle import ConfigWorkflow
from monai.utils import ensure_tuple

from medrot.errors import InputError
from medrot.inference import Bundle
from medrot.progress import show_messages
from medrot.training.run_folder import ARGUMENTS
from medrot.workflows import growth, scoring, segmentation, training
from medrot.workflows.runner import launched_shard
from medrot.workflows.stages import BOTH_STAGES


def _running_bundle() -> Bundle:
    """The bundle that MONAI is running, with the user's overlays and overrides.

    MONAI gives an entry only objects that it has built. A run must keep the config itself, and a finished
    case is recognised by it, so it is taken from the workflow that called us.
    """
    callers = (frame.frame.f_locals.get("self") for frame in inspect.stack(context=0))
    workflow = next((caller for caller in callers if isinstance(caller, ConfigWorkflow)), None)
    if workflow is None:
        raise RuntimeError(
            "this entry runs under `python -m monai.bundle run`; from Python, call medrot's own functions"
        )
    config = {key: value for key, value in workflow.parser.get().items() if key != "_meta_"}
    root = config["bundle_root"]  # to MONAI "." is the working directory, which may be another bundle
    root = workflow.config_root_path.resolve().parent if root == "." else Path(root)
    bundle = Bundle.open(root, [name for name in ("train.json", "evaluate.json") if (root / "configs" / name).exists()])
    known = {*bundle.config, *ARGUMENTS, *re.findall(r"@(\w+)", str(config)), "imports", "initialize", "finalize"}
    if unknown := [key for key in config if key not in known]:
        bundle.with_settings({unknown[0]: None})  # MONAI ignores a misspelt override; this refuses it
    show_messages()
    return Bundle(bundle.root, config, bundle.metadata)


def _arguments(bundle: Bundle, source: str, *options: str) -> tuple[Any, Any, dict[str, Any]]:
    """The input named ``source``, the output folder, and those of the options that this config has."""
    names = [name for name in ("fold", "device", *options) if name in bundle.config]
    given, out, *values = bundle.build(source, "output_dir", *names)
    if not given:
        raise InputError(f"give the input with --{source} PATH")
    return given, str(out), dict(zip(names, values, strict=True))


def segment() -> list[segmentation.Segmented]:
    """Runs ``inference.json``."""
    bundle = _running_bundle()
    image, out, options = _arguments(bundle, "image", "liver_mask", "overwrite", "series", "format", "ensemble")
    others = ensure_tuple(options.pop("ensemble", None) or ())
    shard = launched_shard(bundle.config.get("shard"))
    results = segmentation.segment(image, [bundle, *others], out, shard=shard, **options)
    _raise_if_any([result.case for result in results if result.error])
    return results


def evaluate() -> scoring.Evaluation:
    """Runs ``evaluate.json``."""
    bundle = _running_bundle()
    cohort, out, options = _arguments(bundle, "cohort", "liver_mask", "overwrite", "label_map")
    evaluation = scoring.score_bundle(cohort, bundle, out, **options)
    _raise_if_any(list(evaluation.summary["errors"]))
    return evaluation


def predict_growth() -> growth.Growth:
    """Runs a growth bundle's ``inference.json`` and ``evaluate.json``."""
    bundle = _running_bundle()
    pairs, out, options = _arguments(bundle, "cohort" if bundle.config.get("cohort") else "pairs")
    return growth.predict_growth(pairs, bundle, out, **options)


def train() -> training.Trained:
    """Runs ``train.json``."""
    bundle = _running_bundle()
    names = ("resume", "store", "label_map", "cv", "validation", "minutes", "init", "precision")
    cohort, out, options = _arguments(bundle, "cohort", *names)
    recipe = Bundle.open(bundle.root, ["train.json"]).config
    changed = {key: bundle.config[key] for key in BOTH_STAGES if bundle.config[key] != recipe[key]}
    return training.train(cohort, bundle, out, settings=changed, **options)


def _raise_if_any(failed: list[str]) -> None:
    """MONAI's exit status knows only exceptions."""
    if failed:
        raise InputError(f"these cases failed, and the rest are done: {', '.join(failed)}")
