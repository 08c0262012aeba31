import csv
import json
import subprocess
import sys

import monai.bundle
import nibabel as nib
import numpy as np
import pytest
import torch

import medrot
from medrot import InputError
from medrot.inference import Bundle
from medrot.io import load_scan, read_cohort

BRIEF = {"epochs": 2, "steps_per_epoch": 2, "batch_size": 2, "patch_size": 32}
SMALL = {"network_def.widths": [8, 16, 16, 32], "batch_size": 2, "patch_size": 32}
TUNING = BRIEF | SMALL | {f"first_stage.{key}": SMALL[key] for key in SMALL}
TORCHRUN = [
    sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d",
    "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1", "-m", "medrot",
]  # fmt: skip


def record(folder):
    return json.loads((folder / "training.json").read_text())


def state(folder):
    return torch.load(folder / "models/model.pt")


def contents(folder, *patterns):
    return {str(file.relative_to(folder)): file.read_bytes() for pattern in patterns for file in folder.glob(pattern)}


@pytest.fixture(scope="module")
def table(cohort, tmp_path_factory):
    """No folds; five patients, the last with two scans."""
    path = tmp_path_factory.mktemp("table") / "t.csv"
    rows = [f"{c.name},p{min(n, 4)},{c.image},{c.label}\n" for n, c in enumerate(read_cohort(cohort))]
    path.write_text("case,patient,image,label\n" + "".join(rows))
    return path


@pytest.fixture(scope="module")
def crossed(table, tmp_path_factory):
    return medrot.train(table, "liver_lesion", tmp_path_factory.mktemp("cv"), cv=True, settings=TUNING)


def test_no_patient_is_on_two_sides_in_either_stage(crossed, table):
    patients = {load_scan(case.image).content_hash(): case.patient for case in read_cohort(table)}
    rows = list(csv.DictReader((crossed.folder / "folds.csv").open()))
    for fold in range(4):
        held = {row["patient"] for row in rows if row["fold"] == str(fold)}
        for stage in (crossed.folder / f"fold_{fold}", crossed.folder / f"fold_{fold}/first_stage"):
            trained, chosen = ({patients[scan] for scan in record(stage)[key]} for key in ("scans", "validation_scans"))
            assert sorted([*trained, *chosen, *held]) == [f"p{n}" for n in range(5)] and len(chosen) == 1
            assert chosen == {row["patient"] for row in rows if f"fold_{fold}" in row["validates"]}
            assert len(record(stage)["validations"]) == 2 and (stage / "curves.png").is_file()
    summary = crossed.held_out.summary
    assert (summary["regions"]["liver"]["cases"], summary["regions"]["liver"]["patients"]) == (6, 5)
    assert summary["trained_on"] == [] and (crossed.folder / "held_out/report.html").is_file()
    assert not list(crossed.folder.rglob("*.npy"))


def test_a_cross_validation_resumes_only_as_it_began(crossed, table):
    before = contents(crossed.folder, "**/model.pt", "folds.csv")
    for options, cause in (({"cv": True, "validation": 0}, "began with other"), ({}, "began with --cv")):
        with pytest.raises(InputError, match=cause):
            medrot.train(table, "liver_lesion", crossed.folder, settings=TUNING, resume=True, **options)
    medrot.train(table, "liver_lesion", crossed.folder, cv=True, settings=TUNING, resume=True)
    assert contents(crossed.folder, "**/model.pt", "folds.csv") == before


def test_the_run_is_the_ensemble_of_its_folds_on_the_tables_own(trained, cohort, tmp_path):
    cases, table = read_cohort(cohort), tmp_path / "t.csv"
    table.write_text(
        "case,image,label,fold\n" + "".join(f"{c.name},{c.image},{c.label},{n + 5}\n" for n, c in enumerate(cases[::3]))
    )
    options = {"cv": True, "validation": 0, "init": trained.folder, "settings": TUNING | {"epochs": 1}}
    run = medrot.train(table, "liver_lesion", tmp_path / "run", **options).folder
    (whole,), scan = medrot.segment(cases[0].image, run, tmp_path / "a"), str(cases[0].image)
    (listed,) = medrot.segment(scan, [run / "fold_5", run / "fold_6"], tmp_path / "b")
    monai.bundle.run(config_file=str(run / "configs/inference.json"), image=scan, output_dir=str(tmp_path / "c"))
    masks = [nib.load(file).get_fdata() for file in (whole.mask, listed.mask, *tmp_path.glob("c/*/mask.nii.gz"))]
    assert np.mean(masks[0] == masks[1]) > 0.999 and np.array_equal(masks[0], masks[2])
    assert np.mean(masks[0] == nib.load(cases[0].label).get_fdata()) > 0.99
    assert json.loads(whole.mask.with_name("run.json").read_text())["trained_on"]
    images = torch.randn(1, Bundle.open(run).members()[0].network().in_channels, 32, 32)
    each = [Bundle.open(run / name).network()(images) for name in ("fold_5", "fold_6")]
    torch.testing.assert_close(Bundle.open(run).network()(images), sum(each) / 2)
    assert [stage.root.relative_to(run).as_posix() for stage in Bundle.open(run).stages()] == [
        "fold_5", "fold_6", "fold_5/first_stage", "fold_6/first_stage"
    ]  # fmt: skip


