"""The figures that every domain has, which compare methods."""

from itertools import product
from typing import Literal

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from smerl.harness.report import drawing, statistics
from smerl.harness.report.comparison import PLAIN, Comparison, Series, World
from smerl.harness.report.drawing import BARS, MOST_LINES, Chart, as_points, colour, fit, leading, legend, legend_key
from smerl.harness.report.scales import Line, PooledScores
from smerl.harness.report.statistics import Estimate
from smerl.harness.report.tables import REGRET, TERMS, capital, worlds_note
from smerl.harness.results import BLIND, ORACLE

REFERENCES: dict[str, Literal["--", ":"]] = {ORACLE: "--", BLIND: ":"}
MOST_PLOTS = 8


def shifts(comparison: Comparison) -> Chart | None:
    """Scores against each shift's level. Named data sets stand side by side in one plot."""
    domain, scored = comparison.domain, comparison.scored(comparison.metric)
    if not (metrics := [metric for metric in comparison.metrics if not comparison.in_plain(metric)]):
        return None
    everyone, note = leading(comparison.series, lambda s: s.mean(comparison.metric, scored), comparison.baseline)
    plots = [levels for shift, levels in comparison.shifts.items() if not comparison.is_data_set(shift)]
    named = [world for world in comparison.shifted if comparison.is_data_set(world[0])]
    plots += [named[start : start + 5] for start in range(0, len(named), 5)]
    metrics = metrics if len(plots) * len(metrics) <= MOST_PLOTS else metrics[:1]
    if len(plots) > (room := MOST_PLOTS // len(metrics)):
        note += f" Shifts that do not fit in {MOST_PLOTS} plots are left out."
    cells = list(product(plots[:room], metrics))
    if any(len(s.runs.checkpoints) == 1 for s in everyone) and f"{comparison.metric}_sem" in comparison.measured:
        name = domain.metric_name(comparison.metric)
        note += f" For one seed, {name} has two standard errors over its {domain.scored}, which say nothing of another."

    def draw() -> Figure:
        figure, grid = drawing.plot_grid(len(cells), sharey="all" if len(metrics) == 1 else "col")
        for place, (axes, (levels, metric)) in enumerate(zip(grid, cells, strict=True)):
            _plot_shift(axes, comparison, everyone, levels, metric)
            if len(metrics) > 1 or place % 2 == 0:
                axes.set_ylabel(domain.axis(metric))
        drawing.cap_percent([axes for axes, cell in zip(grid, cells, strict=True) if domain.in_percent(cell[1])])
        keys = {series.key: legend_key(number) for number, series in enumerate(everyone)}
        if _referenced(everyone):
            keys |= {name: Line2D([], [], color="#555", linestyle=dashes) for name, dashes in REFERENCES.items()}
        legend(figure, keys)
        return figure

    if _referenced(everyone):
        note += f" Oracle is {TERMS[ORACLE]} Blind is {TERMS[BLIND]}"
    title = f"{capital(domain.metric_name(metrics[0]))} under shift"
    return Chart("shifts", title, BARS + note, draw, len(cells))


def _referenced(everyone: list[Series]) -> list[Series]:
    """The series that get oracle and blind lines: one for each method, and none if many would hide the rest."""
    choosing = {series.runs: series for series in reversed(everyone) if series.runs.chooses}
    return list(choosing.values()) if len(choosing) <= 3 else []


def _plot_shift(axes: Axes, comparison: Comparison, everyone: list[Series], levels: list[World], metric: str) -> None:
    domain, worlds, shift = comparison.domain, [PLAIN, *levels], levels[0][0]
    sweep = not comparison.is_data_set(shift)

    def point(series: Series, world: World) -> Estimate | None:
        score = series.mean(metric, [world])
        if score and score.margin is None and (error := series.mean(f"{metric}_sem", [world])):
            return Estimate(score.mean, 2 * error.mean)
        return score

    for number, series in enumerate(everyone):
        x = np.arange(len(worlds)) + (0.2 if sweep else 0.5) * ((number + 0.5) / len(everyone) - 0.5)
        points = as_points([point(series, world) for world in worlds], domain.in_percent(metric))
        drawing.plot_bars(axes, x, points, number, ls="-" if sweep else "")
        for name, dashes in REFERENCES.items() if series in _referenced(everyone) else ():
            y = as_points([series.runs.mean(name, metric, [world]) for world in worlds], domain.in_percent(metric))[0]
            if sweep:
                axes.plot(x, y, dashes, color=colour(number), lw=1)
            else:
                axes.hlines(y, x - 0.1, x + 0.1, colour(number), dashes, lw=1)
    if sweep:
        drawing.set_ticks(axes, range(len(worlds)), ["none", *(f"{level:g}" for _, level in levels)])
        axes.set(title=fit(shift, 50), xlabel=fit(comparison.units.get(shift, "level"), 60))
    else:
        drawing.set_ticks(
            axes, range(len(worlds)), [fit(comparison.name(world), 66 // len(worlds), 3) for world in worlds]
        )
        axes.set(title="data sets", xlim=(-0.5, len(worlds) - 0.5))


def budgets(pool: PooledScores) -> Chart | None:
    """The choice's score and regret against the budget, beside the methods that have no choice to make."""
    domain = pool.domain
    by_metric = {metric: {(c.line.method, c.selector): c for c in pool.curves(metric)} for metric in pool.metrics}
    if not (metrics := [metric for metric in by_metric if by_metric[metric]]):
        return None
    lone = [line for line in pool.lines if not any(series.runs.chooses for series in line.series)]
    lone = list({(line.method, _spent(pool, line)): line for line in lone}.values())
    everyone = list(by_metric[metrics[0]].values())
    curves, note = leading(everyone, lambda curve: curve.scores[max(curve.scores)], most=MOST_LINES - bool(lone))
    if len(lone) > (room := MOST_LINES - len(curves)):
        note += f" Of {len(lone)} level lines and points, there is room for {room}."
        lone = sorted(lone, key=lambda line: line.series[0].runs.method != domain.baseline)[:room]
    names = [(c.line.method, c.selector) for c in curves] + [(x.method, x.series[0].spec.selector) for x in lone]
    numbers = _colours(pool, names)
    steps = sorted({budget for curve in curves for budget in curve.scores} | ({_spent(pool, x) for x in lone} - {0}))

    def draw() -> Figure:
        figure, grid = drawing.plot_grid(2 * len(metrics))
        keys: dict[str, Artist] = {}
        for metric, left, right in zip(metrics, grid[::2], grid[1::2], strict=True):
            for place, (first, number) in enumerate(zip(curves, numbers, strict=False)):
                keys[f"{first.line.method}, {first.selector} · {first.line.checkpoint}"] = legend_key(number)
                curve = by_metric[metric].get(names[place])
                for axes, points in [(left, curve.scores), (right, curve.regrets)] if curve else ():
                    x = np.log1p(list(points)) + 0.1 * ((place + 0.5) / len(curves) - 0.5)
                    drawing.plot_bars(axes, x, as_points(list(points.values()), domain.in_percent()), number)
            for line, number in zip(lone, numbers[len(curves) :], strict=True):
                if score := pool.mean(line, metric):
                    name, point = f"{line.method} · {line.checkpoint}", as_points([score], domain.in_percent())
                    if spent := _spent(pool, line):
                        keys[name] = drawing.plot_bars(left, np.log1p([spent]), point, number, ls="")
                    else:
                        keys[name] = left.axhline(point[0, 0], color=colour(number), lw=1.2, ls="-.")
            right.axhline(0, color="#555", lw=1, ls="--")
            for axes, label in [(left, pool.axis(metric)), (right, "regret against the oracle")]:
                drawing.set_ticks(axes, np.log1p(steps), list(map(str, steps)))
                axes.set(xlabel=f"budget ({domain.cost})", ylabel=label)
        if domain.in_percent():
            drawing.cap_percent(grid[::2])
        legend(figure, keys, "method, selector · checkpoint rule")
        return figure

    lead = "The selected candidate's mean score. A level line is a method with one candidate. "
    lead += f"{REGRET} {worlds_note(pool, metrics)} "
    title = f"{domain.metrics[0].capitalize()} against budget"
    return Chart("budgets", title, lead + BARS + note, draw, 2 * len(metrics))


def profiles(pool: PooledScores) -> Chart:
    """Performance profiles: the share of each method's runs that score above each value."""
    lines, note = leading(pool.lines, lambda line: pool.mean(line, pool.metrics[0]), pool.baseline)
    factor = 100 if pool.domain.in_percent() else 1

    def draw() -> Figure:
        figure, grid = drawing.plot_grid(len(pool.metrics), sharey="all")
        for axes, metric in zip(grid, pool.metrics, strict=True):
            by_line = {number: scores for number, line in enumerate(lines) if (scores := pool.scores(line, metric))}
            steps = np.unique([score for scores in by_line.values() for runs in scores for score in runs])
            edge = 0.05 * (np.ptp(steps) if len(steps) > 1 else 1)
            steps = np.concatenate([steps[:1] - edge, steps, steps[-1:] + edge])
            for number, scores in by_line.items():
                shares = statistics.profile(scores, steps)
                axes.step(factor * steps, shares, where="post", color=colour(number), lw=1.6, alpha=0.9)
            axes.set_xlabel(pool.axis(metric))
        grid[0].set_ylabel("share of runs that score higher")
        legend(figure, {f"{x.label} · {x.checkpoint}": legend_key(number, "") for number, x in enumerate(lines)})
        return figure

    lead = "Each step is a run, and further right is better. These curves have no intervals. "
    lead += worlds_note(pool, pool.metrics)
    return Chart("profiles", "Performance profiles", lead + note, draw, len(pool.metrics))


def _spent(pool: PooledScores, line: Line) -> int:
    """The budget that a method with one candidate was trained with."""
    return max(series.spec.budget for series in line.series) if pool.domain.trains_on_budget else 0


def _colours(pool: PooledScores, names: list[tuple[str, str]]) -> list[int]:
    """For each method and selector, the colour that it has in the other figures if it can, or else a spare one."""
    usual = {(x.method, x.series[0].spec.selector): number for number, x in enumerate(pool.lines[:MOST_LINES])}
    kept = [usual.pop(name, None) for name in names]
    spare = iter(sorted(set(range(MOST_LINES)).difference(kept), key=lambda n: (n < len(pool.lines), n)))
    return [next(spare) if number is None else number for number in kept]
