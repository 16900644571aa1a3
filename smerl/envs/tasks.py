"""The tasks of Kumar et al. (2020). Each is written once, over arrays with the batch dimension first."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import NamedTuple

import mujoco
import numpy as np
from gymnasium import spaces
from gymnasium.envs.mujoco.mujoco_env import expand_model_path

from smerl.errors import unknown


class Motion(NamedTuple):
    """What one step did: each robot's new and previous positions, its action, and the step's length in seconds."""

    qpos: np.ndarray
    qvel: np.ndarray
    previous_qpos: np.ndarray
    action: np.ndarray
    seconds: float
    goal: np.ndarray = np.zeros((1, 0))
    """Where each robot's goal is now, which a shift may have moved."""


class Task(ABC):
    """A robot, where it starts, what it sees and what it is paid for."""

    xml: str
    frame_skip = 5
    path_axes = ("qpos[0]", "qpos[1]")
    """What `qpos[:2]` means, for plots of where the robot went."""
    goal: tuple[float, ...] | None = None
    """The goal, if the task has one. `judge` reads it from `motion.goal`, and the goal shift can move it."""

    def start(self, model: mujoco.MjModel, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Draw one robot's first positions and velocities from `rng`: by default within 0.01 of the `model`'s pose.

        If that pose breaks a joint's limits, as a quadruped's straight knees do, the first keyframe is used.
        """
        qpos = (model.key_qpos[0] if model.nkey and _breaks_limits(model, model.qpos0) else model.qpos0).copy()
        mujoco.mj_integratePos(model, qpos, rng.uniform(-0.01, 0.01, model.nv), 1.0)  # quaternions stay unit
        return qpos, rng.uniform(-0.01, 0.01, model.nv)

    @abstractmethod
    def observe(self, qpos: np.ndarray, qvel: np.ndarray) -> np.ndarray:
        """Return a new array of observations, from positions `qpos` and velocities `qvel`. Rows are robots."""

    @abstractmethod
    def judge(self, motion: Motion) -> tuple[np.ndarray, np.ndarray]:
        """Return each robot's reward for `motion`, and whether its episode has ended."""

    def goals(self, robots: int) -> np.ndarray:
        return np.tile(np.array(() if self.goal is None else self.goal, float), (robots, 1))

    def observation_space(self, model: mujoco.MjModel) -> spaces.Box:
        observations = self.observe(model.qpos0[None], np.zeros((1, model.nv)))
        return spaces.Box(-np.inf, np.inf, observations.shape[1:], observations.dtype.type)


def _breaks_limits(model: mujoco.MjModel, qpos: np.ndarray) -> bool:
    positions, (low, high) = qpos[model.jnt_qposadr], model.jnt_range.T
    scalar = np.isin(model.jnt_type, [int(mujoco.mjtJoint.mjJNT_HINGE), int(mujoco.mjtJoint.mjJNT_SLIDE)])
    return bool((scalar & model.jnt_limited & ((positions < low) | (positions > high))).any())


class PointGoal(Task):
    """Steer a point from the origin to within 0.5 m of (3.5, 3.5)."""

    xml = str(Path(__file__).parent / "assets" / "point.xml")
    path_axes = ("x (m)", "y (m)")
    goal = (3.5, 3.5)

    def start(self, model: mujoco.MjModel, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        return rng.uniform(-0.05, 0.05, 2), np.zeros(2)

    def observe(self, qpos: np.ndarray, qvel: np.ndarray) -> np.ndarray:
        return qpos.copy()

    def judge(self, motion: Motion) -> tuple[np.ndarray, np.ndarray]:
        distance = np.hypot(*(motion.qpos - motion.goal).T)
        return -distance, distance < 0.5


class HalfCheetahGoal(Task):
    """Run to within 0.5 m of x = 3, without seeing x."""

    xml = expand_model_path("half_cheetah.xml")
    path_axes = ("x (m)", "torso height above its start (m)")
    goal = (3.0,)

    def start(self, model: mujoco.MjModel, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        return model.qpos0 + rng.uniform(-0.1, 0.1, model.nq), 0.1 * rng.standard_normal(model.nv)

    def observe(self, qpos: np.ndarray, qvel: np.ndarray) -> np.ndarray:
        return np.concatenate([qpos[:, 1:], qvel], axis=1)

    def judge(self, motion: Motion) -> tuple[np.ndarray, np.ndarray]:
        distance = np.abs(motion.qpos[:, 0] - motion.goal[:, 0])
        return -distance, distance < 0.5


class VelocityTask(Task):
    """Go forward at up to 5 m/s, until a fall."""

    path_axes = ("x (m)", "height (m)")
    heights: tuple[float, float]
    tilt: float

    def start(self, model: mujoco.MjModel, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        return model.qpos0 + rng.uniform(-5e-3, 5e-3, model.nq), rng.uniform(-5e-3, 5e-3, model.nv)

    def observe(self, qpos: np.ndarray, qvel: np.ndarray) -> np.ndarray:
        return np.concatenate([qpos[:, 1:], qvel.clip(-10, 10)], axis=1)

    def judge(self, motion: Motion) -> tuple[np.ndarray, np.ndarray]:
        x, height, angle = motion.qpos[:, :3].T
        speed = (x - motion.previous_qpos[:, 0]) / motion.seconds
        reward = np.minimum(speed, 5.0) + 1.0 - 1e-3 * np.square(motion.action).sum(axis=1)
        upright = (self.heights[0] < height) & (height < self.heights[1]) & (np.abs(angle) < self.tilt)
        return reward, ~upright


class HopperVelocity(VelocityTask):
    """Hop forward at up to 5 m/s, until a fall."""

    xml = expand_model_path("hopper.xml")
    heights, tilt = (0.7, np.inf), 0.2


class Walker2dVelocity(VelocityTask):
    """Walk forward at up to 5 m/s, until a fall."""

    xml = expand_model_path("walker2d_v5.xml")
    heights, tilt = (0.8, 2.0), 1.0


TASKS: dict[str, Task] = {
    type(task).__name__: task for task in (PointGoal(), HalfCheetahGoal(), HopperVelocity(), Walker2dVelocity())
}


def task_named(name: str | Task) -> Task:
    """The task in a registration, which holds a built-in task's name or a user's task itself."""
    if isinstance(name, Task):
        return name
    if name not in TASKS:
        raise unknown("task", name, TASKS)
    return TASKS[name]
