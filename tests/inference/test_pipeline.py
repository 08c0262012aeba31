import json
import shutil

import numpy as np
import pytest
import torch
from monai.data import MetaTensor
from monai.inferers import SliceInferer

from medrot import InputError
from medrot.inference import (
    Bundle,
    DropDoubtfuld,
    KeepGivenOrgand,
    KeepOrgand,
    RefineOrgand,
    SliceStackInferer,
    ToScanGridd,
)


def test_sliding_windows_equal_monais_slice_inferer():
    torch.manual_seed(0)
    network, volume = torch.nn.Conv2d(2, 3, 5, padding=2), torch.randn(1, 2, 50, 37, 6)
    expected = SliceInferer(spatial_dim=2, roi_size=(24, 24), mode="gaussian", sigma_scale=0.25)(volume, network)
    torch.testing.assert_close(SliceStackInferer(window=24)(volume, network), expected, rtol=0, atol=1e-4)


def test_neighbours_become_channels_and_the_ends_repeat():
    volume = torch.stack([torch.arange(5.0), -torch.arange(5.0)]).view(1, 2, 1, 1, 5)
    out = SliceStackInferer(neighbours=[-2, 0, 1], batch_size=2)(volume, torch.clone)
    assert out[0, :, 0, 0].tolist() == [[0, 0, 0, 1, 2], [0, 1, 2, 3, 4], [1, 2, 3, 4, 4], [0, -1, -2, -3, -4]]


def test_the_organ_is_the_largest_sure_region_with_holes_filled():
    probability = torch.zeros(1, 40, 20, 20)
    probability[0, 1:11, 1:11, 1:11], probability[0, 4:6, 4:6, 4:6] = 0.99, 0  # 8 ml with a hole
    probability[0, 15:18, 1:4, 1:4] = 0.99  # smaller
    probability[0, 20:] = 0.6  # larger, but doubtful
    pred = MetaTensor(probability, affine=torch.diag(torch.tensor([2.0, 2, 2, 1])))

    def mask(step):
        return ToScanGridd()(step({"pred": pred, "scan": pred}))["pred"][0].numpy()

    assert np.array_equal(mask(KeepOrgand(5)), np.pad(np.ones((10, 10, 10)), ((1, 29), (1, 9), (1, 9))))
    assert not mask(KeepOrgand(10, plenty_ml=65)).any()
    assert np.array_equal(mask(KeepOrgand(10, plenty_ml=60)), probability[0] == 0.6)
    assert np.array_equal(mask(DropDoubtfuld(0.2)), probability[0] > 0.9)


def test_the_second_stage_overrules_the_first_only_where_it_is_sure_and_never_the_user():
    def line(*values):
        return MetaTensor(
            torch.tensor(values).float().view(-1, 8, 1, 1), affine=torch.diag(torch.tensor([10.0, 10, 10, 1]))
        )

    organ = line([1, 1, 1, 1, 0, 0, 0, 0])
    logits = line([0] * 8, [-5, -0.5, 5, 0, 0, 0.5, -5, 5], [-20, -20, -20, 9, 9, -20, -20, -20])

    def mask(**given):
        data = RefineOrgand(trust=1)({"pred": logits, "organ": organ, "scan": organ, **given})
        return KeepGivenOrgand()(ToScanGridd()(data))["pred"].flatten().tolist()

    assert mask() == [0, 1, 1, 2, 2, 0, 0, 0]
    assert mask(given_organ=organ.byte()) == [1, 1, 1, 2, 0, 0, 0, 0]


@pytest.mark.parametrize(
    ("probability", "contrast", "clear", "kept"),
    [
        (0.96, 0.1, 0.2, True), (0.94, 0, 0.2, False), (0.55, -0.2, 0.2, True), (0.94, 0.3, 0.2, False),
        (0.82, -0.1, 0.2, True), (0.8, -0.1, 0.2, False),  # the odds asked are the root of 19: 0.813
        (0.94, -0.5, None, False),
    ],
)  # fmt: skip
def test_a_dark_lesion_need_not_be_sure(probability, contrast, clear, kept):
    image, logits = torch.ones(1, 20, 9, 7), torch.zeros(3, 20, 9, 7)
    logits[0], logits[2] = -30, -30
    for start, chance, change in ((3, probability, contrast), (13, 0.6, 0)):
        place = (slice(start, start + 3), slice(3, 6), slice(2, 5))
        logits[2][place], image[0][place] = np.log(chance / (1 - chance)), 1 + change
    image[0, 2, 3:6, 2:5] = 0  # fat on one side
    data = {"pred": logits, "image": image, "organ": torch.ones_like(image)}
    step = RefineOrgand(least_ml=0.02, sure=0.95, clear=clear)
    lesion = step({key: MetaTensor(value) for key, value in data.items()})["pred"][1]
    assert (lesion[:10] > 0.5).sum() == 27 * kept and not lesion[10:].any()


