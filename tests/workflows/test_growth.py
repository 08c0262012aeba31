import csv
import json

import monai.bundle
import numpy as np
import pytest
import torch

import medrot
from medrot import InputError
from medrot.inference import Bundle
from medrot.io.pairs import read_pairs
from medrot.training import pictures
from medrot.workflows import growth

BRIEF = {"epochs": 4, "steps_per_epoch": 15, "batch_size": 8, "learning_rate": 0.01, "pretraining_share": 0.5}


@pytest.fixture(scope="module")
def run(pairs, tmp_path_factory):
    return medrot.train(pairs, "mcrc_growth", tmp_path_factory.mktemp("growth"), cv=True, settings=BRIEF)


def test_cross_validation_learns_what_is_visible(run):
    summary = run.held_out.summary
    assert (summary["samples"], summary["positives"], summary["patients"], summary["trained_on"]) == (64, 16, 16, [])
    assert summary["auc"] > 0.9 and summary["sensitivity"] > 0.7 and len(run.held_out.rows) == 80
    losses = json.loads((run.folder / "fold_0/training.json").read_text())["pretraining_losses"]
    assert losses[-1] < losses[0] and (run.folder / "held_out/report.html").is_file()


def test_every_interface_predicts_the_mean_of_the_folds(run, pairs, tmp_path, cli):
    each = [medrot.predict_growth(pairs, run.folder / f"fold_{k}", tmp_path / "one").rows for k in range(4)]
    assert sum(row["trained_on"] for row in each[0]) == 60
    assert cli("predict-growth", pairs, "--bundle", run.folder, "-o", tmp_path / "a")[0] == 0
    monai.bundle.run(
        config_file=str(run.folder / "configs/inference.json"), pairs=str(pairs), output_dir=str(tmp_path / "b")
    )
    expected = np.mean([[row["probability"] for row in rows] for rows in each], 0)
    for name in "ab":
        rows = list(csv.DictReader((tmp_path / name / "predictions.csv").open()))
        assert [float(row["probability"]) for row in rows] == pytest.approx(expected, abs=2e-6)


def test_pretraining_sees_the_training_patients_alone_and_classes_take_turns(pairs, tmp_path, monkeypatch):
    made, init = [], pictures.Pictures.__init__
    monkeypatch.setattr(pictures.Pictures, "__init__", lambda self, *more: made.append(self) or init(self, *more))
    medrot.train(pairs, "mcrc_growth", tmp_path, cv=True, recipe="paper", settings={"epochs": 1, "steps_per_epoch": 1})
    loaded = growth._load(read_pairs(pairs), Bundle.open(tmp_path))
    rows = list(csv.DictReader((tmp_path / "folds.csv").open()))
    for fold in range(4):
        own = [row["case"] for row in rows if row["fold"] != str(fold) and f"fold_{fold}" not in row["validates"]]
        labelled, unlabelled = made[2 * fold : 2 * fold + 2]
        assert torch.equal(unlabelled.images, torch.stack([loaded.images[name] for name in own])) and len(own) == 45
        assert sum(labelled[index]["label"] for index in range(16)) == 8
    inside = loaded.images["c1"][0][loaded.images["c1"][0] > 0]
    assert inside.median() == pytest.approx(0.5, abs=0.05) and inside.max() == 1


def test_the_wrong_bundle_or_table_is_refused(pairs, cohort, run, tmp_path):
    for call, cause in (
        (lambda: medrot.predict_growth(pairs, "mcrc_growth", tmp_path), "no trained weights"),
        (lambda: medrot.predict_growth(pairs, "liver_mask", tmp_path), "segments scans"),
        (lambda: medrot.train(cohort, "mcrc_growth", tmp_path), "table of scans"),
        (lambda: medrot.segment(cohort, run.folder, tmp_path), "predict-growth"),
    ):
        with pytest.raises(InputError, match=cause):
            call()