def test_fine_tuning_keeps_the_body_and_replaces_a_head_for_other_labels(trained, cohort, tmp_path):
    source, still = trained.folder / "first_stage", BRIEF | SMALL | {"learning_rate": 0}
    same = medrot.train(cohort, "liver_mask", tmp_path / "same", init=source, settings=still, fold=0).folder
    relabelled = still | {"regions": {"lesion": [2]}, "target": "lesion"}
    other = medrot.train(cohort, "liver_mask", tmp_path / "other", init=source, settings=relabelled).folder
    for key in (key for key in state(source) if key.endswith("weight")):
        assert torch.equal(state(same)[key], state(source)[key])
        assert torch.equal(state(other)[key], state(source)[key]) != key.startswith("head")
    assert set(record(same)["inherited_scans"]) == Bundle.open(source).training_scans()
    with pytest.raises(InputError, match="was trained on the held-out case"):
        medrot.train(cohort, "liver_mask", tmp_path / "leak", init=source, settings=still, cv=True)
    with pytest.raises(InputError, match="its network is not that of"):
        medrot.train(cohort, "liver_mask", tmp_path / "unlike", init=trained.folder, settings=still)


def test_a_diverged_run_goes_on_with_a_lower_rate_and_a_budget_ends_a_long_one(cohort, tmp_path):
    long = BRIEF | {"epochs": 10**6}
    with pytest.raises(InputError, match="no longer finite"):
        medrot.train(cohort, "liver_mask", tmp_path, settings=BRIEF | {"learning_rate": 1e30})
    medrot.train(cohort, "liver_mask", tmp_path, settings=long, resume=True, minutes=0.01)
    assert record(tmp_path)["shortened"] and record(tmp_path)["environment"]["torch"] == torch.__version__


def test_torchrun_trains_one_run_and_shares_out_a_cohort(trained, cohort, tmp_path):
    settings = [f"--set={key}={value}" for key, value in (BRIEF | {"batch_size": 4}).items()]
    train = ["train", cohort, "--bundle", "liver_mask", "--fold", "0", "--validation", "0.25", *settings]
    subprocess.run([*TORCHRUN, *train, "-o", tmp_path / "run"], check=True, timeout=300)
    assert record(tmp_path / "run")["environment"]["processes"] == 2 and (tmp_path / "run/held_out/cases.csv").exists()
    subprocess.run(
        [*TORCHRUN, "segment", cohort, "--bundle", trained.folder, "-o", tmp_path / "a"], check=True, timeout=300
    )
    assert [result.status for result in medrot.segment(cohort, trained.folder, tmp_path / "a")] == ["skipped"] * 6


@pytest.mark.parametrize("numbers", [(0, 1, 2, 3), (4, 3, 2, 1)])
def test_sharded_output_equals_unsharded(trained, cohort, tmp_path, cli, numbers):
    table = tmp_path / "t.csv"
    rows = "".join(f"{c.name},{c.image},{c.label}\n" for c in read_cohort(cohort)[:2])
    table.write_text(f"case,image,label\n{rows}lost,no.nii,no.nii")
    for command, files in (("segment", ["*/*.gz", "*/*.png"]), ("prepare", ["cases/*/*", "*.*[gvn]", ".store/*.npy"])):
        arguments = command, table, "--bundle", trained.folder / "first_stage", "-o"
        assert cli(*arguments, tmp_path / f"{command}_whole")[0] == 1
        statuses = [cli(*arguments, tmp_path / command, "--shard", f"{number}/4")[0] for number in numbers]
        assert statuses == [int(number == 2) for number in numbers]
        assert contents(tmp_path / command, *files) == contents(tmp_path / f"{command}_whole", *files) != {}
    assert cli(*arguments, tmp_path / "bad", "--shard", "5/4")[0] == 2
