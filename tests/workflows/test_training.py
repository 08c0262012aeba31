import json
import shutil
import subprocess
import sys
import time

import monai.bundle
import nibabel as nib
import numpy as np
import pytest
import torch

import medrot
from medrot import InputError
from medrot.inference import Bundle
from medrot.inference.bundle import SHIPPED
from medrot.io import load_scan, read_cohort
from medrot.networks import HybridUNet
from medrot.training import loop, store

BRIEF = {"epochs": 3, "steps_per_epoch": 2, "batch_size": 2, "patch_size": 32}


def weights(folder):
    return torch.cat([value.flatten().float() for value in torch.load(folder / "models/model.pt").values()])


def test_both_stages_leave_the_fold_out(trained, cohort):
    expected = {load_scan(case.image).content_hash() for case in read_cohort(cohort) if case.fold != 0}
    stages = Bundle.open(trained.folder).stages()
    assert [stage.root for stage in stages] == [trained.folder, trained.folder / "first_stage"]
    assert [stage.training_scans() for stage in stages] == [expected, expected]
    assert {row["case"] for row in trained.held_out.rows} == {"phantom_00", "phantom_03"}
    assert not list(trained.folder.rglob("*.npy"))


def test_evaluation_flags_scans_that_were_trained_on(trained, cohort, tmp_path):
    configs = [str(trained.folder / "configs" / name) for name in ("inference.json", "evaluate.json")]
    monai.bundle.run(config_file=configs, cohort=str(cohort), fold=1, output_dir=str(tmp_path))
    assert json.loads((tmp_path / "summary.json").read_text())["trained_on"] == ["phantom_01", "phantom_04"]


def test_the_evaluate_config_gives_the_numbers_of_evaluate(trained, cohort, tmp_path):
    configs = [str(trained.folder / "configs" / name) for name in ("inference.json", "evaluate.json")]
    options = {"fold": 0, "tolerance_mm": 5, "label_map": "1=1; 2=1"}
    monai.bundle.run(config_file=configs, cohort=str(cohort), output_dir=str(tmp_path), **options)
    expected = medrot.evaluate(tmp_path, cohort, preset="lits", **options).summary
    assert json.loads((tmp_path / "summary.json").read_text()) == expected
    assert expected["settings"]["tolerance_mm"] == 5 and expected["regions"]["lesion"]["ref_ml"] == 0


def test_a_stopped_run_resumes_to_the_weights_of_an_unbroken_one(cohort, tmp_path, monkeypatch):
    def run(name, **options):
        return medrot.train(
            cohort, "liver_lesion", tmp_path / name, **{"settings": BRIEF, "store": tmp_path / "store"} | options
        ).folder

    whole, set_rate = run("whole"), loop.Training._set_rate

    def interrupt(training, step):
        if step == 4 and training.name == "liver_lesion":
            raise KeyboardInterrupt
        set_rate(training, step)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop.Training, "_set_rate", interrupt)
        run("broken")
    with pytest.raises(InputError, match="--resume"):
        medrot.segment(cohort, tmp_path / "broken", tmp_path / "out")
    with pytest.raises(InputError, match="--resume"):
        run("broken")
    with pytest.raises(InputError, match="another seed"):
        run("broken", resume=True, settings=BRIEF | {"seed": 1})
    with pytest.raises(InputError, match="other scans"):
        run("broken", resume=True, fold=1)
    broken = run("broken", resume=True)
    assert torch.equal(weights(broken), weights(whole))
    assert torch.equal(weights(broken / "first_stage"), weights(whole / "first_stage"))
    record = (broken / "training.json").read_text()
    monkeypatch.setattr("platform.python_version", lambda: "3.99.0")
    assert json.loads((run("broken", resume=True) / "training.json").read_text()) == json.loads(record)
    longer = json.loads((run("broken", resume=True, settings=BRIEF | {"epochs": 4}) / "training.json").read_text())
    assert len(longer["epoch_losses"]) == 4 and longer["environment"]["python"] == "3.99.0"


def test_a_killed_process_resumes_to_the_weights_of_an_unbroken_one(cohort, tmp_path, cli):
    command = ["train", cohort, "--bundle", "liver_mask", "--set", "epochs=12", "--set", "steps_per_epoch=2", "-o"]
    with subprocess.Popen([sys.executable, "-m", "medrot", *command, tmp_path / "killed"]) as process:
        while not (tmp_path / "killed/models/checkpoint.pt").exists() and process.poll() is None:
            time.sleep(0.01)
        process.kill()
    assert not (tmp_path / "killed/models/model.pt").exists()
    assert cli(*command, tmp_path / "killed", "--resume")[0] == cli(*command, tmp_path / "whole")[0] == 0
    assert torch.equal(weights(tmp_path / "killed"), weights(tmp_path / "whole"))


def test_resuming_never_costs_a_finished_run_its_weights(trained, cohort, tmp_path):
    run = medrot.train(cohort, "liver_lesion", tmp_path, settings=BRIEF).folder
    (run / "models/checkpoint.pt").unlink()
    files = {file: file.stat().st_mtime_ns for file in run.glob("models/*")}
    medrot.train(cohort, "liver_lesion", run, settings=BRIEF, resume=True)
    with pytest.raises(InputError, match="to go on from"):
        medrot.train(cohort, "liver_lesion", run, settings=BRIEF | {"epochs": 1}, resume=True)
    with pytest.raises(InputError, match="another first stage"):
        medrot.train(
            cohort, "liver_lesion", run, settings=BRIEF, resume=True, first_stage=trained.folder / "first_stage"
        )
    assert {file: file.stat().st_mtime_ns for file in run.glob("models/*")} == files


