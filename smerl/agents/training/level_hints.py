"""Telling the critics, and never the actor, which level of a shift each robot is under.

Otherwise one state has several values, and the critics' errors undo a policy that worked.
"""

import numpy as np
from gymnasium.vector import VectorEnv

from smerl.envs.shift_control import ranks_in_turn

LEVELS = 4
"""The most levels of one shift that are told apart, beside the neutral one."""
SPANS = np.array([25, 200])
"""A shift may strike at some step, so a shifted robot's step is told too, as a share of each of these."""
SIZE = 2.5
"""About that of a standardised column which is set for one robot in five."""


def hint_columns(shifts: int) -> int:
    return shifts and shifts * LEVELS + len(SPANS)


def level_hints(envs: VectorEnv, shifts: int, steps: np.ndarray) -> np.ndarray:
    """Return hints on the last so many `shifts` that take turns, for robots that are `steps` into their episodes.

    They are (2, robots, columns), for before and after the next step. An unshifted robot's are all 0.
    """
    hints = np.zeros((2, envs.num_envs, hint_columns(shifts)))
    for number, robots, ranks in ranks_in_turn(envs, shifts):
        hints[:, robots, number * LEVELS : (number + 1) * LEVELS] = ranks[:, None] == np.arange(1, LEVELS + 1)
    shares = (np.add.outer([0, 1], steps)[..., None] / SPANS).clip(max=1)
    hints[..., -len(SPANS) :] = hints.any(axis=-1, keepdims=True) * shares
    return SIZE * hints
