"""From a hospital's export to a SEG, as a user would go."""

import csv
import json
import shutil

import highdicom
import monai.bundle
import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from dicom_files import Scan, edit, from_volume, save_dicom

import medrot
from medrot.io import load_label, load_scan
from medrot.workflows.phantoms import make_phantom


@pytest.fixture(scope="module")
def phantom():
    scan, label = make_phantom(0)
    return scan, label


def test_dicom_gives_the_mask_that_nifti_gives_and_a_seg_of_it(cli, trained, phantom, tmp_path, save):
    scan = from_volume(phantom[0])
    files, volume = scan.write(tmp_path / "export/ct"), load_scan(tmp_path / "export")
    scan.sibling(SeriesNumber=7).write(tmp_path / "export/late")
    arguments = "segment", tmp_path / "export", "--bundle", trained.folder, "-o", tmp_path / "out"
    status, printed = cli(*arguments)
    assert status == 2 and "--series 7" in printed
    assert cli(*arguments, "--series", 2)[0] == 0 and not (tmp_path / "out/export/seg.dcm").exists()
    for skipped in (False, True):
        status, printed = cli(*arguments, "--series", 2, "--format", "dicom-seg")
        assert status == 0 and ("skipped" in printed) == skipped and "Surname" not in printed
    assert cli(*arguments, "--series", 7)[0] == 2  # another scan's result is there

    (twin,) = medrot.segment(save("twin.nii", volume.array, volume.affine), trained.folder, tmp_path / "out")
    mask = nib.load(tmp_path / "out/export/mask.nii.gz").get_fdata()
    assert (mask == 1).any() and (nib.load(twin.mask).get_fdata() != mask).sum() <= 3  # NIfTI rounds the affine
    seg = highdicom.seg.segread(tmp_path / "out/export/seg.dcm")
    uids = [highdicom.imread(file).SOPInstanceUID for file in files]
    assert np.array_equal(seg.get_pixels_by_source_instance(uids, combine_segments=True).T, mask)
    assert [seg.get_segment_description(n).segmented_property_type.value for n in (1, 2)] == ["10200004", "52988006"]
    assert seg.ReferencedSeriesSequence[0].SeriesInstanceUID == scan.tags["SeriesInstanceUID"]
    assert (seg.PatientID, seg.StudyInstanceUID) == ("4711", scan.tags["StudyInstanceUID"])
    assert "Surname" not in (tmp_path / "out/export/run.json").read_text()

    config, out = str(trained.folder / "configs/inference.json"), tmp_path / "monai"
    monai.bundle.run(
        config_file=config, image=str(tmp_path / "export"), series=2, format="dicom-seg", output_dir=str(out)
    )
    assert highdicom.seg.segread(out / "export/seg.dcm").PixelData == seg.PixelData


def test_an_enhanced_files_frames_are_referenced(trained, phantom, tmp_path):
    scan = from_volume(phantom[0])
    order = np.random.default_rng(0).permutation(len(scan.positions))
    file = save_dicom(enhanced := scan.enhanced(order), tmp_path / "ct.dcm")
    (result,) = medrot.segment(file, trained.folder, tmp_path / "out", format="dicom-seg")
    frames = highdicom.seg.segread(result.seg).get_pixels_by_source_frame(
        enhanced.SOPInstanceUID, list(range(1, len(order) + 1)), combine_segments=True
    )
    drawn = {tuple(np.round(scan.ras([(0, 0, k)])[0], 1)): frame.T for k, frame in zip(order, frames, strict=True)}
    mask = nib.load(result.mask)
    for k in range(len(order)):
        assert np.array_equal(drawn[tuple(np.round(mask.affine @ (0, 0, k, 1), 1)[:3])], mask.dataobj[..., k])


