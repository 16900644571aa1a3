"""Selectors that choose among policies by asking for episodes.

>>> selector = Contenders(candidates=5, budget=10)
>>> while (index := selector.ask()) is not None:
...     selector.tell(index, run_on_robot(index))
>>> selector.evidence().chosen
"""

from abc import abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

import numpy as np

from smerl.errors import InputError, check_number
from smerl.harness.selection.evidence import Evidence, episodes_for_each_rival
from smerl.harness.selection.selector import MAX_BUDGET, Selector, selector_class
from smerl.registry import EPISODE_SELECTORS

EPISODE_BUDGET = 10


class EpisodeSelector(Selector):
    """A selector that tries every candidate once, and then those that `next_candidate` names.

    A subclass should decide from `outcomes`, `counts` and `means` alone, since only those are saved.

    Args:
        candidates: The number of candidates.
        budget: The most episodes that it may ask for.
        minimum: The return below which a candidate does not work. Higher returns are better.
    """

    def __init__(self, candidates: int, budget: int, minimum: float | None = None) -> None:
        check_number("The number of candidates", candidates, 1, whole=True)
        check_number("The budget", budget, 1, MAX_BUDGET, whole=True)
        if budget < candidates:
            raise InputError(f"A budget of {budget} cannot try each of {candidates} candidates once.")
        if minimum is not None:
            check_number("minimum", minimum)
        self.budget = int(budget)
        self.minimum = minimum
        self.outcomes: list[list[float]] = [[] for _ in range(candidates)]
        self.counts = np.zeros(candidates)
        self._sums = np.zeros(candidates)
        self._asked: int | None = None

    @abstractmethod
    def next_candidate(self) -> int | None:
        """Return the candidate to try next, or None to stop early. Every candidate has been tried by now."""

    def choose(self) -> int:
        """Return the candidate to take in the end: by default, the one with the best mean."""
        return int(self.means.argmax())

    @property
    def means(self) -> np.ndarray:
        """Each candidate's mean return so far."""
        return self._sums / self.counts

    @property
    def spent(self) -> int:
        """The number of episodes so far."""
        return int(self.counts.sum())

    def ask(self) -> int | None:
        if self._asked is None and self.spent < self.budget:
            candidate = self.next_candidate() if self.counts.all() else self.counts.argmin()
            self._asked = None if candidate is None else self._checked(candidate)
        return self._asked

    def tell(self, candidate: int, outcome: float) -> None:
        check_number("The candidate", candidate, 0, len(self.outcomes) - 1, whole=True)
        check_number("An episode's outcome", outcome)
        if self.spent >= self.budget:
            raise InputError(f"The budget of {self.budget} episodes is spent.")
        self.outcomes[candidate].append(float(outcome))
        self.counts[candidate] += 1
        self._sums[candidate] += float(outcome)
        self._asked = None

    def evidence(self) -> Evidence:
        if not self.counts.all():
            raise InputError(f"Candidate {self.counts.argmin()} has not been tried yet.")
        return Evidence([list(returns) for returns in self.outcomes], self._checked(self.choose()), self.minimum)

    def run(self, play: Callable[[int, int], float], save_to: Path | None = None) -> Evidence:
        """Answer every question with `play(candidate, episodes it has had)`, and save each answer in `save_to`."""
        while (candidate := self.ask()) is not None:
            self.tell(candidate, play(candidate, len(self.outcomes[candidate])))
            if save_to:
                self.save(save_to)
        return self.evidence()

    def _checked(self, candidate: Any) -> int:
        check_number(f"The candidate that {self.name} names", candidate, 0, len(self.outcomes) - 1, whole=True)
        return int(candidate)

    def _state(self) -> dict[str, Any]:
        return {"minimum": self.minimum, "outcomes": self.outcomes}

    @classmethod
    def _restore(cls, state: dict[str, Any]) -> Self:
        selector = cls(len(state["outcomes"]), state["budget"], state["minimum"])
        for candidate, outcomes in enumerate(state["outcomes"]):
            for outcome in outcomes:
                selector.tell(candidate, outcome)
        return selector


class Equal(EpisodeSelector):
    """The same number of episodes for every candidate, then the best mean: the rule of the SMERL paper."""

    name = "equal"

    def next_candidate(self) -> int | None:
        return int(self.counts.argmin()) if self.counts.min() < self.budget // len(self.outcomes) else None


class Contenders(EpisodeSelector):
    """One episode each, then the rest for those that could still be the best."""

    name = "contenders"
    confirms = True
    """Whether the last episodes go to rivals that seem beaten, if only that can make the verdict clear."""

    def _margins(self) -> np.ndarray:
        return np.std(np.concatenate(self.outcomes)) / np.sqrt(self.counts)

    def next_candidate(self) -> int:
        means = self.means
        leaders = np.argsort(-means, kind="stable")[:2]
        for leader in leaders[self.counts[leaders] < 2]:  # no verdict rests on one episode of the best two
            return int(leader)
        if self.confirms and (rival := self._unconfirmed(int(leaders[0]))) is not None:
            return rival
        return int((means + self._margins()).argmax())

    def _unconfirmed(self, leader: int) -> int | None:
        """Return a rival that must be tried now for `leader`, which has won every episode, to be clearly the best."""
        left = self.budget - self.spent
        if left > 2 * len(self.outcomes) or not (each := episodes_for_each_rival(len(self.outcomes), self.budget)):
            return None
        lacking = (each - self.counts).clip(0)
        lacking[leader] = 0
        rivals = (returns for index, returns in enumerate(self.outcomes) if index != leader)
        if lacking.sum() != left or max(map(max, rivals)) >= min(self.outcomes[leader]):
            return None
        return int(lacking.argmax())

    def choose(self) -> int:
        return int((self.means - self._margins()).argmax())


def make_selector(name: str, candidates: int, budget: int, minimum: float | None = None) -> EpisodeSelector:
    """Build the episode selector with a built-in `name`, or the user's `module:Name`."""
    return selector_class(name, EPISODE_SELECTORS)(candidates, budget, minimum)
