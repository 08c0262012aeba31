import json
import subprocess
import sys

import monai.bundle
import pytest
import torch

import medrot
from medrot import InputError
from medrot.inference import Bundle
from medrot.inference.bundle import SHIPPED
from medrot.networks import ResCap, TwoLaneNet
from medrot.networks.exporting import export_networks

WITHOUT_MEDROT = """
import sys
sys.modules.update(medrot=None, monai=None, numba=None)
import onnxruntime, torch
for stem, trials in torch.load(sys.argv[1]).items():
    program, session = torch.export.load(stem + ".pt2").module(), onnxruntime.InferenceSession(stem + ".onnx")
    for images, expected in trials:
        for logits in (program(images), torch.from_numpy(session.run(["pred"], {"image": images.numpy()})[0])):
            assert logits.shape == expected.shape and (logits - expected).abs().max() < 2e-3 * expected.abs().max()
"""


def check(networks, shapes, folder):
    """``networks`` by the stem of their files. ``shapes`` gives each one's inputs."""
    torch.manual_seed(0)
    with torch.no_grad():
        trials = {
            str(folder / stem): [(images, network(images)) for images in map(torch.rand, shapes(network))]
            for stem, network in networks.items()
        }
    torch.save(trials, folder / "trials.pt")
    subprocess.run([sys.executable, "-c", WITHOUT_MEDROT, folder / "trials.pt"], check=True)


def test_each_network_of_a_cascade_is_reproduced_at_any_size(cohort, tmp_path, cli):
    small = {"epochs": 1, "steps_per_epoch": 2, "network_def.widths": [8, 8], "first_stage.network_def.widths": [4, 4]}
    run, out = medrot.train(cohort, "liver_lesion", tmp_path / "run", cv=True, settings=small).folder, tmp_path / "é x"
    assert cli("export", run, "-o", out)[0] == 0
    stems = [stem for stage in json.loads((out / "export.json").read_text())["stages"] for stem in stage["networks"]]
    files = [f"{place}model_{fold}" for place in ("first_stage/", "") for fold in range(3)]
    networks = [
        Bundle.open(run / f"fold_{fold}" / place).network() for place in ("first_stage", "") for fold in range(3)
    ]
    assert stems == files
    check(
        dict(zip(files, networks, strict=True)),
        lambda own: [(1, own.in_channels, 2, 16), (3, own.in_channels, 97, 64)],
        out,
    )
    assert not any(str(SHIPPED.parent).encode() in file.read_bytes() for file in out.glob("model*"))
    with pytest.raises(InputError, match="not an export of these weights"):
        medrot.export("kidney_rescap", out)


def test_rescap_is_reproduced_at_any_size(tmp_path):
    network = ResCap(paths=16, filters=16, depth=1, stride=2).eval()
    export_networks([network], 1, ["*"] * 3, [tmp_path / "model"])
    check({"model": network}, lambda _: [(1, 1, 32, 24, 4), (2, 1, 33, 20, 19)], tmp_path)


def test_the_classifier_is_reproduced(tmp_path):
    network = TwoLaneNet(shared=True).eval()
    export_networks([network], 2, [64, 64], [tmp_path / "model"])
    check({"model": network}, lambda _: [(1, 2, 64, 64), (5, 2, 64, 64)], tmp_path)


def test_a_bundle_without_weights_is_refused(tmp_path):
    with pytest.raises(InputError, match="no trained weights"):
        medrot.export("mcrc_growth", tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("name", "shape"),
    [
        ("liver_mask", (9, 40, 33)),
        ("liver_lesion", (7, 40, 33)),
        ("kidney_rescap", (1, 20, 33, 8)),
        ("mcrc_growth", (2, 64, 64)),
    ],
)
def test_monais_ckpt_export_gives_the_network(name, shape, tmp_path):
    root, (network,) = SHIPPED / name, Bundle.open(name).build("network_def")
    if not (weights := root / "models/model.pt").is_file():
        torch.save(network.state_dict(), weights := tmp_path / "model.pt")
    network.load_state_dict(torch.load(weights))
    files = {"config_file": root / "configs/inference.json", "meta_file": root / "configs/metadata.json"}
    files |= {"ckpt_file": weights, "filepath": tmp_path / "model.ts"}
    monai.bundle.ckpt_export(**{key: str(file) for key, file in files.items()})
    images = torch.rand(2, *shape, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(torch.jit.load(files["filepath"])(images), network.eval()(images), rtol=1e-3, atol=0.02)
