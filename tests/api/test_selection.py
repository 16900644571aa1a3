from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from stable_baselines3 import SAC
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from toys import POINT

import smerl
from smerl import InputError
from smerl.envs import Obstacle


class Route:
    def __init__(self, detour):
        self.detour = detour

    def predict(self, observation, deterministic):
        return np.float32([observation[0] < 3.4, not self.detour or observation[0] > 3.4]), None


def test_selection_finds_the_route_that_the_world_allows_within_its_budget():
    routes = [Route(detour=False), Route(detour=True)]
    env = Monitor(Obstacle(gym.make(POINT), 0.5, x=1.75, y=1.75, yaw=45, width=2))
    walled = smerl.select(routes, env, budget=7)
    assert (walled.index, walled.candidate, walled.evidence.verdict) == (1, routes[1], "clear")
    assert len(env.get_episode_rewards()) == 7
    assert smerl.select(routes, gym.make(POINT), budget=7).index == 0


def test_a_selected_policy_passes_sb3s_evaluate_policy(runs):
    choice = smerl.select(smerl.load(runs["smerl"]), gym.make(POINT), budget=10)
    mean, _ = evaluate_policy(choice.candidate, Monitor(gym.make(POINT)), n_eval_episodes=5)
    assert mean == pytest.approx(choice.evidence.means[choice.index], rel=0.1)


def test_an_sb3_model_is_a_candidate():
    assert smerl.select([SAC("MlpPolicy", POINT, seed=0, buffer_size=1), Route(False)], gym.make(POINT), 2).index == 1


def test_a_run_that_does_not_fit_is_refused(runs):
    with pytest.raises(InputError, match="does not fit Pendulum-v1"):
        smerl.select(smerl.load(runs["smerl"]), gym.make("Pendulum-v1"))


def test_the_choice_is_saved_as_a_run_of_its_own(runs):
    choice = smerl.select(runs["smerl"], out="chosen", shifts={"motor": [20], "push": [25]})
    [saved] = smerl.load("chosen")
    np.testing.assert_array_equal(saved.predict(np.ones(2))[0], choice.candidate.predict(np.ones(2))[0])
    rows = smerl.evaluate("chosen", out="out", shifts={}, progress=False)
    assert f"latent={choice.index}" in rows[0].variant
    with pytest.raises(InputError, match="other settings"):
        smerl.select(runs["smerl"], out="chosen", shifts={"motor": [40]})
    with pytest.raises(InputError, match="holds a selection"):
        smerl.train("sac", task=POINT, out="chosen")


def test_a_selection_never_overwrites_a_trained_run(own_run):
    with pytest.raises(InputError, match="holds other files"):
        smerl.select(own_run, out=own_run)
    assert len(smerl.load(own_run)) == 5


def test_what_counts_as_working_is_not_carried_to_another_task(runs):
    policies = smerl.load(runs["sac"])
    assert smerl.select(policies, gym.make(POINT), 1).evidence.minimum == policies.summary.minimum
    assert smerl.select(policies, gym.make(replace(gym.spec(POINT), id="Other-v0")), 1).evidence.minimum is None


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda run: smerl.select(run, gym.make(POINT), shifts={"motor": 20}), "but not both"),
        (lambda run: smerl.select(smerl.load(run)[0], gym.make(POINT)), "smerl.load"),
        (lambda run: smerl.select(smerl.load(run), gym.make_vec(POINT, 2)), "one Gymnasium environment"),
        (lambda run: smerl.evaluate(smerl.load(run), out="out"), "folders of runs"),
        (lambda run: smerl.evaluate(run, out="out", shifts=["obstacle"]), "names to levels"),
        (lambda run: smerl.train("sac", task=gym.make(POINT), out="out"), "gymnasium.register"),
        (lambda run: smerl.train("sac", task=POINT, out="out", stesp=5), "Did you mean 'steps'"),
    ],
)
def test_a_wrong_kind_of_argument_is_explained(runs, call, message):
    with pytest.raises(InputError, match=message):
        call(runs["smerl"])
