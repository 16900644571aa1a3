"""The size of a task's rewards: the factor that brings them within a critic's reach, and the price of a blow-up."""

import math
from dataclasses import dataclass

import numpy as np

TOO_LARGE, TOO_SMALL = 100.0, 0.01
LONGEST_HORIZON = 1000


def scale_for(root_mean_square: float, largest: float, scale: float = 1.0) -> float:
    """`scale` if networks can learn from rewards times it, and otherwise the factor that gives them a size of 1."""
    if root_mean_square * scale > TOO_LARGE or 0 < largest * scale < TOO_SMALL:
        return 1 / root_mean_square
    return scale


@dataclass
class RewardRange:
    """Of all the rewards in training so far."""

    count: int = 0
    total: float = 0.0
    squares: float = 0.0
    highest: float = 0.0
    lowest: float = 0.0
    """Of the steps that did not terminate an episode. Like `lowest_final`, it is never above 0."""
    lowest_final: float = 0.0
    scale: float = 1.0
    """What the learner's rewards are multiplied by."""

    def add(self, rewards: np.ndarray, terminated: np.ndarray) -> None:
        self.count += len(rewards)
        self.total += float(rewards.sum())
        self.squares += float(rewards @ rewards)
        self.highest = float(rewards.max(initial=self.highest))
        self.lowest = float(rewards[~terminated].min(initial=self.lowest))
        self.lowest_final = float(rewards[terminated].min(initial=self.lowest_final))

    def rescale(self) -> float:
        """Bring `scale` up to date, and return the factor by which it changed."""
        before, largest = self.scale, max(self.highest, -self.lowest, -self.lowest_final)
        self.scale = scale_for(math.sqrt(self.squares / max(self.count, 1)), largest, before)
        return self.scale / before

    def worst_value(self, gamma: float) -> float:
        """A discounted return that no way of going on falls below."""
        return self.lowest / max(1 - gamma, 1 / LONGEST_HORIZON) + self.lowest_final

    @property
    def is_mostly_offset(self) -> bool:
        """Whether the rewards are so large beside their differences that scaling hides those."""
        mean, square = self.total / max(self.count, 1), self.squares / max(self.count, 1)
        return abs(mean) > TOO_LARGE and square - mean**2 < (mean / 1000) ** 2
