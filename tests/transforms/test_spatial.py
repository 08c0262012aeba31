import numpy as np
import pytest
import SimpleITK as sitk
import torch
from hypothesis import assume, given
from hypothesis import strategies as st
from monai.data import MetaTensor
from monai.transforms import Compose, Invertd, Orientation, Spacing
from nibabel.affines import apply_affine, from_matvec, voxel_sizes
from scipy import ndimage
from scipy.spatial.transform import Rotation

from medrot import InputError
from medrot import transforms as T
from medrot.transforms.resampling import Grid, resample


def tensor(array, affine):
    return MetaTensor(torch.as_tensor(array)[None], affine=torch.as_tensor(affine))


def world(image):
    return apply_affine(image.affine.numpy(), np.indices(image.shape[1:]).transpose(1, 2, 3, 0))


def field(points):
    return 300 * np.sin(points @ [0.05, 0.03, -0.04]) + points @ [1.0, -2.0, 0.5]


@st.composite
def scans(draw):
    """A smooth function of world position, sampled in any axis order, perhaps oblique and sheared."""
    random = np.random.default_rng(draw(st.integers(0, 999)))
    axes = np.eye(3)[draw(st.permutations(range(3)))] * random.choice([-1, 1], 3)
    axes = Rotation.from_rotvec(random.normal(size=3) * draw(st.sampled_from([0, 0.02, 0.2]))).as_matrix() @ axes
    axes[:, 2] += draw(st.sampled_from([0, 0.3])) * axes[:, 1]
    image = tensor(
        np.zeros(random.integers(22, 30, 3)), from_matvec(axes * random.uniform(0.6, 2.5, 3), random.normal(0, 50, 3))
    )
    values = field(world(image)).astype(np.float32)
    return tensor(np.asfortranarray(values) if draw(st.booleans()) else values, image.affine)


def interior(out, image, margin=6):
    indices = apply_affine(np.linalg.inv(image.affine.numpy()), world(out))
    return ((indices > margin) & (indices < np.array(image.shape[1:]) - 1 - margin)).all(-1)


@given(scans(), st.booleans(), st.sampled_from([("cubic", 0.05), ("linear", 2), ("area", 2)]))
def test_resampling_keeps_each_value_at_its_world_position(image, upright, mode):
    out = T.Resample(1.0, mode[0], upright)(image)
    np.testing.assert_allclose(voxel_sizes(out.affine.numpy()), 1, atol=1e-6)
    inner = interior(out, image)
    np.testing.assert_allclose(out[0].numpy()[inner], field(world(out))[inner], atol=mode[1])
    if upright:
        assert out.affine.diagonal()[:3].min() > 0.99


@given(scans())
def test_cubic_resampling_equals_monais_on_noise(image):
    assume(np.abs(voxel_sizes(image.affine.numpy()) - 1).min() > 2e-3)  # MONAI leaves such a spacing as it is
    image = tensor(np.random.default_rng(0).normal(0, 300, image.shape[1:]).astype(np.float32), image.affine)
    ours, theirs = T.Resample()(image), Spacing((1, 1, 1), mode=3)(image)
    assert ours.shape == theirs.shape
    np.testing.assert_allclose(ours.affine, theirs.affine, atol=1e-4)
    inner = interior(ours, image)
    np.testing.assert_allclose(ours[0].numpy()[inner], theirs[0].numpy()[inner], atol=1)


def test_cubic_resampling_equals_simpleitks_up_to_the_borders():
    array = np.random.default_rng(0).integers(-1000, 1000, (81, 71, 41)).astype(np.int16)
    ours = T.Resample()(tensor(array, np.diag([0.7, 0.8, 2.5, 1])))
    image = sitk.GetImageFromArray(array.T)
    image.SetSpacing((0.7, 0.8, 2.5))
    theirs = sitk.Resample(
        image, list(ours.shape[1:]), sitk.Transform(), sitk.sitkBSpline, outputPixelType=sitk.sitkFloat32
    )
    np.testing.assert_allclose(ours[0], sitk.GetArrayFromImage(theirs).T, atol=0.01)


@pytest.mark.parametrize("shape", [(5, 6, 1), (2, 2, 2), (9, 8, 7)])
@pytest.mark.parametrize("spacing", [0.3, 0.6, 4.0])
@pytest.mark.parametrize("mode", ["cubic", "area", "nearest"])
def test_no_border_is_lost_on_thin_scans(shape, spacing, mode):
    array = np.full(shape, 100.0)
    out = T.Resample(mode=mode)(tensor(array, np.diag([spacing] * 3 + [1])))
    np.testing.assert_allclose(out, 100, atol=1e-3)


@given(st.integers(0, 999), st.sampled_from([("nearest", 0), ("linear", 1), ("cubic", 3)]))
def test_any_affine_map_equals_scipys(seed, mode):
    random = np.random.default_rng(seed)
    array, shape = random.normal(size=random.integers(1, 9, 3)).astype(np.float32), (20, 18, 17)
    axes = Rotation.random(rng=random).as_matrix() * 0.5
    target = Grid(from_matvec(axes, np.array(array.shape) / 2 - axes @ shape / 2 - 0.49), shape)
    points, last = world(tensor(np.zeros(shape), target.affine)), np.array(array.shape) - 1
    clear = np.abs(points % 1 - 0.5).min(-1) > 1e-5  # rounding decides a point midway between two voxels
    expected = ndimage.map_coordinates(array, points.clip(0, last).transpose(3, 0, 1, 2), order=mode[1], mode="mirror")
    expected[((points < -0.5) | (points > last + 0.5)).any(-1)] = -7
    arguments = torch.from_numpy(array)[None], Grid(np.eye(4), array.shape), target, mode[0], -7
    np.testing.assert_allclose(resample(*arguments)[0].numpy()[clear], expected[clear], atol=1e-4)
    for level in (-8, -0.3, 0.3):
        wrong = resample(*arguments, above=level)[0].numpy() != (expected > level)
        assert not wrong[clear & (np.abs(expected - level) > 1e-4)].any()


