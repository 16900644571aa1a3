"""What an episode scores if its simulation blows up. It is never better than carrying on."""

from collections.abc import Iterable

import numpy as np

MARGIN = 0.1


def forfeit(last_reward: np.ndarray | float, steps_left: int) -> np.ndarray:
    """What the steps that a blow-up has cut off would have cost, had they all been like the last."""
    return np.minimum(last_reward, 0.0) * steps_left


def blow_up_return(returns: Iterable[float]) -> float:
    """Below all of `returns`, and never above 0."""
    worst = min(returns, default=0.0)
    return 0.0 if worst > 0 else min(worst * (1 + MARGIN), -1e-6)
