import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_up_studies import PROBLEMS, SHAPES, coverage
from scipy import stats

from smerl.harness.report.statistics import (
    BOOTSTRAP_FROM,
    difference,
    improvement,
    iqm,
    lowest_share,
    mean,
    profile,
    wilson,
)

matrices = st.builds(
    lambda seed, problems, runs: np.random.default_rng(seed).integers(6, size=(2, problems, runs)).astype(float),
    st.integers(0, 999),
    st.integers(1, 4),
    st.integers(1, 9),
)


def test_runs_with_other_seeds_are_compared_by_welchs_interval():
    a, b = [1.0, 4.0, 2.0, 8.0], [0.0, 1.0, 0.5]
    low, high = stats.ttest_ind(a, b, equal_var=False).confidence_interval()
    assert difference(dict(enumerate(a)), dict(enumerate(b, 10))) == pytest.approx(((low + high) / 2, (high - low) / 2))


@pytest.mark.parametrize(("right", "rows"), [(0, 7), (5, 20), (81, 263), (12, 12)])
def test_wilsons_interval_is_scipys(right, rows):
    assert wilson(right / rows, rows) == pytest.approx(stats.binomtest(right, rows).proportion_ci(method="wilson"))


@given(matrices)
def test_the_aggregates_keep_rliables_definitions(pair):
    ours, theirs = pair
    assert iqm(ours).value == pytest.approx(stats.trim_mean(ours, 0.25, axis=None))
    won = stats.mannwhitneyu(ours, theirs, axis=1, method="asymptotic").statistic
    assert improvement(ours, theirs).value == pytest.approx(won.mean() / ours.shape[1] ** 2)
    assert profile(ours, np.arange(6)) == pytest.approx([np.mean(ours > threshold) for threshold in range(6)])


def test_the_aggregates_match_worked_values():
    value, bounds = iqm([np.array([1.0, 2, 4, 9, 12])])
    # Clipped to 2, 2, 4, 9, 9, the squared deviations sum to 50.8; three runs are kept, so t has 2 degrees of freedom.
    assert (value, bounds[1] - value) == pytest.approx((5, 4.3027 * np.sqrt(50.8 / (3 * 2))), rel=1e-4)
    assert improvement([np.array([1, 3, 5])], [np.array([2, 3])]).value == pytest.approx((0 + 1.5 + 2) / 6)
    assert improvement([np.arange(3) + 9], [np.arange(3)]).bounds == pytest.approx((3 / (3 + 1.96**2), 1), rel=1e-4)


def test_a_problem_with_more_runs_weighs_no_more():
    scores = [np.zeros(2), np.ones(10)]
    assert (mean(scores).mean, iqm(scores).value, profile(scores, np.array([0.5]))[0]) == pytest.approx([0.5] * 3)


def test_the_bootstrap_is_seeded_and_stays_within_each_problem():
    scores = np.random.default_rng(0).normal(size=(2, BOOTSTRAP_FROM)) + np.array([[0], [100]])
    low, high = iqm(scores).bounds
    assert iqm(scores).bounds == (low, high)
    theirs = stats.bootstrap(
        scores,
        lambda *own, axis: stats.trim_mean(np.concatenate(own, axis=axis), 0.25, axis=axis),
        method="percentile",
        random_state=0,
    )
    assert (low, high) == pytest.approx(theirs.confidence_interval, abs=0.03)


def test_one_run_on_any_problem_gives_no_interval():
    scores = [np.array([1.0]), np.arange(50.0)]
    assert (mean(scores).margin, iqm(scores).bounds, improvement(scores, scores).bounds) == (None, None, None)


@pytest.mark.parametrize("seeds", [3, 5, 10])
@pytest.mark.parametrize("problems", PROBLEMS)
@pytest.mark.parametrize("shape", SHAPES)
def test_every_interval_over_runs_covers_92_percent(shape, problems, seeds):
    held = coverage(
        SHAPES[shape], PROBLEMS[problems], seeds, studies=8000, slow_studies=2500 if problems == 1 else 1000
    )
    assert min(held.values()) >= 0.92, held


def test_the_bootstrap_covers_92_percent_where_it_takes_over():
    assert coverage(SHAPES["skewed"], PROBLEMS[1], BOOTSTRAP_FROM, 400, 400)["IQM"] >= 0.92


@pytest.mark.parametrize("shares", [[0.8], [0.7] * 4, [0.7] * 12, [0.3, 0.9, 0.9, 0.95]])
@pytest.mark.parametrize("rows", [20, 200])
def test_the_worst_groups_interval_covers_though_the_worst_is_picked_after_looking(shares, rows):
    seen = np.random.default_rng(0).binomial(rows, shares, size=(1000, len(shares))) / rows
    bounds = [lowest_share([(share, rows) for share in run]).bounds for run in seen.tolist()]
    assert np.mean([low <= min(shares) <= high for low, high in bounds]) >= 0.92
