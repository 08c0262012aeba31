import pytest
import torch

from medrot.training import RandDecoyd, RandIntensityd, RandLesiond, RandMaskWarpd, RandPatchd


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
