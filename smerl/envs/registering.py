"""Making a user's own robot and task a Gymnasium id, on the batched simulator."""

import copy
import sys
from pathlib import Path

import gymnasium as gym
import mujoco
import numpy as np

from smerl.envs.physics.models import compile_spec, quiet_mujoco, shifted_spec
from smerl.envs.physics.parts import motor_names
from smerl.envs.physics.wiring import control_owners, input_names
from smerl.envs.tasks import Motion, Task
from smerl.errors import InputError, check_number


def register_task(name: str, task: Task, *, max_episode_steps: int) -> None:
    """Check `task`, and register it with Gymnasium as `name`, with a time limit of `max_episode_steps`.

    A relative `task.xml` counts from the file that defines its class.
    """
    if not isinstance(task, Task):
        raise InputError(f"register_task takes an instance of a Task, as in MyTask(), not {task!r}.")
    check_number("max_episode_steps", max_episode_steps, 1, whole=True)
    check_number(f"The frame_skip of {name}", task.frame_skip, 1, whole=True)
    if not hasattr(task, "xml"):
        raise InputError(f"{name} needs `xml`, the path of its MJCF file.")
    source = getattr(sys.modules.get(type(task).__module__), "__file__", None)
    task = copy.copy(task)
    object.__setattr__(task, "xml", str((Path(source or ".").parent / task.xml).resolve()))  # it may be frozen
    _check_task(name, task, _checked_model(task.xml))
    gym.register(
        name,
        entry_point="smerl.envs.single:TaskEnv",
        vector_entry_point="smerl.envs.batched:BatchedEnv",
        max_episode_steps=max_episode_steps,
        kwargs={"task": task},
    )


def _checked_model(xml: str) -> mujoco.MjModel:
    if not Path(xml).is_file():
        raise InputError(f"The robot's file {xml} does not exist.")
    try:
        with quiet_mujoco():
            model = compile_spec(shifted_spec(xml, ()))
    except ValueError as error:
        raise InputError(f"MuJoCo cannot load {xml}: {' '.join(str(error).split())}") from error
    if model.nu == 0:
        raise InputError(f"{xml} has no actuators, so there is nothing to control.")
    if model.flex_ipc.any():
        raise InputError(
            f"{xml} has flexes with IPC contact, whose state the batched simulator cannot save. "
            "Write a Gymnasium MujocoEnv for it."
        )
    for motor, kind, limits in zip(control_owners(model), input_names(model), model.actuator_ctrlrange, strict=True):
        if limits[0] >= limits[1]:
            is_plain = model.actuator_ctrlnum[motor] == 1 or kind not in ("vel", "ff")
            attribute = "ctrlrange" if is_plain else f"{kind}range"
            name = motor_names(model).shown[motor] or int(motor)
            raise InputError(f'Motor {name!r} in {xml} needs bounds, as in {attribute}="-1 1".')
    return model


def _check_task(name: str, task: Task, model: mujoco.MjModel) -> None:
    """Try `task` on a batch whose size is none of the robot's, so that a wrong axis shows."""
    if task.goal is not None and np.ndim(task.goal) != 1:
        raise InputError(f"The goal of {name} must be a list of numbers, as in (3.0,), not {task.goal!r}.")
    start = task.start(model, np.random.default_rng(0))
    if _shapes(start) != [(model.nq,), (model.nv,)]:
        raise InputError(
            f"{name}: start must give {model.nq} positions and {model.nv} velocities, not {_shapes(start)}."
        )
    robots = model.nq + model.nv + model.nu + 1
    qpos, qvel = (np.tile(part, (robots, 1)) for part in start)
    observations = task.observe(qpos, qvel)
    if not isinstance(observations, np.ndarray) or observations.ndim != 2 or len(observations) != robots:
        raise InputError(
            f"{name}: observe must give a row for each robot, not {np.shape(observations)} for {robots} robots."
        )
    if np.shares_memory(observations, qpos) or np.shares_memory(observations, qvel):
        raise InputError(f"{name}: observe gives a view of the simulator's state. Return a copy.")
    seconds = model.opt.timestep * task.frame_skip
    outcome = task.judge(Motion(qpos, qvel, qpos.copy(), np.zeros((robots, model.nu)), seconds, task.goals(robots)))
    if _shapes(outcome) != [(robots,)] * 2 or np.asarray(outcome[1]).dtype != bool:
        raise InputError(
            f"{name}: judge must give two arrays with an entry for each robot, rewards and booleans, "
            f"not {_shapes(outcome)} for {robots} robots."
        )


def _shapes(result: object) -> list[tuple[int, ...]]:
    return [np.shape(part) for part in (result if isinstance(result, tuple | list) else [result])]  # type: ignore[arg-type]