def test_a_tilted_uneven_series_is_scored_and_shown_in_place(trained, phantom, tmp_path):
    whole = from_volume(phantom[0])
    count = len(whole.positions)
    kept = [*range(count // 2), *range(count // 2, count, 2)]
    positions = whole.positions[kept] + np.outer(kept, whole.down * 0.37)
    scan = Scan(whole.hu[..., kept], whole.across, whole.down, positions)
    scan.write(tmp_path / "ct")
    (result,) = medrot.segment(tmp_path / "ct", trained.folder, tmp_path / "out", format="dicom-seg")
    assert len(result.notices) >= 2
    shown, mask = (sitk.ReadImage(result.mask.with_name(name)) for name in ("straight_scan.nii.gz", "mask.nii.gz"))
    assert shown.IsSameImageGeometryAs(mask)
    liver = np.argwhere(sitk.GetArrayFromImage(mask).T > 0)
    centre = mask.TransformContinuousIndexToPhysicalPoint(liver.mean(0))
    ours = load_label(result.seg, load_scan(tmp_path / "ct"))
    assert np.allclose(
        nib.affines.apply_affine(ours.affine, np.argwhere(ours.array).mean(0)) * (-1, -1, 1), centre, atol=0.3
    )

    label = phantom[1][..., kept]
    save_dicom(scan.seg({"Tumor": label == 2, "Liver": label > 0}), tmp_path / "reference.dcm")
    for name, file in (("own", result.seg), ("reference", tmp_path / "reference.dcm")):
        (tmp_path / f"{name}.csv").write_text(f"case,image,label\nct,ct,{file}\n")
    assert {row["dice"] for row in medrot.evaluate(tmp_path / "out", tmp_path / "own.csv").rows} <= {1.0}
    assert medrot.evaluate(tmp_path / "out", tmp_path / "reference.csv").rows[0]["dice"] > 0.8  # matched by name


def test_a_seg_needs_dicom_with_uids(cli, cohort, tmp_path):
    for file in Scan().write(tmp_path / "ct"):
        edit(file, SOPInstanceUID="")
    for scan, cause in ((tmp_path / "ct", "UIDs are blank"), (cohort.with_name("phantom_00.nii.gz"), "is not DICOM")):
        status, printed = cli(
            "segment", scan, "--bundle", "liver_mask", "--format", "dicom-seg", "-o", tmp_path / "out"
        )
        assert status == 2 and cause in printed and not (tmp_path / "out").exists()


def test_each_patient_of_an_export_is_a_case_and_inputs_are_not_written_into(trained, tmp_path):
    for patient in ("a", "b", "c"):
        files = Scan(tags={"PatientID": patient}).write(tmp_path / "export" / patient / "DICOM")
    files[3].unlink()
    shutil.make_archive(str(tmp_path / "export/b"), "zip", tmp_path / "export/b")
    shutil.rmtree(tmp_path / "export/b")
    results = medrot.segment(tmp_path / "export", trained.folder, tmp_path / "out")
    assert [(result.case, result.status) for result in results] == [("a", "done"), ("b", "done"), ("c", "failed")]
    (one,) = medrot.segment(sorted(tmp_path.glob("export/a/DICOM/*")), trained.folder, tmp_path / "out")
    assert one.case == "DICOM"
    with pytest.raises(medrot.InputError, match="is an input"):
        medrot.segment(tmp_path / "export/a", trained.folder, tmp_path / "export")


def test_inspect_prepare_and_train_on_structures_with_the_hospitals_names(cli, tmp_path):
    for number in range(3):
        volume, label = make_phantom(number)
        scan, label = from_volume(volume, PatientID=str(number)), label
        scan.write(tmp_path / f"export/{number}/ct")
        masks = {"Met 1": label == 2, "Body": scan.hu > -500, "Leber": label > 0}
        save_dicom(scan.seg(masks), tmp_path / f"export/structures/{9 - number}.dcm")
    assert cli("inspect", tmp_path / "export", "-o", tmp_path / "plain.csv")[0] == 0
    quick = "--bundle", "liver_lesion", "--set", "epochs=1", "--set", "steps_per_epoch=2"
    status, printed = cli("train", tmp_path / "plain.csv", *quick, "-o", tmp_path / "refused")
    assert status == 2 and "Leber (3)" in printed and "--label-map" in printed

    label_map = "--label-map", "leber=liver", "--label-map", "Met*=2, *=0"
    assert cli("prepare", tmp_path / "plain.csv", *quick[:2], *label_map, "-o", tmp_path / "ready")[0] == 0
    stored = {file: file.stat().st_mtime_ns for file in tmp_path.glob("ready/.store/*.npy")}
    assert cli("train", tmp_path / "ready/cohort.csv", *quick, "-o", tmp_path / "run")[0] == 0
    assert len(stored) == 6 and stored == {
        file: file.stat().st_mtime_ns for file in tmp_path.glob("ready/.store/*.npy")
    }
    assert len(json.loads((tmp_path / "run/training.json").read_text())["scans"]) == 3
    row = next(csv.DictReader((tmp_path / "ready/cohort.csv").read_text().splitlines()))
    prepared, truth = nib.load(tmp_path / "ready" / row["label"]), make_phantom(0)
    volume_ml = np.count_nonzero(prepared.dataobj) * abs(np.linalg.det(prepared.affine))
    expected = np.count_nonzero(truth[1]) * abs(np.linalg.det(truth[0].affine))
    assert volume_ml == pytest.approx(expected, rel=0.03)
