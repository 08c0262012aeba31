"""Whatever the geometry and format, every voxel of a scan and of its mask stays where it is in the patient."""

import shutil

import highdicom
import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from dicom_files import Scan, body, save_dicom
from hypothesis import given, settings
from hypothesis import strategies as st
from nibabel.affines import apply_affine
from scipy.spatial.transform import Rotation

from medrot import InputError
from medrot.io import Volume, load_label, load_scan, read_image, read_label, write_mask
from medrot.io.dicom.seg_writer import write_seg
from medrot.io.scans import ScanFile

DICOM = ["folder", "zip", "enhanced"]
FORMS = [*DICOM, "nii.gz", "nrrd", "nhdr", "mha", "mhd"]


def random_scan(random, tilted, uneven):
    shape = *random.integers(5, 12, 2), 8
    turn = Rotation.random(rng=random) if random.random() < 0.5 else Rotation.create_group("O")[random.integers(24)]
    across, down, normal = turn.as_matrix() * random.uniform((0.4, 0.4, 0.6), (2, 2, 5))[:, None]
    step = (normal + tilted * random.uniform(-0.5, 0.5) * np.linalg.norm(normal) * turn.as_matrix()[1]) * random.choice(
        (-1, 1)
    )
    depths = np.array([0, 1, 2, 3, 5, 7, 9, 11]) if uneven else np.arange(8)
    return Scan(body(shape, random.integers(99)), across, down, random.uniform(-300, 300, 3) + np.outer(depths, step))


def write(scan, form, folder, order):
    if form == "enhanced":
        return save_dicom(scan.enhanced(order), folder / "ct.dcm")
    if form in DICOM:
        scan.write(folder / "ct", order=order)
        return shutil.make_archive(str(folder / "ct"), "zip", folder / "ct") if form == "zip" else folder / "ct"
    axes = np.c_[scan.across, scan.down, scan.positions[1] - scan.positions[0]]
    if form == "nii.gz":
        affine = np.diag([-1, -1, 1, 1]) @ nib.affines.from_matvec(axes, scan.positions[0])
        nib.save(nib.Nifti1Image(scan.hu, affine), folder / "ct.nii.gz")
    else:
        image, spacing = sitk.GetImageFromArray(scan.hu.T), np.linalg.norm(axes, axis=0)
        image.SetSpacing(spacing), image.SetDirection((axes / spacing).ravel()), image.SetOrigin(scan.positions[0])
        sitk.WriteImage(image, folder / f"ct.{form}", bool(order[0] % 2))
    return folder / f"ct.{form}"


def at(array, affine, points, within):
    indices = apply_affine(np.linalg.inv(affine), points)
    assert np.abs(indices - np.rint(indices)).max() <= within
    return array[*np.rint(indices).astype(int).T]


@pytest.mark.filterwarnings("ignore:.*(tilted|uneven)")
@settings(max_examples=120)
@given(st.integers(0, 10**6), st.sampled_from(FORMS), st.booleans(), st.booleans())
def test_scans_and_masks_come_back_at_the_same_world_positions(tmp_path_factory, seed, form, tilted, uneven):
    random, folder = np.random.default_rng(seed), tmp_path_factory.mktemp("world")
    scan = random_scan(random, tilted, uneven and form in DICOM)
    path = write(scan, form, folder, random.permutation(8))
    voxels, truth = np.argwhere(np.ones(scan.hu.shape)), np.digitize(scan.hu, (0, 400)).ravel()
    points, volume = scan.ras(voxels), load_scan(path)
    assert np.array_equal(at(volume.array, volume.affine, points, 0.11), scan.hu.ravel())

    mask = np.digitize(volume.array, (0, 400)).astype(np.uint8)
    write_mask(folder / "mask.nii.gz", mask, like=volume)
    assert np.array_equal(read_label(folder / "mask.nii.gz", like=read_image(path))[0], mask)
    if form != "nii.gz" or not tilted:  # a sheared NIfTI's mask keeps its header, and is shown as the scan is
        itk = sitk.ReadImage(folder / "mask.nii.gz")
        seen = np.array([itk.TransformPhysicalPointToContinuousIndex(point) for point in scan.lps(voxels)])
        assert np.abs(seen - np.rint(seen))[:, 2].max() < 0.02  # on the original slices
        clear = np.abs(seen - np.rint(seen)).max(1) < 0.39  # rounding could go either way for the others
        assert np.array_equal(sitk.GetArrayFromImage(itk).T[*np.rint(seen[clear]).astype(int).T], truth[clear])

    if form in DICOM:
        write_seg(folder / "seg.dcm", mask, ScanFile(path).dicom, {1: "liver", 2: "lesion"}, "test")
        label = read_label(folder / "seg.dcm", like=read_image(path))
        assert np.array_equal(at(label[0].numpy(), volume.affine, points, 0.11), truth)
        seg, drawn = highdicom.seg.segread(folder / "seg.dcm"), np.zeros(scan.hu.shape, int)
        for frame, pixels in zip(seg.PerFrameFunctionalGroupsSequence, seg.pixel_array, strict=True):
            apart = np.abs(scan.positions - frame.PlanePositionSequence[0].ImagePositionPatient).max(1)
            assert apart.min() < 0.001
            drawn[..., apart.argmin()] += pixels.T * frame.SegmentIdentificationSequence[0].ReferencedSegmentNumber
        assert seg.NumberOfFrames == 16 and np.array_equal(drawn.ravel(), truth)


def test_a_label_from_a_tool_that_ignored_the_tilt_is_refused(tmp_path):
    scan = Scan(positions=[(0, 1.1 * k, 3 * k) for k in range(8)])
    volume = load_scan(scan.write(tmp_path / "ct")[0])
    square = volume.affine.copy()
    square[1, 2] = 0
    write_mask(tmp_path / "label.nii", scan.hu > 0, like=Volume(scan.hu, square))
    with pytest.raises(InputError, match="not on the grid"):
        load_label(tmp_path / "label.nii", like=volume)


@given(st.permutations(range(3)), st.lists(st.sampled_from([1, -1]), min_size=3, max_size=3), st.integers(1, 6))
def test_a_scan_loaded_for_its_canonical_array_is_the_same_scan(tmp_path_factory, order, flips, slices):
    voxels = np.random.default_rng(slices).integers(-1000, 300, (5, 4, slices), np.int16)
    image = nib.Nifti1Image(voxels, np.diag([1, 2, 3, 1])).as_reoriented(np.c_[order, flips])
    nib.save(image, file := tmp_path_factory.mktemp("scan") / "scan.nii")
    scan = ScanFile(file).load_canonical()
    assert np.array_equal(scan.array, image.dataobj) and np.array_equal(scan.affine, image.affine)
    assert np.array_equal(scan.canonical().array, voxels) and np.shares_memory(scan.canonical().array, scan.array)
