"""Prior correction, against Gaussians whose posteriors are known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize_scalar
from scipy.special import softmax
from scipy.stats import norm

from smerl.classifiers.tails.priors import ESTIMATORS, Likelihood, accuracies, confusion, em, estimate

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
        return estimate(name, own := Likelihood.fit(bayes(x, USUAL), y), bayes(new, USUAL)) is own.usual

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
    found = accuracies(likelihood, bayes(new, USUAL), labels)
    assert found["em"] - found["none"] > 0.9 * (found["true"] - found["none"]) > 0.1
    guesses = likelihood.posterior(bayes(new, USUAL), em(likelihood, bayes(new, USUAL))).argmax(1)
    assert accuracies(likelihood, bayes(new, USUAL), 2 - labels)["em"] == np.mean(guesses == 2 - labels)


@given(st.integers(2, 6), st.integers(1, 20), st.integers(1, 20), st.floats(0, 200), st.integers(0, 99))
def test_any_few_rows_give_a_mix_that_rules_no_class_out(classes, known, new, sharpness, seed):
    rng = np.random.default_rng(seed)
    held, seen = (softmax(sharpness * rng.normal(size=(n, classes)), 1).astype(np.float32) for n in (known, new))
    likelihood = Likelihood.fit(held, rng.integers(classes, size=known))
    for estimator in ESTIMATORS.values():
        mix = estimator(likelihood, seen)
        assert mix.min() > 0 and mix.sum() == pytest.approx(1)
        assert likelihood.posterior(seen, mix).sum(1) == pytest.approx(1)
