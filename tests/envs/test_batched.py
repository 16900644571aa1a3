from dataclasses import dataclass

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from hypothesis import given, settings
from hypothesis import strategies as st
from toys import CHEETAH, POINT, TASKS

from smerl.envs import FrictionShift, MotorShift, ObstacleShift, PushShift, Shift, Shifted
from smerl.envs.sweeps import SWEEPS


@dataclass(frozen=True, kw_only=True)
class Drift(Shift):
    """A shift with randomness and state: a bias on the actions that fades."""

    def start(self, rng):
        return rng.normal(size=1)

    def act(self, step, state):
        step.action += state
        state *= 0.9


def assert_same_as_wrapped(task, shifts, mode=AutoresetMode.NEXT_STEP, steps=70):
    def single():
        env = gym.make(task, max_episode_steps=30)
        for shift in reversed(shifts):
            env = Shifted(env, shift)
        return env

    ours = gym.make_vec(task, 3, shifts=shifts, autoreset_mode=mode, max_episode_steps=30)
    theirs = SyncVectorEnv([single] * 3, autoreset_mode=mode)
    assert (ours.observation_space, ours.action_space) == (theirs.observation_space, theirs.action_space)
    np.testing.assert_array_equal(ours.reset(seed=7)[0], theirs.reset(seed=7)[0])
    ours.action_space.seed(0)
    for _ in range(steps):
        actions = ours.action_space.sample()
        (*got, info), (*expected, their_info) = ours.step(actions), theirs.step(actions)
        for a, b in zip(got, expected, strict=True):
            np.testing.assert_array_equal(a, b)
        ended = got[2] | got[3]
        if mode is AutoresetMode.SAME_STEP and ended.any():
            np.testing.assert_array_equal(info["final_obs"][ended], np.stack(their_info["final_obs"][ended]))
        if mode is AutoresetMode.DISABLED and ended.any():
            np.testing.assert_array_equal(*(envs.reset(options={"reset_mask": ended})[0] for envs in (ours, theirs)))


@pytest.mark.parametrize(("task", "shift"), [(task, shift) for task in TASKS for shift in SWEEPS[task]])
def test_the_batch_matches_single_environments_under_each_default_shift(task, shift):
    sweep = SWEEPS[task][shift]
    assert_same_as_wrapped(task, [sweep.at(sweep.levels[-1])])


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("task", TASKS)
def test_the_batch_matches_in_every_autoreset_mode(task, mode):
    assert_same_as_wrapped(task, [Drift(), ObstacleShift(height=0.1, x=0.15), MotorShift(motors=[0])], mode)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_the_batch_matches_when_the_simulation_blows_up(mode):
    assert_same_as_wrapped(CHEETAH, [PushShift(force=1e14, start_step=4)], mode, steps=12)


steps = st.integers(0, 20)
any_shift = st.one_of(
    st.builds(ObstacleShift, height=st.floats(0.01, 0.6), x=st.floats(-0.5, 0.5)),
    st.builds(FrictionShift, scale=st.floats(0, 2)),
    st.builds(PushShift, force=st.floats(-300, 300), start_step=steps, duration=steps),
    st.builds(MotorShift, motors=st.lists(st.integers(0, 1), min_size=1), start_step=steps, duration=steps),
    st.just(Drift()),
)


@settings(max_examples=25)
@given(st.sampled_from(TASKS), st.lists(any_shift, max_size=4))
def test_the_batch_matches_under_any_stack_of_shifts(task, shifts):
    assert_same_as_wrapped(task, shifts, steps=35)


def test_a_random_shift_leaves_the_environments_own_stream_alone():
    shifted, plain = Shifted(gym.make(POINT), Drift()), gym.make(POINT)
    for seed in (0, None, None):
        np.testing.assert_array_equal(shifted.reset(seed=seed)[0], plain.reset(seed=seed)[0])


def test_only_the_robot_that_meets_the_obstacle_touches_it():
    envs = gym.make_vec(POINT, 2, shifts=[ObstacleShift(height=0.5, x=0.5)])
    envs.reset(seed=0)
    touches = [envs.step(np.float32([[1, 0], [-1, 0]]))[4]["touched"] for _ in range(10)]
    assert np.any(touches, axis=0).tolist() == [True, False]


def test_threads_change_nothing():
    results = []
    for threads in (1, 2):
        envs = gym.make_vec(CHEETAH, 4, threads=threads)
        envs.reset(seed=0)
        results.append([envs.step(np.ones((4, 6)))[0] for _ in range(20)])
    np.testing.assert_array_equal(*results)
