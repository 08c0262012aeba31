import nibabel as nib
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from monai.data import MetaTensor
from monai.transforms import Compose

from medrot import InputError
from medrot.training import NestedDiceCELoss, PaperDiceLoss, PaperFocalLoss, SlabSampler, SpottingLoss
from medrot.training.store import Prepared
from medrot.transforms import AddZChannel


def stored(folder, name, labels):
    """A scan whose slices are filled with their own numbers, and hold these labels."""
    slices = np.zeros((len(labels), 3, 6, 6), np.float16)
    slices[:, 0] = np.arange(len(labels))[:, None, None]
    slices[:, 1, 2, 3], slices[:, 2, 2, 3] = np.array(labels) > 0, np.array(labels) > 1
    np.save(folder / f"{name}.npy", slices)
    return Prepared(folder / f"{name}.npy", name, 2)


def classes(samples, count):
    return [int(samples[index]["label"].argmax(0).max()) for index in range(count)]


def test_every_batch_holds_each_class_equally(tmp_path):
    scans = [stored(tmp_path, "a", [0] * 60 + [1] * 9 + [2] + [0] * 20), stored(tmp_path, "b", [0] * 30 + [1] * 3)]
    samples = SlabSampler(Compose([])).samples(scans, 0, 6)
    assert (np.sort(np.reshape(classes(samples, 120), (-1, 6))) == [0, 0, 1, 1, 2, 2]).all()
    sample = samples[5]
    assert sample["image"].shape == (1, 6, 6, 8) and (sample["image"].diff() == 1).all()
    assert (sample["label"].sum(0) == 1).all() and torch.equal(sample["image"], samples[5]["image"])
    with pytest.raises(InputError, match="multiple of 3"):
        SlabSampler(Compose([])).samples(scans, 0, 4)


def test_an_absent_class_is_passed_over_and_a_thin_scan_is_padded(tmp_path):
    samples = SlabSampler(Compose([])).samples([stored(tmp_path, "a", [1, 0, 0]), stored(tmp_path, "b", [0])], 0, 3)
    assert classes(samples, 6) == [0, 1] * 3
    assert samples[1]["image"][0, 0, 0].tolist() == [0, 0, 0, 1, 2, 2, 2, 2]
    with pytest.raises(InputError, match="no training scan holds"):
        SlabSampler(Compose([])).samples([stored(tmp_path, "c", [0] * 9)], 0, 3)


@given(st.permutations(range(3)), st.tuples(*[st.sampled_from([1, -1])] * 3))
def test_the_z_channel_runs_from_feet_to_head_in_any_axis_order(axes, flips):
    heights = np.broadcast_to(np.arange(5, dtype=np.float32), (3, 4, 5))
    image = nib.Nifti1Image(heights, np.diag([1.0, 1, 3, 1])).as_reoriented(np.c_[axes, flips])
    out = AddZChannel()(MetaTensor(image.get_fdata()[None].copy(), affine=torch.tensor(image.affine)))
    np.testing.assert_allclose(out[1], image.get_fdata() / 4)
    np.testing.assert_array_equal(out[0], image.get_fdata())


@given(st.integers(0, 99), st.integers(2, 4))
def test_the_losses_are_the_papers(seed, count):
    torch.manual_seed(seed)
    logits, truth = torch.randn(2, count, 3, 4, 5, requires_grad=True), torch.randint(count, (2, 1, 3, 4, 5))
    p, t = logits.softmax(1), torch.zeros_like(logits).scatter(1, truth, 1)
    right = p.gather(1, truth)
    equations = (-(1 - right) * right.log()).mean(), -(p * t).sum() / (p**2 + t**2).sum()
    for loss, expected in zip((PaperFocalLoss(), PaperDiceLoss()), equations, strict=True):
        torch.testing.assert_close(found := loss(logits, t), expected)
        torch.testing.assert_close(
            *(torch.autograd.grad(value, logits, retain_graph=True) for value in (found, expected))
        )


def test_the_nested_loss_scores_the_organ_with_its_lesions():
    p, t = torch.tensor([[[0.5, 0.2], [0.25, 0.2], [0.25, 0.6]]]), torch.tensor([[[0.0, 0], [1, 0], [0, 1]]])
    organ, lesion = 1 - 2 * 1.3 / (0.25 + 0.64 + 2), 1 - 2 * 0.6 / (0.0625 + 0.36 + 1)
    expected = (organ + lesion) / 2 - (np.log(0.25) + np.log(0.6)) / 2
    assert NestedDiceCELoss(smooth=0)(p.log(), t) == pytest.approx(expected)


def test_near_slabs_are_empty_and_in_line_with_the_organ(tmp_path):
    seen = []
    sampler = SlabSampler(Compose([lambda data: seen.append(data) or data]), near=1)
    samples = sampler.samples([stored(tmp_path, "a", [0] * 200 + [1] * 10 + [0] * 200)], 0, 3)
    assert not any(samples[index]["label"][1:].any() for index in range(0, 60, 2))
    assert {data["centre"] for data in seen} == {(2, 3)} and all(140 < data["image"].mean() < 270 for data in seen)


def test_the_spotting_loss_scores_each_tiles_likeliest_pixel():
    p, t = torch.tensor([0.5, 0.4, 0.1]).view(1, 3, 1, 1).repeat(1, 1, 2, 3), torch.zeros(1, 3, 2, 3)
    p[0, :, 1, 1], t[0, 1], t[0, 1:, 0, 0] = torch.tensor([0.1, 0.1, 0.8]), 1, torch.tensor([0.0, 1])
    added = SpottingLoss(tile=2, lone=9)(p.log(), t) - NestedDiceCELoss()(p.log(), t)
    assert added == pytest.approx(-(9 * np.log(0.8) + np.log(0.9)) / 2)
