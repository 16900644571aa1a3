"""`report.html`: one offline page, made from saved results alone."""

import base64
from collections import Counter
from collections.abc import Iterator
from functools import cache
from itertools import accumulate
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from smerl.harness.folder import ResultsFolder
from smerl.harness.report.comparison import PLAIN, Comparison, World, compare
from smerl.harness.report.drawing import Chart, shade
from smerl.harness.report.export import EXPORT, LISTING, write_export
from smerl.harness.report.overview import Cell, colour_of, describe, overview
from smerl.harness.report.sections import RunView, Section, make_sections
from smerl.harness.results import read_results
from smerl.runs.files import reading, write_text

# A figure takes as long as some thousands of rows, so a page has only so many. An export has them all.
MOST_VIDEO_BYTES = 30_000_000
MOST_PLOTS, MOST_PICTURES, MOST_RUNS = 42, 16, 30


class ShownRun(NamedTuple):
    """A run as the page shows it."""

    view: RunView
    heat: dict[str, dict[int, list[Cell]]]
    """The heat map's cells by metric and candidate, one for each world."""
    pictures: list[Chart]
    first: bool
    """Whether it is the first run of its method."""


def write_report(path: str | Path, export: bool = False) -> list[Comparison]:
    """Write `report.html` from saved results, and return its comparison of the methods on each problem.

    The page is made from `results.csv` and `details.json` alone, and no module that they name is imported. GIFs in the
    folder are shown too, but pictures of your examples only after `evaluate --show-examples`. The page says when it
    leaves out methods or figures to stay small. In print it has the findings, stills of the clips, the tables of scores
    and whatever you have unfolded.

    An export has `PROBLEM_TABLE.md`, `PROBLEM_TABLE.tex` and `PROBLEM_FIGURE.svg`. Every later report rewrites it, and
    removes those of its files, listed in `export.json`, that are stale. Names from your data stay text in all three
    formats. A `.tex` file is a `table` with its caption, for LaTeX's `input`. Letters outside the Latin alphabet need
    XeLaTeX or LuaLaTeX, and a font that has them.

    Args:
        path: A folder that holds `results.csv`.
        export: Whether to write each table and figure to a file of its own, in the subfolder `export`.
    """
    folder = ResultsFolder(path)
    folder.check_report_is_ours()
    comparisons, details = compare(read_results(folder.table)), folder.read_details()
    with reading(folder.details if details else folder.table):
        sections = make_sections(comparisons, details)
        drawn = list(_drawn(sections))
        share = MOST_PICTURES // max(1, sum(any(run.pictures for run in s.runs) for s in drawn))
        shown = {s: _shown(s.comparison, s.runs, share) for s in drawn if s.comparison}
        page = _template().render(sections=sections, drawn=drawn, shown=shown, videos=_videos(folder.path))
    write_text(folder.report, page)
    if export or (folder.path / EXPORT / LISTING).exists():  # a paper must not go on quoting old tables
        write_export(folder, sections)
    return comparisons


@cache
def _template() -> Template:
    templates = Environment(
        loader=PackageLoader("smerl.harness.report", "."), autoescape=True, undefined=StrictUndefined, trim_blocks=True
    )
    templates.filters["svg"] = lambda chart: _data_url("svg+xml", chart.svg().encode())
    templates.globals.update(shade=shade, colour_of=colour_of, describe=describe, overview=overview)
    templates.tests["chart"] = lambda part: isinstance(part, Chart)
    return templates.get_template("report.html.jinja")


def _videos(folder: Path) -> dict[str, str]:
    """The GIFs that lie beside the results, while they keep the page small."""
    paths = [path for path in sorted(folder.glob("*.gif")) if path.is_file() and not path.is_symlink()]
    totals = zip(paths, accumulate(path.stat().st_size for path in paths), strict=True)
    return {path.stem: _data_url("gif", path.read_bytes()) for path, total in totals if total < MOST_VIDEO_BYTES}


def _data_url(image_type: str, content: bytes) -> str:
    return f"data:image/{image_type};base64,{base64.b64encode(content).decode()}"


def _drawn(sections: list[Section]) -> Iterator[Section]:
    """The sections whose figures fit on the page. Summaries across problems go first."""
    room = MOST_PLOTS
    for section in sorted(sections, key=lambda section: section.comparison is not None):
        if (room := room - max(3, sum(part.plots for part in section.folded if isinstance(part, Chart)))) < 0:
            return
        yield section


def _shown(comparison: Comparison, views: list[RunView], pictures: int) -> list[ShownRun]:
    """The runs to show: every method's first seed, then its second, and so on while there is room."""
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
        shown[place] = ShownRun(view, heat, view.pictures[: max(pictures, 0)], turn == 0)
        pictures -= len(view.pictures)
    return [shown[place] for place in sorted(shown, key=lambda place: (not views[place].runs.chooses, place))]


def _span(comparison: Comparison, metric: str, worlds: list[World]) -> np.ndarray:
    values = [x for runs in comparison.runs.values() for n in runs.candidates for x in runs.values(n, metric, worlds)]
    return np.percentile(values or [0], [5, 100])  # a few disasters must not wash out the other colours


def _heat(
    comparison: Comparison, view: RunView, metric: str, worlds: list[World], span: np.ndarray
) -> dict[int, list[Cell]]:
    runs, (low, high) = view.runs, span

    def cell(candidate: int, world: World) -> Cell:
        if not (row := runs.rows(candidate, metric, world).get(view.seed)):
            return Cell()
        choices = (runs.rows(spec, metric, world).get(view.seed) for spec in runs.specs)
        chosen = runs.chooses and any(choice and choice.candidate == candidate for choice in choices)
        style = shade("Blues", 0.7 * (row.value - low) / (high - low or 1))
        return Cell(comparison.domain.show(row.value, metric), style, chosen)

    return {candidate: [cell(candidate, world) for world in worlds] for candidate in runs.candidates}
