"""What a selector's episodes or labels say about its choice."""

from dataclasses import dataclass
from itertools import count
from statistics import fmean
from typing import Literal

from smerl.harness.selection.leads import lead_p_value, streak_chance

Verdict = Literal["clear", "too-close", "none-works"]

SURE = 0.975
"""The confidence at which a choice is clear: that of a two-sided test at 5%."""


def episodes_for_each_rival(candidates: int, budget: int) -> int | None:
    """The fewest with which a candidate that has the rest of `budget`, and wins every episode, is clearly the best."""
    for each in range(2, budget // candidates + 1):
        if streak_chance(budget - each * (candidates - 1), each) <= 1 - SURE:
            return each
    return None


@dataclass(frozen=True)
class Evidence:
    outcomes: list[list[float]]
    """What each candidate scored in each of its episodes. The winner's are biased upwards by having won."""
    chosen: int
    minimum: float | None = None
    """The score below which a candidate counts as not working."""

    @property
    def means(self) -> list[float]:
        return [fmean(own) for own in self.outcomes]

    @property
    def episodes(self) -> int:
        return sum(map(len, self.outcomes))

    @property
    def confidence(self) -> float:
        """1 - p of the choice's lead over its closest rival, one-sided. 0.5 is a coin toss."""
        rivals = (returns for index, returns in enumerate(self.outcomes) if index != self.chosen)
        return 1 - max((lead_p_value(self.outcomes[self.chosen], returns) for returns in rivals), default=0.0)

    @property
    def verdict(self) -> Verdict:
        if self.minimum is not None and max(self.means) < self.minimum:
            return "none-works"
        return "clear" if self.confidence >= SURE else "too-close"

    def __str__(self) -> str:
        lead = f"Candidate {self.chosen} averaged {self.means[self.chosen]:.1f}"
        if self.verdict == "none-works":
            return f"No candidate works: none averaged {self.minimum:.1f} or more. {lead}."
        if self.verdict == "too-close":
            candidates = len(self.outcomes)
            needed = next(budget for budget in count(2 * candidates) if episodes_for_each_rival(candidates, budget))
            hint = f" Among {candidates} candidates, that takes {needed} or more." if self.episodes < needed else ""
            return f"Too close to call. {lead}, but {self.episodes} episodes do not show that it is the best.{hint}"
        return f"{lead}, clearly the best." if len(self.outcomes) > 1 else f"{lead}; it is the only one."