def test_area_mode_averages_noise_away():
    noise = tensor(np.random.default_rng(0).normal(size=(60, 60, 60)), np.eye(4))
    assert T.Resample(3, "area")(noise).std() < 0.25 < 0.9 < T.Resample(3, "linear")(noise).std()


@pytest.mark.parametrize("upright", [False, True])
def test_a_grid_past_the_limit_is_refused(upright):
    with pytest.raises(InputError, match="too large"):
        T.Resample(upright=upright)(tensor(np.zeros((60, 60, 60)), np.diag([40.0, 40, 40, 1])))


def test_a_plain_tensor_is_refused():
    with pytest.raises(TypeError, match="MetaTensor"):
        T.Resample()(torch.zeros(1, 4, 4, 4))


def ball_labels(image):
    distance = np.linalg.norm(world(image) - world(image).mean((0, 1, 2)), axis=-1)
    return tensor(np.select([distance < 3.5, distance < 6], [5.0, 1.0]), image.affine)


@given(scans())
def test_the_papers_geometry_inverts_through_monai(image):
    keys, label = ["image", "label"], ball_labels(image)
    steps = Compose(
        [T.Resampled(keys), T.PadOrCropd(keys, 128), T.ResizeSlicesd(keys, 64), T.RandLeftRightFlipd(keys, 1)]
    )
    data = steps({"image": image, "label": label})
    assert sorted(data["image"].shape).count(64) >= 2 and set(data["label"].unique().tolist()) <= {0, 1, 5}
    back = Invertd("pred", steps, "image", nearest_interp=False)({**data, "pred": data["image"].clone()})["pred"]
    assert back.shape == image.shape
    np.testing.assert_allclose(back.affine, image.affine, atol=1e-6)
    inner = interior(image, image, margin=9)
    np.testing.assert_allclose(back[0].numpy()[inner], image[0].numpy()[inner], atol=8)
    labels = steps.inverse(data)["label"]
    assert set(labels.unique().tolist()) <= {0, 1, 5}
    assert 2 * ((labels > 0) & (label > 0)).sum() / ((labels > 0).sum() + (label > 0).sum()) > 0.8


def test_halving_neither_shifts_nor_shrinks_labels():
    image = tensor(np.zeros((128, 128, 2)), np.eye(4))
    points = world(image)
    label = tensor((np.abs(points[..., :2] - [60.2, 70.2]).max(-1) < 21.5).astype(np.uint8), np.eye(4))
    out = T.ResizeSlices(64)(label)
    assert out.dtype == torch.uint8 and 4 * int(out.sum()) == pytest.approx(int(label.sum()), rel=0.06)
    np.testing.assert_allclose(world(out)[out[0] > 0].mean(0), points[label[0] > 0].mean(0), atol=0.51)


def test_pad_or_crop_works_in_the_axial_plane_of_a_slices_first_file():
    array = np.random.default_rng(0).integers(-1000, 0, (3, 10, 4)).astype(np.int16)
    image = tensor(array, np.eye(4)[[2, 1, 0, 3]])
    transform = T.PadOrCrop(6)
    out = transform(image)
    assert out.dtype == torch.int16
    assert np.array_equal(out[0], np.pad(array[:, 2:8], ((0, 0), (0, 0), (1, 1)), constant_values=array.min()))
    assert np.array_equal(world(out)[:, :, 1:5], world(image)[:, 2:8])
    assert np.array_equal(transform.inverse(out)[0, :, 2:8], array[:, 2:8])
    padded = T.PadOrCropd(["image", "label"], 12, fill=-3000)(
        {"image": image, "label": tensor(array * 0 + 2, image.affine)}
    )
    assert padded["image"][0, 0, 0, 0] == -3000 and padded["label"][0, 0, 0, 0] == 0


@given(scans())
def test_flip_swaps_left_and_right_in_any_axis_order(image):
    ras, flip = Orientation("RAS", labels=None), T.LeftRightFlip()
    assert torch.equal(ras(flip(image)).as_tensor(), ras(image).as_tensor().flip(1))
    assert torch.equal(flip.inverse(flip(image)).as_tensor(), image.as_tensor())


def test_random_flip_takes_all_keys_or_none():
    image = tensor(np.arange(8.0).reshape(2, 2, 2), np.eye(4))
    flip = T.RandLeftRightFlipd(["image", "label"]).set_random_state(0)
    results = [flip({"image": image, "label": image}) for _ in range(100)]
    assert all(torch.equal(result["image"], result["label"]) for result in results)
    assert all(torch.equal(flip.inverse(result)["image"], image) for result in results)
    assert 35 < sum(torch.equal(result["image"], image) for result in results) < 65
    assert torch.equal(T.RandLeftRightFlip(prob=1)(image), image.flip(1))


def test_crop_to_mask_keeps_a_margin_in_millimetres():
    affine, mask = np.diag([1.0, 2, 5, 1]), np.zeros((30, 30, 30), np.uint8)
    mask[10:12, 1:4, 28] = 1
    crop = T.CropToMaskd("mask", "mask", margin_mm=5)
    out = crop({"mask": tensor(mask, affine)})
    assert np.array_equal(out["mask"][0], mask[5:17, :7, 27:]) and out["mask"].affine[:3, 3].tolist() == [5, 0, 135]
    assert np.array_equal(crop.inverse(out)["mask"][0], mask)
