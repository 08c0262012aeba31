import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

from medrot import InputError
from medrot.metrics import classification_summary
from medrot.metrics.classification import Predictions


def by_hand(labels, scores):
    predicted, classes = scores.argmax(1), [1] if scores.shape[1] == 2 else range(scores.shape[1])
    each = []
    for own in classes:
        true, said = labels == own, predicted == own
        area = stats.mannwhitneyu(scores[true, own], scores[~true, own]).statistic / true.sum() / (~true).sum()
        each.append(
            [2 * (true & said).sum() / (true.sum() + said.sum()), said[true].mean(), 1 - said[~true].mean(), area]
        )
    a, b = ((hot := np.eye(scores.shape[1])[side]) - hot.mean(0) for side in (labels, predicted))
    matthews = (a * b).sum() / (np.sqrt((a * a).sum() * (b * b).sum()) or 1)
    figures = dict(zip(("f1", "sensitivity", "specificity", "auc"), np.mean(each, 0), strict=True))
    return figures | {"accuracy": np.mean(labels == predicted), "matthews": matthews}


@given(st.integers(2, 5), st.integers(0, 999))
def test_figures_follow_their_definitions_with_ties_and_weights(classes, seed):
    random = np.random.default_rng(seed)
    labels = np.r_[:classes, random.integers(classes, size=20)]
    scores, weights = random.integers(0, 6, (len(labels), classes)) / 5, random.integers(1, 4, len(labels))
    found = Predictions(labels, scores)
    assert found.figures() == pytest.approx(by_hand(labels, scores))
    weighted = {key: value[0] for key, value in found.weighted(weights[:, None].astype(float)).items()}
    assert weighted == pytest.approx(by_hand(labels.repeat(weights), scores.repeat(weights, 0)))


@pytest.mark.parametrize("shift", [0, 2.5])
def test_the_auc_interval_covers_with_few_clustered_patients(shift):
    random, covered = np.random.default_rng(0), []
    for _ in range(100):
        patients = np.arange(20).repeat(3)
        labels = (patients < 5).astype(int)
        scores = shift * labels + (random.normal(size=20)[patients] + random.normal(size=60)) / 2**0.5
        low, high = classification_summary(labels, special.expit(scores), patients.tolist())["intervals"]["auc"]
        covered.append(low <= stats.norm.cdf(shift / 2**0.5) <= high)
    assert np.mean(covered) >= 0.9


def test_a_perfect_small_sample_keeps_a_wide_interval():
    summary = classification_summary([0] * 10 + [1] * 4, [0.1] * 10 + [0.9] * 4)
    assert summary["auc"] == 1 and summary["intervals"]["auc"][0] < 0.8
    assert summary["intervals"]["f1"][0] == pytest.approx(2 / (1 + 0.025**-0.25))
    assert summary["intervals"]["sensitivity"] == pytest.approx([0.025**0.25, 1])


def test_undefined_figures_and_bad_input():
    summary = classification_summary([0, 0], [0.2, 0.7], ["a", "a"])
    assert summary["auc"] is summary["sensitivity"] is summary["intervals"]["accuracy"] is None
    for labels, scores in (([0, 2], [0.1, 0.2]), ([0, 1], [0.1, np.nan]), ([0], [0.1, 0.2]), ([0.5, 1], [0.1, 0.2])):
        with pytest.raises(InputError):
            classification_summary(labels, scores)
