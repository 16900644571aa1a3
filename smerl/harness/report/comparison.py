"""From rows of results to comparisons of methods: what the report and the printed table both show."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from statistics import fmean
from typing import NamedTuple

from smerl.errors import InputError
from smerl.harness.report.domains import CONTROL, DOMAINS, ResultDomain
from smerl.harness.report.statistics import Estimate, difference, estimate
from smerl.harness.results import BLIND, FIXED, ORACLE, UNSHIFTED, Row
from smerl.harness.selection.probes import SelectorSpec

World = tuple[str, float]
"""A shift and its level."""

PLAIN: World = (UNSHIFTED, 0.0)
REPLAYED = "replayed_"
"""Before a metric's name: its mean over many redraws of the probes."""

Who = SelectorSpec | str | int
"""A rule's choice, `BLIND`, `ORACLE`, or the candidate with that index."""


def who_of(row: Row) -> Who:
    if row.selector == FIXED:
        return FIXED if row.candidate is None else row.candidate
    return row.selector if row.selector in (BLIND, ORACLE) else SelectorSpec(row.selector, row.budget)


@dataclass(eq=False)
class Runs:
    """One method and variant on one problem, over its seeds."""

    method: str
    variant: str
    cells: dict[tuple[Who, World], dict[str, dict[int, Row]]] = field(default_factory=dict)
    """Then by metric, then by seed."""
    checkpoints: dict[int, str] = field(default_factory=dict)
    """By seed, the rule that chose the run's checkpoint."""
    common: tuple[str, ...] = ()
    """Settings that every method on the problem has. They are said once, and not in each label."""

    def add(self, row: Row) -> None:
        by_seed = self.cells.setdefault((who_of(row), (row.shift, row.level)), {}).setdefault(row.metric, {})
        if by_seed.setdefault(row.seed, row) != row:
            raise InputError(
                f"{self.label} on {row.problem}, seed {row.seed}, has two results for {row.shift} {row.level:g}."
            )
        self.checkpoints.setdefault(row.seed, row.checkpoint_rule)

    @property
    def label(self) -> str:
        own = " ".join(word for word in self.variant.split(" ") if word not in self.common)
        return f"{self.method} ({own})" if own else self.method

    @cached_property
    def checkpoint(self) -> str:
        return ", ".join(sorted(set(self.checkpoints.values())))

    @cached_property
    def candidates(self) -> list[int]:
        return sorted({who for who, _ in self.cells if isinstance(who, int)})

    @property
    def chooses(self) -> bool:
        return len(self.candidates) != 1

    @cached_property
    def rules(self) -> list[SelectorSpec]:
        """Those that were run, not only replayed. Rules that spend nothing on a lone candidate are all one."""
        run = (who for (who, _), metrics in self.cells.items() if not all(m.startswith(REPLAYED) for m in metrics))
        rules = sorted({who for who in run if isinstance(who, SelectorSpec)}) or [SelectorSpec("", 0)]
        free = [] if self.chooses else [rule for rule in rules if not rule.budget]
        twins = [rule for rule in free[1:] if self._met(rule) <= self._met(free[0])]
        return [rule for rule in rules if rule not in twins]

    def _met(self, who: Who) -> set[tuple[int, World]]:
        own = ((world, metrics) for (other, world), metrics in self.cells.items() if other == who)
        return {(seed, world) for world, metrics in own for by_seed in metrics.values() for seed in by_seed}

    def rows(self, who: Who, metric: str, world: World) -> dict[int, Row]:
        return self.cells.get((who, world), {}).get(metric, {})

    def values(self, who: Who, metric: str, worlds: Iterable[World]) -> list[float]:
        return [row.value for world in worlds for row in self.rows(who, metric, world).values()]

    def by_seed(self, who: Who, metric: str, worlds: Iterable[World]) -> dict[int, float]:
        """Each run's mean over `worlds`, for the runs that met them all."""
        cells = [self.rows(who, metric, world) for world in worlds]
        complete = set.intersection(*map(set, cells)) if cells else set()
        return {seed: fmean([cell[seed].value for cell in cells]) for seed in sorted(complete)}

    def mean(self, who: Who, metric: str, worlds: Iterable[World]) -> Estimate | None:
        values = self.by_seed(who, metric, worlds)
        return estimate(values.values()) if values else None

    def curves(self, metric: str, worlds: list[World]) -> dict[str, dict[int, dict[int, float]]]:
        """The choice's score by selector, budget and seed: replayed, or else from several budgets that were run."""
        curves = {}
        rules = sorted({who for who, _ in self.cells if isinstance(who, SelectorSpec)}) if self.chooses else []
        for selector, group in groupby(rules, key=lambda rule: rule.selector):
            own = list(group)
            for name in (REPLAYED + metric, metric):
                curve = {rule.budget: values for rule in own if (values := self.by_seed(rule, name, worlds))}
                if len(curve) > 1:
                    curves[selector] = curve
                    break
        return curves


