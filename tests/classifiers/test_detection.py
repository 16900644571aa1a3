"""Calibration, detectors and their metrics, against values worked out another way."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from samples import BATCH, DATA, logits, made, nll
from scipy.special import log_softmax, softmax
from scipy.stats import mannwhitneyu

from smerl.classifiers.detection import calibration, metrics
from smerl.classifiers.detection.detector import doubt
from smerl.classifiers.detection.likelihood_ratio import LEVELS, Made
from smerl.classifiers.detection.vim import Residual

ROWS = st.lists(st.tuples(st.integers(0, 6), st.booleans()), min_size=2, max_size=30).map(
    lambda rows: tuple(map(np.array, zip(*rows, strict=True)))
)


def test_fpr95_counts_the_negatives_flagged_when_95_percent_of_the_positives_are():
    outliers, familiar = np.r_[0.5, 2.5, np.full(18, 9)], np.array([1, 2, 3, 4, 0, 0, 0, 0, 0, 0])
    found = metrics.ranking(np.r_[outliers, familiar], np.arange(30) < 20)
    assert found == pytest.approx({"fpr95": 0.2, "auroc": 194 / 200, "aupr": (18 + 19 / 21 + 20 / 24) / 20})


@given(ROWS)
def test_auroc_is_the_chance_of_ranking_a_pair_rightly(rows):
    scores, positive = rows
    found = metrics.ranking(scores, positive)["auroc"]
    if 0 < positive.mean() < 1:
        assert found * positive.sum() * (~positive).sum() == pytest.approx(
            mannwhitneyu(scores[positive], scores[~positive])[0]
        )
    else:
        assert np.isnan(found)


@given(ROWS, st.floats(0, 1))
def test_the_threshold_answers_the_most_rows_that_reach_the_accuracy(rows, accuracy):
    scores, right = rows
    sizes = [(scores <= x).sum() for x in scores if right[scores <= x].mean() >= accuracy - 1e-12]
    threshold = metrics.accuracy_threshold(scores.astype(float), right, accuracy)
    assert (0 if threshold is None else (scores <= threshold).sum()) == max(sizes, default=0)


def test_mcc_and_the_area_under_the_response_rate_curve():
    scores, right = np.arange(4.0), np.array([True, False, True, False])
    found = metrics.mistakes(scores, right, metrics.error_threshold(np.arange(4.0), np.array([1, 1, 1, 0], bool)))
    assert (found["mcc"], found["aurra"]) == pytest.approx((2 / 12**0.5, (1 + 1 / 2 + 2 / 3 + 1 / 2) / 4))


def test_a_confidence_of_one_has_no_bin_of_its_own():
    assert calibration.expected_error(np.array([0.95, 1]), np.array([True, False]), 10) == pytest.approx(0.475)


def test_the_rms_error_has_bins_of_equal_size():
    found = calibration.rms_error(np.array([0.5, 0.6, 0.9, 1]), np.array([1, 1, 1, 0]), rows=2)
    assert found == pytest.approx(0.45)


def test_logits_scaled_by_three_get_a_temperature_of_three():
    rng = np.random.default_rng(0)
    own = 2 * rng.normal(size=(5000, 4))
    assert calibration.fit_temperature(3 * own, (own + rng.gumbel(size=own.shape)).argmax(1)) == pytest.approx(
        3, rel=0.05
    )
    assert calibration.fit_temperature(own, own.argmax(1)) == 1


@given(st.integers(0, 999), st.sampled_from([0.01, 1, 1000]))
def test_a_temperature_never_raises_the_loss(seed, scale):
    rng = np.random.default_rng(seed)
    own, y = scale * rng.normal(size=(8, 3)), rng.integers(3, size=8)
    assert nll(own / calibration.fit_temperature(own, y), y).mean() <= nll(own, y).mean()


def test_doubt_ranks_as_the_highest_probability_and_does_not_round_to_a_tie():
    own = np.random.default_rng(0).normal(size=(30, 4))
    assert (doubt(own).argsort() == (-softmax(own, 1).max(1)).argsort()).all()
    assert doubt(np.array([200.0, 0])) < doubt(np.array([100.0, 0]))


def test_vims_residual_is_the_distance_from_the_principal_subspace():
    features = torch.randn(200, 6, generator=torch.Generator().manual_seed(0)).double() * torch.arange(1, 7)
    weight, bias = features[:2], features[2, :2]
    centred = features.numpy() - np.linalg.lstsq(weight.numpy(), -bias.numpy(), rcond=None)[0]
    principal = np.linalg.svd(centred)[2][:3]
    expected = np.linalg.norm(centred - centred @ principal.T @ principal, axis=1)
    assert Residual.fit(features, weight, bias)(features) == pytest.approx(expected)


def test_the_autoregressive_models_probabilities_sum_to_one():
    everything = torch.cartesian_prod(*[torch.arange(LEVELS)] * 3)
    assert (-Made(3)(everything)).exp().sum().item() == pytest.approx(1, abs=1e-4)


def test_outlier_exposure_adds_the_cross_entropy_from_the_uniform_distribution():
    method = made("outlier-exposure", outlier_weight=3)
    method.draw = lambda _: torch.arange(30)
    strange = -log_softmax(logits(method.model, DATA.outliers[:30])[0], 1) @ [0.5, 0.5]
    expected = nll(logits(method.model, BATCH.x)[0], BATCH.y).mean() + 3 * strange.mean()
    assert method.loss(BATCH).item() == pytest.approx(expected, rel=1e-5)
