"""What control and supervised results call things, and how their numbers are written."""

from dataclasses import dataclass, replace
from typing import Any

from smerl.harness.report.statistics import Estimate

_METRIC_NAMES = {"worst_group_accuracy": "worst-group accuracy", "macro_f1": "macro-F1", "r2": "R²"}


@dataclass(frozen=True, kw_only=True)
class ResultDomain:
    name: str
    metrics: tuple[str, ...]
    """Those that get a table and figures of their own. Every run has the first."""
    baseline: str
    candidate: str
    cost: str
    """What a budget counts."""
    scored: str
    """What a score is a mean over."""
    plain: str
    """The world without a shift."""
    percent: bool

    @property
    def scale(self) -> float:
        return 100.0 if self.percent else 1.0

    def axis(self, metric: str) -> str:
        return metric_name(metric) + (" (%)" if self.percent else "")

    def show(self, value: Estimate | float | None) -> str:
        if value is None:
            return ""
        mean, margin = value if isinstance(value, Estimate) else (value, None)
        if self.percent:
            return Estimate(100 * mean, margin and 100 * margin).text(1)
        return str(Estimate(mean, margin))

    def printed_tables(self, comparison: Any) -> list[Any]:
        """The tables that the terminal shows after the scores."""
        from smerl.harness.report import failures, long_tail, tables

        printed = failures.tables(comparison) + long_tail.tables(comparison)
        if self is not CONTROL and len(comparison.shifted) > 1 and len(comparison.series) <= 4:
            table = tables.by_world(comparison, comparison.metric)
            header = ["world", *(series.label for series in comparison.series)]
            printed.insert(0, replace(table, title="In each world", lines=[header, *table.lines[1:]]))
        return printed


def metric_name(metric: str) -> str:
    return _METRIC_NAMES.get(metric, metric.replace("_", " "))


CONTROL = ResultDomain(
    name="control",
    metrics=("return",),
    baseline="sac",
    candidate="latent",
    cost="episodes",
    scored="episodes",
    plain="unshifted",
    percent=False,
)
SUPERVISED = ResultDomain(
    name="supervised",
    metrics=("accuracy", "worst_group_accuracy"),
    baseline="erm",
    candidate="head",
    cost="labels",
    scored="rows",
    plain="in-distribution",
    percent=True,
)
REGRESSION = replace(SUPERVISED, name="regression", metrics=("r2",), candidate="model", percent=False)
DOMAINS = SUPERVISED, REGRESSION, CONTROL
