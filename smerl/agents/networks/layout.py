"""Where the entries of a Dict observation lie in the flat one, which is all that networks and shifts see."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium import spaces

from smerl.envs.making import is_plain
from smerl.errors import InputError


class LayoutEntry(NamedTuple):
    path: tuple[str, ...]
    """The entry's key, after the keys of the Dicts that it is nested in."""
    shape: tuple[int, ...]
    choices: tuple[int, ...] = ()
    """The values of a Discrete entry, which becomes one-hot."""


Layout = tuple[LayoutEntry, ...]
"""The entries of a Dict, in the order of Gymnasium's `flatten`. It is empty where observations are arrays."""


def dict_space(env: gym.Env) -> spaces.Dict | None:
    """Return the Dict that `env` observes, or that its outermost observation wrapper has flattened."""
    while isinstance(env, gym.Wrapper) and not isinstance(env, gym.ObservationWrapper):
        if env.observation_space is not env.env.observation_space:
            break
        env = env.env
    space = (env.env if isinstance(env, gym.wrappers.FlattenObservation) else env).observation_space
    return space if isinstance(space, spaces.Dict) else None


def layout_of(env: gym.Env) -> Layout:
    space = dict_space(env)
    return () if space is None or not is_plain(space) else entries_of(space)


def entries_of(space: gym.Space, path: tuple[str, ...] = ()) -> Layout:
    if isinstance(space, spaces.Dict):
        return tuple(entry for key, inner in space.items() for entry in entries_of(inner, (*path, key)))
    choices = range(space.start, space.start + space.n) if isinstance(space, spaces.Discrete) else ()
    return (LayoutEntry(path, tuple(map(int, space.shape or ())), tuple(choices)),)


def describe(layout: Layout) -> str:
    return ", ".join(f"{'.'.join(path)} {list(choices) or shape}" for path, shape, choices in layout)


def flatten(layout: Layout, observation: Mapping[str, Any]) -> np.ndarray:
    """Flatten one observation to (features,), or a batch, which has rows under each key, to (rows, features)."""
    if not layout:
        raise InputError("This policy was trained on arrays, not on Dict observations.")
    columns = [_columns(entry, observation) for entry in layout]
    if len({part.shape[:-1] for part in columns}) > 1:
        raise InputError("The entries of the observation have different numbers of rows.")
    return np.concatenate(columns, axis=-1)


def _columns(entry: LayoutEntry, value: Any) -> np.ndarray:
    name = ".".join(entry.path)
    for key in entry.path:
        if not (isinstance(value, Mapping) and key in value):
            raise InputError(f"The observation lacks {name!r}.")
        value = value[key]
    array = np.asarray(value)
    rows = array.shape[: array.ndim > len(entry.shape)]
    if array.shape != (*rows, *entry.shape):
        raise InputError(f"Expected {name!r} of shape {entry.shape} or a batch of them, not {array.shape}.")
    if not entry.choices:
        return array.reshape(*rows, math.prod(entry.shape))
    if not np.isin(array, entry.choices).all():
        raise InputError(f"{name!r} must lie between {entry.choices[0]} and {entry.choices[-1]}, not {value}.")
    return array[..., None] == np.array(entry.choices)


def unflatten(space: gym.Space, row: np.ndarray) -> Any:
    """Undo `flatten` for one `row`. A shift may have blurred the discrete entries, so they take their nearest value."""
    if isinstance(space, spaces.Dict):
        parts = np.split(row, np.cumsum([spaces.flatdim(inner) for inner in space.values()])[:-1])
        return {key: unflatten(inner, part) for (key, inner), part in zip(space.items(), parts, strict=True)}
    if isinstance(space, spaces.Discrete):
        return space.start + row.argmax()
    return spaces.unflatten(space, row > 0.5 if isinstance(space, spaces.MultiBinary) else row)
