"""What shifts of actions and of observations share: bounds, noise and a delay line."""

from collections.abc import Callable

import numpy as np
from gymnasium import Space, spaces

from smerl.envs.shift import Draw
from smerl.errors import InputError
from smerl.harness.shift_requests import Level

DELAY = Level("steps", "steps late", (1, 2, 3, 5, 10), low=0, high=1000, whole=True)


def bounds(space: Space, what: str) -> tuple[np.ndarray, np.ndarray]:
    """The flat lower and upper bounds of `space`, which holds `what`: actions or observations."""
    if not isinstance(space, spaces.Box):
        raise InputError(f"This shift needs a Box of {what}, and this environment's are {type(space).__name__}.")
    return space.low.ravel(), space.high.ravel()


def add_noise(
    values: np.ndarray, deviation: np.ndarray, limits: tuple[np.ndarray, np.ndarray], draw: Callable[[Draw], np.ndarray]
) -> None:
    """Add Gaussian noise in place, within `limits`. A value whose deviation is zero stays, even outside them."""
    noisy = values + deviation * draw(lambda rng: rng.standard_normal(values.shape[1]))
    if np.issubdtype(values.dtype, np.integer):
        noisy = noisy.round()
    np.copyto(values, noisy.clip(*limits), where=deviation > 0, casting="unsafe")


def delay(values: np.ndarray, memory: np.ndarray, time: np.ndarray, steps: np.ndarray, first: np.ndarray) -> None:
    """Swap `values` for those of `steps` ago. `first` stands for everything before the episode began."""
    robots = np.arange(len(values))
    line = memory.reshape(len(values), -1, values.shape[1])  # a ring, and a view of the state
    line[time == 0] = np.broadcast_to(first, values.shape)[time == 0, None]
    line[robots, time % line.shape[1]] = values
    values[...] = line[robots, (time - steps.astype(int)) % line.shape[1]]
