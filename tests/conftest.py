import os
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
import torch
from hypothesis import settings

import medrot
from medrot.cli import main
from medrot.io.files import write_csv
from medrot.io.pairs import Pair, pair_rows, write_pair
from medrot.workflows.phantoms import write_phantoms

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("needs CUDA")


@pytest.fixture(scope="session")
def data():
    """The folder of real scans."""
    folder = Path(os.environ.get("MEDROT_TEST_DATA", "no such folder"))
    if not (folder / "liver/cases.csv").is_file():
        pytest.skip("MEDROT_TEST_DATA does not name the real data")
    return folder.resolve()


@pytest.fixture(scope="session")
def cohort(tmp_path_factory):
    """Six phantoms in three folds."""
    return write_phantoms(tmp_path_factory.mktemp("phantoms"), range(6), folds=3)


@pytest.fixture(scope="session")
def trained(cohort, tmp_path_factory):
    """A small cascade, trained on the phantoms without fold 0 (phantoms 0 and 3)."""
    small = {"network_def.widths": [8, 16, 16, 32], "learning_rate": 0.01, "batch_size": 8, "patch_size": 64}
    settings = {"epochs": 4, "steps_per_epoch": 75, **small, **{f"first_stage.{key}": small[key] for key in small}}
    return medrot.train(cohort, "liver_lesion", tmp_path_factory.mktemp("run"), fold=0, settings=settings)


@pytest.fixture(scope="session")
def pairs(tmp_path_factory):
    """Sixteen patients with five pairs each. One in five has a dark core and grows, and one has no label."""
    folder, random, made = tmp_path_factory.mktemp("pairs"), np.random.default_rng(0), []
    radii = np.hypot(*(np.indices((64, 64)) - 31.5))[..., None]
    for n in range(80):
        sizes, grows = random.uniform(10, 20, 2), [True, False, False, False, None][n % 5]
        made.append(Pair(f"c{n}", f"p{n // 5}", folder / f"{n}.nii", mask=folder / f"m{n}.nii", grows=grows))
        write_pair(
            made[-1], random.normal(70, 10, (64, 64, 2)) - 120 * bool(grows) * (radii < sizes / 2), radii < sizes
        )
    write_csv(folder / "pairs.csv", pair_rows(made, folder))
    return folder / "pairs.csv"


@pytest.fixture
def save(tmp_path):
    """Writes an array as NIfTI with nibabel alone."""

    def write(name, array, affine=None):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        nib.save(nib.Nifti1Image(array, np.eye(4) if affine is None else affine), path)
        return path

    return write


@pytest.fixture
def cli(capsys):
    """Runs the command line; gives the exit status and all that it printed."""

    def run(*arguments):
        capsys.readouterr()
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = stop.code
        return status, "".join(capsys.readouterr())

    return run
