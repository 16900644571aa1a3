"""Tasks with state, randomness or habits of their own."""

import random

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.wrappers import ClipReward, NormalizeObservation, NormalizeReward
from gymnasium.wrappers.utils import RunningMeanStd
from toys import QUICK

import smerl
from smerl import InputError
from smerl.agents.evaluation.rollouts import play, returns_of
from smerl.agents.training.task_notes import unrepeatable
from smerl.envs import register_task
from smerl.envs.making import make_env
from smerl.envs.tasks import PointGoal

SHARED_RNG = np.random.default_rng()
RESETS = 0
SMALL = {"shifts": {}, "episodes": 3, "budget": 3, "progress": False}


class Aim(gym.Env):
    """Pays for an action near the target, which it observes with an offset."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (1,))
    action_space = gym.spaces.Box(-1, 1, (1,))

    def __init__(self, draw=lambda env: env.np_random.random(), pay=lambda reward: reward, reuse=False):
        self.draw, self.pay, self.reuse = draw, pay, reuse
        self.buffer, self.info, self.resets = np.zeros(1, np.float32), {}, 0
        self.rng, self.python_rng, self.bias = np.random.default_rng(), random.Random(), np.random.random()

    def observe(self):
        self.target = float(self.draw(self)) % 1 - 0.5
        self.buffer = self.buffer if self.reuse else np.zeros(1, np.float32)
        self.buffer[:] = 20 + self.target
        return self.buffer

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.resets += 1
        return self.observe(), self.info

    def step(self, action):
        reward = -abs(float(action[0]) - self.target)
        if self.reuse:
            action[:] = 0
        return self.observe(), self.pay(reward), False, False, self.info


def count_in_module(env):
    global RESETS
    RESETS += 1
    return RESETS * 0.37


DRAWS = {
    "numpy": lambda env: np.random.random(),
    "python": lambda env: random.random(),
    "torch": lambda env: torch.rand(()),
    "own": lambda env: env.rng.random() + env.python_rng.random(),
    "fresh": lambda env: np.random.default_rng().random(),
    "module": lambda env: SHARED_RNG.random(),
    "space": lambda env: env.action_space.sample()[0],
    "constructor": lambda env: env.bias,
    "counter": lambda env: env.resets * 0.37,
    "global": count_in_module,
}


def register(name, make):
    gym.register(f"{name}-v0", make, max_episode_steps=4, disable_env_checker=True)
    return f"{name}-v0"


AIM = register("Aim", Aim)
DRAWN = {name: register(f"Aim-{name}", lambda draw=draw: Aim(draw)) for name, draw in DRAWS.items()}
NORMALISED = register("NormalisedAim", lambda: ClipReward(NormalizeReward(NormalizeObservation(Aim())), -0.1, 0.1))


class Still:
    def predict(self, observation, **_):
        return np.float32([0.1]), None


def train(task, out, steps=240):
    return smerl.train("sac", task=task, out=out, steps=steps, gamma=0.0, learning_rate=0.01, temperature=0.02, **QUICK)


def weights(policies):
    return policies.actor.network.parameters.tolist()


@pytest.mark.parametrize("name", DRAWN)
def test_identical_candidates_tie_whatever_the_task_draws_from(name):
    state = np.random.get_state()[1].copy(), random.getstate()
    first, second = returns_of(play(DRAWN[name], (), lambda seen, _: np.float32([[0.1]]), 2, [1, 2]))
    assert first.tolist() == second.tolist()
    assert name == "constructor" or first[0] != first[1]
    assert (np.random.get_state()[1] == state[0]).all() and random.getstate() == state[1]
    first, second = smerl.select([Still(), Still()], gym.make(DRAWN[name]), 4, selector="equal").evidence.means
    assert first == second
    assert unrepeatable(DRAWN[name]) == []


def test_one_seed_gives_one_policy_whatever_the_task_draws_from():
    draws = [draw for name, draw in DRAWS.items() if name != "global"]
    task = register("Aim-all", lambda: Aim(lambda env: sum(float(draw(env)) for draw in draws)))
    assert weights(train(task, "a")) == weights(train(task, "b"))


def test_randomness_out_of_reach_is_pointed_out():
    [note] = unrepeatable(register("Aim-system", lambda: Aim(lambda env: random.SystemRandom().random())))
    assert "two returns for the same seed" in note


def test_identical_candidates_tie_on_a_batched_task_that_draws_globally():
    class Scattered(PointGoal):
        def start(self, model, rng):
            return np.random.uniform(-1, 1, 2), np.zeros(2)

    register_task("Scattered-v0", Scattered(), max_episode_steps=3)
    first, second = returns_of(play("Scattered-v0", (), lambda seen, _: np.ones((len(seen), 2)), 2, [1, 2]))
    assert first.tolist() == second.tolist() and first[0] != first[1]


def test_reused_arrays_and_rewards_in_arrays_change_nothing():
    odd = register("Aim-odd", lambda: Aim(pay=lambda reward: np.array([reward]), reuse=True))
    assert weights(train(odd, "a")) == weights(train(AIM, "b"))
    [[plain]], [[reused]] = (play(task, (), lambda seen, _: seen - 20.1, 1, [0], record=True) for task in (AIM, odd))
    for name in ("observations", "actions", "rewards", "reached"):
        np.testing.assert_array_equal(getattr(plain, name), getattr(reused, name))


def test_a_reward_of_several_numbers_is_refused():
    with pytest.raises(InputError, match="one number as `reward`"):
        train(register("Aim-two", lambda: Aim(pay=lambda reward: np.array([reward, 0]))), "run")


@pytest.mark.parametrize("unit", [1e9, 1e-9])
def test_rewards_of_any_size_are_learned_from_and_reported_in_their_own_units(unit):
    summary = train(
        register(f"Aim-{unit:.0e}".replace("+", ""), lambda: Aim(pay=lambda x: x * unit)), "run", 900
    ).summary
    assert summary.random_return / unit < -1.5
    assert -0.4 < summary.returns[0] / unit < 0


def test_logs_with_huge_rewards_give_the_same_policy_and_values_in_their_own_units():
    def trained(unit):
        task = register(f"Aim-logged{unit}", lambda: Aim(pay=lambda reward: reward * unit))
        smerl.collect("run", task=task, quality="random", steps=100, out=f"logs{unit}", progress=False)
        return smerl.train("td3-bc", data=f"logs{unit}", out=f"run{unit}", steps=20, hidden=(8,), progress=False)

    train(AIM, "run")
    large, huge = trained(2**10), trained(2**30)
    assert weights(large) == weights(huge)
    assert huge.summary.candidates[0].value == pytest.approx(2**20 * large.summary.candidates[0].value)
    assert huge.summary.candidates[0].logged_return / 2**30 == pytest.approx(-2.2, abs=0.6)


def test_a_policy_trained_behind_running_normalisers_is_scored_as_it_was_trained(monkeypatch):
    monkeypatch.setattr("smerl.envs.guards.running_normalisers.MEASURING_STEPS", 200)
    policies = train(NORMALISED, "run", 900)
    rows = smerl.evaluate(["run", [Still(), Still()]], task=NORMALISED, out="out", **SMALL)
    trained, *still = (row.value for row in rows if (row.selector, row.metric) == ("fixed", "return"))
    plain = smerl.evaluate([[Still()]], task=AIM, out="plain", **SMALL)[0].value
    assert still == [plain, plain] and -0.4 < trained < 0

    env = gym.make(NORMALISED)
    first, second = smerl.select([policies[0]] * 2, env, 4, selector="equal").evidence.means
    assert -0.4 < first == second < 0
    assert env.get_wrapper_attr("obs_rms").count < 1 and env.get_wrapper_attr("update_running_mean")
    with pytest.raises(InputError, match="behind NormalizeObservation"):
        smerl.select(policies, gym.make(AIM))


class Remembering(Aim):
    def __init__(self):
        super().__init__(lambda env: 0.37 * len(env.log) + 0.11 * len(env.seen) + 0.07 * len(env.visits))
        self.log, self.seen, self.visits = [], set(), {}

    def step(self, action):
        self.log.append(float(action[0]))
        self.seen.add(len(self.seen))
        self.visits[len(self.visits)] = 1
        return super().step(action)


def test_candidates_share_no_collection_and_a_log_ends_up_whole():
    env = gym.make(register("Remembering", Remembering))
    first, second = smerl.select([Still(), Still()], env, 4, selector="equal").evidence.means
    assert first == second
    assert len(env.unwrapped.log) == 16


class Welford(gym.ObservationWrapper):
    count, mean, m2 = 0, 0.0, 1e-8

    def __init__(self, env):
        super().__init__(env)
        self.mean = np.zeros(1)

    def observation(self, seen):
        self.count += 1
        gap = seen - self.mean
        self.mean += gap / self.count
        self.m2 = self.m2 + gap * (seen - self.mean)
        return np.float32((seen - self.mean) / np.sqrt(self.m2 / self.count))


class Borrowed(gym.ObservationWrapper):
    def __init__(self, env):
        super().__init__(env)
        self.moments = RunningMeanStd(epsilon=1e-9, shape=(1,))

    def observation(self, seen):
        self.moments.update(seen[None])
        return np.float32((seen - self.moments.mean) / np.sqrt(self.moments.var))


class Follower:
    def predict(self, observation, **_):
        return np.float32(observation / np.sqrt(12)).clip(-1, 1), None  # the target is uniform, with a range of 1


@pytest.mark.parametrize("wrapper", [Welford, Borrowed])
def test_a_normaliser_of_the_tasks_own_is_settled_before_every_episode(wrapper, monkeypatch):
    monkeypatch.setattr("smerl.envs.guards.running_normalisers.MEASURING_STEPS", 200)
    task = register(wrapper.__name__, lambda: wrapper(Aim()))
    env = make_env(task)
    first, second = (env.reset(seed=4)[0] for _ in range(2))
    assert first == second == pytest.approx(env.unwrapped.target * np.sqrt(12), abs=0.2)
    first, second = smerl.select([Follower(), Follower()], task=task, budget=2).evidence.means
    assert -0.2 < first == second
    first, second = smerl.select([Follower(), Follower()], gym.make(task), 4, selector="equal").evidence.means
    assert first == second
