"""Accuracy and invariance against the size of a class."""

from smerl.harness.comparison import PLAIN, Comparison, Series
from smerl.harness.statistics import Estimate
from smerl.harness.tables import T_INTERVAL, Table, capital

MEASURES = {"accuracy": "accuracy (%)", "nuisance_kl": "KL under the nuisance", "style_kl": "KL under random styles"}
NOTE = (
    "On held-out rows, with the classes in up to five bands by their training rows. KL is from the prediction for an "
    "image to that for a changed copy: lower is more invariant."
)


def curve(series: Series, measure: str) -> dict[int, Estimate]:
    """By each band's median size."""
    names = (name.split("/") for name in series.runs.cells.get((series.rule, PLAIN), ()))
    sizes = sorted(int(own[1]) for own in names if own[::2] == ["by_size", measure] and own[1].isdecimal())
    return {size: own for size in sizes if (own := series.mean(f"by_size/{size}/{measure}", [PLAIN]))}


def tables(comparison: Comparison) -> list[Table]:
    found = []
    for measure, title in MEASURES.items():
        curves = {series: own for series in comparison.series if (own := curve(series, measure))}
        sizes, balanced = sorted({size for own in curves.values() for size in own}), measure == "accuracy"
        lines = [["method", *["balanced"] * balanced, *(f"{size:,} rows" for size in sizes)]]
        for series, own in curves.items():
            cells = [*[series.mean("balanced_accuracy", [PLAIN])] * balanced, *map(own.get, sizes)]
            lines.append([series.key, *(comparison.domain.show(x) if balanced or not x else x.text(2) for x in cells)])
        if curves:
            heading = f"{capital(title)} by class size"
            found.append(Table(f"{measure} by class size", heading, lines, f"{NOTE} {T_INTERVAL}.", names=1))
    return found
