"""From rows of results to comparisons of methods: what the report and the printed table both show."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from statistics import fmean
from typing import NamedTuple

from smerl.errors import InputError
from smerl.harness.conditions import METRIC
from smerl.harness.folder import RunDetails, RunKey
from smerl.harness.report.domains import ResultDomain, result_domains
from smerl.harness.report.statistics import Estimate, difference, estimate
from smerl.harness.results import BLIND, BREAKING, FIXED, ORACLE, UNSHIFTED, Row
from smerl.harness.selection.probes import SelectorSpec

World = tuple[str, float]
"""A shift and its level."""

PLAIN: World = (UNSHIFTED, 0.0)
REPLAYED = "replayed_"
"""The prefix of a metric that is a mean over many redraws of the probes."""

Chooser = SelectorSpec | str | int
"""Whose score a row has: a selector at a budget, `BLIND`, `ORACLE`, or the candidate with that index."""


def chooser_of(row: Row) -> Chooser:
    if row.selector == FIXED:
        return FIXED if row.candidate is None else row.candidate
    return row.selector if row.selector in (BLIND, ORACLE) else SelectorSpec(row.selector, row.budget)


@dataclass(eq=False)
class Runs:
    """The results of one method and variant on one problem, over its seeds."""

    method: str
    variant: str
    cells: dict[tuple[Chooser, World], dict[str, dict[int, Row]]] = field(default_factory=dict)
    """The rows by chooser and world, then by metric, then by seed."""
    checkpoints: dict[int, str] = field(default_factory=dict)
    """By seed, the rule that chose the run's checkpoint."""
    common: tuple[str, ...] = ()
    """Settings that every method on the problem has. They are said once, and not in each label."""

    def add(self, row: Row) -> None:
        by_seed = self.cells.setdefault((chooser_of(row), (row.shift, row.level)), {}).setdefault(row.metric, {})
        if by_seed.setdefault(row.seed, row) != row:
            raise InputError(
                f"{self.label} on {row.problem}, seed {row.seed}, has two results for {row.shift} {row.level:g}."
            )
        self.checkpoints.setdefault(row.seed, row.checkpoint_rule)

    @property
    def settings(self) -> str:
        """Those that not every method has."""
        return " ".join(word for word in _settings_in(self.variant) if word not in self.common)

    @property
    def readable_settings(self) -> str:
        """The `settings` for a sentence, with lists of names as a user types them."""
        return re.sub(r"\['(\S*)'\]", lambda names: names[1].replace("'", ""), self.settings)

    @property
    def label(self) -> str:
        return f"{self.method} ({self.readable_settings})" if self.settings else self.method

    @cached_property
    def checkpoint(self) -> str:
        return ", ".join(sorted(set(self.checkpoints.values())))

    @cached_property
    def candidates(self) -> list[int]:
        return sorted({chooser for chooser, _ in self.cells if isinstance(chooser, int)})

    @property
    def chooses(self) -> bool:
        return len(self.candidates) != 1

    @cached_property
    def specs(self) -> list[SelectorSpec]:
        """The selectors and budgets that were run. Those that spend nothing on a lone candidate count as one."""
        run = (key[0] for key, metrics in self.cells.items() if not all(name.startswith(REPLAYED) for name in metrics))
        specs = sorted({chooser for chooser in run if isinstance(chooser, SelectorSpec)}) or [SelectorSpec("", 0)]
        free = [] if self.chooses else [spec for spec in specs if not spec.budget]
        twins = [spec for spec in free[1:] if self._met(spec) <= self._met(free[0])]
        return [spec for spec in specs if spec not in twins]

    def _met(self, chooser: Chooser) -> set[tuple[int, World]]:
        cells = ((world, metrics) for (other, world), metrics in self.cells.items() if other == chooser)
        return {(seed, world) for world, metrics in cells for by_seed in metrics.values() for seed in by_seed}

    def rows(self, chooser: Chooser, metric: str, world: World) -> dict[int, Row]:
        return self.cells.get((chooser, world), {}).get(metric, {})

    def values(self, chooser: Chooser, metric: str, worlds: Iterable[World]) -> list[float]:
        return [row.value for world in worlds for row in self.rows(chooser, metric, world).values()]

    def by_seed(
        self, chooser: Chooser, metric: str, worlds: Iterable[World], scaled: Callable[[float], float] = float
    ) -> dict[int, float]:
        """Each run's mean over `worlds` of its `scaled` scores, for the runs that met them all."""
        cells = [self.rows(chooser, metric, world) for world in worlds]
        complete = set.intersection(*map(set, cells)) if cells else set()
        return {seed: fmean([scaled(cell[seed].value) for cell in cells]) for seed in sorted(complete)}

    def mean(self, chooser: Chooser, metric: str, worlds: Iterable[World]) -> Estimate | None:
        values = self.by_seed(chooser, metric, worlds)
        return estimate(values.values()) if values else None

    def curves(self, metric: str, worlds: list[World]) -> dict[str, dict[int, dict[int, float]]]:
        """The choice's score by selector, budget and seed: replayed, or else from several budgets that were run."""
        curves = {}
        specs = sorted(key for key in {key for key, _ in self.cells} if isinstance(key, SelectorSpec) and self.chooses)
        for selector, group in groupby(specs, key=lambda spec: spec.selector):
            budgets = list(group)
            for name in (REPLAYED + metric, metric):
                curve = {spec.budget: values for spec in budgets if (values := self.by_seed(spec, name, worlds))}
                if len(curve) > 1:
                    curves[selector] = curve
                    break
        return curves


