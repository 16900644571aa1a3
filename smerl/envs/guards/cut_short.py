"""Ending probe episodes that are clearly lost."""

import math
from typing import Any

import gymnasium as gym

from smerl.errors import InputError


class CutShort(gym.Wrapper):
    """Ends an episode that cannot come within |best| of the best finished one, even at the highest reward yet seen.

    Nothing is cut unless that best one reached an end of its own, since a bonus there might otherwise be unseen.
    The last reward then stands in for the steps that were left, so that its return still ranks it.
    """

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        if not (env.spec and env.spec.max_episode_steps):
            raise InputError("Cutting episodes short needs an environment with a time limit in its spec.")
        self._horizon = env.spec.max_episode_steps
        self._left, self._total = 0, 0.0
        self._best, self._arrived = -math.inf, False
        self._highest = 0.0  # never less, since an episode may end at any step

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        self._left, self._total = self._horizon, 0.0
        return self.env.reset(seed=seed, options=options)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        observation, raw_reward, terminated, truncated, info = self.env.step(action)
        reward, best = float(raw_reward), self._best
        self._left -= 1
        self._total += reward
        self._highest = max(self._highest, reward)
        if terminated or truncated:
            if self._total > best and not info.get("unstable"):
                self._best, self._arrived = self._total, terminated
        elif self._arrived and self._total + self._highest * self._left < best - abs(best):
            return observation, reward * (1 + self._left), False, True, info | {"cut_short": True}
        return observation, reward, terminated, truncated, info
