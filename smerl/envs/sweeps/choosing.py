"""What `NAME=LEVELS` and `NAME+OTHER@LEVEL=LEVELS` mean on a task."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import gymnasium as gym
from gymnasium.envs.mujoco import MujocoEnv

from smerl.envs.sweeps.defaults import NAMES, SWEEPS, offered_sweeps, sweeps_for
from smerl.envs.sweeps.sweep import Sweep
from smerl.errors import InputError, unknown
from smerl.settings import as_list

__all__ = ["SWEEPS", "Sweep", "choose_sweeps", "offered_sweeps", "sweeps_for"]


def choose_sweeps(
    env: gym.Env, shifts: Mapping[str, Any] | None, options: Mapping[str, Mapping[str, Any]] | None
) -> dict[str, Sweep]:
    """The sweeps that `shifts` names, with its levels; without it, the task's defaults."""
    if not isinstance(shifts, Mapping | None):
        raise InputError(f"shifts must map names to levels, as in {{'obstacle': [0.1, 0.2]}}, not {shifts!r}.")
    asked: Mapping[str, Any] = dict.fromkeys(sweeps_for(env)) if shifts is None else shifts
    offered, options = offered_sweeps(env), options or {}
    named = [name for text in asked for name, _ in _terms(text)]
    for name in (*named, *options):
        if name not in offered:
            raise _not_offered(env, name, offered)
        if name not in named:
            raise InputError(f"There is an option for the shift {name!r}, which was not asked for.")
    sweeps = {name: offered[name].with_options(options.get(name, {})) for name in named}
    return {text: _sweep(text, levels, sweeps) for text, levels in asked.items()}


def _terms(text: str) -> list[tuple[str, float | None]]:
    """The swept shift, then those held beside it with their levels."""
    swept, *held = str(text).split("+")
    try:
        levels = [(name, float(level)) for name, _, level in (term.partition("@") for term in held)]
    except ValueError:
        levels = None
    if levels is None or "@" in swept:
        raise InputError(
            f"To combine shifts, name the one to sweep, then each other with one level, as in mass+friction@0.5, "
            f"not {text!r}."
        )
    return [(swept, None), *levels]


def _sweep(text: str, levels: Any, sweeps: Mapping[str, Sweep]) -> Sweep:
    (name, _), *held = _terms(text)
    sweep = replace(sweeps[name], beside=tuple(sweeps[other].at(level) for other, level in held if level is not None))
    if levels is None:
        return sweep
    levels = as_list(levels)
    if len(levels) == 0:
        raise InputError(f"The shift {text!r} has no levels.")
    for level in levels:
        sweep.at(level)  # refuses a bad one
    return replace(sweep, levels=tuple(dict.fromkeys(levels)))


def _not_offered(env: gym.Env, name: str, offered: Mapping[str, Sweep]) -> InputError:
    if name not in NAMES:
        return unknown("shift for this task", name, offered)
    choices = f" Choose from: {', '.join(offered)}." if offered else ""
    if not isinstance(env.unwrapped, MujocoEnv):
        return InputError(f"Shift {name!r} needs a Gymnasium MujocoEnv, and this task is not one.{choices}")
    return InputError(f"Shift {name!r} has nothing to act on in this task.{choices}")
