import gymnasium as gym
import numpy as np
import pytest
from toys import CHEETAH, POINT

from smerl.agents.evaluation.rollouts import Episode, play, play_one, returns_of
from smerl.agents.evaluation.summary import OnlineSummary, distances, recognised
from smerl.envs import PushShift
from smerl.envs.making import make_env
from smerl.envs.sweeps import SWEEPS


def steer(observations, candidates):
    """Candidate 0 takes the diagonal; candidate 1 first goes along x."""
    actions = np.ones((len(observations), 2), np.float32)
    actions[(candidates == 1) & (observations[:, 0] < 3.4), 1] = 0
    return actions * (observations < 3.4)


def test_batched_episodes_equal_those_played_one_by_one():
    shifts = [SWEEPS[POINT]["obstacle"].at(2.0)]
    direct, detour = play(POINT, shifts, steer, 2, [5, 6])
    env = make_env(POINT, shifts)
    for candidate, episodes in enumerate((direct, detour)):
        policy = lambda x, c=candidate: steer(x[None], np.array([c]))[0]  # noqa: E731
        assert episodes == [play_one(env, policy, seed) for seed in (5, 6)]
    assert [episode.touched for episode in direct + detour] == [True, True, False, False]


def test_blowing_up_does_not_pay_where_rewards_are_costs():
    shifts = [PushShift(force=1e14)]
    [[batched]] = play(CHEETAH, shifts, lambda x, _: np.zeros((len(x), 6)), 1, [0])
    single = play_one(make_env(CHEETAH, shifts), lambda x: np.zeros(6), 0)
    assert (batched.unstable, batched.steps) == (True, single.steps)
    assert batched.total < single.total == pytest.approx(-3 * 500, rel=0.1)


def test_a_foreign_task_is_played_with_the_seeds_given():
    ours = returns_of(play("Pendulum-v1", (), lambda x, c: np.float32([c]), 2, [3]))
    env = gym.make("Pendulum-v1")
    for torque in (0, 1):
        env.reset(seed=3)
        assert ours[torque, 0] == pytest.approx(sum(env.step(np.float32([torque]))[1] for _ in range(200)))


def test_distinctness_is_chance_for_copies_and_whole_for_latents_that_never_meet():
    states = np.random.default_rng(0).normal(size=(6, 30, 3))

    def latents(gap):
        return [[Episode(observations=list(episode + gap * z)) for episode in states] for z in range(4)]

    assert recognised(latents(0)) == [0.25] * 4
    assert recognised(latents(50)) == [1.0] * 4
    assert distances(latents(0)) == [0] * 4
    assert distances(latents(50)) == pytest.approx([(3 / 1.25) ** 0.5] * 4, rel=0.01)  # 0, 1, 2, 3 vary by 1.25


def test_a_summary_names_the_latents_that_missed_and_the_return_that_counts_as_working():
    summary = OnlineSummary(returns=[-70, -89, -88], random_return=-1500, recognised=None, threshold=-88)
    assert (summary.missed, summary.minimum) == ([1], -427.5)
