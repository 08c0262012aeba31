"""What MONAI asks of a bundle, for each that ships."""

import json
import socket

import monai.bundle
import pytest
import torch

from medrot.inference import Bundle
from medrot.inference.bundle import SHIPPED

NAMES = sorted(file.parents[1].name for file in SHIPPED.glob("*/configs/inference.json"))
#: The mandatory keys of MONAI's bundle specification.
KEYS = (
    "schema version monai_version pytorch_version numpy_version required_packages_version "
    "task description authors copyright network_data_format"
)
TENSOR_KEYS = "type format modality num_channels spatial_shape dtype value_range is_patch_data channel_def"


def verify(root):
    configs = root / "configs"
    files = str(configs / "metadata.json"), str(configs / "inference.json")
    for side in (1, 40):  # MONAI's default, and a size that fills every level
        monai.bundle.verify_net_in_out("network_def", *files, any=side)
    metadata = json.loads((configs / "metadata.json").read_text())
    assert set(KEYS.split()) <= set(metadata)
    for tensor in (one for side in metadata["network_data_format"].values() for one in side.values()):
        assert set(TENSOR_KEYS.split()) <= set(tensor) and len(tensor["channel_def"]) == tensor["num_channels"]


def loads(root):
    theirs = monai.bundle.load(root.name, bundle_dir=root.parent, workflow_type="inference").state_dict()
    ours = Bundle.open(root).members()[0].network().state_dict()
    return all(torch.equal(value, theirs[key].cpu()) for key, value in ours.items())


@pytest.mark.parametrize("name", NAMES)
def test_it_is_verified_loaded_trained_evaluated_and_run_offline(name, cohort, pairs, tmp_path, monkeypatch):
    monkeypatch.setattr(socket, "socket", None)
    verify(SHIPPED / name)
    growth = name == "mcrc_growth"
    assert growth or loads(SHIPPED / name)

    def run(root, overlays, out, **options):
        files = [str(root / f"configs/{file}.json") for file in ("inference", *overlays)]
        monai.bundle.run(config_file=files, output_dir=str(tmp_path / out), **options)

    table, trained = str(pairs if growth else cohort), tmp_path / "run"
    run(SHIPPED / name, ["train"], "run", cohort=table, epochs=1, steps_per_epoch=2)
    verify(trained)
    assert loads(trained)
    run(trained, ["evaluate"], "scores", cohort=table, **{} if growth else {"fold": 1})
    assert json.loads((tmp_path / "scores/summary.json").read_text())["trained_on"]
    run(trained, [], "out", **{"pairs": table} if growth else {"image": str(cohort.with_name("phantom_00.nii.gz"))})
    assert (tmp_path / "out" / ("predictions.csv" if growth else "phantom_00/mask.nii.gz")).is_file()
