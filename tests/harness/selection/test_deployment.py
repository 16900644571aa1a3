import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import mannwhitneyu

from smerl import InputError
from smerl.harness import Deployment
from smerl.harness.selection.deployment import LEVEL, WINDOWS, has_fallen


def deploy(deployment, means, episodes, rng):
    for _ in range(episodes):
        index = deployment.ask()
        deployment.tell(index, rng.normal(means[index]))
    return deployment


def test_a_fall_is_noticed_within_five_episodes_and_the_candidate_that_now_works_takes_over():
    rng = np.random.default_rng(0)
    deployment = deploy(Deployment(3), [20, 10, 0], 30, rng)
    assert (deployment.chosen, deployment.alarms) == (0, [])
    deploy(deployment, [-50, -40, 0], 15, rng)
    assert (deployment.chosen, deployment.selecting, deployment.alarms) == (2, False, [35])


@given(st.integers(0, 999))
def test_an_alarm_is_a_mann_whitney_test_of_the_last_few(seed):
    rng = np.random.default_rng(seed)
    returns = np.append(rng.normal(size=rng.integers(9, 60)), rng.normal(-3, size=rng.integers(2, 6)))
    least = min(mannwhitneyu(returns[-n:], returns[:-n], alternative="less", method="exact").pvalue for n in WINDOWS)
    assert has_fallen(returns.tolist()) == (least < LEVEL)


@pytest.mark.parametrize("falls", [0, 0.2])
def test_under_one_in_twenty_unchanged_deployments_of_100_episodes_raises_an_alarm(falls):
    rng = np.random.default_rng(0)
    histories = np.where(rng.random((1000, 100)) < falls, -1000, rng.normal(size=(1000, 100))).tolist()
    assert np.mean([any(has_fallen(own[:end]) for end in range(1, 101)) for own in histories]) < 0.05


def test_constant_or_rising_returns_raise_none():
    assert not has_fallen([5.0] * 60) and not has_fallen(list(range(60)))


def test_a_saved_deployment_goes_on_where_it_was():
    rng = np.random.default_rng(0)
    deployment = deploy(deploy(Deployment(3, chosen=1), [0, 0, 0], 20, rng), [0, -50, 9], 9, rng)
    deployment.save("saved.json")
    again = Deployment.load("saved.json")
    assert (again.selecting, again.alarms, again.ask()) == (True, [25], deployment.ask())
    with pytest.raises(InputError, match="was asked for"):
        again.tell((again.ask() + 1) % 3, 0)
