"""From a task's id to environments, with clear errors."""

import warnings
from collections.abc import Sequence

import gymnasium as gym
import numpy as np
from gymnasium.envs.mujoco import MujocoEnv
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import AutoresetMode, VectorEnv

from smerl.envs.models import quiet_mujoco
from smerl.envs.shift import Combined, Shift
from smerl.envs.wrappers import Shifted
from smerl.errors import InputError, unknown
from smerl.imports import import_named


def task_spec(task: str) -> EnvSpec:
    """The registration of `Id` or `module:Id`."""
    if not isinstance(task, str):
        raise InputError("A task is named by its id. Register your environment with gymnasium.register, and pass that.")
    module, _, name = task.rpartition(":")
    if module:
        try:
            import_named(module)
        except (ImportError, TypeError) as error:
            raise InputError(f"Cannot import the module of task {task!r}: {error}.") from error
    if name not in gym.registry:
        raise unknown("task", name, gym.registry)
    return gym.registry[name]


def is_batched(task: str) -> bool:
    return task_spec(task).vector_entry_point == "smerl.envs.batched:BatchedEnv"


def is_plain(space: gym.Space) -> bool:
    """Whether a Dict, or an entry of one, is of the kinds that a trained policy can take as they are."""
    if isinstance(space, gym.spaces.Dict):
        return len(space) > 0 and all(map(is_plain, space.values()))
    return isinstance(space, gym.spaces.Box | gym.spaces.Discrete | gym.spaces.MultiBinary)


def make_env(task: str, shifts: Sequence[Shift] = ()) -> gym.Env:
    """One environment, with spaces that our agents can use: a Dict is flattened. Shifts apply in the order given."""
    spec = task_spec(task)
    try:
        with quiet_mujoco(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", message=".*settotalmass")
            env = gym.make(spec)
    except (gym.error.Error, ImportError) as error:
        raise InputError(f"Cannot build task {task!r}: {error}") from error
    actions, observations = env.action_space, env.observation_space
    if not (isinstance(actions, gym.spaces.Box) and np.issubdtype(actions.dtype, np.floating)):
        raise InputError(f"{task} has the action space {actions}; smerl needs continuous actions (a Box).")
    if not actions.is_bounded():
        raise InputError(f"{task} has unbounded actions; smerl needs finite bounds on each.")
    if isinstance(observations, gym.spaces.Dict) and is_plain(observations):
        env = gym.wrappers.FlattenObservation(env)
    elif not isinstance(observations, gym.spaces.Box):
        raise InputError(
            f"{task} has {type(observations).__name__} observations; smerl needs a Box, "
            "or a Dict of Box, Discrete and MultiBinary entries. "
            "Register it inside Gymnasium's FlattenObservation."
        )
    if not shifts:
        return env
    return Shifted(env, shifts[0] if len(shifts) == 1 else Combined(tuple(shifts)))


def make_training_envs(task: str, count: int, shifts: Sequence[Shift] = ()) -> VectorEnv:
    """A vector environment that resets in the step that ends an episode."""
    if is_batched(task):
        return gym.make_vec(task_spec(task), count, shifts=shifts, autoreset_mode=AutoresetMode.SAME_STEP)

    def build() -> gym.Env:
        env = make_env(task, shifts)
        return Shifted(env, Shift()) if is_mujoco(env) and not shifts else env  # the wrapper notices a blow-up

    return gym.vector.SyncVectorEnv([build] * count, autoreset_mode=AutoresetMode.SAME_STEP)


def is_mujoco(env: gym.Env) -> bool:
    return isinstance(env.unwrapped, MujocoEnv)
