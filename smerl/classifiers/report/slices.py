"""Tables of accuracy by group, domain and class, in which a single run gets an interval over its rows."""

from collections import Counter
from collections.abc import Iterable

from smerl.harness.report.comparison import PLAIN, Comparison, Series, World
from smerl.harness.report.statistics import Interval, estimate, lowest_share, share_bounds
from smerl.harness.report.tables import ReportTable, intervals_note
from smerl.harness.results import BLIND

SLICE_KINDS = ("group", "domain", "class")


def worst_groups(comparison: Comparison) -> ReportTable:
    lines = [["world", "method", "checkpoint", "worst group", "its rows", "accuracy"]]
    for world in [*comparison.shifted, PLAIN]:
        for series in comparison.series:
            if not (values := series.by_seed("worst_group_accuracy", [world])):
                continue
            groups = [
                {name: pair for name, pair in _slices(series, "group", world, seed).items() if pair[0] >= value - 1e-9}
                for seed, value in values.items()
            ]
            score, name, sizes = comparison.domain.show(estimate(values.values())), "", []
            if all(groups):
                [(name, times)] = Counter(min(run, key=run.__getitem__) for run in groups).most_common(1)
                sizes = [run[name][1] for run in groups if name in run]
                name += f" (in {times} of {len(groups)} seeds)" if times < len(groups) else ""
                if len(groups) == 1 and all(size for _, size in groups[0].values()):
                    score = lowest_share(groups[0].values()).text(1, 100)
            lines.append([comparison.name(world), series.label, series.runs.checkpoint, name, _span(sizes), score])
    note = f"Each seed counts with its own worst group; the one named was worst most often. {intervals_note(lines)}"
    return ReportTable("worst groups", "Worst groups (%)", lines, note, names=4)


def by_slice(comparison: Comparison, kind: str) -> ReportTable:
    lines = [["world", kind, "rows", *(series.key for series in comparison.series)]]
    for world in [*comparison.shifted, PLAIN]:
        by_name: dict[str, dict[Series, list[tuple[float, float]]]] = {}
        for series in comparison.series:
            for seed in series.runs.checkpoints:
                for name, accuracy_and_size in _slices(series, kind, world, seed).items():
                    by_name.setdefault(name, {}).setdefault(series, []).append(accuracy_and_size)
        for name, by_series in by_name.items():
            sizes = _span(size for runs in by_series.values() for _, size in runs)
            cells = (_share(by_series.get(series, [])) for series in comparison.series)
            lines.append([comparison.name(world), name, sizes, *cells])
    note = f"After each method stands its checkpoint rule. {intervals_note(lines)}"
    return ReportTable(f"accuracy by {kind}", f"Accuracy (%) by {kind}", lines, note)


def accuracy_cell(series: Series, world: World) -> str:
    """The accuracy of `series` in `world`, with an interval over seeds or, for one seed, over the scored rows."""
    runs = []
    for seed, accuracy in series.by_seed("accuracy", [world]).items():
        totals = (sum(size for _, size in _slices(series, kind, world, seed).values()) for kind in SLICE_KINDS)
        runs.append((accuracy, max(totals)))
    return _share(runs)


def _slices(series: Series, kind: str, world: World, seed: int) -> dict[str, tuple[float, float]]:
    """One run's accuracy and number of rows, by slice. An unknown number is 0."""
    slices, prefix = {}, f"accuracy/{kind}/"
    for metric, by_seed in series.metrics(world).items():
        if metric.startswith(prefix) and seed in by_seed:
            name = metric.removeprefix(prefix)
            sizes = (series.runs.rows(key, f"size/{kind}/{name}", world).get(seed) for key in (series.spec, BLIND))
            slices[name] = by_seed[seed].value, next((max(row.value, 0) for row in sizes if row), 0)
    return slices


def _share(runs: list[tuple[float, float]]) -> str:
    """The cell for `runs`, each of which is an accuracy and a number of rows."""
    if len(runs) == 1 and runs[0][1]:
        return Interval(runs[0][0], share_bounds(*runs[0])).text(1, 100)
    return estimate([share for share, _ in runs]).text(1, 100) if runs else ""


def _span(sizes: Iterable[float]) -> str:
    """The range of `sizes`, since seeds may split the data differently."""
    known = sorted(filter(None, sizes))
    return "–".join(dict.fromkeys(f"{size:,.0f}" for size in known[:1] + known[-1:]))
