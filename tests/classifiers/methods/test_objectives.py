"""Each objective against a value worked out another way."""

import math
from itertools import combinations

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from samples import BATCH, DATA, logits, made, nll
from scipy.optimize import linprog, minimize_scalar
from scipy.special import softmax
from scipy.stats import entropy
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import mutual_info_score

from smerl.classifiers.method import Batch
from smerl.classifiers.methods.diversity import divdis
from smerl.classifiers.methods.diversity.divdis import mutual_information
from smerl.classifiers.methods.robust.chi2_dro import chi2_risk
from smerl.classifiers.methods.robust.cvar_dro import cvar
from smerl.classifiers.methods.robust.dfr import refit

losses = st.lists(st.integers(0, 50).map(lambda n: n / 10), min_size=1, max_size=12)


def test_mutual_information_of_hard_predictions_is_scikit_learns():
    predictions = np.random.default_rng(0).integers(0, 3, (3, 50))
    expected = np.mean([mutual_info_score(a, b) for a, b in combinations(predictions, 2)])
    assert float(mutual_information(torch.eye(3)[predictions])) == pytest.approx(expected, abs=1e-6)


def test_heads_that_always_contradict_each_other_share_as_much_as_twins():
    head = torch.eye(2)[[0, 1, 0, 1]]
    for other, expected in [(head, math.log(2)), (1 - head, math.log(2)), (torch.eye(2)[[0, 0, 1, 1]], 0)]:
        assert float(mutual_information(torch.stack([head, other]))) == pytest.approx(expected, abs=1e-6)


def test_divdis_adds_its_two_weighted_terms_to_the_source_loss():
    method = made("divdis", mi_weight=3000, prior_weight=7, batch_size=30)
    method.draw = lambda _: torch.arange(30)
    source = logits(method.model, BATCH.x)
    target = softmax(logits(method.model, DATA.target[method.target_rows[:30]]), -1)
    joint = np.mean([np.outer(a, b) for a, b in zip(*target, strict=True)], axis=0)
    mi = entropy(joint.sum(0)) + entropy(joint.sum(1)) - entropy(joint.ravel())
    prior = np.mean([entropy(own.mean(0), softmax(source, -1).mean((0, 1))) for own in target])
    expected = np.mean([nll(own, BATCH.y) for own in source]) + 3000 * mi + 7 * prior
    assert method.loss(BATCH).item() == pytest.approx(expected, abs=1e-3)


def test_divdis_jitters_source_and_target_alike(monkeypatch):
    monkeypatch.setattr(divdis, "weakly", lambda x: 2 * x)
    method = made("divdis", jitter=True, prior_weight=0, batch_size=30)
    method.draw = lambda _: torch.arange(30)
    source = np.mean([nll(head, BATCH.y) for head in logits(method.model, 2 * BATCH.x)])
    mi = mutual_information(method.model(2 * DATA.target[method.target_rows[:30]]).softmax(-1)).item()
    assert method.loss(BATCH).item() == pytest.approx(source + mi, rel=1e-5)
    assert method.logged["mutual_information"].item() == pytest.approx(mi, rel=1e-3)


def test_divdis_slows_down_for_the_last_quarter():
    method = made("divdis", steps=100, slowdown=10)
    assert method.stages() == (75,) and made("divdis", steps=100).stages() == ()
    for method.step, scale in (74, 1), (75, 0.1):
        assert method.lr_scale() == scale


def test_group_dro_takes_the_exponentiated_step_and_leaves_an_absent_group_alone():
    method = made("group-dro", step_size=0.5)
    method.reweigh(torch.tensor([1.0, 3.0, 4.0, 0.0]).double(), torch.tensor([0, 0, 1, 3]))
    raised = np.exp([1.0, 2.0, 0.0])
    first, second, last = 0.75 * raised / raised.sum()
    assert method.log_q.exp().tolist() == pytest.approx([first, second, 0.25, last])


def test_group_dro_weighs_group_losses_by_q():
    method, group = made("group-dro", step_size=1), DATA.train.group
    batch = Batch(DATA.train, torch.cat([(group == g).nonzero()[:5, 0] for g in range(4)]))
    by_group = nll(logits(method.model, batch.x)[0], batch.y).reshape(4, 5).mean(1)
    assert method.loss(batch).item() == pytest.approx(softmax(by_group) @ by_group, abs=1e-5)


@given(losses, st.floats(0.01, 1))
def test_cvar_is_the_linear_programs_optimum(values, alpha):
    bounds = 0, 1 / (alpha * len(values))
    best = linprog(-np.array(values), A_eq=[np.ones(len(values))], b_eq=[1], bounds=bounds)
    assert float(cvar(torch.tensor(values), alpha)) == pytest.approx(-best.fun, abs=1e-4)


@given(losses, st.floats(0.05, 10))
def test_the_chi2_risk_is_its_duals_optimum(values, radius):
    def dual(eta):
        return eta + math.sqrt((1 + 2 * radius) * np.mean(np.maximum(np.array(values) - eta, 0) ** 2))

    best = minimize_scalar(dual, bounds=(-100, 6), method="bounded", options={"xatol": 1e-9})
    assert float(chi2_risk(torch.tensor(values), radius)) == pytest.approx(best.fun, abs=1e-4)


