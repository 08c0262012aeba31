import csv
import shutil
import subprocess
import sys

import nibabel as nib
import numpy as np
import pytest
from PIL import Image

import medrot
from medrot import InputError


def contents(folder):
    return {file.relative_to(folder): file.read_bytes() for file in folder.glob("cases/[!.]*/*.gz")}


@pytest.fixture
def table(cohort, tmp_path):
    return shutil.copytree(cohort.parent, tmp_path / "in") / cohort.name


def test_the_paper_recipe_gives_its_slices_in_the_right_place(table, tmp_path):
    prepared = medrot.prepare(table, "liver_lesion", tmp_path / "out", recipe="paper")
    row = next(csv.DictReader(prepared.table.read_text().splitlines()))
    image, label, source = (nib.load(tmp_path / "out" / row[key]) for key in ("image", "label", "prepared_from_label"))
    assert len(prepared.done) == 6 and row["fold"] == "0" and image.shape[:2] == (256, 256)
    assert np.allclose(image.header.get_zooms(), (2, 2, 1)) and np.array_equal(image.affine, label.affine)
    assert np.array_equal(image.get_fdata() > 0, label.get_fdata() > 0) and image.get_fdata().max() == 1
    for value in (1, 2):
        ours, theirs = (
            nib.affines.apply_affine(i.affine, np.argwhere(i.get_fdata() == value).mean(0)) for i in (label, source)
        )
        assert np.allclose(ours, theirs, atol=1)
    assert np.array(Image.open(tmp_path / "out/contact_sheet.png")).std() > 10


def test_only_what_changed_is_done_again(cli, table, tmp_path):
    medrot.prepare(table, "liver_mask", tmp_path / "out", workers=1)
    medrot.prepare(table, "liver_mask", tmp_path / "parallel", workers=3)
    for file in contents(tmp_path / "out"):
        assert np.allclose(*(nib.load(tmp_path / top / file).get_fdata() for top in ("out", "parallel")), atol=1e-5)
    scan = nib.load(table.with_name("phantom_01.nii.gz"))
    nib.save(nib.Nifti1Image(np.asarray(scan.dataobj) + 9, scan.affine), table.with_name("phantom_01.nii.gz"))
    table.with_name("phantom_02.nii.gz").write_bytes(b"")
    again = medrot.prepare(table, "liver_mask", tmp_path / "out")
    assert (again.done, len(again.skipped), list(again.errors)) == (["phantom_01"], 4, ["phantom_02"])
    assert "phantom_02" not in again.table.read_text()

    arguments = "prepare", table, "--bundle", "liver_mask", "-o", tmp_path / "out", "--set", "spacing_mm=[5,5,5]"
    status, printed = cli(*arguments)
    assert status == 2 and "--overwrite" in printed
    assert cli(*arguments, "--overwrite")[0] == 1
    assert nib.load(tmp_path / "out/cases/phantom_00/image.nii.gz").header.get_zooms() == (5, 5, 5)


def test_inputs_and_edits_are_never_overwritten(table, tmp_path):
    own = shutil.copy(table, table.with_name("cohort.csv")) if table.name != "cohort.csv" else table
    with pytest.raises(InputError, match="is an input"):
        medrot.prepare(own, "liver_mask", table.parent, overwrite=True)
    written = medrot.prepare(table, "liver_mask", tmp_path / "out").table
    written.write_text(written.read_text().replace(",0,", ",5,"))
    with pytest.raises(InputError, match="has been edited"):
        medrot.prepare(table, "liver_mask", tmp_path / "out")


def test_scans_with_no_label_and_one_file_name(cohort, trained, tmp_path):
    scans = [tmp_path / name / "ct.nii.gz" for name in "ab"]
    for number, scan in enumerate(scans):
        scan.parent.mkdir()
        shutil.copy(cohort.with_name(f"phantom_0{number}.nii.gz"), scan)
    assert medrot.prepare(scans, trained.folder, tmp_path / "out").done == ["a_ct", "b_ct"]
    images = contents(tmp_path / "out")
    assert len(set(images.values())) == len(images) == 2
    cropped = nib.load(tmp_path / "out/cases/a_ct/image.nii.gz")  # to the first stage's liver, on the patient's right
    assert cropped.affine[0, 3] > -50 and cropped.shape[0] * 1.5 < 200


#: Dies without any cleaning up, just before each given rename or replacement of a file.
KILLED = """
import os, sys, medrot, medrot.training.store
command, table, bundle, out, *moments = sys.argv[1:]
for moment in moments:
    if not (child := os.fork()):
        count = iter(range(int(moment)))
        def dying(move):
            return lambda *args: os._exit(9) if next(count, None) is None else move(*args)
        os.replace, os.rename = dying(os.replace), dying(os.rename)
        getattr(medrot, command)(table, bundle, f"{out}{moment}", fold=0) if command == "segment" else (
            medrot.prepare(table, bundle, f"{out}{moment}", workers=1))
        os._exit(0)
    assert os.waitpid(child, 0)[1]
"""


@pytest.mark.skipif(sys.platform != "linux", reason="forks")
@pytest.mark.parametrize("command", ["prepare", "segment"])
def test_a_killed_run_leaves_nothing_that_looks_finished(cohort, trained, tmp_path, command):
    moments, bundle = range(0, 9 if command == "prepare" else 5), trained.folder / "first_stage"
    subprocess.run(
        [sys.executable, "-c", KILLED, command, cohort, bundle, tmp_path / "out", *map(str, moments)], check=True
    )

    def finish(out):
        if command == "segment":
            return [result.mask.read_bytes() for result in medrot.segment(cohort, bundle, out, fold=0)]
        assert not (out / "cohort.csv").exists()
        medrot.prepare(cohort, bundle, out, workers=1)
        return contents(out), {file.name: file.read_bytes() for file in out.glob(".store/[!.]*")}

    whole = finish(tmp_path / "whole")
    assert all(finish(tmp_path / f"out{moment}") == whole for moment in moments)
