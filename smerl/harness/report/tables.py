"""The report's tables, as text that the page and the exports share."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

import numpy as np

from smerl.harness.report import aggregates
from smerl.harness.report.comparison import PLAIN, Comparison, Series, World
from smerl.harness.report.domains import CONTROL, SUPERVISED, metric_name
from smerl.harness.report.scales import PooledScores
from smerl.harness.report.statistics import Interval, estimate, lowest_share, share_bounds
from smerl.harness.results import BLIND
from smerl.harness.selection.evidence import SURE

SLICE_KINDS = ("group", "domain", "class")
T_INTERVAL = "± is a 95% t interval over seeds"


@dataclass(frozen=True)
class ReportTable:
    name: str
    """For its files."""
    title: str
    lines: Sequence[Sequence[str]]
    """A header, then the body."""
    note: str
    names: int = 2
    """How many columns, from the left, hold names and not numbers."""


def scores(comparison: Comparison, metric: str) -> ReportTable:
    domain, lines = comparison.domain, comparison.table(metric)
    selectors = sorted({s.rule.selector for s in comparison.series if s.runs.chooses} - {""})
    note = [f"The selected {domain.candidate}'s score, on {domain.scored} that selection never saw."]
    if not comparison.in_plain(metric):
        note.append(f"Shifted is {comparison.where(metric)}; the columns after it are shifted too.")
    note += filter(None, [comparison.settings])
    if domain is SUPERVISED and any(s.rule.budget and not s.runs.chooses for s in comparison.series):
        note.append("A method with one head used its labels in training.")
    if selectors:
        note.append(
            f"The {' or '.join(selectors)} selector may spend the {domain.cost} shown in each world. Blind is the mean "
            f"over {domain.candidate}s. Oracle picks on ample {domain.cost} and is scored like the rest."
        )
    note.append(
        f"Checkpoint is the rule that chose a run's weights. {T_INTERVAL}; one seed gives none, and proves little."
    )
    return ReportTable(metric_name(metric), capital(domain.axis(metric)), lines, " ".join(note), names=4)


def by_world(comparison: Comparison, metric: str) -> ReportTable:
    def cell(series: Series, world: World) -> str:
        values = series.by_seed(metric, [world])
        if len(values) == 1 and metric == "accuracy":
            [(seed, value)] = values.items()
            sizes = (sum(size for _, size in _slices(series, kind, world, seed).values()) for kind in SLICE_KINDS)
            return _share([(value, max(sizes))])
        return comparison.domain.show(estimate(values.values()) if values else None)

    lines = [["world", *(series.key for series in comparison.series)]]
    lines += [[comparison.name(w), *(cell(s, w) for s in comparison.series)] for w in [PLAIN, *comparison.shifted]]
    note = f"After each method stands its checkpoint rule. {_intervals(lines)}"
    title = f"{capital(comparison.domain.axis(metric))} in each world"
    return ReportTable(f"{metric_name(metric)} by world", title, lines, note, names=1)


def worst_groups(comparison: Comparison) -> ReportTable:
    lines = [["world", "method", "checkpoint", "worst group", "its rows", "accuracy"]]
    for world in [*comparison.shifted, PLAIN]:
        for series in comparison.series:
            if not (values := series.by_seed("worst_group_accuracy", [world])):
                continue
            groups = [
                {name: own for name, own in _slices(series, "group", world, seed).items() if own[0] >= value - 1e-9}
                for seed, value in values.items()
            ]
            score, name, sizes = SUPERVISED.show(estimate(values.values())), "", []
            if all(groups):
                [(name, times)] = Counter(min(own, key=own.__getitem__) for own in groups).most_common(1)
                sizes = [own[name][1] for own in groups if name in own]
                name += f" (in {times} of {len(groups)} seeds)" if times < len(groups) else ""
                if len(groups) == 1 and all(size for _, size in groups[0].values()):
                    score = lowest_share(groups[0].values()).text(1, 100)
            lines.append([comparison.name(world), series.label, series.runs.checkpoint, name, _span(sizes), score])
    note = f"Each seed counts with its own worst group; the one named was worst most often. {_intervals(lines)}"
    return ReportTable("worst groups", "Worst groups (%)", lines, note, names=4)


def slices(comparison: Comparison, kind: str) -> ReportTable:
    lines = [["world", kind, "rows", *(series.key for series in comparison.series)]]
    for world in [*comparison.shifted, PLAIN]:
        found: dict[str, dict[Series, list[tuple[float, float]]]] = {}
        for series in comparison.series:
            for seed in series.runs.checkpoints:
                for name, own in _slices(series, kind, world, seed).items():
                    found.setdefault(name, {}).setdefault(series, []).append(own)
        for name, by_series in found.items():
            sizes = _span(size for runs in by_series.values() for _, size in runs)
            cells = (_share(by_series.get(series, [])) for series in comparison.series)
            lines.append([comparison.name(world), name, sizes, *cells])
    note = f"After each method stands its checkpoint rule. {_intervals(lines)}"
    return ReportTable(f"accuracy by {kind}", f"Accuracy (%) by {kind}", lines, note)


def verdicts(comparison: Comparison) -> ReportTable:
    domain, worlds = comparison.domain, comparison.scored(comparison.metric)
    lines = [["method", "checkpoint", "clear", "too close to call", f"no {domain.candidate} works"]]
    for series in comparison.series:
        works, confidence = (series.runs.values(series.rule, metric, worlds) for metric in ("works", "confidence"))
        sure = [value >= SURE for value, ok in zip(confidence, works, strict=False) if ok]
        if works and (series.runs.chooses or domain is CONTROL):
            counts = sum(sure), sure.count(False), works.count(0)
            lines.append([series.label, series.runs.checkpoint, *map(str, counts)])
    where = domain.plain if worlds == [PLAIN] else "shifted"
    note = f"One count for each seed and {where} world." + " A lone latent that works counts as clear." * (
        domain is CONTROL
    )
    return ReportTable("selections", "How the selections ended", lines, note)


def touched(comparison: Comparison) -> ReportTable:
    everyone = comparison.runs.values()
    shares = {world: [runs.values(BLIND, "touched", [world]) for runs in everyone] for world in comparison.shifted}
    lines = [["world", *(f"{runs.label} · {runs.checkpoint}" for runs in everyone)]]
    for world, own in shares.items():
        if any(own):
            lines.append([comparison.name(world), *(f"{fmean(values):.0%}" if values else "" for values in own)])
    note = "Over all latents and seeds. After each method stands its checkpoint rule."
    return ReportTable("obstacle", "Episodes that touched the obstacle", lines, note, names=1)


def worlds_note(pool: PooledScores, metrics: Sequence[str]) -> str:
    """Sentences on whether a pool's scores are shifted. A problem or a metric without a shift takes the plain world."""
    sentences = []
    for metric in metrics:
        plain = [problem.problem for problem in pool.problems if problem.in_plain(metric)]
        if len(plain) == len(pool.problems):
            where = pool.domain.plain
        else:
            where = "a run's mean over the shifts" + (
                f", but {pool.domain.plain} on {', '.join(plain)}" if plain else ""
            )
        sentences.append(f"{capital(metric_name(metric))} is {where}.")
    return " ".join(sentences)


