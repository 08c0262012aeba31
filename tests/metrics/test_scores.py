import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from monai.metrics import compute_average_surface_distance, compute_hausdorff_distance
from scipy import ndimage

from medrot.metrics import score_region, summarize


def voxels(*points, shape=(8, 8, 8)):
    mask = np.zeros(shape, bool)
    for point in points:
        mask[point] = True
    return mask


def test_hand_worked_distances():
    # Prediction to reference: 0 and 6 mm. Reference to prediction: 0.
    score = score_region(voxels((1, 1, 1), (1, 1, 3)), voxels((1, 1, 1)), np.diag([1.0, 2, 3, 1]))
    assert (score.dice, score.mean_sd_mm, score.median_sd_mm, score.hd95_mm) == pytest.approx((2 / 3, 2, 0, 5.7))
    assert (score.pred_ml, score.ref_ml) == pytest.approx((0.012, 0.006))


def test_sheared_grids_give_true_distances():
    affine = np.array([[1.0, 0, 0, 0], [0, 1, 3, 0], [0, 0, 4, 0], [0, 0, 0, 1]])
    assert score_region(voxels((0, 0, 0)), voxels((0, 0, 1)), affine).mean_sd_mm == pytest.approx(5)
    assert score_region(voxels((0, 3, 0)), voxels((0, 0, 1)), affine).mean_sd_mm == pytest.approx(4)


@pytest.mark.filterwarnings("ignore::FutureWarning")
@given(st.integers(0, 999), st.sampled_from("CF"))
def test_distances_equal_monais(seed, order):
    random = np.random.default_rng(seed)
    spacing = random.uniform(0.5, 5, 3).tolist()
    pred, ref = (
        np.asarray(ndimage.gaussian_filter(random.normal(size=(20, 17, 12)), 2) > 0, order=order) for _ in range(2)
    )
    score, pair = (
        score_region(pred, ref, np.diag([*spacing, 1])),
        [torch.tensor(mask)[None, None] for mask in (pred, ref)],
    )
    assert score.mean_sd_mm == pytest.approx(
        compute_average_surface_distance(*pair, True, True, spacing=spacing).item(), abs=1e-4
    )
    assert score.hd95_mm == pytest.approx(
        compute_hausdorff_distance(*pair, True, percentile=95, spacing=spacing).item(), abs=1e-4
    )


def test_no_failure_leaves_or_improves_a_summary():
    some, none = voxels((1, 1, 1), shape=(2, 3, 6)), voxels(shape=(2, 3, 6))
    pairs = (some, some), (none, some), (some, none), (none, none), (None, none)
    scores = [score_region(pred, ref, np.eye(4)) for pred, ref in pairs]
    assert [score.status for score in scores] == ["found", "missed", "invented", "absent", "no_prediction"]
    summary = summarize(scores)
    assert (summary["dice_mean"], summary["dice_mean_where_present"], summary["dice_pooled"]) == (0.25, 0.5, 0.5)
    assert summary["mean_sd_mm"] == pytest.approx(3 * 7 / 4)  # the grid's diagonal is 7
    assert summarize(scores[3:4])["dice_mean"] is None