class Series(NamedTuple):
    """A method's runs under one selector and budget, which make a line of a table or a figure."""

    runs: Runs
    spec: SelectorSpec

    @property
    def label(self) -> str:
        return self.runs.label + (f", {self.spec.selector} {self.spec.budget}" if len(self.runs.specs) > 1 else "")

    @property
    def key(self) -> str:
        """The label with the checkpoint rule, for tables and figures in which that has no column."""
        return f"{self.label} · {self.runs.checkpoint}"

    @property
    def picks(self) -> bool:
        """Whether it is known to spend its budget on a choice. A table may lack the rows of single candidates."""
        cells = (cell for (chooser, _), cell in self.runs.cells.items() if chooser == self.spec)
        rows = (row for cell in cells for by_seed in cell.values() for row in by_seed.values())
        return bool(self.spec.budget) and (len(self.runs.candidates) > 1 or any(row.candidate for row in rows))

    def by_seed(self, metric: str, worlds: Iterable[World]) -> dict[int, float]:
        return self.runs.by_seed(self.spec, metric, worlds)

    def metrics(self, world: World) -> dict[str, dict[int, Row]]:
        return self.runs.cells.get((self.spec, world), {})

    def mean(self, metric: str, worlds: Iterable[World]) -> Estimate | None:
        return self.runs.mean(self.spec, metric, worlds)


