"""Spending labels on a choice and its refit, by any metric."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import log_softmax, softmax
from sklearn import metrics as sk

from smerl import InputError
from smerl.harness.selection.label_rule import LabelProbes, LabelRule
from smerl.harness.selection.metrics import METRICS, metric_named
from smerl.harness.selection.outlook import accuracy_estimate, half_width, rmse_estimate
from smerl.harness.selection.probes import SelectorSpec
from smerl.harness.selection.refit import Basis, Refitter, fit_classes, predictions_of


def probes_of(outputs, labels, metric="accuracy", groups=None, refits=True, seed=0):
    basis = Basis(outputs, outputs[0, :, :0])
    rule = LabelRule(predictions_of(outputs), 0, metric, groups, lambda k: Refitter(basis, k) if refits else None)
    return LabelProbes(rule, labels, (seed,)), basis


def world(offset=0.0, seed=0, rows=600):
    """A classifier whose log-odds are off by `offset`, and the labels."""
    rng = np.random.default_rng(seed)
    odds = rng.normal(0, 2, rows)
    return np.stack([0 * odds, odds - offset], -1)[None], (rng.logistic(size=rows) < odds).astype(int)


@pytest.mark.parametrize("classes", [2, 4])
def test_the_metrics_are_scikit_learns(classes):
    rng = np.random.default_rng(0)
    p = softmax(rng.integers(0, 3, (2, 90, classes)), -1)  # with many ties
    y = np.minimum(rng.integers(0, classes, 90), rng.integers(0, classes, 90))
    for number, of_candidate in enumerate(p):
        members, scores = (y, of_candidate[:, 1]) if classes == 2 else (np.eye(classes)[y], of_candidate)
        expected = {
            "auroc": sk.roc_auc_score(members, scores),
            "average_precision": sk.average_precision_score(members, scores),
            "log_loss": sk.log_loss(y, of_candidate),
            "macro_f1": sk.f1_score(y, of_candidate.argmax(1), average="macro"),
            "balanced_accuracy": sk.balanced_accuracy_score(y, of_candidate.argmax(1)),
        }
        assert {name: METRICS[name].measure(p, y, None)[number] for name in expected} == pytest.approx(expected)


def test_the_gaps_are_those_worked_by_hand():
    labels, predicted = np.array([1, 1, 0, 0, 1, 1, 0, 0, 1]), [1, 1, 1, 0, 0, 0, 0, 0, 0]
    groups = np.array([0, 0, 0, 0, 1, 1, 1, 1, -1])
    expected = {"accuracy_gap": 0.25, "selection_rate_gap": 0.75, "equalised_odds_gap": 1.0}
    assert {name: METRICS[name].measure(np.eye(2)[predicted][None], labels, groups)[0] for name in expected} == expected


def test_a_metric_must_suit_the_candidates_and_the_rows():
    assert metric_named("Log-Loss", False) == "log_loss"
    with pytest.raises(InputError, match="auroc"):
        metric_named("aurok", False)
    with pytest.raises(InputError, match="--group"):
        probes_of(*world(), metric="accuracy_gap")


def test_newtons_method_finds_the_posteriors_mode_and_curvature():
    rng = np.random.default_rng(0)
    start, shared, each = rng.normal(size=(12, 3)) * 4, rng.normal(size=(12, 3, 2)), rng.normal(size=(12, 2)) * 3
    labels = rng.integers(0, 3, 12)

    def loss(w):
        return w @ w / 2 - log_softmax(start + shared @ w[:2] + each @ w[2:].reshape(2, 3), -1)[range(12), labels].sum()

    fit, step = fit_classes(start, shared, each, labels, np.ones(8)), 1e-3 * rng.normal(size=8)
    assert fit.mean == pytest.approx(minimize(loss, np.zeros(8)).x, abs=0.03)
    curvature = loss(fit.mean + step) + loss(fit.mean - step) - 2 * loss(fit.mean)
    assert curvature == pytest.approx(step @ fit.precision @ step, rel=1e-3)


@pytest.mark.parametrize(("offset", "least_gain", "refits"), [(0, -0.01, (0, 0.5)), (3, 0.1, (0.95, 1))])
def test_a_threshold_moves_on_evidence_and_costs_little_without(offset, least_gain, refits):
    gains, refitted = [], []
    for seed in range(20):
        outputs, labels = world(offset, seed)
        probes, basis = probes_of(outputs, labels, seed=seed)
        refit = probes.select(SelectorSpec("random", 16)).refit
        before, after = ((x.argmax(-1) == labels).mean() for x in (outputs[0], refit(basis) if refit else outputs[0]))
        gains.append(after - before)
        refitted.append(refit is not None)
    assert np.mean(gains) > least_gain and refits[0] <= np.mean(refitted) <= refits[1]


def test_a_head_that_learns_noise_by_heart_is_not_credited_with_it():
    rng, held_out = np.random.default_rng(0), []
    for _ in range(6):
        basis = Basis(4 * rng.normal(size=(1, 16, 2)), np.eye(16))
        rule = LabelRule(predictions_of(basis.outputs), 0, refitter=lambda k, basis=basis: Refitter(basis, k))
        labels = rng.integers(0, 2, 16)
        evidence = LabelProbes(rule, labels).select(SelectorSpec("random", 16), detail=2)
        assert (evidence.refit(basis).argmax(-1) == labels).mean() > 0.8
        held_out.append(evidence.outlook.held_out)
    assert np.mean(held_out) < 0.6


def test_each_metric_finds_the_candidate_that_is_best_by_it():
    [calibrated], labels = world()
    ranks_well = calibrated - [0, 20]
    blurred = calibrated + np.random.default_rng(1).normal(0, 1.5, calibrated.shape)
    for metric, outputs in [("auroc", [blurred, ranks_well]), ("log_loss", [ranks_well, blurred])]:
        evidence = probes_of(np.array(outputs), labels, metric, refits=False)[0].select(SelectorSpec("random", 200))
        assert (evidence.chosen, evidence.verdict) == (1, "clear") and metric in str(evidence)


def test_balanced_accuracy_moves_the_threshold_towards_the_rare_class():
    rng = np.random.default_rng(0)
    odds = rng.normal(-3, 1.5, 800)
    outputs, labels = np.stack([0 * odds, odds], -1)[None], (rng.logistic(size=800) < odds).astype(int)
    probes, basis = probes_of(outputs, labels, "balanced_accuracy")
    refit = probes.select(SelectorSpec("random", 32)).refit
    before, after = (sk.balanced_accuracy_score(labels, x.argmax(-1)) for x in (outputs[0], refit(basis)))
    assert after > before + 0.1


@pytest.mark.parametrize("offset", [0, 1.5])
def test_the_estimate_fits_the_accuracy_though_only_doubtful_rows_are_labelled(offset):
    """An `offset` makes the rare class commoner. That harms the many sure rows, and not the doubtful ones."""
    rng, covered, errors = np.random.default_rng(0), [], []
    for _ in range(40):
        odds = rng.normal(-2, 1.5, 500)
        labels = (rng.logistic(size=500) < rng.uniform(0.6, 1.2) * odds + offset).astype(int)
        probabilities, agreed = predictions_of(np.stack([0 * odds, odds], -1)), np.abs(odds) > 0.5
        asked, accuracy = np.flatnonzero(~agreed)[:16], np.mean((odds > 0) == labels)
        low, middle, high = accuracy_estimate(probabilities, agreed, asked, probabilities[asked], labels[asked])
        covered.append(low <= accuracy <= high and high - low < 0.7)
        errors.append(middle - accuracy)
    assert np.mean(covered) >= 0.85 and abs(np.mean(errors)) < 0.1


def test_the_estimate_covers_an_rmse_that_a_few_large_errors_make_up():
    errors = np.random.default_rng(0).standard_t(4, (300, 16))
    low, _, high = np.array(list(map(rmse_estimate, errors))).T
    assert np.mean((low < 2**0.5) & (high > 2**0.5)) > 0.87


@pytest.mark.parametrize("count", [8, 32, 200])
@pytest.mark.parametrize("freedom", [3, 100])
def test_intervals_cover_what_they_say(count, freedom):
    rng = np.random.default_rng(0)
    widths = [half_width(np.abs(rng.standard_t(freedom, count))) for _ in range(200)]
    assert (np.abs(rng.standard_t(freedom, (2000, 1))) <= widths).mean() == pytest.approx(0.9, abs=0.025)


def test_among_many_classes_a_refit_mends_the_ones_that_its_labels_show():
    rng = np.random.default_rng(0)
    labels = rng.choice([7, 150, 290], 200)
    outputs = (7 * np.eye(300)[labels] + 7.5 * np.outer(labels == 150, np.arange(300) == 151))[None]
    probes, basis = probes_of(outputs, labels)
    refit = probes.select(SelectorSpec("random", 16)).refit
    assert (refit(basis).argmax(-1) == labels).all() and np.flatnonzero(refit.bias).tolist() == [7, 150, 151, 290]


def test_a_choice_that_follows_another_rule_is_not_refitted_on_the_disputed_rows():
    rng = np.random.default_rng(0)
    labels, shortcut = rng.integers(2, size=(2, 600))
    mostly_right = labels ^ (rng.random(600) < 0.15)
    outputs = 8 * np.eye(2)[np.stack([shortcut, mostly_right])]
    evidence = [probes_of(outputs, labels, seed=seed)[0].select(SelectorSpec("disagreement", 16)) for seed in range(5)]
    assert [each.refit for each in evidence if each.chosen == 1] == [None] * 5
