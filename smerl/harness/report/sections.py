"""What a report holds, and in which order: a section for each problem, then those across problems."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from smerl.harness.folder import RunDetails, RunKey
from smerl.harness.panels import GridPanel, SaliencyPanel
from smerl.harness.report import failures, figures, pictures, tables
from smerl.harness.report import long_tail as tails
from smerl.harness.report.comparison import Comparison, Runs
from smerl.harness.report.domains import CONTROL
from smerl.harness.report.drawing import Chart
from smerl.harness.report.scales import PooledScores, Scale, scale_of, shared_pools
from smerl.harness.report.tables import ReportTable

NORMALISED = "A normalised return is 0 for a random policy and 1 for unshifted SAC, or without SAC, the logs' expert."


@dataclass(frozen=True)
class RunView:
    runs: Runs
    seed: int
    details: RunDetails

    @property
    def title(self) -> str:
        return f"{self.runs.label}, seed {self.seed}, checkpoint rule {self.runs.checkpoints[self.seed]}"

    @property
    def grids(self) -> list[GridPanel]:
        return [panel for panel in self.details.panels if isinstance(panel, GridPanel)]

    @property
    def pictures(self) -> list[Chart]:
        drawn = (panel for panel in self.details.panels if not isinstance(panel, GridPanel))
        name = f"{self.runs.label[:40]} seed {self.seed}"
        return [Chart(f"{name} {p.title}", p.title, "", partial(pictures.draw, p, self.title)) for p in drawn]


@dataclass(frozen=True, eq=False)
class Section:
    title: str
    lead: list[ReportTable]
    warnings: list[str]
    body: list[ReportTable | Chart]
    folded: list[ReportTable]
    """For look-up: the page shows only their titles until one is opened."""
    comparison: Comparison | None = None
    runs: list[RunView] = field(default_factory=list)

    @property
    def charts(self) -> list[Chart]:
        return [part for part in self.body if isinstance(part, Chart)]


def make_sections(comparisons: Sequence[Comparison], details: Mapping[RunKey, RunDetails]) -> list[Section]:
    sections = [_problem(comparison, details) for comparison in comparisons]
    return sections + [_across(pool, comparisons) for pool in shared_pools(comparisons)]


def _problem(comparison: Comparison, details: Mapping[RunKey, RunDetails]) -> Section:
    views = [
        RunView(runs, seed, details.get((runs.method, runs.variant, comparison.problem, seed), RunDetails()))
        for runs in comparison.runs.values()
        for seed in sorted(runs.checkpoints)
    ]
    comparison.units = {shift: unit for view in views for shift, unit in view.details.units.items()}
    metrics, raw = comparison.metrics, PooledScores.of(comparison, Scale())
    body: list[ReportTable | Chart | None]
    body = [figures.shifts(comparison), *_filled([tables.worst_groups(comparison)]), figures.budgets(raw)]
    body += [*tails.tables(comparison), figures.class_sizes(comparison)]
    body += [figures.values(comparison), *failures.tables(comparison), _saliencies(views)]
    listed = [comparison.metric, *sorted(comparison.measured & {"balanced_accuracy", "macro_f1", "target_hit_rate"})]
    folded = [tables.by_world(comparison, metric) for metric in listed]
    folded += [tables.slices(comparison, kind) for kind in tables.SLICE_KINDS]
    folded += [tables.regret(raw, metric) for metric in metrics]
    if len(comparison.shifted) > failures.FEW_WORLDS:
        folded += failures.tables(comparison, every_world=True)
    folded += [tables.verdicts(comparison), tables.touched(comparison)]

    if isinstance(scale := scale_of(comparison), str):
        pool, note = raw, f"Returns are not normalised, because {scale}."
    else:
        pool, note = PooledScores.of(comparison, scale), ""
        if comparison.domain is CONTROL:
            note = f"{NORMALISED} Here those are {CONTROL.show(scale.zero)} and {CONTROL.show(scale.one)}."
    if len(views) > len(comparison.runs):
        body += [tables.summary(pool, note), figures.profiles(pool)]
    else:  # lone runs have no distribution to show
        folded.append(tables.summary(pool, note))
    return Section(
        title=comparison.problem,
        lead=[tables.scores(comparison, metric) for metric in metrics],
        warnings=comparison.warnings() + _notes(views),
        body=[part for part in body if part],
        folded=_filled(folded),
        comparison=comparison,
        runs=views,
    )


def _saliencies(views: list[RunView]) -> Chart | None:
    """The first seed of each method that has one head, where they looked at the same images."""
    found: dict[Runs, SaliencyPanel] = {}
    for view in views:
        for panel in (own for own in view.details.panels if isinstance(own, SaliencyPanel) and len(own.maps) == 1):
            if panel.images == next(iter(found.values()), panel).images:
                found.setdefault(view.runs, panel)
    if len(panels := list(found.values())) < 2:
        return None
    joined = replace(
        panels[0],
        title="Where each method looks",
        maps=[own.maps[0] for own in panels],
        predictions=[own.predictions[0] for own in panels],
        names=[runs.label for runs in found],
    )
    return Chart("saliency", "Saliency side by side", "", partial(pictures.draw, joined, "Each method's first seed"))


def _across(pool: PooledScores, comparisons: Sequence[Comparison]) -> Section:
    domain, names = pool.domain, ", ".join(comparison.problem for comparison in pool.problems)
    note = f"{NORMALISED if domain is CONTROL else ''} Each problem weighs the same: {names}.".strip()
    reasons = {c.problem: why for c in comparisons if c.domain is domain and isinstance(why := scale_of(c), str)}
    charts = [figures.profiles(pool), figures.budgets(pool)]
    warnings = [f"{name} is left out. Its returns cannot be normalised, as {why}." for name, why in reasons.items()]
    pooled = {series.runs for line in pool.lines for series in line.series}
    if rest := list(dict.fromkeys(r.label for c in pool.problems for r in c.runs.values() if r not in pooled)):
        warnings.append(f"Left out, as not run alike on each of these problems: {'; '.join(rest[:20])}.")
    return Section(
        title=f"Across {len(pool.problems)} {domain.name} problems",
        lead=[tables.summary(pool, note)],
        warnings=warnings,
        body=[chart for chart in charts if chart],
        folded=_filled([tables.regret(pool, metric) for metric in pool.metrics]),
    )


def _filled(candidates: list[ReportTable]) -> list[ReportTable]:
    return [table for table in candidates if len(table.lines) > 1]


def _notes(views: list[RunView]) -> list[str]:
    """Each note once, after the runs that it is about."""
    about: dict[str, dict[Runs, list[int]]] = {}
    for view in views:
        for note in dict.fromkeys(view.details.notes):
            about.setdefault(note, {}).setdefault(view.runs, []).append(view.seed)

    def name(runs: Runs, seeds: list[int]) -> str:
        if len(seeds) == len(runs.checkpoints):
            return runs.label
        return f"{runs.label}, seed{'s' * (len(seeds) > 1)} {', '.join(map(str, seeds))}"

    return [
        note if sum(map(len, own.values())) == len(views) else f"{'; '.join(map(name, own, own.values()))}: {note}"
        for note, own in about.items()
    ]