@pytest.mark.parametrize(
    ("size", "sure", "kept"), [(8, 1, False), (8, 3, True), (40, 4, False), (40, 6, True), (1, 0, False)]
)
def test_a_share_of_a_lesion_must_be_sure_unless_plenty_is(size, sure, kept):
    logits, affine = torch.zeros(3, 50, 1, 1), torch.diag(torch.tensor([10.0, 10, 10, 1]))  # 1 ml a voxel
    logits[0], logits[2], logits[2, :size], logits[2, :sure] = -30, -30, 1, 9
    data = {"pred": MetaTensor(logits, affine=affine), "organ": torch.ones(1, 50, 1, 1)}
    assert (RefineOrgand(least_share=0.25, plenty_ml=5)(data)["pred"][1] > 0.5).sum() == size * kept


@pytest.mark.parametrize("sure", [0, 1])
def test_a_clearly_dark_lesion_is_kept_however_sure_others_must_be(sure):
    image, logits = torch.ones(1, 9, 9, 7), torch.zeros(3, 9, 9, 7)
    logits[0], logits[2] = -30, -30
    logits[2, 3:6, 3:6, 2:5], image[0, 3:6, 3:6, 2:5] = 1, 0.5
    data = {"pred": MetaTensor(logits), "image": MetaTensor(image), "organ": torch.ones_like(image)}
    assert (RefineOrgand(least_ml=0.02, sure=sure, clear=0.2)(data)["pred"][1] > 0.5).sum() == 27


def test_a_lesion_with_no_surroundings_must_be_sure():
    data = {key: MetaTensor(torch.ones(1, 4, 4, 4)) for key in ("image", "organ")}
    for odds, kept in ((2.0, 0), (3.0, 64)):
        data["pred"] = MetaTensor(torch.tensor([-30, 0, odds]).view(3, 1, 1, 1).repeat(1, 4, 4, 4))
        assert (RefineOrgand(sure=0.95, clear=0.2)(data)["pred"][1] > 0.5).sum() == kept


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"epoch": 1}, "did you mean epochs"), ({"network_def.widht": 1}, "no setting"), ({"epochs": "many"}, "a number")],
)
def test_misspelt_settings_are_refused(settings, cause):
    with pytest.raises(InputError, match=cause):
        Bundle.open("liver_mask", ["train.json"]).with_settings(settings)


def test_settings_hash_follows_references_and_nothing_else():
    bundle = Bundle.open("liver_lesion", ["train.json"])
    same, other = bundle.with_settings({"epochs": 1}), bundle.with_settings({"spacing_mm": [1, 1, 1]})
    assert (
        same.settings_hash("preprocessing")
        == bundle.settings_hash("preprocessing")
        != other.settings_hash("preprocessing")
    )


class Payload:
    def __reduce__(self):
        return print, ("code ran",)


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda root: (root / "models/model.pt").unlink(), "medrot train"),
        (lambda root: (root / "models/model.pt").write_bytes(b"junk"), "damaged"),
        (lambda root: torch.save({"weight": torch.ones(1)}, root / "models/model.pt"), "not the weights"),
        (lambda root: torch.save(Payload(), root / "models/model.pt"), "damaged"),
        (lambda root: (root / "configs/metadata.json").write_text(json.dumps({"medrot_format": 2})), "newer medrot"),
        (lambda root: (root / "configs/inference.json").write_text("{"), "cannot be read"),
    ],
)
def test_nothing_runs_on_wrong_weights(trained, tmp_path, damage, cause, capsys):
    root = shutil.copytree(trained.folder / "first_stage", tmp_path / "bundle")
    damage(root)
    with pytest.raises(InputError, match=cause):
        Bundle.open(root).network()
    assert "code ran" not in capsys.readouterr().out
