"""A blow-up never pays, and is never taken for a real episode."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from toys import CHEETAH, QUICK

import smerl
from smerl import InputError
from smerl.agents.config import AgentConfig
from smerl.agents.evaluation.rollouts import blow_up_return, play, returns_of
from smerl.agents.methods.sac import Sac
from smerl.agents.training.trainer import OnlineTrainer
from smerl.envs import PushShift
from smerl.envs.making import make_env


class Fuse(gym.Env):
    """Pays `pay` a step and `last` at the end. An action above 0.8 makes the observation NaN."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (1,))
    action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, pay=-1.0, last=0.0):
        self.pay, self.last = pay, last

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.count = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.count += 1
        seen = np.float32([np.nan if action[0] > 0.8 else self.count])
        return seen, self.pay + self.last * (self.count == 5), self.count == 5, False, {}


class BlowsAt:
    def __init__(self, step):
        self.step = step

    def predict(self, observation, **_):
        return np.float32([observation[0] == self.step]), None


REWARDS = {"Costs-v0": (-1, 0), "Gains-v0": (1, 0), "Crash-v0": (1, -100), "Nothing-v0": (0, 0)}
for name, (pay, last) in REWARDS.items():
    gym.register(name, Fuse, max_episode_steps=10, kwargs={"pay": pay, "last": last}, disable_env_checker=True)


@given(st.lists(st.floats(-1e9, 1e9), min_size=1))
def test_a_blow_up_scores_below_every_return(returns):
    assert blow_up_return(returns) < min(returns)


@pytest.mark.parametrize("task", REWARDS)
def test_a_blow_up_at_any_step_loses_for_rewards_of_any_sign(task):
    candidates = [BlowsAt(0), BlowsAt(4), BlowsAt(None)]
    evidence = smerl.select(candidates, gym.make(task), 6).evidence
    assert evidence.chosen == 2
    assert max(evidence.means[:2]) < evidence.means[2] == 5 * REWARDS[task][0] + REWARDS[task][1]
    rows = smerl.evaluate([candidates], task=task, shifts={}, episodes=2, budget=3, out="out", progress=False)
    first, late, sound = (row.value for row in rows if (row.selector, row.metric) == ("fixed", "return"))
    assert first == late < sound


def test_a_blow_up_in_the_first_step_is_worse_than_the_unshifted_world():
    def still(seen, _):
        return np.zeros((len(seen), 6))

    [[episode]] = play(CHEETAH, [PushShift(force=1e14, start_step=0)], still, 1, [0])
    assert (episode.unstable, episode.steps) == (True, 1)
    assert episode.total < returns_of(play(CHEETAH, (), still, 1, [0])).item()


def test_selection_notices_a_blow_up_in_a_plain_mujoco_environment():
    class Still:
        def predict(self, observation, **_):
            return np.zeros(3, np.float32), None

    env = gym.make("Hopper-v5")
    env.unwrapped.model.opt.gravity[2] = -1e14
    with pytest.raises(InputError, match="blew up"):
        smerl.select([Still()], env, 2)
    assert smerl.select([Still()], env, 2, minimum=-50).evidence.verdict == "none-works"


def test_training_counts_no_blow_up_as_an_episode_and_learns_to_avoid_them():
    policies = smerl.train("sac", task="Costs-v0", out="run", steps=800, gamma=0.9, **QUICK)
    assert policies.summary.returns == [policies.summary.training_return] == [-5]
    assert "training episodes blew up" in policies.summary.warnings[0]


def test_a_blow_up_in_training_is_worth_the_worst_cost_for_ever():
    config = AgentConfig(envs=4, hidden=(8,), gamma=0.9, random_steps=76)
    trainer = OnlineTrainer(Sac, config, "Costs-v0", 0, torch.device("cpu"))
    for _ in range(20):
        trainer.advance()
    windows = trainer.replay.sample(500, 1, 0.9, trainer.generator)
    blown_up = windows.action[:, 0] > 0.8
    assert set(windows.reward[0, blown_up].tolist()) == {-1 / 0.1 - 1}  # and the worst last step
    assert set(windows.discount[blown_up].tolist()) == {0}
    assert set(trainer.history.returns) == {-5}


def test_a_mujoco_blow_up_in_training_on_a_gymnasium_task_is_no_episode():
    config = AgentConfig(envs=2, hidden=(8,), shifts={"push": 1e14}, shift_options={"push": {"start_step": 2}})
    trainer = OnlineTrainer(Sac, config, "Hopper-v5", 0, torch.device("cpu"))
    for _ in range(6):
        trainer.advance()
    assert (trainer.history.episodes, trainer.history.blow_ups) == (0, 4)


def test_an_observation_that_starts_as_nan_is_refused():
    env = gym.wrappers.TransformObservation(make_env("Costs-v0"), lambda x: x * np.nan, None)
    with pytest.raises(InputError, match="started an episode with a NaN"):
        smerl.select([BlowsAt(None)], env)
