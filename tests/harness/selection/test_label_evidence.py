"""The default candidate, and the verdicts that labels can give."""

import numpy as np
import pytest
from scipy.stats import binom

from smerl.harness import Active, Disagreement, Random, Selector
from smerl.harness.selection.label_evidence import LabelEvidence


def candidates(*right):
    """Probabilities of two classes, on rows whose label is always 1."""
    return np.eye(2)[np.array(right, int)]


def duel(wins, losses):
    """A rival, then the default."""
    rival = np.array([1] * wins + [0] * losses)
    return Disagreement(candidates(rival, 1 - rival), wins + losses, default=1).run(lambda _: 1)


@pytest.mark.parametrize(("wins", "losses", "chosen"), [(2, 0, 1), (3, 0, 0), (10, 6, 1), (11, 5, 0), (16, 0, 0)])
def test_the_default_is_left_only_on_evidence(wins, losses, chosen):
    assert duel(wins, losses).chosen == chosen


def test_a_worse_rival_costs_under_half_a_point_and_a_far_better_one_is_taken():
    left = np.array([duel(wins, 16 - wins).chosen == 0 for wins in range(17)])
    for chance in np.linspace(0, 0.5, 26):  # they differ on half of the rows
        assert binom.pmf(range(17), 16, chance) @ left * 0.5 * (1 - 2 * chance) < 0.005
    assert binom.pmf(range(17), 16, 0.9) @ left > 0.99


def test_many_rivals_do_not_win_by_luck():
    rng = np.random.default_rng(0)
    found = [Random(candidates(*rng.random((30, 16)) < 0.5), 16, default=0).run(lambda _: 1) for _ in range(200)]
    assert np.mean([evidence.chosen != 0 for evidence in found]) <= 0.25
    assert np.mean([evidence.verdict == "clear" for evidence in found]) <= 0.025


def test_confidence_counts_every_candidate_that_could_have_won_by_luck():
    winner, loser = [1] * 6, [0] * 6
    assert LabelEvidence([winner, loser], 0).verdict == "clear"
    assert LabelEvidence([winner, loser, loser], 0).confidence == pytest.approx(1 - 2 / 2**6)


def test_the_rows_furthest_apart_never_make_a_clear_verdict():
    first = np.array([0.99] * 16 + [0.45] * 200)  # it wins those rows, and loses all the others
    probabilities = np.stack([np.c_[1 - first, first], np.c_[first, 1 - first]])
    evidence = Active(probabilities, 16).run(lambda _: 1)
    assert (evidence.chosen, evidence.verdict) == (0, "too-close")
    assert "not a random sample" in str(evidence)


def test_none_works_when_random_rows_show_it():
    evidence = Random(candidates([0] * 100, [0] * 100), 16).run(lambda _: 1)
    assert evidence.ceiling == pytest.approx(1 - 0.05 ** (1 / 16))
    assert evidence.verdict == "none-works"
    assert str(evidence).startswith("No candidate works")


def test_failing_where_candidates_differ_says_nothing_of_the_rows_where_they_agree():
    probabilities = np.eye(3)[[[0] * 20 + [2] * 180, [1] * 20 + [2] * 180]]
    selector = Disagreement(probabilities, 16, minimum=0.85)
    evidence = selector.run(lambda _: 2)
    assert evidence.means == [0, 0]
    assert evidence.ceiling > 0.9
    assert evidence.verdict == "too-close"
    assert "10% of rows" in str(evidence)
    selector.save("saved.json")
    assert Selector.load("saved.json").evidence() == evidence


@pytest.mark.parametrize("kind", [Disagreement, Random, Active])
def test_a_candidate_at_the_minimum_is_seldom_said_not_to_work(kind):
    rng, right = np.random.default_rng(0), np.arange(100) < 70
    pairs = [candidates(right, right ^ (rng.random(100) < 0.1)) for _ in range(200)]
    found = [kind(pair, 16, seed=seed, minimum=0.7).run(lambda _: 1) for seed, pair in enumerate(pairs)]
    assert np.mean([evidence.verdict == "none-works" for evidence in found]) <= 0.05
