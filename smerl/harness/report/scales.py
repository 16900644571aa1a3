"""Runs' scores on one scale, gathered over the problems that methods share."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement
from statistics import fmean
from typing import NamedTuple

import numpy as np

from smerl.harness.report.aggregates import mean
from smerl.harness.report.comparison import PLAIN, Comparison, Series
from smerl.harness.report.domains import CONTROL, REGRESSION, SUPERVISED, ResultDomain, metric_name
from smerl.harness.report.statistics import Estimate
from smerl.harness.results import BLIND, ORACLE, TUNED_ON_SHIFTS

MOST_POOLS = 2
"""For each domain. Methods that were run on different problems can overlap in very many ways."""


class Scale(NamedTuple):
    """The scores that count as 0 and as 1."""

    zero: float = 0.0
    one: float = 1.0


def scale_of(comparison: Comparison) -> Scale | str:
    """What normalises this problem's scores, or why nothing does. Accuracies stay as they are."""
    if comparison.domain is not CONTROL:
        return Scale()
    random = [x for runs in comparison.runs.values() for x in runs.values(BLIND, "random_return", [PLAIN])]
    sac = comparison.baseline and comparison.baseline.mean(comparison.metric, [PLAIN])
    expert = [x for runs in comparison.runs.values() for x in runs.values(BLIND, "expert_return", [PLAIN])]
    if not sac and expert and random and fmean(expert) > fmean(random):
        return Scale(fmean(random), fmean(expert))
    if not sac:
        return "these results hold no unshifted SAC run"
    if not random:
        return "these results hold no random policy's return"
    return Scale(fmean(random), sac.mean) if sac.mean > fmean(random) else "SAC did no better than a random policy"


class Line(NamedTuple):
    """One method under one rule, on each of a pool's problems."""

    method: str
    rule: str
    series: Sequence[Series]

    @property
    def label(self) -> str:
        return f"{self.method}, {self.rule}" if self.rule else self.method

    @property
    def checkpoint(self) -> str:
        return ", ".join(sorted({rule for series in self.series for rule in series.runs.checkpoints.values()}))


class Curve(NamedTuple):
    """What one selector gets from one method's candidates, by budget."""

    line: Line
    selector: str
    scores: dict[int, Estimate]
    regrets: dict[int, Estimate]
    """The oracle's score minus the choice's."""


@dataclass(frozen=True)
class PooledScores:
    problems: Sequence[Comparison]
    scales: Sequence[Scale]
    lines: Sequence[Line]

    @classmethod
    def of(cls, comparison: Comparison, scale: Scale) -> "PooledScores":
        lines = [Line(s.runs.label, s.label[len(s.runs.label) + 2 :], [s]) for s in comparison.series]
        return cls([comparison], [scale], lines)

    @property
    def domain(self) -> ResultDomain:
        return self.problems[0].domain

    @property
    def metrics(self) -> list[str]:
        return [metric for metric in self.domain.metrics if all(metric in p.metrics for p in self.problems)]

    @property
    def baseline(self) -> Line | None:
        return next((line for line in self.lines if list(line.series) == [p.baseline for p in self.problems]), None)

    def axis(self, metric: str) -> str:
        return self.domain.axis(metric) if set(self.scales) == {Scale()} else f"normalised {metric_name(metric)}"

    def scores(self, line: Line, metric: str) -> list[np.ndarray] | None:
        """For each problem, each run's mean over the shifted worlds. None if a problem has no such run."""
        own = [s.by_seed(metric, problem.scored(metric)) for s, problem in zip(line.series, self.problems, strict=True)]
        return self._normalised(own) if all(own) else None

    def curves(self, metric: str) -> Iterator[Curve]:
        worlds = [problem.scored(metric) for problem in self.problems]
        for line in {line.method: line for line in self.lines}.values():  # its rules share one set of curves
            found = [s.runs.curves(metric, own) for s, own in zip(line.series, worlds, strict=True)]
            oracles = [s.runs.by_seed(ORACLE, metric, own) for s, own in zip(line.series, worlds, strict=True)]
            for selector, budgets in found[0].items():
                curve = Curve(line, selector, {}, {})
                for budget in budgets:
                    if all(chosen := [own.get(selector, {}).get(budget, {}) for own in found]):
                        curve.scores[budget] = mean(self._normalised(chosen))
                        gaps = [
                            {seed: best[seed] - value for seed, value in own.items() if seed in best}
                            for own, best in zip(chosen, oracles, strict=True)
                        ]
                        if all(gaps):
                            curve.regrets[budget] = mean(self._normalised(gaps, from_zero=False))
                if curve.scores:
                    yield curve

    def _normalised(self, values: Sequence[Mapping[int, float]], from_zero: bool = True) -> list[np.ndarray]:
        return [
            (np.array(list(own.values())) - (zero if from_zero else 0)) / (one - zero)
            for own, (zero, one) in zip(values, self.scales, strict=True)
        ]


def shared_pools(comparisons: Sequence[Comparison]) -> Iterator[PooledScores]:
    """The largest sets of problems that methods share, among those whose scores can be normalised."""
    for domain in (CONTROL, SUPERVISED, REGRESSION):
        scales = {c: scale for c in comparisons if c.domain is domain and isinstance(scale := scale_of(c), Scale)}
        matched = _match(list(scales))
        met = Counter(frozenset(own) for own in matched.values() if len(own) > 1)
        common = [problems for problems, _ in met.most_common(30)]
        sets = dict.fromkeys(a & b for a, b in combinations_with_replacement(common, 2) if len(a & b) > 1)
        members = {problems: [name for name, own in matched.items() if problems <= own.keys()] for problems in sets}
        rivals = {problems: len({method for method, _ in names}) for problems, names in members.items()}
        worthy = [problems for problems in sets if rivals[problems] > 1] or list(sets)
        for problems in sorted(worthy, key=lambda own: -len(own) * rivals[own])[:MOST_POOLS]:
            order = [comparison for comparison in scales if comparison in problems]
            lines = [Line(*name, [matched[name][problem] for problem in order]) for name in members[problems]]
            yield PooledScores(order, [scales[problem] for problem in order], lines)


def _match(comparisons: list[Comparison]) -> dict[tuple[str, str], dict[Comparison, Series]]:
    """Settings and budgets differ between problems, so they tell lines apart only if one problem has several."""
    everyone = [(comparison, runs) for comparison in comparisons for runs in comparison.runs.values()]
    varied = {method for (_, method), count in Counter((c, r.method) for c, r in everyone).items() if count > 1}
    ruled = {runs.method for _, runs in everyone if len(runs.rules) > 1}
    peeked = {runs.method for _, runs in everyone if TUNED_ON_SHIFTS in runs.variant}
    matched: dict[tuple[str, str], dict[Comparison, Series]] = {}
    for comparison, runs in everyone:
        for rule in runs.rules:
            method = (
                runs.label if runs.method in varied else runs.method + f" ({TUNED_ON_SHIFTS})" * (runs.method in peeked)
            )
            name = method, f"{rule.selector} {rule.budget}" if runs.method in ruled else ""
            matched.setdefault(name, {})[comparison] = Series(runs, rule)
    return matched