@dataclass(eq=False)
class Comparison:
    """The results of every method on one problem. What is derived is cached, so all rows go in first."""

    problem: str
    runs: dict[tuple[str, str], Runs] = field(default_factory=dict)
    worlds: dict[World, None] = field(default_factory=dict)
    measured: set[str] = field(default_factory=set)
    margins: list[Row] = field(default_factory=list)
    """The rows of a search for breaking levels. They belong to no world."""
    units: dict[str, str] = field(default_factory=dict)
    """What each shift's level measures, where that is known."""
    chosen_metric: str | None = None
    """The metric that the user asked to choose by, if the runs agree on it."""

    def take_details(self, details: Mapping[RunKey, RunDetails]) -> None:
        """Note the units and the chosen metric that the `details` of its runs state."""
        runs = [run for key, run in details.items() if key[2] == self.problem]
        self.units = {shift: unit for run in runs for shift, unit in run.units.items()}
        metrics = {run.conditions.get("common", {}).get(METRIC) for run in runs} - {None}
        self.chosen_metric = metrics.pop() if len(metrics) == 1 else None

    @property
    def domain(self) -> ResultDomain:
        default, *others = result_domains()
        return next((domain for domain in others if domain.metrics[0] in self.measured), default)

    @property
    def metric(self) -> str:
        return self.domain.metrics[0]

    @property
    def metrics(self) -> list[str]:
        """The domain's metrics that were measured, in the order of their tables."""
        measured = [metric for metric in self.domain.metrics if metric in self.measured]
        return sorted(measured, key=lambda metric: not self.domain.in_percent(metric))

    @cached_property
    def series(self) -> list[Series]:
        return [Series(runs, spec) for runs in self.runs.values() for spec in runs.specs]

    @property
    def settings(self) -> str:
        """A sentence on what the labels leave out, if anything."""
        common = next(iter(self.runs.values())).common
        return f"Every method has {' '.join(common)}." if common else ""

    @cached_property
    def baseline(self) -> Series | None:
        """The domain's baseline method, with default settings if it was run so."""
        variants = (series for series in self.series if series.runs.method == self.domain.baseline)
        return min(variants, key=lambda s: (bool(s.runs.variant), -len(s.by_seed(self.metric, [PLAIN]))), default=None)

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
        signs = {"changed": f"changed no episode's {self.metric}", **self.domain.idle_signs}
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
                for seed in series.runs.rows(series.spec, self.metric, world):
                    met.setdefault((series, seed), set()).add(world)
        return [world for world in self.felt if all(world in worlds for worlds in met.values())] or self.felt

    def scored(self, metric: str) -> list[World]:
        """The worlds that methods are judged on: the shifted ones that have `metric`, or else the plain one."""
        return [w for w in self.shared if any(s.runs.rows(s.spec, metric, w) for s in self.series)] or [PLAIN]

    def in_plain(self, metric: str) -> bool:
        return self.scored(metric) == [PLAIN]

    def is_data_set(self, shift: str) -> bool:
        """Whether `shift` is a data set, which has a name and no levels."""
        return self.domain.has_data_sets and self.shifts.get(shift) == [(shift, 1)] and not self.units.get(shift)

    def name(self, world: World) -> str:
        shift, level = world
        return self.domain.plain if world == PLAIN else shift if self.is_data_set(shift) else f"{shift} {level:g}"

    def where(self, metric: str) -> str:
        """The worlds that `metric` is judged on, in words."""
        names = ", ".join(map(self.name, worlds := self.scored(metric)))
        return names if len(worlds) == 1 else f"the mean over {names if len(names) < 60 else f'{len(worlds)} worlds'}"

    def table(self, metric: str | None = None) -> list[list[str]]:
        """The scores in `metric`: a header, then a line for each series. Empty columns are left out."""
        metric, domain, baseline = metric or self.metric, self.domain, self.baseline
        worlds = self.scored(metric)
        name_selectors = len({s.spec.selector for s in self.series if s.spec.budget and s.runs.chooses}) > 1
        name_selectors |= any(len({spec.selector for spec in runs.specs}) > 1 for runs in self.runs.values())
        base = baseline.by_seed(metric, worlds) if baseline else {}
        extras = domain.extra_columns if metric == self.metric else ()
        gain = f"{'score' if worlds == [PLAIN] else 'shifted'} − {domain.baseline}"
        lines = [["method", domain.cost, "seeds", "checkpoint", domain.plain, "shifted"]]
        lines[0] += [*map(domain.metric_name, extras), BLIND, ORACLE, gain]
        for series in self.series:
            runs, (selector, budget) = series
            scores = series.by_seed(metric, worlds)
            numbers = [
                series.mean(metric, [PLAIN]),
                estimate(scores.values()) if scores and worlds != [PLAIN] else None,
                *(series.mean(extra, worlds) for extra in extras),
                *(runs.mean(chooser, metric, worlds) if runs.chooses else None for chooser in (BLIND, ORACLE)),
                difference(scores, base) if scores and base and baseline and runs is not baseline.runs else None,
            ]
            cost = f"{selector} {budget}" if name_selectors and (runs.chooses or len(runs.specs) > 1) else str(budget)
            seeds = len(scores or series.by_seed(metric, [PLAIN]) or runs.checkpoints)
            lines.append([runs.label, cost, str(seeds), runs.checkpoint, *(domain.show(x, metric) for x in numbers)])
        return without_empty_columns(lines)

    def warnings(self) -> list[str]:
        """The reasons why the table of scores could mislead."""
        warnings = []
        if left_out := [self.name(world) for world in self.felt if world not in self.shared]:
            warnings.append(f"Not every run met {', '.join(left_out)}, so the shifted scores leave that out.")
        elif any(self.felt and not series.by_seed(self.metric, self.shared) for series in self.series):
            warnings.append("The methods did not meet the same shifts, so some have no shifted score.")
        if self.baseline and sum(runs.method == self.domain.baseline for runs in self.runs.values()) > 1:
            warnings.append(f"Of the variants of {self.domain.baseline}, the baseline is {self.baseline.runs.label}.")
        idle_levels: dict[tuple[str, str], list[str]] = {}
        for (shift, level), sign in self.idle.items():
            idle_levels.setdefault((shift, sign), []).append(f"{level:g}")
        for (shift, sign), levels in idle_levels.items():
            warnings.append(f"{shift} at {', '.join(levels)} {sign}, so the shifted scores leave that out.")
        return warnings + self.domain.warnings(self)


def _settings_in(variant: str) -> list[str]:
    return re.findall(r"trained on [^ ]+|[^ ]+", variant)


def without_empty_columns(lines: list[list[str]]) -> list[list[str]]:
    kept = [column for column in zip(*lines, strict=True) if any(column[1:])]
    return [list(line) for line in zip(*kept, strict=True)]


def compare(rows: Iterable[Row]) -> list[Comparison]:
    """Group the `rows` of a results table into a comparison for each problem."""
    problems: dict[str, Comparison] = {}
    for row in rows:
        if row.problem not in problems:
            problems[row.problem] = Comparison(row.problem)
        comparison, key = problems[row.problem], (row.method, row.variant)
        if key not in comparison.runs:
            comparison.runs[key] = Runs(*key)
        if row.metric.startswith(BREAKING):
            comparison.margins.append(row)
            continue
        comparison.worlds[row.shift, row.level] = None
        comparison.measured.add(row.metric)
        comparison.runs[key].add(row)
    for comparison in problems.values():
        first, *others = (_settings_in(runs.variant) for runs in comparison.runs.values())
        valued = (word for word in first if "=" in word or word.startswith("trained on "))
        common = tuple(word for word in valued if others and all(word in words for words in others))
        for runs in comparison.runs.values():
            runs.common = common
    return list(problems.values())
