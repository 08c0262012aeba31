"""nnU-Net v2's ``3d_fullres`` prediction, planned on the real livers, with one fold and no mirroring.

It runs in an environment of its own, whose Python ``MEDROT_NNUNET`` names. Untrained weights time the same.
"""

import json
import os
from pathlib import Path

from benchmarks.timing import Cost, process
from medrot.io import read_cohort

_PLAN = """
from nnunetv2.experiment_planning.plan_and_preprocess_api import extract_fingerprints, plan_experiments
extract_fingerprints([1], num_processes=2)
plan_experiments([1])
"""
_SAVE_UNTRAINED = """
import json, pathlib, shutil, sys, torch
from nnunetv2.utilities.get_network_from_plans import get_network_from_plans
planned, model = map(pathlib.Path, sys.argv[1:])
net = json.loads((planned / "nnUNetPlans.json").read_text())["configurations"]["3d_fullres"]["architecture"]
parts = net["network_class_name"], net["arch_kwargs"], net["_kw_requires_import"]
weights = get_network_from_plans(*parts, 1, 3, deep_supervision=False)
(model / "fold_0").mkdir(parents=True)
shutil.copy(planned / "nnUNetPlans.json", model / "plans.json")
shutil.copy(planned / "dataset.json", model)
state = {"trainer_name": "nnUNetTrainer", "init_args": {"configuration": "3d_fullres"}}
state |= {"inference_allowed_mirroring_axes": None, "network_weights": weights.state_dict()}
torch.save(state, model / "fold_0/checkpoint_final.pth")
"""
_PREDICT = "from nnunetv2.inference.predict_from_raw_data import predict_entry_point; predict_entry_point()"
_DATA_SET = "Dataset001_Liver"


def _link(link: Path, file: Path) -> None:
    link.parent.mkdir(parents=True, exist_ok=True)
    link.symlink_to(file.resolve())


def predict(scan: Path, folder: Path) -> Cost | None:
    """The whole process; None without the environment or the real data. With no worker processes it is fastest."""
    python, table = os.environ.get("MEDROT_NNUNET"), Path(os.environ.get("MEDROT_TEST_DATA", ""), "liver/cases.csv")
    if not python or not table.is_file():
        return None
    places = {f"nnUNet_{name}": folder / name for name in ("raw", "preprocessed", "results")}
    (raw, planned, results), cases = (place / _DATA_SET for place in places.values()), read_cohort(table)
    for case in cases:
        _link(raw / f"imagesTr/{case.name}_0000.nii.gz", case.image)
        _link(raw / f"labelsTr/{case.name}.nii.gz", case.label)
    facts = {"channel_names": {"0": "CT"}, "labels": {"background": 0, "liver": 1, "lesion": 2}}
    (raw / "dataset.json").write_text(json.dumps(facts | {"numTraining": len(cases), "file_ending": ".nii.gz"}))
    process(_PLAN.strip(), python=python, **places)
    process(
        _SAVE_UNTRAINED.strip(), planned, results / "nnUNetTrainer__nnUNetPlans__3d_fullres", python=python, **places
    )
    _link(folder / "in/scan_0000.nii.gz", scan)
    options = ["-d", "1", "-c", "3d_fullres", "-f", "0", "-device", "cpu", "--disable_tta", "-npp", "0", "-nps", "0"]
    return process(_PREDICT, "-i", folder / "in", "-o", folder / "out", *options, python=python, **places)
