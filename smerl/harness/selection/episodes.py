"""Selectors that choose among policies by asking for episodes.

>>> selector = Contenders(candidates=5, budget=10)
>>> while (index := selector.ask()) is not None:
...     selector.tell(index, run_on_robot(index))
>>> selector.evidence().chosen
"""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any, Self

import numpy as np

from smerl.errors import InputError, check_number
from smerl.harness.selection.evidence import Evidence, ScreenedEvidence, episodes_for_each_rival
from smerl.harness.selection.screening import Screening
from smerl.harness.selection.selector import MAX_BUDGET, Selector, selector_class
from smerl.registry import EPISODE_SELECTORS

EPISODE_BUDGET = 10


def default_budget(candidates: int, screening: Screening | None = None) -> int:
    """Return the usual number of episodes or, if the selector must try more candidates than that, two for each."""
    return EPISODE_BUDGET if screening or candidates <= EPISODE_BUDGET else 2 * candidates


class EpisodeSelector(Selector):
    """A selector that tries every candidate once, and then those that `next_candidate` names.

    A subclass should decide from `outcomes`, `counts` and `means` alone, since only those are saved.

    Your selector is saved and resumed like ours, and results name it `module:Name`. The error rate of the verdict
    `clear` was measured for the built-in selectors, and may be higher for yours.

    Args:
        candidates: The number of candidates.
        budget: The most episodes that it may ask for.
        minimum: The return below which a candidate does not work. Higher returns are better.
    """

    screening: Screening | None = None
    """What is known of the candidates beforehand, if the selector uses that. Then it need not try each."""

    def __init__(self, candidates: int, budget: int, minimum: float | None = None) -> None:
        check_number("The number of candidates", candidates, 1, whole=True)
        check_number("The budget", budget, 1, MAX_BUDGET, whole=True)
        if budget < candidates and not self.screening:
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
        """Each candidate's mean return so far, or NaN if it has not been tried."""
        return self._sums / np.where(self.counts, self.counts, np.nan)

    @property
    def spent(self) -> int:
        """The number of episodes so far."""
        return int(self.counts.sum())

    def ask(self) -> int | None:
        if self._asked is None and self.spent < self.budget:
            candidate = self.next_candidate() if self.screening or self.counts.all() else self.counts.argmin()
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

    def anew(self) -> Self:
        """Return a selector like this one that has been told nothing."""
        return self._restore(self._state() | {"budget": self.budget, "outcomes": [[] for _ in self.outcomes]})

    def _checked(self, candidate: Any) -> int:
        check_number(f"The candidate that {self.name} names", candidate, 0, len(self.outcomes) - 1, whole=True)
        return int(candidate)

    def _state(self) -> dict[str, Any]:
        state = {"minimum": self.minimum, "outcomes": self.outcomes}
        return state | ({"screening": asdict(self.screening)} if self.screening else {})

    @classmethod
    def _restore(cls, state: dict[str, Any]) -> Self:
        screening = [Screening(**state["screening"])] if "screening" in state else []
        selector = cls(len(state["outcomes"]), state["budget"], state["minimum"], *screening)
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
    """Episodes for the candidates that could still be the best, after one each unless they have been screened.

    With a `screening`, such as that of a `repertoire` run, each episode also tells about the candidates that were not
    tried. Any budget will then do, and the evidence says which rehearsed world this one resembles.

    Without a screening, the best two get a second episode. Each further one goes to the highest mean + s/√n, where s is
    the spread of all returns so far and n is the candidate's episodes. It chooses the highest mean - s/√n. The budget
    then lies between the number of candidates and 10,000.
    """

    name = "contenders"
    confirms = True
    """Whether the last episodes go to rivals that seem beaten, if only that can make the verdict clear."""

    def __init__(
        self, candidates: int, budget: int, minimum: float | None = None, screening: Screening | None = None
    ) -> None:
        if screening and len(screening.returns) != candidates:
            raise InputError(f"The screening is of {len(screening.returns)} candidates, not of {candidates}.")
        self.screening = screening
        super().__init__(candidates, budget, minimum)

    def _margins(self) -> np.ndarray:
        return np.std(np.concatenate(self.outcomes)) / np.sqrt(self.counts)

    def next_candidate(self) -> int:
        means = self.means
        if self.screening:
            return self.screening.belief(self.counts, means).most_telling()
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
        if self.screening:
            return int(self.screening.belief(self.counts, self.means).losses.argmin()) if self.spent else 0
        return int((self.means - self._margins()).argmax())

    def evidence(self) -> Evidence:
        if not self.screening:
            return super().evidence()
        resembles = self.screening.resemblance(self.screening.belief(self.counts, self.means).chances)
        return ScreenedEvidence(list(map(list, self.outcomes)), self.choose(), self.minimum, resembles=resembles)


def make_selector(
    name: str, candidates: int, budget: int, minimum: float | None = None, screening: Screening | None = None
) -> EpisodeSelector:
    """Build the selector with a built-in `name`, or the user's `module:Name`. Only `contenders` uses a `screening`."""
    selector = selector_class(name, EPISODE_SELECTORS)
    return selector(candidates, budget, minimum, *([screening] if selector is Contenders else []))
