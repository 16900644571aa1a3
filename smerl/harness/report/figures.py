"""Figures that compare methods."""

from collections.abc import Callable, Sequence
from itertools import product
from typing import Any, Literal, TypeVar

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from smerl.harness.report import aggregates
from smerl.harness.report import long_tail as tails
from smerl.harness.report.comparison import PLAIN, Comparison, Series, World
from smerl.harness.report.domains import SUPERVISED, metric_name
from smerl.harness.report.drawing import COLOURS, Chart, colour, fit, legend
from smerl.harness.report.scales import Line, PooledScores
from smerl.harness.report.statistics import Estimate
from smerl.harness.report.tables import worlds_note
from smerl.harness.results import BLIND, ORACLE

T = TypeVar("T")

REFERENCES: dict[str, Literal["--", ":"]] = {ORACLE: "--", BLIND: ":"}
KEY = "method · checkpoint rule"
MOST_LINES, MOST_PLOTS, MOST_TICKS = len(COLOURS), 8, 10
BARS = "Bars are 95% t intervals over seeds."


def shifts(comparison: Comparison) -> Chart | None:
    """Scores against each shift's level. Named data sets stand side by side in one plot."""
    domain, scored = comparison.domain, comparison.scored(comparison.metric)
    if not (metrics := [metric for metric in comparison.metrics if not comparison.in_plain(metric)]):
        return None
    everyone, note = _leading(comparison.series, lambda s: s.mean(comparison.metric, scored), comparison.baseline)
    plots = [levels for shift, levels in comparison.shifts.items() if not comparison.is_data_set(shift)]
    named = [world for world in comparison.shifted if comparison.is_data_set(world[0])]
    plots += [named[start : start + 5] for start in range(0, len(named), 5)]
    if len(plots) > (room := MOST_PLOTS // len(metrics)):
        note += f" Shifts that do not fit in {MOST_PLOTS} plots are left out."
    cells = list(product(plots[:room], metrics))
    if any(len(s.runs.checkpoints) == 1 for s in everyone) and f"{comparison.metric}_sem" in comparison.measured:
        note += f" For one seed they are two standard errors over its {domain.scored}, and say nothing of another seed."

    def draw() -> Figure:
        figure, grid = _grid(len(cells), sharey="all" if len(metrics) == 1 else "col")
        for place, (axes, (levels, metric)) in enumerate(zip(grid, cells, strict=True)):
            _plot_shift(axes, comparison, everyone, levels, metric)
            if len(metrics) > 1 or place % 2 == 0:
                axes.set_ylabel(domain.axis(metric))
        if domain.percent:
            _cap(grid)
        keys = {series.key: _key(number) for number, series in enumerate(everyone)}
        if _referenced(everyone):
            keys |= {who: Line2D([], [], color="#555", linestyle=dashes) for who, dashes in REFERENCES.items()}
        legend(figure, keys, KEY)
        return figure

    return Chart("shifts", f"{metric_name(comparison.metric).capitalize()} under shift", BARS + note, draw, len(cells))


def _referenced(everyone: list[Series]) -> list[Series]:
    """Those drawn with their oracle and blind lines: a method's rules share them, and many would hide the rest."""
    choosing = {series.runs: series for series in reversed(everyone) if series.runs.chooses}
    return list(choosing.values()) if len(choosing) <= 3 else []


def _plot_shift(axes: Axes, comparison: Comparison, everyone: list[Series], levels: list[World], metric: str) -> None:
    domain, worlds, shift = comparison.domain, [PLAIN, *levels], levels[0][0]
    sweep = not comparison.is_data_set(shift)

    def point(series: Series, world: World) -> Estimate | None:
        found = series.mean(metric, [world])
        if found and found.margin is None and (error := series.mean(f"{metric}_sem", [world])):
            return Estimate(found.mean, 2 * error.mean)
        return found

    for number, series in enumerate(everyone):
        x = np.arange(len(worlds)) + (0.2 if sweep else 0.5) * ((number + 0.5) / len(everyone) - 0.5)
        _bars(axes, x, domain.scale * _array([point(series, w) for w in worlds]), number, ls="-" if sweep else "")
        for who, dashes in REFERENCES.items() if series in _referenced(everyone) else ():
            y = domain.scale * _array([series.runs.mean(who, metric, [world]) for world in worlds])[0]
            if sweep:
                axes.plot(x, y, dashes, color=colour(number), lw=1)
            else:
                axes.hlines(y, x - 0.1, x + 0.1, colour(number), dashes, lw=1)
    if sweep:
        _ticks(axes, range(len(worlds)), ["none", *(f"{level:g}" for _, level in levels)])
        axes.set(title=fit(shift, 50), xlabel=fit(comparison.units.get(shift, "level"), 60))
    else:
        _ticks(axes, range(len(worlds)), [fit(comparison.name(world), 66 // len(worlds), 3) for world in worlds])
        axes.set(title="data sets", xlim=(-0.5, len(worlds) - 0.5))


def budgets(pool: PooledScores) -> Chart | None:
    """The choice's score and regret against the budget, beside the methods that have no choice to make."""
    domain = pool.domain
    found = {metric: {(c.line.method, c.selector): c for c in pool.curves(metric)} for metric in pool.metrics}
    if not (metrics := [metric for metric in found if found[metric]]):
        return None
    lone = [line for line in pool.lines if not any(series.runs.chooses for series in line.series)]
    lone = list({(line.method, _spent(pool, line)): line for line in lone}.values())
    everyone = list(found[metrics[0]].values())
    curves, note = _leading(everyone, lambda curve: curve.scores[max(curve.scores)], most=MOST_LINES - bool(lone))
    if len(lone) > (room := MOST_LINES - len(curves)):
        note += f" Of {len(lone)} level lines and points, there is room for {room}."
        lone = sorted(lone, key=lambda line: line.series[0].runs.method != domain.baseline)[:room]
    names = [(c.line.method, c.selector) for c in curves] + [(x.method, x.series[0].rule.selector) for x in lone]
    numbers = _colours(pool, names)
    steps = sorted({budget for curve in curves for budget in curve.scores} | ({_spent(pool, x) for x in lone} - {0}))

    def draw() -> Figure:
        figure, grid = _grid(2 * len(metrics))
        keys: dict[str, Artist] = {}
        for metric, left, right in zip(metrics, grid[::2], grid[1::2], strict=True):
            for place, (first, number) in enumerate(zip(curves, numbers, strict=False)):
                keys[f"{first.line.method}, {first.selector} · {first.line.checkpoint}"] = _key(number)
                curve = found[metric].get(names[place])
                for axes, own in [(left, curve.scores), (right, curve.regrets)] if curve else ():
                    x = np.log1p(list(own)) + 0.1 * ((place + 0.5) / len(curves) - 0.5)
                    _bars(axes, x, domain.scale * _array(list(own.values())), number)
            for line, number in zip(lone, numbers[len(curves) :], strict=True):
                if score := _mean(pool, line, metric):
                    name, point = f"{line.method} · {line.checkpoint}", domain.scale * _array([score])
                    if spent := _spent(pool, line):
                        keys[name] = _bars(left, np.log1p([spent]), point, number, ls="")
                    else:
                        keys[name] = left.axhline(point[0, 0], color=colour(number), lw=1.2, ls="-.")
            right.axhline(0, color="#555", lw=1, ls="--")
            for axes, label in [(left, pool.axis(metric)), (right, "regret against the oracle")]:
                _ticks(axes, np.log1p(steps), list(map(str, steps)))
                axes.set(xlabel=f"budget ({domain.cost})", ylabel=label)
        if domain.percent:
            _cap(grid[::2])
        legend(figure, keys, "method, selector · checkpoint rule")
        return figure

    lead = f"The selected {domain.candidate}'s mean score. A level line is a method with one {domain.candidate}. "
    lead += f"{worlds_note(pool, metrics)} "
    return Chart(
        "budgets", f"{domain.metrics[0].capitalize()} against budget", lead + BARS + note, draw, 2 * len(metrics)
    )


def profiles(pool: PooledScores) -> Chart:
    lines, note = _leading(pool.lines, lambda line: _mean(pool, line, pool.metrics[0]), pool.baseline)

    def draw() -> Figure:
        figure, grid = _grid(len(pool.metrics), sharey="all")
        for axes, metric in zip(grid, pool.metrics, strict=True):
            found = {number: own for number, line in enumerate(lines) if (own := pool.scores(line, metric))}
            steps = np.unique([score for own in found.values() for runs in own for score in runs])
            edge = 0.05 * (np.ptp(steps) if len(steps) > 1 else 1)
            steps = np.concatenate([steps[:1] - edge, steps, steps[-1:] + edge])
            for number, own in found.items():
                shares = aggregates.profile(own, steps)
                axes.step(pool.domain.scale * steps, shares, where="post", color=colour(number), lw=1.6, alpha=0.9)
            axes.set_xlabel(pool.axis(metric))
        grid[0].set_ylabel("share of runs that score higher")
        legend(figure, {f"{x.label} · {x.checkpoint}": _key(number, "") for number, x in enumerate(lines)}, KEY)
        return figure

    lead = "Each step is a run, and further right is better. These curves have no intervals. "
    lead += worlds_note(pool, pool.metrics)
    return Chart("profiles", "Performance profiles", lead + note, draw, len(pool.metrics))


def values(comparison: Comparison) -> Chart | None:
    """What offline methods predict for their policies, against what those get."""
    found = {}
    for runs in comparison.runs.values():
        real, predicted = (
            [x for candidate in runs.candidates for x in runs.values(candidate, metric, [PLAIN])]
            for metric in ("discounted_return", "predicted_value")
        )
        if predicted and len(real) == len(predicted):
            found[f"{runs.label} · {runs.checkpoint}"] = real, predicted
    if not found:
        return None

    def draw() -> Figure:
        figure, [axes] = _grid(1)
        markers = {name: "os^v"[number // MOST_LINES % 4] for number, name in enumerate(found)}
        for number, (name, points) in enumerate(found.items()):
            axes.plot(*points, markers[name], color=colour(number), ms=5, alpha=0.8)
        real, predicted = (np.concatenate(own) for own in zip(*found.values(), strict=True))
        axes.plot(*[[real.min(), real.max()]] * 2, "--", color="#555", lw=1)
        if np.abs(predicted).max() > 10 * (reach := np.abs(real).max()) > 0:
            axes.set_yscale("symlog", linthresh=reach)
            axes.yaxis.set_major_formatter("{x:g}")
        axes.set(xlabel="discounted return, unshifted", ylabel="predicted value")
        legend(figure, {name: _key(number, markers[name]) for number, name in enumerate(found)}, KEY)
        return figure

    note = "A point for each seed and candidate. Above the dashed line, a method overestimates its policy."
    return Chart("values", "Predicted value against real return", note, draw)


def class_sizes(comparison: Comparison) -> Chart | None:
    plots = [(name, *view) for name in tails.MEASURES for view in tails.views(comparison, name).items()]
    if not plots:
        return None
    everyone, note = _leading(comparison.series, lambda s: s.mean("balanced_accuracy", [PLAIN]), comparison.baseline)

    def draw() -> Figure:
        figure, grid = _grid(len(plots))
        for axes, (name, title, worlds) in zip(grid, plots, strict=True):
            for number, series in enumerate(everyone):
                if curve := tails.curve(series, name, worlds):
                    x = np.log(list(curve)) + 0.3 * ((number + 0.5) / len(everyone) - 0.5)
                    _bars(axes, x, (100 if name == "accuracy" else 1) * _array(list(curve.values())), number)
                    _ticks(axes, np.log(list(curve)), list(map(str, curve)))
            axes.set(xlabel="training rows of a class", ylabel=tails.MEASURES[name], title=title)
        _cap([axes for axes, plot in zip(grid, plots, strict=True) if plot[0] == "accuracy"])
        legend(figure, {series.key: _key(number) for number, series in enumerate(everyone)}, KEY)
        return figure

    return Chart("class sizes", "Against class size", f"{tails.NOTE} {BARS}{note}", draw, len(plots))


def _mean(pool: PooledScores, line: Line, metric: str) -> Estimate | None:
    return aggregates.mean(scores) if (scores := pool.scores(line, metric)) else None


def _spent(pool: PooledScores, line: Line) -> int:
    """The labels that a lone head was trained with. Episodes do nothing for a lone policy."""
    return max(series.rule.budget for series in line.series) if pool.domain is SUPERVISED else 0


def _colours(pool: PooledScores, names: list[tuple[str, str]]) -> list[int]:
    """For each method and selector, the colour that it has in the other figures if it can, or else a spare one."""
    usual = {(x.method, x.series[0].rule.selector): number for number, x in enumerate(pool.lines[:MOST_LINES])}
    kept = [usual.pop(name, None) for name in names]
    spare = iter(sorted(set(range(MOST_LINES)).difference(kept), key=lambda n: (n < len(pool.lines), n)))
    return [next(spare) if number is None else number for number in kept]


def _leading(
    items: Sequence[T], score: Callable[[T], Estimate | None], keep: T | None = None, most: int = MOST_LINES
) -> tuple[list[T], str]:
    """As many as colours can tell apart, in their own order, and a note if that is not all."""
    if len(items) <= most:
        return list(items), ""
    ranks = [np.inf if item == keep else own.mean if (own := score(item)) else -np.inf for item in items]
    best = sorted(np.argsort(np.negative(ranks), kind="stable")[:most])
    note = f" Of {len(items)} lines, the best {most - bool(keep)} are drawn{', and the baseline' * bool(keep)}."
    return [items[place] for place in best], note


def _grid(plots: int, sharey: Literal["all", "col", "none"] = "none") -> tuple[Figure, list[Axes]]:
    columns = min(2, plots)
    rows = -(-plots // columns)
    figure = Figure(figsize=(10, 2.9 * rows + 0.8), layout="constrained")
    grid = list(figure.subplots(rows, columns, sharey=sharey, squeeze=False).flat)
    for axes in grid[plots:]:
        axes.remove()
    for axes in grid[:plots]:
        axes.grid(axis="y", alpha=0.3)
        axes.locator_params(nbins=6)
    return figure, grid[:plots]


def _cap(grid: list[Axes]) -> None:
    """A t interval knows nothing of 0 and 100%, and must not squeeze what lies between them."""
    for axes in grid:
        low, high = axes.get_ylim()
        axes.set_ylim(max(low, -3), min(high, 103))


def _array(estimates: Sequence[Estimate | None]) -> np.ndarray:
    """Means and margins, (2, estimates)."""
    return np.array([(own.mean, own.margin or 0) if own else (np.nan, 0) for own in estimates]).reshape(-1, 2).T


def _bars(axes: Axes, x: np.ndarray, points: np.ndarray, number: int, **style: Any) -> Artist:
    means, margins = points
    axes.vlines(x, means - margins, means + margins, colour(number), lw=0.8)
    return axes.plot(x, means, color=colour(number), marker="o", ms=4, lw=1.8, **style)[0]


def _ticks(axes: Axes, places: Sequence[float] | np.ndarray, labels: Sequence[str]) -> None:
    step = -(-len(labels) // MOST_TICKS)
    axes.set_xticks(places[::step], labels[::step])


def _key(number: int, marker: str = "o") -> Artist:
    return Line2D([], [], color=colour(number), marker=marker, ms=4)
