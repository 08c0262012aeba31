"""The wheel, away from the checkout; and what differs on other systems."""

import inspect
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from dicom_files import from_volume
from torch.utils.data import DataLoader

import medrot
from medrot.inference import Bundle
from medrot.io import load_label, read_cohort
from medrot.training.store import Source, Store
from medrot.workflows.phantoms import make_phantom, write_phantoms

ROOT = Path(__file__).parents[1]
ODD = "Zoë's scans, 肝 (1) [a]"


def python(*arguments, **options):
    done = subprocess.run([sys.executable, *map(str, arguments)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_wheel_carries_all_and_segments_where_nothing_can_be_cached(cohort, tmp_path):
    source, site = tmp_path / "source", tmp_path / ODD
    for name in ("medrot", "bundles", "data_prep"):
        shutil.copytree(ROOT / name, source / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    wanted = {file.relative_to(source) for file in source.glob("*/**/*") if file.is_file()}
    python("-m", "pip", "wheel", "--no-deps", "--no-build-isolation", "--no-index", "-w", tmp_path, source)
    python("-m", "pip", "install", "--no-deps", "--no-index", "--no-compile", "-t", site, *tmp_path.glob("*.whl"))
    assert all((site / file).is_file() or (site / "medrot" / file).is_file() for file in wanted)

    for package in site.rglob("__init__.py"):
        package.with_name("__pycache__").touch()  # a file in the folder's place stops even the superuser
    variables = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
    variables |= {"PYTHONPATH": str(site), "HOME": os.devnull, "XDG_CACHE_HOME": os.devnull}
    assert python("-c", "import medrot; print(medrot.__file__)", cwd=tmp_path, env=variables).startswith(str(site))
    scan = cohort.with_name("phantom_00.nii.gz")
    python(site / "bin/medrot", "segment", scan, "--bundle", "liver_lesion", "-o", "out", cwd=tmp_path, env=variables)
    (ours,) = medrot.segment(scan, "liver_lesion", tmp_path / "here")
    theirs = load_label(tmp_path / "out/phantom_00/mask.nii.gz").array
    assert theirs.any() and np.array_equal(theirs, load_label(ours.mask).array)


@pytest.mark.parametrize(
    ("arguments", "unused"),
    [
        ("--help", "numpy"),
        ("segment", "numpy"),
        ("segment SCAN --bundle spleen -o out", "torch"),
        ("inspect SCAN", "torch"),
        ("segment SCAN --bundle liver_mask -o out", "ignite"),
    ],
)
def test_a_command_imports_only_what_it_needs(cohort, tmp_path, arguments, unused):
    words = [cohort.with_name("phantom_00.nii.gz") if word == "SCAN" else word for word in arguments.split()]
    report = "import atexit, sys; atexit.register(lambda: print(list(sys.modules)))"
    command = [sys.executable, "-c", f"{report}; from medrot.cli import console; console()", *words]
    modules = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stdout.splitlines()[-1]
    assert "'medrot.cli'" in modules and f"'{unused}'" not in modules


def test_a_training_ends_without_noise_from_its_libraries(cohort, tmp_path):
    brief = ["--set", "epochs=1", "--set", "steps_per_epoch=2"]
    command = [sys.executable, "-m", "medrot", "train", cohort, "--bundle", "liver_mask", "-o", tmp_path, *brief]
    printed = subprocess.check_output(command, stderr=subprocess.STDOUT, text=True)
    assert printed.splitlines()[-1].startswith("trained: ") and "Warning" not in printed


def test_the_command_leaves_a_bundle_the_rest_of_monai_and_every_package():
    python(
        "-c",
        "from medrot._importing import importing_monai, only_segmenting; only_segmenting()\n"
        "with importing_monai(): import monai, torch\n"
        "import ignite, scipy.signal\n"
        "mask = monai.transforms.KeepLargestConnectedComponent()(torch.tensor([[[1, 0, 1, 1]]]))\n"
        "assert mask.flatten().tolist() == [0, 0, 1, 1]",
    )


def test_spawned_workers_give_the_same_samples(cohort, tmp_path):
    sets = []
    for name in ("liver_mask", "liver_lesion", "kidney_rescap"):
        bundle = Bundle.open(name, ["train.json"])
        scans = [Store(tmp_path / ODD, bundle).prepare(Source(case, bundle)) for case in read_cohort(cohort)[:2]]
        sets.append(torch.utils.data.Subset(bundle.build("sampler")[0].samples(scans, 0, 6), range(6)))
    samples = torch.utils.data.ConcatDataset(sets)
    loader = DataLoader(samples, batch_size=None, num_workers=1, multiprocessing_context="spawn")
    for index, theirs in enumerate(loader):
        torch.testing.assert_close(theirs, samples[index])
    assert index == 17


def test_every_command_takes_spaces_and_other_letters_in_paths(cli, tmp_path):
    home, brief = tmp_path / ODD, ["--set", "epochs=1", "--set", "steps_per_epoch=2"]
    write_phantoms(home / "Ärzte", range(2)).unlink()
    from_volume(make_phantom(2)[0]).write(home / "série 1")
    table, run = home / "übersicht 1.csv", home / "læring 1"
    for command in (
        ["inspect", home / "Ärzte", "-o", table],
        ["prepare", table, "--bundle", "liver_lesion", "-o", home / "prêt"],
        ["train", home / "prêt/cohort.csv", "--bundle", "liver_lesion", "-o", run, *brief],
        ["segment", home / "série 1", "--bundle", run, "--format", "dicom-seg", "-o", home / "résultat 1"],
        ["segment", table, "--bundle", run, "-o", home / "résultat 2"],
        ["evaluate", "--pred", home / "résultat 2", "--ref", table, "--preset", "lits", "-o", home / "nøyaktig"],
        ["compare", home / "nøyaktig", home / "nøyaktig", "-o", home / "差"],
    ):
        status, printed = cli(*command)
        assert status == 0, printed
    assert (home / "résultat 1/série 1/seg.dcm").is_file()
    assert json.loads((home / "nøyaktig/summary.json").read_bytes())["trained_on"] == ["phantom_00", "phantom_01"]
    (home / "visits.csv").write_text(
        "case,patient,date,image,label\n"
        + "".join(f"é{n},Zoë,202{n}-01-31,Ärzte/phantom_00.nii.gz,Ärzte/labels/phantom_00.nii.gz\n" for n in (1, 2)),
        encoding="utf-8",
    )
    strict = ["-X", "warn_default_encoding", "-W", "error::EncodingWarning:medrot"]
    assert "SD" in python(*strict, "-m", "medrot", "track", home / "visits.csv", "-o", home / "suivi é")


@pytest.mark.parametrize("package", [medrot, medrot.io])
def test_signatures_can_be_read_though_their_types_are_imported_late(package):
    functions = [item for name in package.__all__ if inspect.isfunction(item := getattr(package, name))]
    assert functions and all(isinstance(inspect.signature(function), inspect.Signature) for function in functions)
