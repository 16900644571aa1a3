"""Shifts on dm_control, on Gymnasium-Robotics and on discrete actions."""

import copy
import sys
from importlib.util import find_spec

import gymnasium as gym
import mujoco
import numpy as np
import pytest

from smerl import InputError, envs
from smerl.envs.fingerprints import task_fingerprint
from smerl.envs.guards.guarded import Guarded, random_actions
from smerl.envs.guards.libraries import import_family
from smerl.envs.making import make_env
from smerl.envs.physics.simulators import simulator_of

WALKER, MAZE, FETCH = "dm_control/walker-walk-v0", "PointMaze_UMaze-v3", "FetchPush-v4"
DM_CONTROL = pytest.mark.skipif(not find_spec("dm_control"), reason="needs dm-control, and so Python 3.12 or earlier")


def rollout(env, steps=12):
    env.reset(seed=0)
    return np.array([env.step(x)[0] for x in random_actions(env.action_space, np.random.default_rng(0), steps)])


@pytest.mark.parametrize("task", [pytest.param(WALKER, marks=DM_CONTROL), MAZE, FETCH])
def test_a_shift_reaches_the_physics_once_also_in_a_copy_and_a_far_obstacle_changes_nothing(task):
    plain, heavy = make_env(task), make_env(task, [envs.MassShift(scale=2)])
    unshifted, shifted = rollout(plain), rollout(heavy)
    assert np.abs(shifted - unshifted).max() > 1e-3
    twin = copy.deepcopy(heavy)
    np.testing.assert_allclose(rollout(twin), shifted, atol=1e-6)
    np.testing.assert_allclose(simulator_of(twin).model.body_mass, 2 * simulator_of(plain).model.body_mass)
    np.testing.assert_allclose(rollout(make_env(task, [envs.ObstacleShift(height=0.2, x=9)])), unshifted, atol=1e-6)


def test_an_obstacle_stops_the_point_in_a_maze():
    def drive(shifts):
        env = make_env(MAZE, shifts)
        env.reset(seed=0, options={"reset_cell": np.array([3, 1])})
        touched = [env.step(np.array([1, 0], np.float32))[4].get("touched") for _ in range(60)]
        return simulator_of(env).data.qpos[0], any(touched)

    (free, _), (blocked, touched) = drive([]), drive([envs.ObstacleShift(height=0.4, x=0)])
    assert blocked < 0 < free and touched


@DM_CONTROL
def test_dm_control_meets_an_obstacle_and_feels_a_timed_shift_from_its_first_step():
    env = make_env(WALKER, [envs.ObstacleShift(height=1.0, x=0, thickness=2)])
    env.reset(seed=0)
    assert any(env.step(np.zeros(6))[4]["touched"] for _ in range(10))
    constant, timed = envs.GravityShift(scale=2), envs.GravityShift(scale=2, duration=100)
    np.testing.assert_allclose(rollout(make_env(WALKER, [timed])), rollout(make_env(WALKER, [constant])), atol=1e-6)


@DM_CONTROL
@pytest.mark.parametrize("wrap", [Guarded, lambda env: envs.Friction(env, 0.5)])
def test_dm_controls_error_is_a_blow_up(wrap):
    env = wrap(make_env(WALKER))
    env.reset(seed=0)
    simulator_of(env).data.qvel[:] = 1e12
    *_, truncated, info = env.step(np.zeros(6))
    assert truncated and info["unstable"]
    env.reset(seed=0)
    assert not env.step(np.zeros(6))[4]["unstable"]


def test_mending_the_arms_does_not_change_a_mazes_fingerprint(monkeypatch):
    mended = task_fingerprint(MAZE)
    monkeypatch.setattr("gymnasium_robotics.utils.mujoco_utils.mujoco", mujoco)
    monkeypatch.setattr("smerl.envs.making.mend_robotics", lambda: None)
    assert task_fingerprint(MAZE) == mended


def test_a_missing_library_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "shimmy", None)
    with pytest.raises(InputError, match=r"\[dm-control\]"):
        import_family(WALKER)


class Echo(gym.Env):
    observation_space = gym.spaces.Box(-9, 9, (1,))

    def __init__(self, space):
        self.action_space, self.got = space, []

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.got.append(action)
        return np.zeros(1, np.float32), 0.0, False, False, {}


@pytest.mark.parametrize(
    "space", [gym.spaces.Discrete(3, start=-1), gym.spaces.MultiDiscrete([2, 4]), gym.spaces.MultiBinary(3)]
)
def test_discrete_actions_arrive_late_or_changed_and_stay_legal(space):
    sent = random_actions(space, np.random.default_rng(0), 50)

    def received(wrapper, level):
        rollout(wrapper(env := Echo(space), level), len(sent))
        return np.array(env.got)

    np.testing.assert_array_equal(received(envs.ActionDelay, 2), [sent[0], sent[0], *sent[:-2]])
    np.testing.assert_array_equal(received(envs.ActionNoise, 0), sent)
    assert 0.1 < (received(envs.ActionNoise, 2) != sent).mean() < 0.6