@given(losses)
def test_the_smallest_balls_give_the_mean(values):
    values = torch.tensor(values)
    assert [float(chi2_risk(values, 0)), float(cvar(values, 1))] == pytest.approx([float(values.mean())] * 2, abs=1e-5)


def test_jtt_upweights_the_first_models_mistakes_and_starts_afresh():
    method = made("jtt", upweight=7)
    before = logits(method.model, DATA.train.x[:])[0]
    assert set(method.sampling().tolist()) == {1}
    method.next_stage()
    assert method.sampling().tolist() == np.where(before.argmax(-1) != DATA.train.y.numpy(), 7, 1).tolist()
    assert not np.allclose(before, logits(method.model, DATA.train.x[:])[0])


@pytest.mark.parametrize(("mistakes", "upweight"), [(1, 100), (8, 24), (150, 1)])
def test_jtts_mistakes_weigh_as_much_as_the_rest_by_default_within_limits(mistakes, upweight):
    method = made("jtt")
    method.mistakes[:mistakes] = True
    assert method.sampling().tolist() == [upweight] * mistakes + [1] * (200 - mistakes)


def test_lff_weighs_rows_by_relative_difficulty_and_gives_the_twin_generalised_cross_entropy():
    method, y = made("lff", q=0.7), BATCH.y.numpy()
    biased, own = (nll(logits(network, BATCH.x)[0], y) for network in (method.twin, method.model))
    b, d = (each / np.where(y, each[y == 1].max(), each[y == 0].max()) for each in (biased, own))
    expected = np.mean(b / (b + d) * own) + np.mean((1 - np.exp(-biased) ** 0.7) / 0.7)
    assert method.loss(BATCH).item() == pytest.approx(expected, abs=1e-5)
    method.weights(torch.zeros(2, 40), BATCH)
    assert method.remembered[0, :40].tolist() == pytest.approx(0.7 * biased, abs=1e-5)


@pytest.mark.parametrize("intra_label", [0, 1])
def test_lisa_pairs_rows_that_share_either_the_label_or_the_attribute(intra_label):
    batch = Batch(DATA.train, torch.arange(200))
    other = made("lisa", intra_label=intra_label).partners(batch)
    assert set((other.y == batch.y).tolist()) == {bool(intra_label)}
    assert set((DATA.train.attribute[other.index] != DATA.train.attribute).tolist()) == {bool(intra_label)}


def test_lisa_mixes_inputs_and_labels_alike():
    method, other = made("lisa"), Batch(DATA.train, torch.arange(40, 80))
    method.partners, method.shares.sample = lambda _: other, lambda shape: torch.full(shape, 0.3)
    mixed = logits(method.model, 0.3 * BATCH.x + 0.7 * other.x)[0]
    expected = np.mean(0.3 * nll(mixed, BATCH.y) + 0.7 * nll(mixed, other.y))
    assert method.loss(BATCH).item() == pytest.approx(expected, abs=1e-5)


def test_dfr_fits_as_if_the_groups_were_of_one_size():
    corners, y = np.array([[-1.0, -1], [-1, 1], [1, -1], [1, 1]]), np.array([0, 0, 1, 1])
    group = np.repeat(np.arange(4), [50, 3, 3, 50])
    layer = refit(corners[group], y[group], group, c=1, subsets=2)
    balanced = LogisticRegression().fit(corners.repeat(3, 0), y.repeat(3))
    assert layer[1] - layer[0] == pytest.approx([*balanced.coef_[0], *balanced.intercept_], abs=1e-4)
    assert layer[1, 1] == pytest.approx(0, abs=1e-4)  # the shortcut


def test_dfr_changes_only_the_last_layer():
    method = made("dfr")
    before = {name: tensor.clone() for name, tensor in method.model.state_dict().items()}
    method.finish()
    changed = {name for name, tensor in method.model.state_dict().items() if not tensor.equal(before[name])}
    assert changed == {"members.0.heads.weight", "members.0.heads.bias"}


@pytest.mark.parametrize(("name", "ids"), [("class-resampling", "y"), ("group-resampling", "group")])
def test_resampling_gives_each_the_same_mass(name, ids):
    mass = torch.bincount(getattr(DATA.train, ids), made(name).sampling())
    assert mass.tolist() == pytest.approx([1] * len(mass))


def test_erm_labels_gives_the_target_rows_their_share():
    method = made("erm-labels", label_share=0.25)
    method.draw = lambda _: torch.arange(100, 110)
    each = nll(logits(method.model, DATA.train.x[:])[0], DATA.train.y)
    assert method.loss(BATCH).item() == pytest.approx(0.75 * each[:40].mean() + 0.25 * each[100:110].mean(), abs=1e-5)


def test_an_ensembles_members_share_no_weights_and_no_batch():
    method = made("ensemble", members=2)
    method.draw = lambda _: torch.arange(40, 80)
    first, second = (nll(own, DATA.train.y) for own in logits(method.model, DATA.train.x[:]))
    assert not np.allclose(first, second)
    assert method.loss(BATCH).item() == pytest.approx(first[:40].mean() + second[40:80].mean(), abs=1e-5)
