"""Controlling shifts from outside, alike in a wrapped environment, a batch, or Gymnasium's `SyncVectorEnv`."""

from collections.abc import Iterator

import gymnasium as gym
import numpy as np
from gymnasium.vector import SyncVectorEnv, VectorEnv
from numpy.typing import ArrayLike

from smerl.envs.active import ActiveShifts
from smerl.envs.batched import BatchedEnv
from smerl.envs.shifts.forces import ExternalForces
from smerl.envs.shifts.scheduled import ScheduledShift
from smerl.envs.wrappers import shifted_layers
from smerl.errors import InputError


def set_episode(env: gym.Env | VectorEnv, number: ArrayLike) -> None:
    """Set the `number` of the episode that `env` starts next, for shifts that drift: one, or one for each robot."""
    numbers = _for_each_robot(env, number, (), "episode numbers")
    if not np.issubdtype(numbers.dtype, np.integer) or numbers.min() < 0:
        raise InputError(f"An episode's number must be a whole number of at least 0, not {number!r}.")
    for active, robots in _active(env):
        active.episodes[:] = numbers[robots]


def spare_robots(env: VectorEnv, spared: np.ndarray) -> None:
    """From the next episode on, shifts with `start_episode=1` reach all robots of `env` but those `spared`."""
    for active, robots in _active(env):
        active.episodes[:] = np.where(spared, -(2**62), 1)[robots]


def ranks_in_turn(env: VectorEnv, count: int) -> Iterator[tuple[int, slice, np.ndarray]]:
    """Yield a number for each of the last `count` shifts whose episodes take levels in turn, some robots, and ranks.

    A robot's rank is 0 if its level is neutral, 1 at the first other level in the turn, and so on.
    """
    for active, robots in _active(env):
        pairs = zip(active.shifts, active.states, strict=True)
        taking_turns = [(x, state) for x, state in pairs if isinstance(x, ScheduledShift) and x.in_turn]
        for number, (shift, state) in enumerate(taking_turns[-count:]):
            levels = list(dict.fromkeys([shift.LEVEL.neutral, *shift.in_turn]))
            yield number, robots, np.abs(state[:, :1] - levels).argmin(axis=1)


def set_forces(env: gym.Env | VectorEnv, forces: ArrayLike) -> None:
    """Set the `forces` of the `ExternalForces` in `env`, in newtons, as (bodies, 3) or (robots, bodies, 3)."""
    force_states = [
        (state, robots)
        for active, robots in _active(env)
        for shift, state in zip(active.shifts, active.states, strict=True)
        if isinstance(shift, ExternalForces)
    ]
    if not force_states:
        raise InputError("This environment has no ExternalForces among its shifts.")
    for state, robots in force_states:
        state[...] = _for_each_robot(env, forces, state.shape[1:], "forces")[robots]


def _for_each_robot(env: gym.Env | VectorEnv, values: ArrayLike, row: tuple[int, ...], what: str) -> np.ndarray:
    shape = (getattr(env, "num_envs", 1), *row)
    if np.shape(values) not in (row, shape):
        raise InputError(f"Expected {what} of shape {shape} or {row}, not {np.shape(values)}.")
    return np.broadcast_to(values, shape)


def _active(env: gym.Env | VectorEnv) -> Iterator[tuple[ActiveShifts, slice]]:
    """Each set of shifts in `env`, and the robots that it acts on."""
    core = env.unwrapped
    if isinstance(core, BatchedEnv):
        yield core.active, slice(None)
        return
    if isinstance(env, VectorEnv) and not isinstance(core, SyncVectorEnv):
        raise InputError(f"The shifts of a {type(core).__name__} are out of reach. Use a SyncVectorEnv.")
    for robot, single in enumerate(getattr(core, "envs", ()) if isinstance(env, VectorEnv) else [env]):
        for layer in shifted_layers(single):
            yield layer.active, slice(robot, robot + 1)
