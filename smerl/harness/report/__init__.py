"""`report.html`: one offline page, made from saved results alone."""

import base64
from collections import Counter
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from smerl.harness.folder import ResultsFolder
from smerl.harness.report.comparison import PLAIN, Comparison, World, compare
from smerl.harness.report.drawing import Chart, shade
from smerl.harness.report.export import EXPORT, LISTING, write_export
from smerl.harness.report.sections import RunView, Section, make_sections
from smerl.harness.results import read_results
from smerl.runs.files import reading, write_text

# A figure takes as long as some thousands of rows, so a page has only so many. An export has them all.
MOST_VIDEO_BYTES = 30_000_000
MOST_PLOTS, MOST_PICTURES, MOST_RUNS = 42, 16, 30


class Cell(NamedTuple):
    text: str = ""
    style: str = ""
    chosen: bool = False


class Shown(NamedTuple):
    """A run on the page."""

    view: RunView
    heat: dict[str, dict[int, list[Cell]]]
    """By metric and candidate, a cell for each world."""
    pictures: list[Chart]
    first: bool
    """Of its method."""


def write_report(path: str | Path, export: bool = False) -> list[Comparison]:
    """Write the folder's report, and return the comparisons in it. `export` also writes its tables and figures."""
    folder = ResultsFolder(path)
    folder.check_report_is_ours()
    comparisons, details = compare(read_results(folder.table)), folder.read_details()
    templates = Environment(
        loader=PackageLoader("smerl.harness.report", "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    templates.filters["svg"] = lambda chart: (
        f"data:image/svg+xml;base64,{base64.b64encode(chart.svg().encode()).decode()}"
    )
    templates.tests["chart"] = lambda part: isinstance(part, Chart)
    with reading(folder.details if details else folder.table):
        sections = make_sections(comparisons, details)
        drawn = list(_drawn(sections))
        share = MOST_PICTURES // max(1, sum(any(run.pictures for run in s.runs) for s in drawn))
        shown = {s: _shown(s.comparison, s.runs, share) for s in drawn if s.comparison}
        page = templates.get_template("report.html.jinja").render(
            sections=sections, drawn=drawn, shown=shown, shade=shade, videos=_videos(folder.path)
        )
    write_text(folder.report, page)
    if export or (folder.path / EXPORT / LISTING).exists():  # a paper must not go on quoting old tables
        write_export(folder, sections)
    return comparisons


def _videos(folder: Path) -> dict[str, str]:
    """The GIFs that lie beside the results, while they keep the page small."""
    found = [path for path in sorted(folder.glob("*.gif")) if path.is_file() and not path.is_symlink()]
    fitting = (
        path
        for path, total in zip(found, accumulate(p.stat().st_size for p in found), strict=True)
        if total < MOST_VIDEO_BYTES
    )
    return {path.stem: f"data:image/gif;base64,{base64.b64encode(path.read_bytes()).decode()}" for path in fitting}


def _drawn(sections: list[Section]) -> Iterator[Section]:
    """Those whose figures fit on the page. Summaries across problems go first."""
    room = MOST_PLOTS
    for section in sorted(sections, key=lambda section: section.comparison is not None):
        if (room := room - max(3, sum(chart.plots for chart in section.charts))) < 0:
            return
        yield section


def _shown(comparison: Comparison, views: list[RunView], pictures: int) -> list[Shown]:
    """Every method's first seed, then its second, and so on while there is room."""
    seen: Counter[object] = Counter()
    turns = []
    for place, view in enumerate(views):
        if view.runs.candidates or view.details.panels:
            turns.append((seen[view.runs], not view.runs.chooses, place))
            seen[view.runs] += 1
    worlds = [PLAIN, *comparison.shifted]
    spans = {metric: _span(comparison, metric, worlds) for metric in comparison.metrics}
    shown = {}
    for turn, _, place in sorted(turns)[:MOST_RUNS]:
        view = views[place]
        heat = {metric: _heat(comparison, view, metric, worlds, span) for metric, span in spans.items()}
        shown[place] = Shown(view, heat, view.pictures[: max(pictures, 0)], turn == 0)
        pictures -= len(view.pictures)
    return [shown[place] for place in sorted(shown, key=lambda place: (not views[place].runs.chooses, place))]


def _span(comparison: Comparison, metric: str, worlds: list[World]) -> np.ndarray:
    values = [
        x for runs in comparison.runs.values() for who in runs.candidates for x in runs.values(who, metric, worlds)
    ]
    return np.percentile(values or [0], [5, 100])  # a few disasters must not wash out the other colours


def _heat(
    comparison: Comparison, view: RunView, metric: str, worlds: list[World], span: np.ndarray
) -> dict[int, list[Cell]]:
    runs, (low, high) = view.runs, span

    def cell(candidate: int, world: World) -> Cell:
        if not (row := runs.rows(candidate, metric, world).get(view.seed)):
            return Cell()
        choices = (runs.rows(rule, metric, world).get(view.seed) for rule in runs.rules)
        chosen = runs.chooses and any(choice and choice.candidate == candidate for choice in choices)
        return Cell(comparison.domain.show(row.value), shade("viridis", (row.value - low) / (high - low or 1)), chosen)

    return {candidate: [cell(candidate, world) for world in worlds] for candidate in runs.candidates}
