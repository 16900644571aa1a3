"""The part of a trial that costs budget, with every answer at hand so that selections can be simulated."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from smerl.harness.selection.episodes import EpisodeSelector, make_selector
from smerl.harness.selection.evidence import Evidence
from smerl.harness.selection.label_evidence import working_accuracy
from smerl.harness.selection.labels import LABEL_SELECTORS


class SelectorSpec(NamedTuple):
    selector: str
    budget: int


class Probes(Protocol):
    @property
    def outcomes(self) -> np.ndarray:
        """(candidates, count). Higher is better. Only the oracle sees them all."""

    @property
    def cost(self) -> int:
        """The budget that would buy them all."""

    @property
    def budgets(self) -> Sequence[int]:
        """Those worth a point on a curve of score against budget."""

    def select(self, rule: SelectorSpec, rng: np.random.Generator | None = None) -> Evidence:
        """With `rng`, on another draw of the same probes."""


class NoChoice:
    """Of a lone candidate, on which nothing is spent."""

    outcomes, cost, budgets = np.zeros((1, 1)), 0, ()

    def select(self, rule: SelectorSpec, rng: np.random.Generator | None = None) -> Evidence:
        return Evidence([[0.0]], 0)


@dataclass(frozen=True)
class EpisodeProbes:
    """A unit of budget buys one cell of `outcomes`."""

    outcomes: np.ndarray
    minimum: float | None = None

    @property
    def cost(self) -> int:
        return self.outcomes.size

    @property
    def budgets(self) -> list[int]:
        return [each * len(self.outcomes) for each in (1, 2, 4)]

    def select(self, rule: SelectorSpec, rng: np.random.Generator | None = None) -> Evidence:
        return self.answer(make_selector(rule.selector, len(self.outcomes), rule.budget, self.minimum), rng)

    def answer(self, selector: EpisodeSelector, rng: np.random.Generator | None) -> Evidence:
        count = self.outcomes.shape[1]
        outcomes = self.outcomes if rng is None else self.outcomes[:, rng.permutation(count)]
        return selector.run(lambda candidate, tried: outcomes[candidate, tried % count])


@dataclass(frozen=True)
class LabelProbes:
    """The `unlabelled` probabilities, (candidates, rows, classes), are free. A unit of budget buys one of `labels`."""

    unlabelled: np.ndarray
    labels: np.ndarray
    seed: Sequence[int] = (0,)
    default: int | None = None
    """The candidate that a selection leaves only on evidence."""
    expected: float | None = None
    """The accuracy without a shift, from which the accuracy that counts as working follows."""
    minimum: float | None = None
    """The accuracy that counts as working, if it is given."""
    budgets = (1, 2, 4, 8, 16, 32, 64)

    @property
    def outcomes(self) -> np.ndarray:
        return self.unlabelled.argmax(-1) == self.labels

    @property
    def cost(self) -> int:
        return len(self.labels)

    def select(self, rule: SelectorSpec, rng: np.random.Generator | None = None) -> Evidence:
        rows = np.arange(len(self.labels))
        if rng is not None:  # half of the pool, or a selector without chance would repeat itself
            rows = rng.permutation(rows)[: max(rule.budget, min(len(rows) // 2, 1000))]
        classes = range(-1, self.unlabelled.shape[2])  # -1, which no candidate predicts, is a class new to them all
        unlabelled = np.pad(self.unlabelled[:, rows], ((0, 0), (0, 0), (1, 0)))
        minimum = working_accuracy(unlabelled[..., 1:], self.expected) if self.minimum is None else self.minimum
        selector = LABEL_SELECTORS[rule.selector](
            unlabelled, max(1, rule.budget), classes, self.seed, default=self.default, minimum=minimum
        )
        return selector.run(self.labels[rows].item)
