"""One trial: select on probes, score on other data, and state the references beside the choice."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from smerl.harness.results import BLIND, FIXED, ORACLE, UNSHIFTED, Row
from smerl.harness.selection.episodes import EpisodeSelector
from smerl.harness.selection.probes import EpisodeProbes, Probes, SelectorSpec

REPLAYS = 50


@dataclass(frozen=True)
class Scores:
    each: Mapping[str, np.ndarray]
    """(candidates, count), for metrics that are a mean over episodes or examples. The first is what probes measure."""
    overall: Mapping[str, np.ndarray] = field(default_factory=dict)
    """(candidates,), for the others."""
    headline: str | None = None
    """One of `overall` that deserves a curve against the budget too."""


class Trial(Protocol):
    """Candidates in one world. Probes and scores share no data, and every candidate meets the same."""

    def probe(self, budget: int) -> Probes:
        """Ample for the oracle, and enough for `budget`."""

    def score(self) -> Scores: ...


@dataclass(frozen=True)
class Outcome:
    rows: list[Row]
    probes: np.ndarray
    scores: np.ndarray


def assess(trial: Trial, rules: Sequence[SelectorSpec], key: Row, unshifted: np.ndarray | None = None) -> Outcome:
    """Each rule's selector sees its budget of the probes, and the oracle all of them. None sees a score.

    `key` says which run and world this is. With the `unshifted` scores, the rows also say how many changed.
    """
    probes, found = trial.probe(max(rule.budget for rule in rules)), trial.score()
    metric, scores = next(iter(found.each.items()))
    each = {**found.each, **({} if unshifted is None else {"changed": scores != unshifted})}
    means = {name: values.mean(axis=1) for name, values in each.items()} | dict(found.overall)
    candidates, count = scores.shape

    def rows(name: str, budget: int, candidate: int | None, **more: float) -> Iterator[Row]:
        values = {name: own.mean() if candidate is None else own[candidate] for name, own in means.items()} | more
        if count > 1:
            own = scores.mean(axis=0) if candidate is None else scores[candidate]
            values[f"{metric}_sem"] = own.std(ddof=1) / np.sqrt(count)
        for measure, value in values.items():
            if np.isnan(value):  # such as a detector's score where there is no mistake to find
                continue
            yield key._replace(selector=name, budget=budget, candidate=candidate, metric=measure, value=float(value))

    table: list[Row] = []
    for rule in rules:
        evidence = probes.select(rule)
        table += rows(*rule, evidence.chosen, confidence=evidence.confidence, works=evidence.verdict != "none-works")
    table += rows(BLIND, 0, None)
    table += rows(ORACLE, probes.cost, int(probes.outcomes.mean(axis=1).argmax()))
    table += (row for candidate in range(candidates) for row in rows(FIXED, 0, candidate))
    if candidates > 1 and key.shift != UNSHIFTED:
        table += _curves(probes, rules, {name: means[name] for name in (metric, found.headline) if name}, key)
    return Outcome(table, probes.outcomes, scores)


def _curves(probes: Probes, rules: Sequence[SelectorSpec], means: Mapping[str, np.ndarray], key: Row) -> Iterator[Row]:
    """The mean score of each selector's choice at each budget, over other draws of the probes."""
    for selector in dict.fromkeys(rule.selector for rule in rules):
        for budget in sorted({*probes.budgets, *(rule.budget for rule in rules)}):
            rng = np.random.default_rng(key.seed)
            picks = [probes.select(SelectorSpec(selector, budget), rng).chosen for _ in range(REPLAYS)]
            for metric, values in means.items():
                value = float(values[picks].mean())
                yield key._replace(selector=selector, budget=budget, metric=f"replayed_{metric}", value=value)


def replay(selector: EpisodeSelector, probes: np.ndarray, rng: np.random.Generator) -> int:
    """What a fresh `selector` would choose from another draw of saved probes, with nothing simulated."""
    return EpisodeProbes(probes).answer(selector, rng).chosen
