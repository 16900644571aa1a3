import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from smerl.errors import InputError
from smerl.harness import Contenders, Deployment, Screening, Selector
from smerl.harness.selection.episodes import make_selector

LEGS = ["front-left", "front-right", "rear-left", "rear-right"]
# An all-rounder that limps on any leg, and a specialist for each leg that falls on the others.
RETURNS = np.vstack([[250, 90, 90, 90, 90], np.column_stack([np.full(4, 230), 20 + 200 * np.eye(4)])])
SCREENING = Screening(RETURNS.tolist(), [("none", 0), *((leg, 1) for leg in LEGS)])


@pytest.mark.parametrize("leg", range(4))
def test_fewer_episodes_than_candidates_find_the_specialist_and_name_its_world(leg):
    evidence = Contenders(5, 4, screening=SCREENING).run(lambda candidate, _: RETURNS[candidate, 1 + leg] - 10)
    assert (evidence.chosen, evidence.resembles[:2]) == (1 + leg, (LEGS[leg], 1))
    assert f"resembles {LEGS[leg]} at 1" in str(evidence)
    assert len(evidence.table({})) == 6


def test_the_all_rounder_is_the_choice_before_any_episode():
    assert Contenders(5, 3, screening=SCREENING).evidence().chosen == 0
    assert SCREENING.strengths() == ["all-rounder", *LEGS]


def test_episodes_overrule_the_screening():
    truth = [-200, -150, -180, -60, -120]  # far below every rehearsed world, and the all-rounder is the worst
    assert Contenders(5, 10, screening=SCREENING).run(lambda candidate, _: truth[candidate]).chosen == 3


def test_untried_rivals_leave_no_verdict_clear_and_failures_are_reported():
    evidence = Contenders(5, 2, 180, SCREENING).run(lambda *_: 5.0)
    assert (evidence.confidence, evidence.verdict) == (0.5, "none-works")


def test_one_fall_in_two_episodes_does_not_show_that_nothing_works():
    selector = Contenders(5, 3, 180, SCREENING)
    for outcome in (220.0, 20.0):
        selector.tell(1, outcome)
    assert selector.evidence().verdict != "none-works"


def test_a_saved_selector_keeps_its_screening(tmp_path):
    selector = Contenders(5, 3, screening=SCREENING)
    selector.tell(selector.ask(), 90.0)
    selector.save(tmp_path / "answers.json")
    assert Selector.load(tmp_path / "answers.json").ask() == selector.ask()
    assert (selector.anew().spent, selector.anew().screening.strengths()) == (0, SCREENING.strengths())


def test_a_deployment_selects_again_within_a_small_budget(tmp_path):
    deployment, rng = Deployment(5, 4, chosen=0, screening=SCREENING), np.random.default_rng(0)
    for episode in range(50):
        candidate = deployment.ask()
        deployment.tell(candidate, RETURNS[candidate, 0 if episode < 35 else 3] + rng.normal())
    deployment.save(tmp_path / "deployment.json")
    loaded = Deployment.load(tmp_path / "deployment.json")
    assert (loaded.chosen, loaded.evidence.resembles[0]) == (3, "rear-left")


def test_bad_screenings_and_selectors_that_cannot_use_one_are_refused():
    with pytest.raises(InputError, match="each of 5 candidates"):
        make_selector("equal", 5, 3, screening=SCREENING)
    with pytest.raises(InputError, match="of 5 candidates, not of 4"):
        Contenders(4, 3, screening=SCREENING)
    with pytest.raises(InputError, match="a return for each"):
        Screening([[1.0], [1.0, 2.0]], [("none", 0)])


@settings(max_examples=25, deadline=None, derandomize=True)
@given(arrays(float, (3, 4), elements=st.floats(-1e4, 1e4)), st.floats(-1e6, 1e6))
def test_any_screening_and_outcome_give_a_finite_belief(returns, outcome):
    screening = Screening(returns.tolist(), [("push", level) for level in range(4)])
    belief = screening.belief(np.array([2.0, 0, 1]), np.array([outcome, np.nan, 0]))
    assert np.isfinite([*belief.losses, *belief.covariances.flat]).all()
    assert belief.most_telling() in range(3)
    assert belief.chances.sum() == pytest.approx(1)
