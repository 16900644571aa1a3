"""Shifts on a user's `MujocoEnv` that writes its model or keeps parts of it."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.mujoco import MujocoEnv

from smerl import InputError
from smerl import envs as s

PUCK = """<mujoco><option gravity="0 0 0"/><worldbody><body name="puck" pos="0 0 .1">
    <joint name="x" type="slide" axis="1 0 0" damping="1e-9"/><geom name="ball" size=".1" mass="2"/></body></worldbody>
    <actuator><motor joint="x" ctrlrange="-1 1"/></actuator></mujoco>"""


class Puck(MujocoEnv):
    """Two kilograms on a rail. Ten steps under one newton give a speed of 0.01."""

    def __init__(self, path, at_step=lambda env: None, at_reset=lambda env: None):
        super().__init__(str(path), 1, gym.spaces.Box(-1, 1, (1,)))
        self.at_step, self.at_reset = at_step, at_reset

    def reset_model(self):
        self.at_reset(self)
        return np.zeros(1)

    def step(self, action):
        self.at_step(self)
        self.do_simulation(action, 1)
        return np.zeros(1), 0.0, False, False, {}


@pytest.fixture
def path(tmp_path):
    (tmp_path / "puck.xml").write_text(PUCK)
    return tmp_path / "puck.xml"


def play(env, command, steps=10):
    env.reset(seed=0)
    for _ in range(steps):
        env.step(np.float32([command]))
    return env.unwrapped.data


@pytest.mark.parametrize(("wind", "steps_written"), [(0, 10), (1, 10), (1, 1)])
def test_pushes_add_to_the_forces_that_the_environment_sets(path, wind, steps_written):
    def blow(env):
        if env.data.time < 0.002 * (steps_written - 0.5):
            env.data.xfrc_applied[1, 0] = wind

    env = Puck(path, blow)
    for force in (3, 4):
        env = s.Shifted(env, s.PushShift(force=force, start_step=0, duration=5))
    assert play(env, 0).qvel[0] == pytest.approx(0.01 * (wind - 7 / 2))


@pytest.mark.parametrize("start_step", [0, 3])
def test_a_step_that_undoes_a_shift_is_refused_and_other_writes_are_not(path, start_step):
    def gain(env):
        env.model.actuator_gainprm[0, 0] = 3

    with pytest.raises(InputError, match="writes the model's actuator_gainprm"):
        play(s.Shifted(Puck(path, gain), s.WeakMotorsShift(scale=0.5, start_step=start_step)), 1)
    assert play(s.Mass(Puck(path, gain), scale=2), 1).qvel[0] == pytest.approx(0.015)


@pytest.mark.parametrize("kept", [False, True])
def test_shifts_reach_a_model_that_a_reset_loads(path, kept):
    models = [Puck(path)._initialize_simulation() for _ in range(2)]

    def load(env):
        models.reverse()
        env.model, env.data = models[0] if kept else env._initialize_simulation()
        env.data.qvel[:] = env.data.qpos[:] = 0

    env = s.Mass(s.Mass(Puck(path, at_reset=load), scale=2), scale=2)
    assert [play(env, 1).qvel[0] for _ in range(3)] == pytest.approx([0.0025] * 3)
    env = s.Obstacle(env, height=0.5, x=0.16)
    assert [play(env, 1, 400).qpos[0] for _ in range(3)] == pytest.approx([0.01] * 3, abs=0.002)


def test_what_a_wrapper_keeps_of_the_simulation_follows_a_recompiled_model(path):
    keeper = gym.Wrapper(Puck(path, lambda env: None))
    model, data = keeper.unwrapped.model, keeper.unwrapped.data
    keeper.data, keeper.speed, keeper.body = data, data.qvel[:1], data.body("puck")
    keeper.centre, keeper.grips, keeper.saved = data.geom_xpos[0], model.geom_friction[:, 0], model.geom_friction.copy()
    data = play(s.Obstacle(s.Friction(keeper, scale=0.5), height=0.1), 1)
    assert keeper.data is data and keeper.speed[0] == pytest.approx(0.01)
    assert keeper.body.xpos[0] == keeper.centre[0] == data.xpos[1, 0] > 0
    assert (keeper.grips.tolist(), keeper.saved[:, 0].tolist()) == ([0, 0.5], [0, 1])
