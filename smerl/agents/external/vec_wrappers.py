"""Wrappers of models that repeat what Stable-Baselines3's vector wrappers did to observations in training."""

import copy
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np

VEC_ENV = "stable_baselines3.common.vec_env"


@dataclass(frozen=True)
class Normalised:
    """A model behind its `VecNormalize` statistics, which are frozen."""

    model: Any
    statistics: Any

    def predict(self, observation: Any, **options: Any) -> Any:
        return self.model.predict(self.statistics.normalize_obs(observation), **options)


@dataclass(frozen=True)
class Stacked:
    """A model behind `VecFrameStack`. The state of an episode holds its last frames, and then the model's own."""

    model: Any
    blank: Any
    """SB3's `StackedObservations` for one environment, which each episode copies."""

    @classmethod
    def of(cls, model: Any, frames: int, space: Any, channels_order: Any = None) -> "Stacked":
        """Put `model` behind a stack of this many `frames`. `space` is the observation space of one frame."""
        return cls(model, import_module(VEC_ENV).StackedObservations(1, frames, space, channels_order))

    def predict(self, observation: Any, state: Any = None, **options: Any) -> Any:
        batch = _each(observation, lambda value: np.asarray(value)[None])
        if state is None:
            frames, inner = copy.deepcopy(self.blank), None
            stacked = frames.reset(batch)
        else:
            frames, inner = state
            stacked, _ = frames.update(batch, np.zeros(1, bool), [{}])
        action, inner = self.model.predict(_each(stacked, lambda value: value[0]), state=inner, **options)
        return action, (frames, inner)


def _each(observation: Any, function: Any) -> Any:
    """Apply `function` to an array, or to each entry of a dict of arrays."""
    if isinstance(observation, dict):
        return {key: function(value) for key, value in observation.items()}
    return function(observation)


def as_trained(candidate: Any) -> Any:
    """Wrap an SB3 model that still has its training environment, so that it sees observations as it did there."""
    if not hasattr(candidate, "get_vec_normalize_env"):
        return candidate
    vec_env, env = import_module(VEC_ENV), candidate.get_env()
    while isinstance(env, vec_env.VecEnvWrapper):  # from the model outwards, to the task
        if isinstance(env, vec_env.VecNormalize):
            candidate = Normalised(candidate, env)
        elif isinstance(env, vec_env.VecFrameStack):
            stack = env.stacked_obs
            stacks = getattr(stack, "sub_stacked_observations", stack)
            orders = _each(stacks, lambda entry: "first" if entry.channels_first else "last")
            candidate = Stacked.of(candidate, stack.n_stack, env.venv.observation_space, orders)
        env = env.venv
    return candidate


def layers_of(candidate: Any) -> list[Any]:
    """The candidate, then whatever it wraps, down to the model."""
    layers = [candidate]
    while isinstance(layers[-1], Normalised | Stacked):
        layers.append(layers[-1].model)
    return layers


def observation_space_of(candidate: Any) -> Any:
    """The observation space that the candidate expects, or None if it does not state one."""
    if isinstance(candidate, Stacked):
        return candidate.blank.observation_space
    if isinstance(candidate, Normalised):
        return observation_space_of(candidate.model)
    return getattr(candidate, "observation_space", None)
