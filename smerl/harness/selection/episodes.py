"""Selectors ask, are told the outcomes, and end with a choice. These ask for episodes; those in `labels`, for labels.

>>> selector = Contenders(candidates=5, budget=10)
>>> while (index := selector.ask()) is not None:
...     selector.tell(index, run_on_robot(index))
>>> selector.evidence().chosen
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np

from smerl.errors import InputError, check_number, unknown
from smerl.harness.selection.evidence import Evidence, episodes_for_each_rival
from smerl.runs.files import read_json, reading, write_json

MAX_BUDGET = 10_000


@dataclass(frozen=True)
class Choice:
    index: int
    candidate: Any
    evidence: Evidence


class Selector(ABC):
    """Its state can be saved, so the one who answers may be a simulator, a person or a real robot."""

    name: ClassVar[str]
    budget: int
    _kinds: ClassVar[dict[str, type["Selector"]]] = {}

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            Selector._kinds[cls.name] = cls

    @abstractmethod
    def ask(self) -> int | None:
        """The candidate to try or the row to label, or None when done."""

    @abstractmethod
    def tell(self, asked: int, outcome: Any, /) -> None: ...

    @abstractmethod
    def evidence(self) -> Evidence: ...

    @abstractmethod
    def _state(self) -> dict[str, Any]: ...

    @classmethod
    @abstractmethod
    def _restore(cls, state: dict[str, Any]) -> Self: ...

    def save(self, path: str | Path) -> None:
        write_json(Path(path), {"selector": self.name, "budget": self.budget, **self._state()})

    @staticmethod
    def load(path: str | Path) -> Any:
        """The selector that was saved, whatever its kind."""
        state = read_json(Path(path))
        with reading(Path(path)):
            if state["selector"] not in Selector._kinds:
                raise unknown("selector", state["selector"], Selector._kinds)
            return Selector._kinds[state["selector"]]._restore(state)


class EpisodeSelector(Selector):
    """Higher outcomes are better. `minimum` is the outcome below which a candidate does not work."""

    def __init__(self, candidates: int, budget: int, minimum: float | None = None) -> None:
        check_number("The number of candidates", candidates, 1, whole=True)
        check_number("The budget", budget, 1, MAX_BUDGET, whole=True)
        if budget < candidates:
            raise InputError(f"A budget of {budget} cannot try each of {candidates} candidates once.")
        if minimum is not None:
            check_number("minimum", minimum)
        self.budget, self.minimum = int(budget), minimum
        self.outcomes: list[list[float]] = [[] for _ in range(candidates)]
        self._counts, self._sums = np.zeros(candidates), np.zeros(candidates)

    @property
    def spent(self) -> int:
        return int(self._counts.sum())

    def ask(self) -> int | None:
        """The candidate to try next, or None when done. It stays the same until you `tell`."""
        if self.spent >= self.budget:
            return None
        return self._next() if self._counts.all() else int(self._counts.argmin())

    def tell(self, candidate: int, outcome: float) -> None:
        check_number("The candidate", candidate, 0, len(self.outcomes) - 1, whole=True)
        check_number("An episode's outcome", outcome)
        if self.spent >= self.budget:
            raise InputError(f"The budget of {self.budget} episodes is spent.")
        self.outcomes[candidate].append(float(outcome))
        self._counts[candidate] += 1
        self._sums[candidate] += float(outcome)

    def evidence(self) -> Evidence:
        if not self._counts.all():
            raise InputError(f"Candidate {self._counts.argmin()} has not been tried yet.")
        return Evidence([list(own) for own in self.outcomes], self._choose(), self.minimum)

    def run(self, play: Callable[[int, int], float], save_to: Path | None = None) -> Evidence:
        """Answer every question with `play(candidate, episodes it has had so far)`, saving after each."""
        while (candidate := self.ask()) is not None:
            self.tell(candidate, play(candidate, len(self.outcomes[candidate])))
            if save_to:
                self.save(save_to)
        return self.evidence()

    @abstractmethod
    def _next(self) -> int | None:
        """Whom to try, once all have been tried."""

    def _choose(self) -> int:
        return int((self._sums / self._counts).argmax())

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

    def _next(self) -> int | None:
        return int(self._counts.argmin()) if self._counts.min() < self.budget // len(self.outcomes) else None


class Contenders(EpisodeSelector):
    """One episode each, then the rest for those that could still be the best."""

    name = "contenders"
    confirms = True
    """Whether the last episodes go to rivals that seem beaten, if only that can make the verdict clear."""

    def _margins(self) -> np.ndarray:
        return np.std(np.concatenate(self.outcomes)) / np.sqrt(self._counts)

    def _next(self) -> int:
        means = self._sums / self._counts
        leaders = np.argsort(-means, kind="stable")[:2]
        for leader in leaders[self._counts[leaders] < 2]:  # no verdict rests on one episode of the best two
            return int(leader)
        if self.confirms and (rival := self._unconfirmed(int(leaders[0]))) is not None:
            return rival
        return int((means + self._margins()).argmax())

    def _unconfirmed(self, leader: int) -> int | None:
        """A rival that must be tried now, for a `leader` that has won every episode to be clearly the best."""
        left = self.budget - self.spent
        if left > 2 * len(self.outcomes) or not (each := episodes_for_each_rival(len(self.outcomes), self.budget)):
            return None
        lacking = (each - self._counts).clip(0)
        lacking[leader] = 0
        rivals = (returns for index, returns in enumerate(self.outcomes) if index != leader)
        if lacking.sum() != left or max(map(max, rivals)) >= min(self.outcomes[leader]):
            return None
        return int(lacking.argmax())

    def _choose(self) -> int:
        return int((self._sums / self._counts - self._margins()).argmax())


SELECTORS: dict[str, type[EpisodeSelector]] = {selector.name: selector for selector in (Contenders, Equal)}


def make_selector(name: str, candidates: int, budget: int, minimum: float | None = None) -> EpisodeSelector:
    if name not in SELECTORS:
        raise unknown("selector", name, SELECTORS)
    return SELECTORS[name](candidates, budget, minimum)
