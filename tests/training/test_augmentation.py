import numpy as np
import pytest
import torch
from monai.transforms import Compose
from scipy import ndimage

from medrot.training import (
    RandDecoyd,
    RandIntensityd,
    RandLesiond,
    RandMaskWarpd,
    RandPatchd,
    RandTumoursd,
    SliceSampler,
)
from medrot.training._kernels import warp
from medrot.training.store import Prepared


@pytest.mark.parametrize("seed", range(5))
def test_a_patch_holds_its_centre_and_moves_image_and_label_together(seed):
    label = torch.zeros(1, 90, 50)
    label[0, 68:73, 8:13] = 1
    cut = RandPatchd(40, shift=0.2, degrees=180, zoom=(0.8, 1.25), mirror=True).set_random_state(seed)
    out = cut({"image": torch.cat([label, -label]), "label": label, "centre": (70, 10)})
    assert torch.equal(out["image"], torch.cat([out["label"], -out["label"]])) and 15 < out["label"].sum() < 40


def test_an_unturned_patch_is_a_crop():
    image = torch.rand(2, 20, 30)
    out = RandPatchd(5, shift=0)({"image": image[:1], "label": image[1:], "centre": (7, 21)})
    torch.testing.assert_close(out["image"], image[:1, 5:10, 19:24])


def test_gamma_is_a_power():
    image = torch.linspace(0.1, 3, 500).view(1, 20, 25)
    out = RandIntensityd(1, gain=(0.5, 0.5), gamma=(1.3, 1.3), ceiling=(2, 2))({"image": image})["image"]
    torch.testing.assert_close(out, (image**1.3 / 2).clamp(max=2), atol=5e-4, rtol=0)


def test_contrast_spares_the_mask_and_warping_spares_the_ct():
    data = {"image": torch.rand(4, 32, 32)}
    original = data["image"].clone()
    varied = RandIntensityd(3, gain=(0.5, 0.9), gamma=(1.5, 2)).set_random_state(0)(data)["image"]
    assert (varied[:3] <= original[:3]).all() and torch.equal(varied[3], original[3])
    warped = RandMaskWarpd(3).set_random_state(0)(data)["image"]
    assert torch.equal(warped[:3], original[:3]) and not torch.equal(warped[3], original[3])
    assert torch.equal(data["image"], original)


@pytest.mark.parametrize("seed", range(5))
def test_a_painted_lesion_is_dark_labelled_and_inside_the_organ(seed):
    image = torch.zeros(4, 64, 64)
    image[3, :, :40] = 1
    paint = RandLesiond(1, depths=[-2, 0, 2], radius=(10, 14), contrast=(1, 1), target=True).set_random_state(seed)
    out = paint({"image": image, "label": torch.zeros(1, 64, 64)})
    lesion, ct = out["label"][0] > 0.5, out["image"][1]
    assert ct[lesion].mean() < -0.5 and ct[~lesion].mean() > -0.03 and not lesion[:, 40:].any() and not ct[:, 40:].any()


@pytest.mark.parametrize("seed", range(5))
def test_a_decoy_is_soft_tissue_with_no_label(seed):
    data = {"image": torch.zeros(3, 96, 96), "label": torch.ones(1, 96, 96)}
    out = RandDecoyd(1, depths=[-2, 0, 2]).set_random_state(seed)(data)
    assert out["image"].shape == (3, 96, 96) and not out["label"].any()
    assert ((out["image"][1] > 0.1) & (out["image"][1] < 0.95)).sum() > 200


@pytest.mark.parametrize("seed", range(5))
def test_painted_tumours_darken_the_organ_by_their_share_and_join_the_label(seed):
    image, label = torch.zeros(3, 64, 64), torch.zeros(2, 64, 64)
    image[:, :, :40], label[0, :, :40] = 2, 1
    paint = RandTumoursd(1, depths=[-50, 0, 2], radius=(12, 14), darkening=(0.5, 0.5), most=1).set_random_state(seed)
    out = paint({"image": image, "label": label})
    lesion, ct = out["label"][1] > 0.5, out["image"][1]
    assert 0 < ct[lesion].mean() < 1.2 and ct[:, :40][~lesion[:, :40]].mean() > 1.97 and not ct[:, 40:].any()
    assert torch.equal(out["image"][0], image[0]) and torch.equal(out["label"][0], label[0]) and not label[1].any()
    assert not lesion[:, 40:].any()


@pytest.mark.parametrize("seed", range(5))
def test_the_warp_is_bilinear_with_zeros_outside(seed):
    random = np.random.default_rng(seed)
    planes, matrix = random.random((2, 9, 14)), np.c_[random.normal(size=(2, 2)), random.uniform(0, 9, 2)]
    expected = [
        ndimage.affine_transform(one, matrix, output_shape=(11, 11), order=1, mode="grid-constant") for one in planes
    ]
    assert warp(planes, matrix, 11) == pytest.approx(np.array(expected), abs=1e-5)


@pytest.mark.parametrize("relative", [False, True])
def test_a_fatty_organ_darkens_in_each_slices_own_outline(tmp_path, relative):
    slices = np.ones((3, 2, 20, 20), np.float16)
    slices[:, 1] = np.arange(20) < np.array([5, 10, 15])[:, None, None]
    np.save(tmp_path / "scan.npy", slices)
    sampler = SliceSampler({"target": 1}, [-2, 2], Compose([]), fatty=1, relative=relative)
    image = sampler.samples([Prepared(tmp_path / "scan.npy", "")], 0, 1)[0]["image"][:, 0]
    assert (image < image.max()).sum(1).tolist() == [5, 15] and 0.35 <= image.min() / image.max() <= 0.8
    assert image.max() > 1.2 if relative else image.max() == 1