class Series(NamedTuple):
    """Runs under one rule: a line of a table or a figure."""

    runs: Runs
    rule: SelectorSpec

    @property
    def label(self) -> str:
        rule = f", {self.rule.selector} {self.rule.budget}" if len(self.runs.rules) > 1 else ""
        return self.runs.label + rule

    @property
    def key(self) -> str:
        """The label with the checkpoint rule, for where that has no column."""
        return f"{self.label} · {self.runs.checkpoint}"

    def by_seed(self, metric: str, worlds: Iterable[World]) -> dict[int, float]:
        return self.runs.by_seed(self.rule, metric, worlds)

    def mean(self, metric: str, worlds: Iterable[World]) -> Estimate | None:
        return self.runs.mean(self.rule, metric, worlds)


@dataclass(eq=False)
class Comparison:
    """Every method on one problem. What is derived is cached, so all rows go in first."""

    problem: str
    runs: dict[tuple[str, str], Runs] = field(default_factory=dict)
    worlds: dict[World, None] = field(default_factory=dict)
    measured: set[str] = field(default_factory=set)
    units: dict[str, str] = field(default_factory=dict)
    """What each shift's level measures, where that is known."""

    @property
    def domain(self) -> ResultDomain:
        return next((domain for domain in DOMAINS if domain.metrics[0] in self.measured), CONTROL)

    @property
    def metric(self) -> str:
        return self.domain.metrics[0]

    @property
    def metrics(self) -> list[str]:
        return [self.metric, *(metric for metric in self.domain.metrics[1:] if metric in self.measured)]

    @cached_property
    def series(self) -> list[Series]:
        return [Series(runs, rule) for runs in self.runs.values() for rule in runs.rules]

    @property
    def settings(self) -> str:
        """A sentence on what the labels leave out, if anything."""
        common = next(iter(self.runs.values())).common
        return f"Every method has {' '.join(common)}." if common else ""

    @cached_property
    def baseline(self) -> Series | None:
        """SAC or ERM, with default settings if it was run so."""
        own = (series for series in self.series if series.runs.method == self.domain.baseline)
        return min(own, key=lambda s: (bool(s.runs.variant), -len(s.by_seed(self.metric, [PLAIN]))), default=None)

    @cached_property
    def shifts(self) -> dict[str, list[World]]:
        shifts: dict[str, list[World]] = {}
        for world in self.worlds:
            if world != PLAIN:
                shifts.setdefault(world[0], []).append(world)
        for levels in shifts.values():
            levels.sort(reverse=levels[0] > levels[-1])  # merged folders interleave; a falling sweep stays falling
        return shifts

    @cached_property
    def shifted(self) -> list[World]:
        return [world for levels in self.shifts.values() for world in levels]

    @cached_property
    def idle(self) -> dict[World, str]:
        """The shifted worlds that made no difference to any candidate of any run, each with how that shows."""
        signs = {"changed": f"changed no episode's {self.metric}", "touched": "was touched in no episode"}
        idle: dict[World, str] = {}
        for world in self.shifted:
            present = [runs for runs in self.runs.values() if (BLIND, world) in runs.cells]
            for metric, sign in signs.items():
                shares = [runs.values(BLIND, metric, [world]) for runs in present]  # by method, then by seed
                if shares and all(shares) and not any(map(any, shares)):
                    idle.setdefault(world, sign)
        return idle

    @cached_property
    def felt(self) -> list[World]:
        """The shifted worlds that are not idle."""
        return [world for world in self.shifted if world not in self.idle]

    @cached_property
    def shared(self) -> list[World]:
        """The felt worlds that every shifted run met: only a mean over these compares like with like."""
        met: dict[tuple[Series, int], set[World]] = {}
        for series in self.series:
            for world in self.shifted:
                for seed in series.runs.rows(series.rule, self.metric, world):
                    met.setdefault((series, seed), set()).add(world)
        return [world for world in self.felt if all(world in own for own in met.values())] or self.felt

    def scored(self, metric: str) -> list[World]:
        """The worlds that methods are judged on: the shifted ones that have `metric`, or else the plain one."""
        return [w for w in self.shared if any(s.runs.rows(s.rule, metric, w) for s in self.series)] or [PLAIN]

    def in_plain(self, metric: str) -> bool:
        return self.scored(metric) == [PLAIN]

    def is_data_set(self, shift: str) -> bool:
        """Such a shift has a name and no levels."""
        return self.domain is not CONTROL and self.shifts.get(shift) == [(shift, 1)] and not self.units.get(shift)

    def name(self, world: World) -> str:
        shift, level = world
        return self.domain.plain if world == PLAIN else shift if self.is_data_set(shift) else f"{shift} {level:g}"

    def describe(self, worlds: list[World]) -> str:
        names = ", ".join(map(self.name, worlds))
        return names if len(worlds) == 1 else f"the mean over {names if len(names) < 60 else f'{len(worlds)} shifts'}"

    def where(self, metric: str) -> str:
        """The worlds that `metric` is judged on, in words."""
        return self.describe(self.scored(metric))

    def table(self, metric: str | None = None) -> list[list[str]]:
        """A header, then a line for each method and rule. Columns with nothing to say are left out."""
        metric, domain, baseline = metric or self.metric, self.domain, self.baseline
        worlds = self.scored(metric)
        name_selectors = len({s.rule.selector for s in self.series if s.rule.budget and s.runs.chooses}) > 1
        name_selectors |= any(len({rule.selector for rule in runs.rules}) > 1 for runs in self.runs.values())
        theirs = baseline.by_seed(metric, worlds) if baseline else {}
        lines = [["method", domain.cost, "seeds", "checkpoint", domain.plain, "shifted", "macro-F1", BLIND, ORACLE]]
        lines[0].append(f"{'score' if worlds == [PLAIN] else 'shifted'} − {domain.baseline}")
        for series in self.series:
            runs, (selector, budget) = series
            ours = series.by_seed(metric, worlds)
            numbers = [
                series.mean(metric, [PLAIN]),
                estimate(ours.values()) if ours and worlds != [PLAIN] else None,
                series.mean("macro_f1", worlds) if metric == self.metric else None,
                *(runs.mean(who, metric, worlds) if runs.chooses else None for who in (BLIND, ORACLE)),
                difference(ours, theirs) if ours and theirs and baseline and runs is not baseline.runs else None,
            ]
            rule = f"{selector} {budget}" if name_selectors and (runs.chooses or len(runs.rules) > 1) else str(budget)
            seeds = len(ours or series.by_seed(metric, [PLAIN]) or runs.checkpoints)
            lines.append([runs.label, rule, str(seeds), runs.checkpoint, *map(domain.show, numbers)])
        kept = [column for column in zip(*lines, strict=True) if any(column[1:])]
        return [list(line) for line in zip(*kept, strict=True)]

    def warnings(self) -> list[str]:
        """What would make the table mislead."""
        found = []
        if left_out := [self.name(world) for world in self.felt if world not in self.shared]:
            found.append(f"Not every run met {', '.join(left_out)}, so the shifted scores leave that out.")
        elif any(self.felt and not series.by_seed(self.metric, self.shared) for series in self.series):
            found.append("The methods did not meet the same shifts, so some have no shifted score.")
        if self.baseline and sum(runs.method == self.domain.baseline for runs in self.runs.values()) > 1:
            found.append(f"Of the variants of {self.domain.baseline}, the baseline is {self.baseline.runs.label}.")
        idle_levels: dict[tuple[str, str], list[str]] = {}
        for (shift, level), sign in self.idle.items():
            idle_levels.setdefault((shift, sign), []).append(f"{level:g}")
        for (shift, sign), levels in idle_levels.items():
            found.append(f"{shift} at {', '.join(levels)} {sign}, so the shifted scores leave that out.")
        for runs in self.runs.values():
            if share := fmean(runs.values(BLIND, "unstable", self.worlds) or [0]):
                found.append(f"{runs.label}: the simulation blew up in {100 * share:.2g}% of scored episodes.")
        return found


def compare(rows: Iterable[Row]) -> list[Comparison]:
    problems: dict[str, Comparison] = {}
    for row in rows:
        if row.problem not in problems:
            problems[row.problem] = Comparison(row.problem)
        comparison, key = problems[row.problem], (row.method, row.variant)
        if key not in comparison.runs:
            comparison.runs[key] = Runs(*key)
        comparison.worlds[row.shift, row.level] = None
        comparison.measured.add(row.metric)
        comparison.runs[key].add(row)
    for comparison in problems.values():
        first, *others = (runs.variant.split(" ") for runs in comparison.runs.values())
        common = tuple(word for word in first if others and "=" in word and all(word in own for own in others))
        for runs in comparison.runs.values():
            runs.common = common
    return list(problems.values())
