"""``kidney_rescap`` on phantoms, whose liver stands in for a kidney, and ensembles of any bundles."""

import json
import shutil

import monai.bundle
import nibabel as nib
import numpy as np
import pytest
import torch

import medrot
from medrot import InputError
from medrot.inference import Bundle
from medrot.workflows.training import open_stages

SMALL = {"network_def.depth": 2, "patch_size": 32, "spacing_mm": [4, 4, 4], "inferer.roi_size": [64, 64, 8]}


def voxels(path):
    return np.asarray(nib.load(path).dataobj)


def mask_of(scan, bundles, out):
    return voxels(medrot.segment(scan, bundles, out, overwrite=True)[0].mask)


@pytest.fixture(scope="module")
def run(cohort, tmp_path_factory):
    settings = SMALL | {"epochs": 1, "steps_per_epoch": 200, "learning_rate": 0.01}
    return medrot.train(cohort, "kidney_rescap", tmp_path_factory.mktemp("rescap"), fold=0, settings=settings)


@pytest.fixture(scope="module")
def scan(cohort):
    return cohort.with_name("phantom_00.nii.gz")


def test_training_on_a_cohort_with_tumours_gives_both_labels(run):
    scores = run.held_out.summary["regions"]
    assert scores["kidney"]["dice_mean"] > 0.9 and scores["tumour"]["dice_mean"] > 0.5
    assert json.loads((run.folder / "configs/metadata.json").read_text())["labels"] == {"1": "kidney", "2": "tumour"}


@pytest.mark.parametrize("slices", [slice(None), slice(16, 19), slice(17, 18)])
def test_slices_first_files_and_thin_scans_come_back_on_their_own_grid(run, scan, tmp_path, slices):
    turn = [[2, 1], [1, 1], [0, -1]]
    image, truth = (nib.load(file).slicer[..., slices] for file in (scan, scan.parent / "labels" / scan.name))
    nib.save(image, tmp_path / "plain.nii"), nib.save(image.as_reoriented(turn), tmp_path / "kits.nii")
    plain, kits = (
        nib.load(r.mask) for r in medrot.segment(sorted(tmp_path.iterdir())[::-1], run.folder, tmp_path / "out")
    )
    assert np.allclose(kits.affine, image.as_reoriented(turn).affine)
    assert np.array_equal(plain.as_reoriented(turn).dataobj, kits.dataobj)
    assert np.mean((plain.get_fdata() > 0) == (truth.get_fdata() > 0)) > 0.97


def test_the_paper_recipes_are_table_1s_networks():
    networks = [
        open_stages("kidney_rescap", recipe, {}, None)[0][0].config for recipe in ("paper", "paper+z", "paper+z+wide")
    ]
    sizes = [[config["network_def"][key] for key in ("paths", "embedding", "filters")] for config in networks]
    assert sizes == [[32, 4, 32], [32, 4, 32], [32, 4, 64]]
    assert [config["z_channel"] for config in networks] == [False, True, True]


def test_the_paper_recipe_prepares_trains_and_joins_an_ensemble(run, cohort, scan, tmp_path):
    settings = {"network_def.paths": 16, "network_def.filters": 16, "network_def.depth": 1}
    settings |= {
        "preprocessing.transforms.0.size": 128,
        "preprocessing.transforms.1.size": 64,
        "inferer.roi_size": [64, 64, 8],
    }
    table = medrot.prepare(cohort, "kidney_rescap", tmp_path / "ready", recipe="paper+z", settings=settings).table
    image, label = (voxels(tmp_path / "ready/cases/phantom_00" / name) for name in ("image.nii.gz", "label.nii.gz"))
    assert image.shape == (64, 64, 36, 2) and set(np.unique(label)) == {0, 1, 2}
    assert (image[..., 0].mean(), image[..., 0].std()) == pytest.approx((0, 1), abs=1e-3)
    settings |= {"epochs": 1, "steps_per_epoch": 2}
    paper = medrot.train(table, "kidney_rescap", tmp_path / "run", recipe="paper+z", settings=settings).folder
    alone, outvoted = (mask_of(scan, bundles, tmp_path) for bundles in (run.folder, [paper, *[run.folder] * 9]))
    assert np.mean(alone == outvoted) > 0.995


def with_constant_output(folder, copy, probabilities):
    shutil.copytree(folder, copy)
    state = torch.load(copy / "models/model.pt")
    state["head.weight"].zero_(), state["head.bias"].copy_(torch.tensor(probabilities).log().repeat_interleave(8))
    torch.save(state, copy / "models/model.pt")
    return copy


def test_an_ensemble_averages_probabilities_and_not_votes(run, scan, tmp_path, cli):
    doubtful = with_constant_output(run.folder, tmp_path / "a", [0.55, 0.4, 0.05])
    sure = with_constant_output(run.folder, tmp_path / "b", [0.05, 0.05, 0.9])
    options = [word for bundle in (doubtful, doubtful, sure) for word in ("--bundle", bundle)]
    assert cli("segment", scan, *options, "-o", tmp_path / "cli")[0] == 0
    assert (voxels(tmp_path / "cli/phantom_00/mask.nii.gz") == 2).all()  # 0.38, 0.28, 0.33
    assert cli("segment", scan, "--bundle", doubtful, "-o", tmp_path / "cli")[0] == 2  # another bundle's result
    config = str(doubtful / "configs/inference.json")
    monai.bundle.run(config_file=config, image=str(scan), ensemble=[str(sure)], output_dir=str(tmp_path / "monai"))
    assert (voxels(tmp_path / "monai/phantom_00/mask.nii.gz") == 2).all()


def test_an_ensemble_of_one_cascade_twice_is_that_cascade(trained, scan, tmp_path):
    strict = Bundle.open(trained.folder).with_settings({"postprocessing.transforms.1.threshold": 0.8})
    for bundle in (trained.folder, strict):
        alone = mask_of(scan, bundle, tmp_path)
        assert (alone == 2).any() and (mask_of(scan, [bundle] * 2, tmp_path) != alone).sum() <= 2


def test_bundles_for_different_organs_make_no_ensemble(run, trained, scan, tmp_path):
    with pytest.raises(InputError, match="equal labels"):
        medrot.segment(scan, [run.folder, trained.folder], tmp_path)