def summary(pool: PooledScores, scale_note: str) -> ReportTable:
    domain, baseline = pool.domain, pool.baseline
    columns = [["method", *(line.label for line in pool.lines)], ["checkpoint", *(x.checkpoint for x in pool.lines)]]
    for metric in pool.metrics:
        everyone = [pool.scores(line, metric) for line in pool.lines]
        if metric == pool.metrics[0]:
            columns.append(["runs", *(str(sum(map(len, own or []))) for own in everyone)])
        columns.append([f"IQM of {pool.axis(metric)}", *(_iqm(own, pool) if own else "" for own in everyone)])
        if baseline and (theirs := pool.scores(baseline, metric)):
            chances = [
                aggregates.improvement(own, theirs).text(2) if own and line.method != baseline.method else ""
                for line, own in zip(pool.lines, everyone, strict=True)
            ]
            columns += [[f"P(beats {domain.baseline})", *chances]] if any(chances) else []
    note = (
        f"{worlds_note(pool, pool.metrics)} {scale_note} IQM is the mean of the middle half "
        "of the runs. P is the chance that one run beats one of the baseline's on the same problem. "
        "Brackets hold 95% intervals over whole runs; one seed gives none."
    )
    return ReportTable(
        "summary", "Interquartile mean and chance of improvement", list(zip(*columns, strict=True)), note
    )


def regret(pool: PooledScores, metric: str) -> ReportTable:
    curves = [curve for curve in pool.curves(metric) if curve.regrets]
    budgets = sorted({budget for curve in curves for budget in curve.regrets})
    lines = [["method", "selector", "checkpoint", *(map(str, budgets))]]
    for line, selector, _, regrets in curves:
        lines.append([line.method, selector, line.checkpoint, *(pool.domain.show(regrets.get(b)) for b in budgets)])
    note = f"The oracle's score minus the choice's. The oracle can lose by chance. {T_INTERVAL}. "
    note += worlds_note(pool, [metric])
    return ReportTable(
        f"{metric_name(metric)} regret",
        f"Regret in {pool.axis(metric)}, by budget in {pool.domain.cost}",
        lines,
        note,
        names=3,
    )


def _intervals(lines: list[list[str]]) -> str:
    """What the intervals in a table are."""
    last = {cell[-1:] for line in lines[1:] for cell in line}
    lone = " Brackets hold one run's 95% Wilson interval over its scored rows, which says nothing of another seed."
    return f"{T_INTERVAL}." + lone * ("]" in last)


def _slices(series: Series, kind: str, world: World, seed: int) -> dict[str, tuple[float, float]]:
    """One run's accuracy and rows by slice. Unknown sizes are 0."""
    found, prefix = {}, f"accuracy/{kind}/"
    for metric, by_seed in series.runs.cells.get((series.rule, world), {}).items():
        if metric.startswith(prefix) and seed in by_seed:
            name = metric.removeprefix(prefix)
            sizes = (series.runs.rows(who, f"size/{kind}/{name}", world).get(seed) for who in (series.rule, BLIND))
            found[name] = by_seed[seed].value, next((max(row.value, 0) for row in sizes if row), 0)
    return found


def _share(runs: list[tuple[float, float]]) -> str:
    """From each run's accuracy and rows."""
    if len(runs) == 1 and runs[0][1]:
        return Interval(runs[0][0], share_bounds(*runs[0])).text(1, 100)
    return SUPERVISED.show(estimate([share for share, _ in runs]) if runs else None)


def _iqm(scores: aggregates.Scores, pool: PooledScores) -> str:
    value, bounds = aggregates.iqm(scores)
    if pool.domain.percent:
        return Interval(value, bounds and (max(bounds[0], 0), min(bounds[1], 1))).text(1, 100)
    return Interval(value, bounds).text(int(np.clip(2 - np.floor(np.log10(abs(value) or 1)), 0, 2)))


def _span(sizes: Iterable[float]) -> str:
    """Seeds may split the data differently."""
    known = sorted(filter(None, sizes))
    return "–".join(dict.fromkeys(f"{size:,.0f}" for size in known[:1] + known[-1:]))


def capital(text: str) -> str:
    return text[:1].upper() + text[1:]
