"""How often the episode selectors call one of two or more identical candidates clearly the best.

python tests/made_up_selections.py [SELECTIONS SEED] prints the rates, in percent.
"""

import sys

import numpy as np

from smerl.registry import EPISODE_SELECTORS

RETURNS = {
    "normal": lambda rng, count: rng.normal(size=count),
    "skewed down": lambda rng, count: -rng.lognormal(sigma=1.5, size=count),
    "skewed up": lambda rng, count: rng.lognormal(sigma=1.5, size=count),
    **{
        f"{rate:.0%} falls": lambda rng, count, rate=rate: rng.normal(size=count) - 30 * (rng.random(count) < rate)
        for rate in (0.15, 0.3, 0.6)
    },
}
CASES = [(2, 2, 6), (2, 2, 10), (2, 2, 40), (3, 3, 10), (5, 2, 12), (5, 5, 20), (10, 2, 40)]
"""Candidates, how many of them are identical and best, and the budget. The others are far worse."""


def clear_rate(selector, returns, candidates, best, budget, selections, seed=0):
    rng, clear = np.random.default_rng(seed), 0
    for _ in range(selections):
        table = RETURNS[returns](rng, (candidates, budget))
        table[best:] -= 100
        clear += EPISODE_SELECTORS[selector](candidates, budget).run(table.item).verdict == "clear"
    return clear / selections


if __name__ == "__main__":
    selections, seed = map(int, sys.argv[1:] or (2000, 1))
    print("| candidates | identical | budget | selector |", " | ".join(RETURNS), "|")
    for case in CASES:
        for selector in EPISODE_SELECTORS:
            rates = (f"{100 * clear_rate(selector, name, *case, selections, seed):.1f}" for name in RETURNS)
            print("|", " | ".join([*map(str, case), f"`{selector}`", *rates]), "|", flush=True)
