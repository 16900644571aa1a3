"""Keeping the geom ids that an environment has stored right, when a shift adds a geom ahead of the robot's."""

import copy
import pickle
from typing import Any

import mujoco
import numpy as np
from gymnasium.envs.mujoco import MujocoEnv

_MAY_HOLD_IDS = int, np.integer, np.ndarray, list, tuple, set, frozenset, dict


def refresh_stored_ids(env: MujocoEnv, *, old: mujoco.MjModel, new: mujoco.MjModel) -> None:
    """Update the attributes that the environment's constructor would have set otherwise with the `new` model.

    The constructor is run on each model. An attribute changes only if it still is what the `old` one gives.
    """
    if type(env).__module__.startswith(("gymnasium.", "smerl.")):
        return
    before, after = _constructed_with(env, old), _constructed_with(env, new)
    for name, value in list(vars(env).items()):
        if isinstance(value, _MAY_HOLD_IDS) and name in before and name in after:
            stored = _pickled(value)
            if stored is not None and stored == _pickled(before[name]) and stored != _pickled(after[name]):
                setattr(env, name, after[name])


def _constructed_with(env: Any, model: mujoco.MjModel) -> dict[str, Any]:
    """The attributes of a twin of `env` that has `model`, or none if the constructor's arguments are unknown."""
    model = copy.copy(model)
    twin = object.__new__(type(env))
    twin._initialize_simulation = lambda: (model, mujoco.MjData(model))
    try:
        if env.spec is not None:
            twin.__init__(**env.spec.kwargs)
        else:
            twin.__init__(*getattr(env, "_ezpickle_args", ()), **getattr(env, "_ezpickle_kwargs", {}))
    except TypeError:
        return {}
    return vars(twin)


def _pickled(value: Any) -> bytes | None:
    try:
        return pickle.dumps(value)
    except (pickle.PicklingError, TypeError, AttributeError):
        return None
