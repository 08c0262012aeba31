import numpy as np
import pytest
import torch
from monai.data import MetaTensor
from skimage.exposure import equalize_hist

from medrot import transforms as T

HU = np.random.default_rng(0).integers(-50, 200, (4, 12, 10)).astype(np.int16)
MASK = np.random.default_rng(1).integers(0, 3, HU.shape).astype(np.uint8) * np.uint8([[[0]], [[1]], [[1]], [[1]]])
SLICES_FIRST = torch.eye(4)[[2, 1, 0, 3]]
DATA = {"image": MetaTensor(HU[None], affine=SLICES_FIRST), "liver": MetaTensor(MASK[None], affine=SLICES_FIRST)}


def test_equalization_is_per_axial_slice_over_liver_pixels():
    out = T.EqualizeHistogramd("image", "liver")(DATA)["image"]
    assert torch.equal(out.affine, DATA["image"].affine) and not out[0, 0].any()
    for index in (1, 2, 3):
        inside = MASK[index] > 0
        np.testing.assert_allclose(out[0, index], equalize_hist(HU[index], mask=inside) * inside, atol=1e-6)


def test_equalization_per_volume():
    np.testing.assert_allclose(T.EqualizeHistogram(per_slice=False)(DATA["image"])[0], equalize_hist(HU), atol=1e-6)


def test_masking_keeps_liver_and_lesions():
    assert np.array_equal(T.MaskLiverd("image", "liver")(DATA)["image"][0], np.where(MASK > 0, HU, -1000))


def test_a_mask_from_elsewhere_is_refused():
    with pytest.raises(ValueError, match="affines"):
        T.MaskLiver()(DATA["image"], MetaTensor(MASK[None]))
    with pytest.raises(ValueError, match="shape"):
        T.MaskLiver()(DATA["image"], DATA["liver"][:, :1])


def test_centring_removes_the_contrast_level():
    image, mask = torch.tensor([[[100.0, 100, 100, 50, -1000]]]), torch.tensor([[[1, 1, 1, 2, 0]]])
    for level in (0, 30):
        assert T.CentreOnOrgan()(image + level, mask).flatten().tolist() == [0, 0, 0, -1, -22]


def test_clipping_keeps_int16():
    out = T.ClipHUd("image", (-40, 160))(DATA)["image"]
    assert out.dtype == torch.int16 and np.array_equal(out[0], HU.clip(-40, 160))


def test_scaling_puts_fat_at_zero_and_the_organ_at_one():
    image, mask = torch.tensor([[[-40.0, 110, 110, 35]]]), torch.tensor([[[0, 1, 1, 1]]])
    assert T.ScaleToOrgan()(image, mask).flatten().tolist() == [0, 1, 1, 0.5]
    assert T.ScaleToOrgan()(image.clamp(max=0), mask).max() == 0.5