def test_monai_bundle_run_trains_the_same_weights(cohort, tmp_path):
    configs = [str(SHIPPED / "liver_mask/configs" / name) for name in ("inference.json", "train.json")]
    monai.bundle.run(config_file=configs, cohort=str(cohort), output_dir=str(tmp_path / "theirs"), **BRIEF)
    ours = medrot.train(cohort, "liver_mask", tmp_path / "ours", settings=BRIEF).folder
    assert torch.equal(weights(tmp_path / "theirs"), weights(ours))
    assert Bundle.open(tmp_path / "theirs", ["train.json"]).config == Bundle.open(ours, ["train.json"]).config


def test_the_store_is_reused_until_a_file_or_a_setting_changes(cohort, tmp_path, monkeypatch):
    case = read_cohort(shutil.copytree(cohort.parent, tmp_path / "data") / cohort.name)[0]
    bundle = Bundle.open("liver_mask", ["train.json"])
    first = store.Store(tmp_path / "store", bundle).prepare(store.Source(case, bundle))
    truth = nib.load(case.label)
    liver_mm3 = (truth.get_fdata() > 0).sum() * np.prod(truth.header.get_zooms())
    assert first.slices()[:, -1].sum(dtype=float) * np.prod(bundle.config["spacing_mm"]) == pytest.approx(
        liver_mm3, rel=0.01
    )
    with monkeypatch.context() as patch:
        patch.setattr(store.ScanFile, "load", None)
        assert (
            store.Store(tmp_path / "store", bundle.with_settings({"epochs": 1})).prepare(store.Source(case, bundle))
            == first
        )
    coarse = store.Store(tmp_path / "store", bundle.with_settings({"spacing_mm": [6, 6, 8]})).prepare(
        store.Source(case, bundle)
    )
    assert coarse.slices().size < first.slices().size / 6
    nib.save(nib.Nifti1Image(np.zeros(truth.shape, np.uint8), truth.affine), case.label)
    assert not store.Store(tmp_path / "store", bundle).prepare(store.Source(case, bundle)).slices()[:, -1].any()


def test_the_paper_recipe_trains_table_5_on_equalized_lesion_slices(trained, cohort, tmp_path):
    table = tmp_path / "two.csv"
    table.write_text(
        "case,image,label,fold\n" + "".join(f"{c.name},{c.image},{c.label},{c.fold}\n" for c in read_cohort(cohort)[:2])
    )
    options = {"settings": {"epochs": 1, "steps_per_epoch": 2}, "first_stage": trained.folder / "first_stage"}
    run = medrot.train(
        table, "liver_lesion", tmp_path / "run", fold=0, recipe="paper", store=tmp_path / "store", **options
    )
    HybridUNet().load_state_dict(torch.load(run.folder / "models/model.pt"))
    assert run.held_out.summary["regions"]["liver"]["dice_mean"] > 0.9
    bundle = Bundle.open(run.folder, ["train.json"])
    scan = store.Store(tmp_path / "store", bundle).prepare(store.Source(read_cohort(table)[1], bundle))
    samples = bundle.build("sampler")[0].samples([scan], 0, 2)
    for sample in (samples[index] for index in range(20)):
        image = sample["image"]
        assert image.shape == (1, 256, 256) and sample["label"].any() and (image == 0).float().mean() > 0.9
        assert image[image > 0].quantile(torch.tensor([0.25, 0.5, 1])).tolist() == pytest.approx(
            [0.25, 0.5, 1], abs=0.02
        )


def test_a_first_stage_that_saw_the_held_out_scans_is_refused(trained, cohort, tmp_path):
    with pytest.raises(InputError, match="was trained on the held-out case phantom_01"):
        medrot.train(cohort, "liver_lesion", tmp_path, fold=1, first_stage=trained.folder / "first_stage")


def test_a_copy_of_a_held_out_scan_is_refused(cohort, tmp_path):
    case = read_cohort(cohort)[0]
    (tmp_path / "t.csv").write_text(
        f"case,image,label,fold\na,{case.image},{case.label},0\nb,{case.image},{case.label},1"
    )
    with pytest.raises(InputError, match="same scan"):
        medrot.train(tmp_path / "t.csv", "liver_mask", tmp_path / "run", fold=0)


@pytest.mark.parametrize(
    ("relabel", "cause"), [(lambda label: label * 3, "the value 3"), (np.sign, "no training scan holds")]
)
def test_labels_that_cannot_be_learnt_are_refused(cohort, save, tmp_path, relabel, cause):
    case = read_cohort(cohort)[0]
    label = nib.load(case.label)
    (tmp_path / "t.csv").write_text(
        f"case,image,label\na,{case.image},{save('l.nii', relabel(label.get_fdata()), label.affine)}"
    )
    with pytest.raises(InputError, match=cause):
        medrot.train(tmp_path / "t.csv", "liver_lesion", tmp_path / "run")
    assert not list((tmp_path / "run").iterdir())


def test_a_diverged_run_leaves_no_weights(cohort, tmp_path):
    with pytest.raises(InputError, match="learning_rate"):
        medrot.train(cohort, "liver_mask", tmp_path, settings=BRIEF | {"learning_rate": 1e30})
    assert not (tmp_path / "models/model.pt").exists()
