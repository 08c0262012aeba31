import json
import shutil
import socket

import monai.bundle
import nibabel as nib
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage
from scipy.spatial.transform import Rotation

import medrot
from medrot import InputError
from medrot.workflows import case_folder


def voxels(path):
    return np.asarray(nib.load(path).dataobj)


def dice(first, second):
    return 2 * (first & second).sum() / (first.sum() + second.sum())


@pytest.fixture(scope="module")
def scan(cohort):
    """Held out of the training."""
    return cohort.with_name("phantom_00.nii.gz")


@pytest.fixture(scope="module")
def mask(trained):
    return trained.folder / "held_out/phantom_00/mask.nii.gz"


def test_the_mask_lies_on_the_scan_and_matches_the_truth(scan, mask):
    written, truth = nib.load(mask), voxels(scan.parent / "labels" / scan.name)
    assert written.get_data_dtype() == np.uint8 and np.array_equal(written.affine, nib.load(scan).affine)
    assert dice(voxels(mask) > 0, truth > 0) > 0.9 and dice(voxels(mask) == 2, truth == 2) > 0.6
    record = json.loads(mask.with_name("run.json").read_text())
    assert record["volumes_ml"]["liver"] == pytest.approx(
        (voxels(mask) > 0).sum() * np.prod(written.header.get_zooms()) / 1000, abs=0.01
    )


def test_the_overlay_shows_the_liver_on_the_viewers_left(mask):
    pixels = np.array(Image.open(mask.with_name("overlay.png")))[:-32]
    columns = np.nonzero((pixels == (86, 180, 233)).all(-1))[1] % (pixels.shape[1] // 3)
    assert columns.mean() < 0.4 * pixels.shape[1] / 3 and (pixels == (255, 120, 0)).all(-1).any()


@settings(max_examples=6)
@given(order=st.permutations(range(3)), flips=st.lists(st.sampled_from([1, -1]), min_size=3, max_size=3))
def test_any_axis_order_gives_the_same_mask(scan, mask, trained, tmp_path_factory, order, flips):
    folder, turn = tmp_path_factory.mktemp("turned"), np.c_[order, flips]
    nib.save(nib.load(scan).as_reoriented(turn), folder / "scan.nii")
    (result,) = medrot.segment(folder / "scan.nii", trained.folder, folder)
    assert np.array_equal(voxels(result.mask), nib.load(mask).as_reoriented(turn).dataobj)
    assert np.array_equal(nib.load(result.mask).affine, nib.load(folder / "scan.nii").affine)


@pytest.mark.parametrize("tilt", ["oblique", "sheared"])
def test_tilted_scans_give_the_same_liver(scan, mask, trained, save, tmp_path, tilt):
    image, shape = nib.load(scan), (120, 110, 50)
    skew = (
        Rotation.from_euler("xz", [15, 25], degrees=True).as_matrix()
        if tilt == "oblique"
        else [[1, 0, 0], [0, 0.94, 0], [0, 0.34, 1]]
    )
    axes = np.asarray(skew) @ np.diag([-2.5, -2.5, 4])
    affine = nib.affines.from_matvec(axes, -axes @ shape / 2)
    matrix = np.linalg.inv(image.affine) @ affine
    tilted = ndimage.affine_transform(voxels(scan), matrix, output_shape=shape, order=1, cval=-1000)
    (result,) = medrot.segment(save("tilted.nii", tilted, affine), trained.folder, tmp_path)
    assert (
        dice(voxels(result.mask) > 0, ndimage.affine_transform(voxels(mask), matrix, output_shape=shape, order=0) > 0)
        > 0.92
    )


def test_monai_bundle_run_gives_the_same_mask_offline(scan, mask, trained, tmp_path, monkeypatch):
    monkeypatch.setattr(socket, "socket", None)
    options = {
        "config_file": str(trained.folder / "configs/inference.json"),
        "image": str(scan),
        "output_dir": str(tmp_path),
    }
    monai.bundle.run(**options)
    assert np.array_equal(voxels(tmp_path / "phantom_00/mask.nii.gz"), voxels(mask))
    monai.bundle.run(**options, overwrite=True, **{"postprocessing#transforms#0#least_ml": 1e6})
    assert np.array_equal(voxels(tmp_path / "phantom_00/mask.nii.gz"), voxels(mask) > 0)
    with pytest.raises(RuntimeError) as failure:
        monai.bundle.run(**options, output_folder="elsewhere")
    assert "did you mean output_dir" in str(failure.value.__cause__)


def test_a_given_liver_mask_replaces_the_first_stage(scan, trained, save, tmp_path):
    bundle = shutil.copytree(trained.folder, tmp_path / "bundle", ignore=shutil.ignore_patterns("first_stage"))
    truth, affine = voxels(scan.parent / "labels" / scan.name), nib.load(scan).affine
    (result,) = medrot.segment(
        scan, bundle, tmp_path / "a", liver_mask=save("m.nii", np.uint8(255) * (truth > 0), affine)
    )
    assert np.array_equal(voxels(result.mask) > 0, truth > 0) and dice(voxels(result.mask) == 2, truth == 2) > 0.6
    with pytest.raises(InputError, match="one label"):
        medrot.segment(scan, bundle, tmp_path / "b", liver_mask=save("organs.nii", truth * 3, affine))
    with pytest.raises(InputError, match="first_stage"):
        medrot.segment(scan, bundle, tmp_path / "c")


def test_a_bad_case_stops_nothing_and_finished_cases_are_skipped(scan, trained, tmp_path, cli):
    for name in ("a", "b", "c"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "ct.nii.gz").write_bytes(scan.read_bytes()[: 5000 if name == "b" else None])
    files, out = sorted(tmp_path.glob("*/ct.nii.gz")), tmp_path / "out"
    status, printed = cli("segment", *files, "--bundle", trained.folder, "-o", out)
    assert status == 1 and "b_ct: failed" in printed and "truncated" in printed and "3/3" in printed
    assert sorted(path.name for path in out.iterdir()) == ["a_ct", "c_ct"]
    shutil.copy(scan, files[1])
    (out / "c_ct/mask.nii.gz").unlink()
    assert [result.status for result in medrot.segment(files, trained.folder, out)] == ["skipped", "done", "done"]


def test_other_results_are_neither_reused_nor_lost(scan, trained, tmp_path):
    copy, out = shutil.copy(scan, tmp_path / "ct.nii.gz"), tmp_path / "out"
    (first,) = medrot.segment(copy, trained.folder, out)
    before = first.mask.read_bytes()
    with pytest.raises(InputError, match="another bundle"):
        medrot.segment(copy, trained.folder / "first_stage", out)
    with pytest.raises(InputError, match="is an input"):
        medrot.segment(copy, trained.folder, out, liver_mask=first.mask, overwrite=True)
    shutil.copy(scan.with_name("phantom_01.nii.gz"), copy)
    with pytest.raises(InputError, match="another scan"):
        medrot.segment(copy, trained.folder, out)
    first.mask.with_name("run.json").unlink()
    with pytest.raises(InputError, match=r"no run\.json"):
        medrot.segment(copy, trained.folder, out)
    assert first.mask.read_bytes() == before
    medrot.segment(copy, trained.folder, out, overwrite=True)
    assert first.mask.read_bytes() != before


def test_an_interrupted_case_leaves_nothing(scan, trained, tmp_path, monkeypatch, cli):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(case_folder, "write_json", interrupt)
    assert cli("segment", scan, "--bundle", trained.folder, "-o", tmp_path)[0] == 130
    assert not list(tmp_path.iterdir())
