import numpy as np
import torch
from hypothesis import given
from hypothesis import strategies as st
from monai.data import MetaTensor
from monai.transforms import Compose

from medrot import transforms as T
from medrot.transforms.composed import compose_geometry


@given(st.integers(0, 10**6), st.booleans(), st.sampled_from([40, 96]))
def test_composed_steps_equal_the_steps_one_by_one(seed, tilted, size):
    random, keys = np.random.default_rng(seed), ["image", "label"]
    affine = np.diag([*random.uniform(0.6, 1.4, 2), random.uniform(0.8, 3), 1])
    affine[1, 2] = 0.3 * tilted
    label, low = np.zeros((1, 60, 56, 40), np.uint8), random.integers(0, 30, 3)
    label[:, *map(slice, low, low + random.integers(4, 30, 3), strict=True)] = seed % 5 > 0
    data = {
        "image": MetaTensor(torch.from_numpy(random.integers(-1000, 1000, label.shape, np.int16)), affine=affine),
        "label": MetaTensor(torch.from_numpy(label), affine=affine),
    }
    steps = [
        T.Resampled(keys), T.PadOrCropd(keys, size, fill=-1000), T.ResizeSlicesd(keys, size // 2),
        T.MaskLiverd("image", "label"),
    ]  # fmt: skip
    (composed,) = compose_geometry(steps)
    ours, plain = composed(data), Compose(steps)(data)
    assert torch.equal(ours["label"], plain["label"]) and torch.equal(ours["image"].affine, plain["image"].affine)
    assert torch.allclose(ours["image"], plain["image"], atol=0.05)
    assert Compose(steps).inverse(ours)["image"].shape == data["image"].shape


@given(st.integers(0, 10**6), st.sampled_from([0, 0.9]), st.sampled_from([np.int16, np.float32]), st.floats(0.7, 4))
def test_clipping_while_resampling_equals_clipping_first(seed, tilt, kind, spacing):
    affine, voxels = np.diag([1, 1.2, 2, 1]), np.random.default_rng(seed).integers(-1000, 1000, (1, 20, 18, 40))
    affine[1, 2] = tilt
    data = {"image": MetaTensor(torch.from_numpy(voxels.astype(kind)), affine=affine)}
    steps = [T.ClipHUd("image", (-40, 160)), T.Resampled("image", spacing, "area", upright=True)]
    (composed,) = compose_geometry(steps)
    assert torch.equal(composed(data)["image"], Compose(steps)(data)["image"])
    assert np.array_equal(data["image"], voxels)
