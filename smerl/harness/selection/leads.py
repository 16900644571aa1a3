"""Whether one candidate's episodes show that it is better than another.

A t test alone is fooled by returns that are mostly good and sometimes terrible: two falls in a row look like a bad
policy. So a lead must also be one that the order of the episodes would seldom give by chance.
"""

from collections.abc import Sequence
from itertools import combinations
from math import comb

import numpy as np
from scipy.special import stdtr

SHUFFLES = 2000
T_FACTOR, SHUFFLE_FACTOR = 4, 2
"""Selectors stop trying a candidate once it looks bad, which flatters every lead. These factors on the two p values
make up for that in simulation."""


def streak_chance(wins: int, losses: int) -> float:
    """The highest chance, at any rate of falls, of `wins` episodes without a fall and then `losses` with one."""
    episodes = wins + losses
    return (wins / episodes) ** wins * (losses / episodes) ** losses


def lead_p_value(ours: Sequence[float], theirs: Sequence[float]) -> float:
    """The one-sided p value of our returns' lead over theirs, at most 0.5."""
    ahead, behind = np.array(ours), np.array(theirs)
    if len(ahead) + len(behind) < 3 or ahead.mean() <= behind.mean():
        return 0.5
    if (by_t := T_FACTOR * _t_test(ahead, behind)) >= 0.5:
        return 0.5
    if ahead.min() > behind.max():
        by_order = streak_chance(len(ahead), len(behind))
    else:
        by_order = SHUFFLE_FACTOR * _permutation_test(ahead, behind)
    return min(0.5, max(by_t, by_order))


def _t_test(ahead: np.ndarray, behind: np.ndarray) -> float:
    freedom = len(ahead) + len(behind) - 2
    variance = (len(ahead) * ahead.var() + len(behind) * behind.var()) / freedom
    error = np.sqrt(variance * (1 / len(ahead) + 1 / len(behind)))
    floor = 1e-9 * (1 + max(abs(ahead.mean()), abs(behind.mean())))  # rounding alone never makes a lead
    return float(stdtr(freedom, (behind.mean() - ahead.mean()) / (error + floor)))


def _permutation_test(ahead: np.ndarray, behind: np.ndarray) -> float:
    """The share of the ways to deal the returns out in which those `behind` add up to no more than they do."""
    returns, count = np.r_[behind, ahead], len(behind)
    if comb(len(returns), count) <= SHUFFLES:
        sums = np.array(list(map(sum, combinations(returns.tolist(), count))))
    else:
        rng = np.random.default_rng(0)
        sums = np.array([behind.sum(), *(rng.choice(returns, count, replace=False).sum() for _ in range(SHUFFLES))])
    return float((sums <= behind.sum() + 1e-12 * np.abs(returns).sum()).mean())
