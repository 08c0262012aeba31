"""The bundles and weights that ship, on real scans where those are at hand."""

import json
import subprocess
import sys

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
import torch

import medrot
from medrot.inference import Bundle
from medrot.inference.bundle import SHIPPED
from medrot.io import load_scan, read_cohort
from medrot.training.run_folder import copy_bundle


def voxels(path):
    return np.asarray(nib.load(path).dataobj)


@pytest.mark.parametrize("inside_hu", [-1000, 0, 100])
def test_a_cylinder_of_air_water_or_tissue_has_no_liver(save, tmp_path, cli, inside_hu):
    x, y, _ = np.indices((64, 64, 20)) - 32
    hu = np.random.default_rng(0).normal(np.where(np.hypot(x, y) < 25, inside_hu, -1000), 10)
    scan = save("can.nii.gz", hu, np.diag([4.0, 4, 5, 1]))
    status, printed = cli("segment", scan, "--bundle", "liver_lesion", "-o", tmp_path / "out")
    assert status == 0 and "no liver was found" in printed
    assert (
        voxels(tmp_path / "out/can/mask.nii.gz").shape == (64, 64, 20)
        and not voxels(tmp_path / "out/can/mask.nii.gz").any()
    )


def test_each_member_left_its_fold_out_and_fold_1_keeps_its_figures(data, tmp_path):
    table, run = data / "liver/cases.csv", tmp_path / "run"
    folds = {load_scan(case.image).content_hash(): case.fold for case in read_cohort(table)}
    stages = Bundle.open("liver_lesion").stages()
    healthy = {
        load_scan(data / f"kidney/btcv/btcv_{n:04}/image.nii.gz").content_hash()
        for n in (6, 9, 21, 23, 24, 30, 33, 34, 40)
    }
    rests = [{scan for scan in folds if folds[scan] != k} for k in range(4)]
    assert [stage.training_scans() for stage in stages] == [rest | healthy for rest in rests] + rests
    copy_bundle(stages[1].with_settings({"first_stage": "first_stage"}), run)
    copy_bundle(stages[5], run / "first_stage")
    medrot.segment(table, run, tmp_path / "out", fold=1)
    summary = medrot.evaluate(tmp_path / "out", table, preset="lits", fold=1, report=False).summary
    assert summary["regions"]["liver"]["dice_mean"] >= 0.95
    assert summary["regions"]["lesion"]["dice_mean_where_present"] >= 0.55
    assert not summary["trained_on"] and not summary["errors"]


def test_the_shipped_weights_are_under_15_mb():
    assert sum(file.stat().st_size for file in SHIPPED.rglob("model.pt")) < 15e6


def test_a_shipped_member_serves_as_first_stage_and_as_a_start(cohort, tmp_path):
    settings = {"epochs": 1, "steps_per_epoch": 1, "batch_size": 2, "learning_rate": 0}
    options = {"fold": 1, "first_stage": "liver_mask", "init": "liver_lesion", "settings": settings}
    run, shipped = (
        Bundle.open(medrot.train(cohort, "liver_lesion", tmp_path, **options).folder),
        Bundle.open("liver_lesion"),
    )
    assert [stage.root for stage in run.stages()] == [tmp_path, tmp_path / "first_stage"]
    assert run.stages()[1].fingerprint() == shipped.stages()[5].fingerprint()
    assert torch.equal(run.network().head.conv.weight, shipped.stages()[1].network().head.conv.weight)


def test_the_kidney_weights_meet_their_target_on_scans_that_they_did_not_train_on(data, tmp_path):
    folders = [data / f"kidney/btcv/btcv_{n:04}" for n in (7, 24, 33, 40)] + [data / "kidney/kits19/case_00001"]
    rows = (f"{folder.name},{folder}/image.nii.gz,{folder}/label.nii.gz\n" for folder in folders)
    (table := tmp_path / "test.csv").write_text("case,image,label\n" + "".join(rows))
    results = medrot.segment(table, "kidney_rescap", tmp_path / "out")
    summary = medrot.evaluate(tmp_path / "out", table, regions={"kidney": [1, 2]}).summary
    assert summary["regions"]["kidney"]["dice_mean"] >= 0.92 and not summary["trained_on"]
    assert all(voxels(result.mask).max() == 1 and list(result.volumes_ml) == ["kidney"] for result in results)


@pytest.mark.parametrize("case", ["btcv_0007", "btcv_0026", "btcv_0040"])
def test_a_real_pelvis_has_no_liver(data, tmp_path, case):
    image, liver = (
        nib.load(data / "kidney/btcv" / case / "image.nii.gz"),
        voxels(data / "kidney/btcv" / case / "liver.nii.gz"),
    )
    nib.save(image.slicer[:, :, : np.flatnonzero(liver.any((0, 1)))[0] - 3], tmp_path / "pelvis.nii.gz")
    (result,) = medrot.segment(tmp_path / "pelvis.nii.gz", "liver_lesion", tmp_path / "out")
    assert not voxels(result.mask).any() and "no liver" in result.notices[0]


def test_a_real_head_has_no_liver(data, tmp_path):
    files = sitk.ImageSeriesReader.GetGDCMSeriesFileNames(data / "formats/real_ge_tilt_uneven/ct")
    sitk.WriteImage(sitk.ReadImage(files), tmp_path / "head.nii")
    (result,) = medrot.segment(tmp_path / "head.nii", "liver_lesion", tmp_path / "out")
    assert not voxels(result.mask).any()


def test_a_real_scan_gives_one_mask_in_any_axis_order_and_through_monai(data, tmp_path):
    scan = data / "liver/lits_036/image.nii.gz"
    image = nib.load(scan)
    turned = nib.Nifti1Image(image.get_fdata(dtype=np.float64), image.affine).as_reoriented([[2, -1], [1, 1], [0, -1]])
    nib.save(turned, tmp_path / "turned.nii")
    first, second = medrot.segment([scan, tmp_path / "turned.nii"], "liver_lesion", tmp_path / "ours")
    assert set(np.unique(voxels(first.mask))) == {0, 1, 2}
    assert np.array_equal(*(nib.as_closest_canonical(nib.load(result.mask)).dataobj for result in (first, second)))
    config = SHIPPED / "liver_lesion/configs/inference.json"
    command = [
        sys.executable,
        "-m",
        "monai.bundle",
        "run",
        "--config_file",
        config,
        "--image",
        scan,
        "--output_dir",
        "theirs",
    ]
    subprocess.run(command, cwd=tmp_path, check=True)
    assert np.array_equal(voxels(tmp_path / "theirs/image/mask.nii.gz"), voxels(first.mask))
    assert json.loads((tmp_path / "theirs/image/run.json").read_text())["trained_on"] is True


@pytest.mark.cuda
@pytest.mark.parametrize("bundle", ["liver_lesion", "kidney_rescap"])
def test_cuda_gives_the_cpus_mask(data, tmp_path, bundle):
    for device in ("cpu", "cuda"):
        medrot.segment(data / "kidney/btcv/btcv_0005/image.nii.gz", bundle, tmp_path / device, device=device)
    ours, theirs = (voxels(next(tmp_path.glob(f"{device}/*/mask.nii.gz"))) for device in ("cpu", "cuda"))
    assert np.sum(ours != theirs) < 0.001 * np.count_nonzero(ours)
