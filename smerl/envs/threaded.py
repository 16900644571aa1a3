"""Stepping copies of one of Gymnasium's MuJoCo tasks on several threads. `mj_step` releases the interpreter lock."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from statistics import median
from time import perf_counter
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from smerl.envs.physics.models import quiet_mujoco

TIMED_STEPS, RETIMING = 16, 1000
"""So many steps at the start of each period take turns with threads and without, and the rest go the quicker way."""


class _Stepped(gym.Wrapper):
    """Gives the outcome of a step that a thread has already taken, if there is one."""

    outcome: Any = None

    def step(self, action: Any) -> Any:
        outcome, self.outcome = self.outcome, None
        return outcome or self.env.step(action)


class ThreadedVectorEnv(SyncVectorEnv):
    """A `SyncVectorEnv` with the same results, for `count` environments from `build` that share no state.

    Where the physics is light beside the Python around it, or the cores are busy, `threads` lose, and are not used.
    """

    envs: list[Any]

    def __init__(self, build: Callable[[], gym.Env], count: int, threads: int) -> None:
        super().__init__([lambda: _Stepped(build())] * count, autoreset_mode=AutoresetMode.SAME_STEP)
        self._shares = np.array_split(np.arange(count), min(threads, count))
        self._pool = ThreadPoolExecutor(len(self._shares))
        self._steps = 0
        self._seconds = [0.0] * TIMED_STEPS

    def step(self, actions: Any) -> Any:
        turn, started = self._steps % RETIMING, perf_counter()
        self._steps += 1
        if turn % 2 if turn < TIMED_STEPS else median(self._seconds[1::2]) < median(self._seconds[::2]):
            with quiet_mujoco():  # held here, so that no thread lifts it while another steps
                others = [self._pool.submit(self._step_share, share, actions) for share in self._shares[1:]]
                self._step_share(self._shares[0], actions)
                for other in others:
                    other.result()
        outcomes = super().step(actions)
        if turn < TIMED_STEPS:
            self._seconds[turn] = perf_counter() - started
        return outcomes

    def _step_share(self, share: np.ndarray, actions: Sequence[Any]) -> None:
        for index in share:
            self.envs[index].outcome = self.envs[index].env.step(actions[index])

    def close_extras(self, **kwargs: Any) -> None:
        self._pool.shutdown()
        super().close_extras(**kwargs)
