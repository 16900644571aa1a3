"""Accuracy and invariance against the size of a class."""

from smerl.harness.report.comparison import PLAIN, Comparison, Series, World
from smerl.harness.report.statistics import Estimate
from smerl.harness.report.tables import T_INTERVAL, ReportTable, capital

MEASURES = {"accuracy": "accuracy (%)", "nuisance_kl": "KL under the nuisance", "style_kl": "KL under random styles"}
NOTE = (
    "The classes are in up to five bands by their training rows. KL is from the prediction for an "
    "image to that for a changed copy: lower is more invariant."
)


def curve(series: Series, measure: str, worlds: list[World]) -> dict[int, Estimate]:
    """The mean over `worlds`, by each band's median size."""
    names = (name.split("/") for name in series.runs.cells.get((series.rule, worlds[0]), ()))
    sizes = sorted(int(own[1]) for own in names if own[::2] == ["by_size", measure] and own[1].isdecimal())
    return {size: own for size in sizes if (own := series.mean(f"by_size/{size}/{measure}", worlds))}


def views(comparison: Comparison, measure: str) -> dict[str, list[World]]:
    """By name, the worlds in which `measure` was taken: those of the shifted score, and then the plain one."""
    choices = {"shifted": comparison.scored(comparison.metric), comparison.domain.plain: [PLAIN]}
    if comparison.in_plain(comparison.metric):
        del choices["shifted"]
    return {
        name: worlds for name, worlds in choices.items() if any(curve(s, measure, worlds) for s in comparison.series)
    }


def tables(comparison: Comparison) -> list[ReportTable]:
    found = []
    for measure, title in MEASURES.items():
        worlds_of = views(comparison, measure)
        curves = {
            (name, series): by_size
            for name, worlds in worlds_of.items()
            for series in comparison.series
            if (by_size := curve(series, measure, worlds))
        }
        sizes, balanced = sorted({size for own in curves.values() for size in own}), measure == "accuracy"
        lines = [["world", "method", *["balanced"] * balanced, *(f"{size:,} rows" for size in sizes)]]
        for (name, series), by_size in curves.items():
            cells = [*[series.mean("balanced_accuracy", worlds_of[name])] * balanced, *map(by_size.get, sizes)]
            texts = (comparison.domain.show(x) if balanced or not x else x.text(2) for x in cells)
            lines.append([name, series.key, *texts])
        if curves:
            shifted = f" Shifted is {comparison.where(comparison.metric)}." if "shifted" in worlds_of else ""
            heading = f"{capital(title)} by class size"
            found.append(ReportTable(f"{measure} by class size", heading, lines, f"{NOTE}{shifted} {T_INTERVAL}."))
    return found
