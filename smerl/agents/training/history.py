"""Statistics of training so far: whether the episodes' returns have levelled off, and how large rewards are."""

import math
from dataclasses import dataclass, field
from statistics import median

import numpy as np

WINDOW = 32


@dataclass
class History:
    episodes: int = 0
    returns: list[float] = field(default_factory=list)
    lengths: list[int] = field(default_factory=list)
    first: float | None = None
    """The typical return of the first episodes."""
    best: float | None = None
    best_at: int = 0
    """The step at which the typical return last rose by more than 3%."""
    episodes_at_best: int = 0
    blow_ups: int = 0
    """The number of episodes that blew up. Nothing else here counts them."""

    @property
    def typical(self) -> float:
        """The median of the recent returns, because one fall would decide a mean."""
        return median(self.returns)

    def add(self, episode_return: float, length: int, step: int) -> None:
        self.episodes += 1
        self.returns = [*self.returns, episode_return][-WINDOW:]
        self.lengths = [*self.lengths, length][-WINDOW:]
        if self.episodes == WINDOW // 4:
            self.first = self.typical
        if self.episodes < WINDOW:
            return
        if self.best is None or self.typical > self.best + 0.03 * abs(self.best):
            self.best, self.best_at, self.episodes_at_best = self.typical, step, self.episodes

    def levelled_off(self, step: int, patience: int) -> bool:
        """Whether the return has risen well above its start, then stayed near its best for `patience` steps."""
        if self.first is None or self.best is None:
            return False
        has_risen = self.best - self.first > 0.5 * max(abs(self.first), abs(self.best))
        near_best = self.typical > self.best - 0.03 * abs(self.best)
        # Failed episodes can be long, so `patience` steps may hold too few of them to show a trend.
        long_enough = step - self.best_at >= patience and self.episodes - self.episodes_at_best >= 3 * WINDOW
        return has_risen and near_best and long_enough


TOO_LARGE, TOO_SMALL = 100.0, 0.01
LONGEST_HORIZON = 1000


def horizon(gamma: float) -> float:
    """Return the discounted number of all future steps, which stays finite without a discount."""
    return 1 / max(1 - gamma, 1 / LONGEST_HORIZON)


def scale_for(root_mean_square: float, largest: float, scale: float = 1.0) -> float:
    """Return `scale` if networks can learn from rewards times it, or else the factor that gives them a size of 1."""
    if root_mean_square * scale > TOO_LARGE or 0 < largest * scale < TOO_SMALL:
        return 1 / root_mean_square
    return scale


@dataclass
class RewardRange:
    """The size of all rewards so far. It sets the factor that they are scaled by, and the price of a blow-up."""

    count: int = 0
    total: float = 0.0
    squares: float = 0.0
    highest: float = 0.0
    lowest: float = 0.0
    """The lowest reward of a step that did not terminate an episode. Like `lowest_final`, it is never above 0."""
    lowest_final: float = 0.0
    scale: float = 1.0
    """The factor by which the learner's rewards are multiplied."""

    def add(self, rewards: np.ndarray, terminated: np.ndarray) -> None:
        self.count += len(rewards)
        self.total += float(rewards.sum())
        self.squares += float(rewards @ rewards)
        self.highest = float(rewards.max(initial=self.highest))
        self.lowest = float(rewards[~terminated].min(initial=self.lowest))
        self.lowest_final = float(rewards[terminated].min(initial=self.lowest_final))

    def rescale(self) -> float:
        """Bring `scale` up to date, and return the factor by which it changed."""
        before = self.scale
        largest = max(self.highest, -self.lowest, -self.lowest_final)
        self.scale = scale_for(math.sqrt(self.squares / max(self.count, 1)), largest, before)
        return self.scale / before

    def worst_value(self, gamma: float) -> float:
        """Return a discounted return that no way of going on falls below."""
        return self.lowest * horizon(gamma) + self.lowest_final

    @property
    def is_mostly_offset(self) -> bool:
        """Whether the rewards are so large beside their differences that scaling hides those."""
        mean, square = self.total / max(self.count, 1), self.squares / max(self.count, 1)
        return abs(mean) > TOO_LARGE and square - mean**2 < (mean / 1000) ** 2
