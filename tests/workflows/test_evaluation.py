import csv
import json

import nibabel as nib
import numpy as np
import pytest

import medrot
from medrot import InputError

REF = np.zeros((10, 10, 10), np.uint8)
REF[2:8, 2:8, 2:8], REF[4:6, 4:6, 4:6] = 1, 2  # 208 and 8 voxels
LIVER_ONLY = np.sign(REF)


def test_regions_are_label_values_or_named_unions(save, tmp_path, cli):
    pred, ref = save("guess.nii.gz", LIVER_ONLY), save("truth.nii.gz", REF)
    assert {row["region"]: row["dice"] for row in medrot.evaluate(pred, ref).rows} == {
        "1": 2 * 208 / (208 + 216),
        "2": 0,
    }
    status, printed = cli("evaluate", "--pred", pred, "--ref", ref, "--region", "liver=1+2", "-o", tmp_path / "out")
    (row,) = csv.DictReader((tmp_path / "out/cases.csv").read_text().splitlines())
    assert status == 0 and "1.000" in printed
    assert (row["case"], row["region"], row["dice"], row["mean_sd_mm"], row["ref_ml"]) == (
        "truth",
        "liver",
        "1.0",
        "0.0",
        "0.216",
    )


def test_a_prediction_in_another_axis_order_is_scored_in_place(save, tmp_path):
    mask = np.roll(REF, 2, axis=0)
    nib.save(nib.Nifti1Image(mask, np.eye(4)).as_reoriented([[1, -1], [2, 1], [0, 1]]), tmp_path / "pred.nii")
    assert [row["dice"] for row in medrot.evaluate(tmp_path / "pred.nii", save("ref.nii", mask)).rows] == [1, 1]
    with pytest.raises(InputError, match="not on the grid"):
        medrot.evaluate(save("other.nii", mask, np.diag([2.0, 1, 1, 1])), tmp_path / "ref.nii")


def test_missing_and_broken_predictions_count_against_the_mean(save, tmp_path, cli):
    for name in "abc":
        save(f"ref/{name}.nii.gz", REF)
    save("ref/healthy.nii.gz", LIVER_ONLY), save("pred/Healthy.nii", LIVER_ONLY)
    save("pred/a/mask.nii.gz", REF), save("pred/stray.nii", REF), save("pred/b.nii", REF).write_bytes(b"junk")
    status, _ = cli("evaluate", "--pred", tmp_path / "pred", "--ref", tmp_path / "ref", "-o", tmp_path / "out")
    summary = json.loads((tmp_path / "out/summary.json").read_text())
    assert status == 1 and sorted(summary["errors"]) == ["b", "c"] and summary["without_reference"] == ["stray"]
    assert [(s["dice_mean"], s["no_prediction"], s["absent"]) for s in summary["regions"].values()] == [
        (0.5, 2, 0),
        (1 / 3, 2, 1),
    ]


def test_a_cohort_table_is_never_overwritten(save, tmp_path):
    save("a.nii", REF)
    (tmp_path / "cases.csv").write_text("case,label\na,a.nii\n")
    with pytest.raises(InputError, match="overwritten"):
        medrot.evaluate(tmp_path, tmp_path / "cases.csv", tmp_path)
    assert (tmp_path / "cases.csv").read_text() == "case,label\na,a.nii\n"


def test_different_cases_are_never_paired(save, tmp_path):
    save("pred/a.nii", REF), save("ref/b.nii", REF)
    with pytest.raises(InputError, match="no mask has the name of a case"):
        medrot.evaluate(tmp_path / "pred", tmp_path / "ref")
