"""Keeping what an environment has stored of its model right, when a shift adds a geom ahead of the robot's."""

import copy
import pickle
import re
from typing import Any

import mujoco
import numpy as np
from gymnasium.envs.mujoco import MujocoEnv

_MAY_HOLD_IDS = int, np.integer, np.ndarray, list, tuple, set, frozenset, dict
_OFTEN_SAVED = "geom_friction", "geom_size", "geom_pos", "geom_rgba", "geom_solref", "geom_solimp"


def repoint(holder: object, old: mujoco.MjData, new: mujoco.MjData) -> None:
    """Replace the attributes of `holder` that are `old` or its model, views of them, or copies of a geom field."""
    for name, value in list(vars(holder).items()):
        if value is old or value is old.model:
            setattr(holder, name, new if value is old else new.model)
        elif named := re.fullmatch(r"_Mj(Data|Model)(\w+)Views", type(value).__name__):  # as from `data.body("torso")`
            find = getattr(new if named[1] == "Data" else new.model, named[2].lower(), None)
            if find and (value.name or named[2] != "Geom"):
                setattr(holder, name, find(value.name or value.id))
        elif isinstance(value, np.ndarray):
            setattr(holder, name, _counterpart(value, old, new))


def _counterpart(array: np.ndarray, old: mujoco.MjData, new: mujoco.MjData) -> np.ndarray:
    for before, after in ((old, new), (old.model, new.model)) if array.base is not None else ():
        for name in (name for name in dir(before) if not name.startswith("_")):
            field = getattr(before, name)
            if isinstance(field, np.ndarray) and np.may_share_memory(array, field):
                target = getattr(after, name)
                if array.shape == field.shape:
                    return target
                if len(array) == len(field) and array.strides[0] == field.strides[0]:  # columns, of every row
                    rows, skipped = len(target), 0
                else:
                    rows, skipped = len(array), target.nbytes - field.nbytes if name.startswith("geom_") else 0
                offset = array.ctypes.data - field.ctypes.data
                offset += skipped if offset >= old.model.body_geomnum[0] * field.strides[0] else 0
                return np.ndarray((rows, *array.shape[1:]), array.dtype, target, offset, array.strides)
    for name in _OFTEN_SAVED:
        if array.ndim == 2 and np.array_equal(array, getattr(old.model, name)) and array.any():
            return getattr(new.model, name).copy()
    return array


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
