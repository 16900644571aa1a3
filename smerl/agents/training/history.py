"""The returns of recent training episodes, and whether they have levelled off."""

from dataclasses import dataclass, field
from statistics import median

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
    """Episodes that blew up. Nothing else here counts them."""

    @property
    def typical(self) -> float:
        """The median, because one fall would decide a mean."""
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
