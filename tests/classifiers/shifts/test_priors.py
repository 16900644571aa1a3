"""Prior correction, against Gaussians whose posteriors are known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar
from scipy.special import softmax
from scipy.stats import norm

from smerl.classifiers.shifts.label_shift.estimation import MixEstimator
from smerl.classifiers.shifts.label_shift.priors import ESTIMATORS, Likelihood, confusion, em
from smerl.classifiers.shifts.label_shift.remix import evidence_of_a_slide, profile_of
from smerl.classifiers.shifts.label_shift.sliding import Slidable

MEANS, USUAL, NEW = np.array([-1.5, 0, 1.5]), np.array([0.5, 0.3, 0.2]), np.array([0.05, 0.15, 0.8])


def rows(mix, count=20_000, seed=0):
    rng = np.random.default_rng(seed)
    return MEANS[y := rng.choice(3, count, p=mix)] + rng.normal(size=count), y


def bayes(x, mix, sharpness=1):
    return softmax(sharpness * (norm.logpdf(x[:, None], MEANS) + np.log(mix)), 1)


@pytest.mark.parametrize("sharpness", [1, 3])
@pytest.mark.parametrize("trained", [USUAL, np.ones(3) / 3])
def test_the_correction_is_bayes_rule_however_the_model_was_sampled_or_scaled(trained, sharpness):
    (x, y), (new, _) = rows(USUAL), rows(NEW, seed=1)
    likelihood = Likelihood.fit(bayes(x, trained, sharpness), y, trained)
    assert likelihood.temperature == pytest.approx(sharpness, rel=0.05)
    assert likelihood.posterior(bayes(new, trained, sharpness), NEW) == pytest.approx(bayes(new, NEW), abs=0.03)
    for estimator in ESTIMATORS.values():
        assert estimator(likelihood, bayes(new, trained, sharpness)) == pytest.approx(NEW, abs=0.04)


def test_em_finds_the_peak_of_the_likelihood():
    likelihood = Likelihood(1.0, np.zeros(2), np.full(2, 0.5), np.zeros((0, 2)), np.zeros(10**6))
    p = np.random.default_rng(0).beta(0.8, 0.4, 50)
    peak = minimize_scalar(lambda s: -np.log(s * p + (1 - s) * (1 - p)).sum() - np.log(s * (1 - s)), bounds=(0, 1)).x
    assert em(likelihood, np.c_[p, 1 - p])[0] == pytest.approx(peak, abs=1e-4)


def test_the_confusion_matrix_by_hand():
    """With recalls of 0.9 and 0.7, a predicted share of 0.78 = 0.9 s + 0.3 (1 - s) means s = 0.8."""
    pairs = np.repeat([[0, 0], [0, 1], [1, 0], [1, 1]], [900, 100, 300, 700], 0)
    likelihood = Likelihood(1.0, np.zeros(2), np.full(2, 0.5), np.eye(2)[pairs[:, 1]], pairs[:, 0])
    assert confusion(likelihood, np.repeat(np.eye(2), [7800, 2200], 0))[0] == pytest.approx(0.8, abs=1e-3)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_without_a_shift_the_usual_mix_is_nearly_always_kept(name):
    def kept(seed):
        (x, y), (new, _) = rows(USUAL, 300, seed), rows(USUAL, 500, seed + 100)
        return MixEstimator(Likelihood.fit(bayes(x, USUAL), y)).decide(name, bayes(new, USUAL)).mix is None

    assert np.mean(list(map(kept, range(40)))) >= 0.9


@pytest.mark.parametrize("seed", range(5))
def test_em_does_not_run_away_with_a_class_that_validation_hardly_has(seed):
    """The model gives a fourth class, which is in no row, the same small probability everywhere."""
    (x, y), (new, _) = rows(USUAL, 500, seed), rows(np.array([0.4, 0.3, 0.3]), 5000, 9)
    held, seen = (np.c_[0.99 * bayes(own, USUAL), np.full(len(own), 0.01)] for own in (x, new))
    assert em(Likelihood.fit(held, y), seen)[3] < 0.01


def test_only_the_true_mix_reads_the_labels():
    (x, y), (new, labels) = rows(USUAL, 1000), rows(NEW, 3000, 1)
    likelihood = Likelihood.fit(bayes(x, USUAL), y)
    found = MixEstimator(likelihood).accuracies(bayes(new, USUAL), labels)
    assert found["em"] - found["none"] > 0.9 * (found["true"] - found["none"]) > 0.1
    guesses = likelihood.posterior(bayes(new, USUAL), em(likelihood, bayes(new, USUAL))).argmax(1)
    assert MixEstimator(likelihood).accuracies(bayes(new, USUAL), 2 - labels)["em"] == np.mean(guesses == 2 - labels)


@given(st.integers(2, 6), st.integers(1, 20), st.integers(1, 20), st.floats(0, 200), st.integers(0, 99))
def test_any_few_rows_give_a_mix_that_rules_no_class_out(classes, known, new, sharpness, seed):
    rng = np.random.default_rng(seed)
    held, seen = (softmax(sharpness * rng.normal(size=(n, classes)), 1).astype(np.float32) for n in (known, new))
    likelihood = Likelihood.fit(held, rng.integers(classes, size=known))
    for estimator in ESTIMATORS.values():
        mix = estimator(likelihood, seen)
        assert mix.min() > 0 and mix.sum() == pytest.approx(1)
        assert likelihood.posterior(seen, mix).sum(1) == pytest.approx(1)


def decision(name, seed, mix=NEW, move=0.0, spread=1.0):
    """The first of five inputs tells the class. All of them `move`, and their noise has this `spread`."""
    rng = np.random.default_rng(seed)
    y, new_y = rng.choice(3, 300, p=USUAL), rng.choice(3, 500, p=mix)
    old, new = rng.normal(size=(300, 5)), spread * rng.normal(size=(500, 5)) + move
    old[:, 0] += MEANS[y]
    new[:, 0] += MEANS[new_y]
    estimator = MixEstimator(Likelihood.fit(bayes(old[:, 0], USUAL), y), profile_of(old, y, 3))
    return estimator.decide(name, bayes(new[:, 0], USUAL), new)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_an_estimate_is_applied_when_only_the_mix_has_moved(name):
    assert np.mean([decision(name, seed).mix is not None for seed in range(30)]) >= 0.9


@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.parametrize("change", [{"move": 0.5}, {"move": np.array([3, 0, 0, 0, 0])}, {"spread": 2}])
def test_an_estimate_is_declined_when_the_classes_look_different(name, change):
    assert all("more than the mix" in decision(name, seed, USUAL, **change).reason for seed in range(10))


def test_a_slide_of_all_rows_is_told_from_a_new_mix_with_the_same_mean():
    (old, y), (remixed, _), (same, _) = rows(USUAL, 500), rows(NEW, 500, 1), rows(USUAL, 500, 2)
    slid, weights = same + MEANS @ (NEW - USUAL), (NEW / USUAL)[y]
    for_slid, for_remixed = (
        evidence_of_a_slide(old[:, None], weights, new, new) for new in (slid[:, None], remixed[:, None])
    )
    assert for_slid > 2 > 0 > for_remixed


@pytest.mark.parametrize(
    ("gap", "move", "share", "applied"), [(1, 0.25, 0.5, 0), (1, 0.5, 0.5, 0), (2, 1, 0.5, 0), (2, 0, 0.9, 1)]
)
def test_a_slide_is_never_taken_for_a_new_mix_even_if_the_scores_saturate(gap, move, share, applied):
    def model(x):
        return softmax(2 * np.tanh(x * gap / 4) * [-1, 1], 1)

    def is_applied(seed):
        rng = np.random.default_rng(seed)
        y, new_y = rng.random((2, 1000, 1)) < [[[0.5]], [[share]]]
        x, new = rng.normal(size=(2, 1000, 1)) + np.array([gap * (y - 0.5), gap * (new_y - 0.5) + move])
        estimator = MixEstimator(Likelihood.fit(model(x), y[:, 0].astype(int)))
        return estimator.decide("em", model(new), None, lambda: Slidable(new, model)).mix is not None

    assert np.mean(list(map(is_applied, range(10)))) == applied


def test_a_model_trained_on_even_classes_is_corrected_for_the_unmoved_mix():
    mix, even = np.array([0.9, 0.07, 0.03]), np.ones(3) / 3
    (x, y), (new, _) = rows(mix, 1000), rows(mix, 1000, 1)
    estimator = MixEstimator(Likelihood.fit(bayes(x, even), y, even))
    assert estimator.decide("em", bayes(new, even)).mix == pytest.approx(mix, abs=0.03)


def test_a_profile_holds_nothing_of_a_class_with_few_rows():
    sketch, labels = np.random.default_rng(0).normal(size=(43, 2)), np.repeat([0, 1, 2], [20, 20, 3])
    assert profile_of(sketch, labels, 3) == profile_of(sketch + 9 * (labels == 2)[:, None], labels, 3)
    assert profile_of(sketch[:9], labels[:9], 3) is None


@given(st.integers(2, 30), st.integers(1, 60), st.integers(1, 20), st.integers(0, 99))
def test_any_few_rows_get_a_mix_or_a_reason(classes, known, new, seed):
    rng = np.random.default_rng(seed)
    held, seen = (softmax(9 * rng.normal(size=(n, classes)), 1).astype(np.float32) for n in (known, new))
    labels = rng.integers(classes, size=known)
    estimator = MixEstimator(Likelihood.fit(held, labels), profile_of(np.ones((known, 1)), labels, classes))
    mix, reason = estimator.decide("em", seen, np.ones((new, 1)))
    assert reason if mix is None else mix.sum() == pytest.approx(1)
